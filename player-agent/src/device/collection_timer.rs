//! When to collect without being asked.

use std::time::Duration;

use beckon_agent_config::{Config, Source};
use beckon_proto::{Now, Verdict};
use beckon_sys::Backoff;
use rand::RngExt;
use rand::rngs::StdRng;

use super::job::JobResult;

const DEFAULT_INTERVAL: Duration = Duration::from_mins(30);
/// After failures. The interval is what limits it.
const BACKOFF: Backoff = Backoff::new(Duration::from_mins(1), Duration::MAX);
/// Agents that all started, or were all told of a missed message, spread their collections over this long.
const SPREAD: Duration = Duration::from_secs(10);

/// Call [`Self::note_start`] and [`Self::note_result`] for every collection, asked for or not.
/// Between collections, the next one can only be brought forward, unless [`Self::plan`] starts afresh.
pub struct CollectionTimer {
    /// An uptime. Absent if there is no way to collect.
    next: Option<Duration>,
    chosen_interval: Option<Duration>,
    backoff: Backoff,
    rng: StdRng,
}

impl CollectionTimer {
    pub fn new(config: &Config, rng: StdRng, now: Now) -> Self {
        let mut timer = Self { next: None, chosen_interval: None, backoff: BACKOFF, rng };
        timer.plan(config, now);
        timer
    }

    /// As at a start.
    pub fn plan(&mut self, config: &Config, now: Now) {
        self.next = config.can_collect().then_some(Duration::MAX);
        self.chosen_interval = config.collection_interval();
        self.within(self.chosen_interval.unwrap_or(DEFAULT_INTERVAL), now);
        if config.xibo().is_some() {
            // Until it has registered, it has no relay.
            self.within(Duration::ZERO, now);
        } else if let Some(Source::Manifest(_)) = config.source() {
            self.soon(now);
        }
    }

    pub fn next(&self) -> Option<Duration> {
        self.next
    }

    pub fn stop(&mut self) {
        self.next = None;
    }

    pub fn soon(&mut self, now: Now) {
        let wait = SPREAD.mul_f64(self.rng.random());
        self.within(wait, now);
    }

    /// Brings the next collection forward to about this far off.
    pub fn within(&mut self, wait: Duration, now: Now) {
        let at = now.uptime + wait.mul_f64(self.rng.random_range(0.8..1.2));
        self.next = self.next.map(|planned| planned.min(at));
    }

    pub fn note_start(&mut self) {
        self.next = self.next.map(|_| Duration::MAX);
    }

    pub fn note_result(&mut self, result: &JobResult, now: Now) {
        let intervals = [self.chosen_interval, result.collect_again_in];
        let mut wait = intervals.into_iter().flatten().min().unwrap_or(DEFAULT_INTERVAL);
        if result.outcome.state == Verdict::Done {
            self.backoff.reset();
        } else {
            wait = wait.min(self.backoff.next_pause());
        }
        self.within(wait, now);
    }
}
