//! Reads the machine's clocks for logic that is given the time, and never reads it itself.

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

/// Whether the kernel says that NTP has lately set the clock. If it will not say, the clock is taken at its word.
#[expect(unsafe_code, reason = "no safe wrapper offers adjtimex")]
pub fn is_clock_synchronised() -> bool {
    /// The kernel's bound on its own error grows to this when nothing corrects the clock.
    const UNKNOWN_ERROR_MICROSECONDS: libc::c_long = 16_000_000;
    // SAFETY: all zeroes is a valid `timex`, and with no modes set the call only fills it in.
    let (status, state) = unsafe {
        let mut state: libc::timex = std::mem::zeroed();
        (libc::adjtimex(&raw mut state), state)
    };
    status < 0 || state.maxerror < UNKNOWN_ERROR_MICROSECONDS
}
