//! The one place where the machine's clocks are read.

use std::time::{Instant, SystemTime, UNIX_EPOCH};

use beckon_proto::{Now, Timestamp};

#[derive(Clone, Copy)]
pub struct Clock {
    started: Instant,
}

impl Clock {
    pub fn start() -> Self {
        Self { started: Instant::now() }
    }

    pub fn now(self) -> Now {
        Now { wall: wall_clock(), uptime: self.started.elapsed() }
    }
}

pub fn wall_clock() -> Timestamp {
    Timestamp(0) + SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}
