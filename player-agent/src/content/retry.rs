//! When a collection tries again after a transient failure, and when it gives up.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use beckon_link::error::ErrorKind;
use beckon_proto::text::show_duration;
use beckon_sys::Backoff;

use super::failure::{Transient, given_up, retry_after};
use super::library::Library;
use super::progress;

const BACKOFF: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(30));
/// However long its instruction lasts, a collection that gets nowhere ends, so that later triggers get theirs.
const MAX_TIME_LIMIT: Duration = Duration::from_mins(10);
/// A broken download that got further than before earns this much more time.
const TIME_AFTER_PROGRESS: Duration = Duration::from_mins(1);

/// The limits on one collection's tries.
pub struct Retry<'a> {
    pub time_limit: Duration,
    pub was_asked_for: bool,
    /// The time before which the server asked to be left alone. It outlasts the collection.
    pub not_before: &'a mut Instant,
}

impl Retry<'_> {
    /// Calls `attempt` until it succeeds, fails for good, or has used up the time.
    /// Each try takes up the downloads where the last one left them.
    pub fn run(self, library: &Library, mut attempt: impl FnMut() -> Result<()>) -> Result<()> {
        let mut give_up_at = Instant::now() + self.time_limit.min(MAX_TIME_LIMIT);
        // An earlier collection's answer does not overrule someone who asks now.
        if self.was_asked_for && *self.not_before > give_up_at {
            *self.not_before = Instant::now();
        }
        let mut most_staged = library.staged_bytes()?;
        let mut backoff = BACKOFF;
        let mut pause = Duration::ZERO;
        let mut last_error = anyhow!("an earlier try failed");
        loop {
            let server_pause = self.not_before.saturating_duration_since(Instant::now());
            if !server_pause.is_zero() && *self.not_before > give_up_at {
                let remark =
                    format!("; the server asked to be left alone for {}", show_duration(server_pause));
                return Err(given_up(&last_error, remark));
            }
            if !pause.is_zero() && Instant::now() + pause > give_up_at {
                return Err(given_up(&last_error, ""));
            }
            std::thread::sleep(pause.max(server_pause));

            last_error = match attempt() {
                Err(error) if error.is::<Transient>() => error,
                ended => return ended,
            };
            *self.not_before = Instant::now() + retry_after(&last_error).unwrap_or_default();
            let staged = library.staged_bytes()?;
            if broke_off(&last_error) && staged >= most_staged + progress::LEAST_BYTES {
                most_staged = staged;
                backoff.reset();
                give_up_at = give_up_at.max(Instant::now() + TIME_AFTER_PROGRESS);
            }
            pause = backoff.next_jittered(0.5, &mut rand::rng());
        }
    }
}

fn broke_off(error: &anyhow::Error) -> bool {
    error.downcast_ref::<Transient>().is_some_and(|transient| transient.cause.kind == ErrorKind::Closed)
}
