//! Which clock an instruction's times are judged by.

use std::time::Duration;

use beckon_link::error::{ErrorKind, LinkError};
use beckon_proto::text::show_duration;
use beckon_proto::{Outcome, Timestamp, Verdict};

/// Half of the usual timeout.
const WORRYING_SKEW: Duration = Duration::from_secs(60);

/// What the clocks are good for at present.
#[derive(Clone, Copy)]
pub enum ClockTrust {
    None,
    /// No relay has been heard since the start.
    SetTimesOnly(Clocks),
    Full(Clocks),
}

#[derive(Clone, Copy)]
pub struct Clocks {
    pub own: Timestamp,
    /// By the kernel's word.
    pub is_synchronised: bool,
    /// Under a Xibo CMS, the CMS's. Otherwise absent behind a stock XMR.
    pub relay: Option<Timestamp>,
}

impl Clocks {
    /// What set times go by.
    pub fn time(self) -> Timestamp {
        self.relay.unwrap_or(self.own)
    }

    /// What timeouts go by. A device's clock may be anywhere, but a synchronised one is never overruled.
    pub fn latest(self) -> Timestamp {
        if self.is_synchronised { self.time().max(self.own) } else { self.time() }
    }

    pub fn check(self, expires: Timestamp) -> Result<(), Outcome> {
        let late_by = |clock: Timestamp| show_duration(clock.since(expires));
        let reason = match self.relay {
            _ if self.latest() < expires => return Ok(()),
            Some(relay) if relay >= expires => format!("expired: it timed out {} ago", late_by(relay)),
            Some(relay) => format!(
                "expired by the display's clock, which is {} ahead of the relay's",
                show_duration(self.own.since(relay))
            ),
            None => format!("expired: it timed out {} ago by the display's clock", late_by(self.own)),
        };
        Err(Outcome::because(Verdict::Rejected, reason))
    }
}

pub fn skew_error(own: Timestamp, relay: Timestamp) -> Option<LinkError> {
    let skew = Duration::from_millis(own.ahead_of_ms(relay).unsigned_abs());
    if skew < WORRYING_SKEW {
        return None;
    }
    let way = if own > relay { "ahead of" } else { "behind" };
    // In whole minutes, so that a steady skew is a steady text.
    let minutes = (skew + Duration::from_secs(30)).as_secs() / 60;
    Some(ErrorKind::ClockSkew.because(format_args!("this device's clock is {minutes} min {way} the relay's")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(own_seconds: i64, is_synchronised: bool, relay_seconds: Option<i64>) -> Option<String> {
        let time = |seconds| Timestamp(1000 * seconds);
        let clocks = Clocks { own: time(own_seconds), is_synchronised, relay: relay_seconds.map(time) };
        clocks.check(time(1000)).err().and_then(|outcome| outcome.reason)
    }

    #[test]
    fn the_relays_clock_decides_unless_a_synchronised_one_is_later() {
        assert_eq!(verdict(0, false, Some(999)), None);
        assert_eq!(verdict(0, true, Some(1005)).unwrap(), "expired: it timed out 5s ago");
        assert_eq!(verdict(1140, false, Some(900)), None);
        assert_eq!(
            verdict(1140, true, Some(900)).unwrap(),
            "expired by the display's clock, which is 4m ahead of the relay's"
        );
        assert_eq!(
            verdict(1140, false, None).unwrap(),
            "expired: it timed out 2m 20s ago by the display's clock"
        );
    }
}
