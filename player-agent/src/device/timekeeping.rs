//! Following the relay's clock, and deciding how far the time can be trusted.

use std::time::Duration;

use beckon_proto::{Now, Timestamp};

use super::Device;
use super::clocks::{ClockTrust, Clocks, skew_error};
use crate::state::Component;

/// A clock that was further than this from the relay's has no battery, and means nothing after a restart.
const MAX_KEPT_OFFSET: Duration = Duration::from_hours(24);

impl Device {
    pub(super) fn clocks(&self, now: Now) -> Clocks {
        Clocks {
            own: now.wall,
            is_synchronised: self.is_clock_synchronised,
            relay: self.link.relay_time(now),
        }
    }

    /// Until a relay is heard, a clock that is behind could let a stale instruction run. Only a set time is worth that.
    pub(super) fn clock_trust(&self, now: Now) -> rusqlite::Result<ClockTrust> {
        let clocks = self.clocks(now);
        if self.has_caught_up {
            return Ok(ClockTrust::Full(clocks));
        }
        let relay = clocks.relay.or(self.guess_relay_time(now)?);
        if relay.is_some() && self.has_waited_for_relay {
            return Ok(ClockTrust::SetTimesOnly(Clocks { relay, ..clocks }));
        }
        Ok(ClockTrust::None)
    }

    /// By the device's own clock, and the offset that was saved before this start.
    fn guess_relay_time(&self, now: Now) -> rusqlite::Result<Option<Timestamp>> {
        if self.is_clock_synchronised {
            return Ok(Some(now.wall));
        }
        let ahead_ms = self.store.relay_ahead_ms()?;
        let is_usable = Duration::from_millis(ahead_ms.unsigned_abs()) <= MAX_KEPT_OFFSET;
        Ok(is_usable.then_some(Timestamp(now.wall.0 + ahead_ms)))
    }

    /// Notes any skew for `status`, and measures the relay's clock if something is to be done by it.
    pub(super) fn check_clock(&mut self, now: Now) -> rusqlite::Result<()> {
        let relay = self.clocks(now).time();
        if self.store.next_act(relay)?.is_some() {
            self.link.measure_relay_clock(now);
        }
        self.store.set_last_error(Component::Link, skew_error(now.wall, relay).as_ref())
    }

    pub(super) fn save_clock_offset(&self, now: Now) -> rusqlite::Result<()> {
        self.store.set_relay_ahead_ms(self.clocks(now).time().ahead_of_ms(now.wall))
    }
}
