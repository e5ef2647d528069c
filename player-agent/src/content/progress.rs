//! Noticing an answer that comes so slowly that it would hold up every collection after it.

use std::time::{Duration, Instant};

use anyhow::Result;
use beckon_link::error::ErrorKind;

use super::failure::mark_transient;

const PERIOD: Duration = Duration::from_secs(60);
/// A twentieth of what the slowest mobile link carries in a period.
pub const LEAST_BYTES: u64 = 16 * 1024;

/// Since the last time that enough had come.
pub struct Progress {
    since: Instant,
    bytes: u64,
}

impl Progress {
    pub fn start() -> Self {
        Self { since: Instant::now(), bytes: 0 }
    }

    pub fn note(&mut self, bytes: usize) -> Result<()> {
        self.bytes += bytes as u64;
        if self.bytes >= LEAST_BYTES {
            *self = Self::start();
        } else if self.since.elapsed() > PERIOD {
            return Err(mark_transient(
                ErrorKind::Silence.because("the server sent under 16 KiB in a minute"),
            ));
        }
        Ok(())
    }
}
