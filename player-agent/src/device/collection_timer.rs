//! When to collect without being asked.

use std::time::Duration;

use beckon_proto::{Now, Verdict};
use rand::RngExt;
use rand::rngs::StdRng;

use super::Ending;
use crate::config::Config;

const DEFAULT_INTERVAL: Duration = Duration::from_mins(30);
/// After a failure. It doubles with each further one, up to the interval.
const FIRST_RETRY: Duration = Duration::from_mins(1);
/// Agents that all started, or were all told of a missed message, spread their collections over this long.
const SPREAD: Duration = Duration::from_secs(10);

pub struct Schedule {
    /// An uptime. Absent if there is no way to collect.
    next: Option<Duration>,
    chosen_interval: Option<Duration>,
    failures: u32,
    rng: StdRng,
}

impl Schedule {
    pub fn new(config: &Config, rng: StdRng, now: Now) -> Self {
        let mut schedule = Self { next: None, chosen_interval: None, failures: 0, rng };
        schedule.plan(config, now);
        schedule
    }

    /// As at a start.
    pub fn plan(&mut self, config: &Config, now: Now) {
        self.next = config.can_collect().then_some(Duration::MAX);
        self.chosen_interval = config.collection_interval();
        self.within(self.chosen_interval.unwrap_or(DEFAULT_INTERVAL), now);
        if config.xibo().is_some() {
            // Until it has registered, it has no relay.
            self.within(Duration::ZERO, now);
        } else if config.source().is_some() {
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

    pub fn note_ending(&mut self, ending: &Ending, now: Now) {
        self.failures = if ending.outcome.state == Verdict::Done { 0 } else { self.failures + 1 };
        let interval = [self.chosen_interval, ending.collect_again_in]
            .into_iter()
            .flatten()
            .min()
            .unwrap_or(DEFAULT_INTERVAL);
        let retry = self
            .failures
            .checked_sub(1)
            .map_or(Duration::MAX, |doublings| FIRST_RETRY * (1 << doublings.min(16)));
        self.within(interval.min(retry), now);
    }
}
