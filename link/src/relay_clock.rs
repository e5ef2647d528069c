//! The relay's clock, as well as the device can tell it.

use std::time::Duration;

use beckon_proto::{Now, Timestamp};

/// Two quartz clocks part by up to one part in this many.
const DRIFT: u32 = 10_000;
/// Of a time that was not asked for, nothing is known but that it has passed.
const UNMEASURED: Duration = Duration::from_secs(3600);
/// Each of two times that are compared is in whole milliseconds.
const ROUNDING: Duration = Duration::from_millis(2);

#[derive(Clone, Copy)]
struct Reading {
    time: Timestamp,
    /// Our uptime when the relay's clock showed that.
    at: Duration,
    error: Duration,
}

/// Keeps the one reading with the least error, until a later one shows that the relay's clock has stepped.
/// It runs on uptime, so the device's own wall clock plays no part.
#[derive(Default)]
pub struct RelayClock(Option<Reading>);

impl RelayClock {
    pub fn time(&self, now: Now) -> Option<Timestamp> {
        self.0.map(|reading| reading.time + now.uptime.saturating_sub(reading.at))
    }

    /// From a frame, which may have been held up. Only a step back longer than any such delay is believed.
    pub fn note_stamp(&mut self, time: Timestamp, longest_delay: Duration, now: Now) {
        let expected = self.time(now).unwrap_or(time);
        let error = self.error(now);
        let tolerance = if error < UNMEASURED { error + ROUNDING } else { Duration::ZERO };
        let is_ahead = time.since(expected) > tolerance;
        let has_stepped_back = expected.since(time) > longest_delay;
        if self.0.is_none() || is_ahead || has_stepped_back {
            self.0 = Some(Reading { time, at: now.uptime, error: UNMEASURED });
        }
    }

    /// From the answer to a ping. The quickest round trip leaves the least doubt.
    pub fn note_round_trip(&mut self, sent: Duration, time: Timestamp, now: Now) {
        let error = now.uptime.saturating_sub(sent) / 2;
        let measured = time + error;
        let expected = self.time(now).unwrap_or(measured);
        let disagreement = Duration::from_millis(measured.ahead_of_ms(expected).unsigned_abs());
        let is_more_exact = error <= self.error(now);
        let has_stepped = disagreement > error + self.error(now) + ROUNDING;
        if is_more_exact || has_stepped {
            self.0 = Some(Reading { time, at: now.uptime - error, error });
        }
    }

    fn error(&self, now: Now) -> Duration {
        self.0.map_or(UNMEASURED, |reading| reading.error + now.uptime.saturating_sub(reading.at) / DRIFT)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quickest_round_trip_wins_until_the_relays_clock_steps() {
        let at = |ms| Now { wall: Timestamp(0), uptime: Duration::from_millis(ms) };
        let mut clock = RelayClock::default();
        // The relay is 5000 ahead. The second answer is held up on its way back.
        clock.note_round_trip(at(0).uptime, Timestamp(5010), at(20));
        clock.note_round_trip(at(20).uptime, Timestamp(5030), at(420));
        clock.note_stamp(Timestamp(5400), Duration::from_secs(75), at(900));
        assert_eq!(clock.time(at(1000)), Some(Timestamp(6000)));
        clock.note_round_trip(at(1000).uptime, Timestamp(3020), at(1040));
        assert_eq!(clock.time(at(2000)), Some(Timestamp(4000)));
    }
}
