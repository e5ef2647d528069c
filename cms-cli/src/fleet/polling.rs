//! Asking the relay again and again, until there is nothing more to wait for.

use std::time::{Duration, Instant};

use super::observer::Progress;

const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// How long a wait goes on before a notice says that it can be stopped.
const EXPLAIN_AFTER: Duration = Duration::from_secs(2);

/// Ask, and then [`Self::pause`], for as long as it is not [`Self::is_over`].
pub struct Polling {
    pub progress: Box<dyn Progress>,
    limit: Duration,
    started: Instant,
    asked: Instant,
    pause: Duration,
    finished: usize,
    has_explained: bool,
}

impl Polling {
    pub fn new(progress: Box<dyn Progress>, limit: Duration) -> Self {
        let started = Instant::now();
        Self {
            progress,
            limit,
            started,
            asked: started,
            pause: FIRST_PAUSE,
            finished: 0,
            has_explained: false,
        }
    }

    pub fn is_over(&self) -> bool {
        self.started.elapsed() >= self.limit || self.progress.is_interrupted()
    }

    /// It is true once.
    pub fn is_time_to_explain(&mut self) -> bool {
        let is_time = !self.has_explained && self.started.elapsed() > EXPLAIN_AFTER;
        self.has_explained |= is_time;
        is_time
    }

    /// `finished` is how many displays need no more waiting for.
    pub fn pause(&mut self, finished: usize) {
        self.progress.advance(finished.saturating_sub(self.finished));
        self.finished = self.finished.max(finished);
        // A large fleet is asked about less often, so that waiting does not slow it.
        let pause = self.pause.max(2 * self.asked.elapsed());
        std::thread::sleep(pause.min(self.limit.saturating_sub(self.started.elapsed())));
        // By half, not double as after a failure: whoever waits is told of the last outcome a pause late.
        self.pause = (self.pause * 3 / 2).min(LONGEST_PAUSE);
        self.asked = Instant::now();
    }
}
