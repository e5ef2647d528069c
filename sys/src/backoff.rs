//! The pauses between tries at something that keeps failing.

use std::time::Duration;

use rand::{Rng, RngExt};

/// Each pause is twice the last, from `first` up to `longest`. It reads no clock and has no random numbers of
/// its own, so that the simulation can replay it.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
    next: Duration,
}

impl Backoff {
    pub const fn new(first: Duration, longest: Duration) -> Self {
        Self { first, longest, next: first }
    }

    /// The next pause, without using it up.
    pub fn peek(&self) -> Duration {
        self.next.min(self.longest)
    }

    pub fn next_pause(&mut self) -> Duration {
        let pause = self.peek();
        self.next = pause.saturating_mul(2);
        pause
    }

    /// The next pause, cut at random to as little as `least_share` of itself, so that many who failed together
    /// do not retry together.
    pub fn next_jittered(&mut self, least_share: f64, rng: &mut impl Rng) -> Duration {
        self.next_pause().mul_f64(rng.random_range(least_share..1.0))
    }

    /// Call it after a success.
    pub fn reset(&mut self) {
        self.next = self.first;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_the_longest_and_start_again_after_a_reset() {
        let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(5));
        assert_eq!([(); 5].map(|()| backoff.next_pause().as_secs()), [1, 2, 4, 5, 5]);
        backoff.reset();
        assert_eq!(backoff.next_pause(), Duration::from_secs(1));
    }

    #[test]
    fn jitter_shortens_a_pause_but_not_those_after_it() {
        let mut backoff = Backoff::new(Duration::from_secs(4), Duration::from_secs(16));
        for seconds in [4, 8, 16, 16] {
            let full = Duration::from_secs(seconds);
            assert!((full / 4..=full).contains(&backoff.next_jittered(0.25, &mut rand::rng())));
        }
    }
}
