//! Decides whether a message may run: by its seal, the ledger and its timeout, in that order.

use beckon_proto::keys::{OpeningKey, VerifyingKey};
use beckon_proto::seal::beckon;
use beckon_proto::text::show_duration;
use beckon_proto::{Body, Channel, MessageId, Outcome, Timestamp, Verdict};
use rand::rngs::StdRng;

use crate::state::{Admission, Store};

/// The most instructions that may wait for their turn to run.
pub const MAX_UNFINISHED: u32 = 1000;

#[derive(Clone, Copy)]
pub struct Clocks {
    pub own: Timestamp,
    /// Absent behind a stock XMR.
    pub relay: Option<Timestamp>,
}

impl Clocks {
    /// Judges by the later clock, so that a device that thinks it is 1970 admits nothing stale.
    pub fn check(self, expires: Timestamp) -> Result<(), Outcome> {
        let late_by = |clock: Timestamp| show_duration(clock.since(expires));
        Err(rejection(match self.relay {
            Some(relay) if relay >= expires => format!("expired: it timed out {} ago", late_by(relay)),
            _ if self.own < expires => return Ok(()),
            Some(relay) => format!(
                "expired by the display's clock, which is {} ahead of the relay's",
                show_duration(self.own.since(relay))
            ),
            None => format!("expired: it timed out {} ago by the display's clock", late_by(self.own)),
        }))
    }
}

fn rejection(reason: impl std::fmt::Display) -> Outcome {
    Outcome::because(Verdict::Rejected, reason)
}

pub struct Guard {
    pub channel: Channel,
    pub cms: VerifyingKey,
    pub key: OpeningKey,
    pub rng: StdRng,
}

impl Guard {
    /// `relay_id` is the id under which the relay delivered it, which nobody has signed.
    pub fn judge(
        &mut self,
        body: &Body,
        relay_id: Option<MessageId>,
        store: &Store,
        clocks: Clocks,
    ) -> rusqlite::Result<Admission> {
        let refused = |reason: &dyn std::fmt::Display| Ok(Admission::Refused(rejection(reason)));
        let seal = match beckon::verify(body, &self.channel, &self.cms) {
            Ok(seal) => seal,
            Err(error) => return refused(&error),
        };
        let (id, expires) = (seal.terms.id, seal.terms.expires());
        if store.remembers(id)? {
            return match relay_id {
                Some(relay_id) if relay_id == id || store.owes_report(relay_id)? => Ok(Admission::Repeat(id)),
                _ => refused(&"replayed: this display has already had this message"),
            };
        }
        if store.may_have_forgotten(expires)? {
            return refused(
                &"replayed, or too old to tell: it expires no later than a message that left the ledger",
            );
        }
        // A rejection goes in the ledger too, or a repeat could run once the clock was put right.
        let verdict = match clocks.check(expires) {
            Ok(()) if store.unfinished()? >= MAX_UNFINISHED => Err(rejection(format_args!(
                "overloaded: {MAX_UNFINISHED} instructions are already waiting to run"
            ))),
            in_time => in_time.and_then(|()| seal.open(&self.key, &mut self.rng).map_err(rejection)),
        };
        Ok(Admission::New { id, expires, verdict })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(own_seconds: i64, relay_seconds: i64) -> Option<String> {
        let clocks =
            Clocks { own: Timestamp(1000 * own_seconds), relay: Some(Timestamp(1000 * relay_seconds)) };
        clocks.check(Timestamp(1_000_000)).err().and_then(|outcome| outcome.reason)
    }

    #[test]
    fn the_later_clock_decides_and_a_fast_one_is_reported_with_its_skew() {
        assert_eq!(verdict(0, 999), None);
        assert_eq!(verdict(0, 1005).unwrap(), "expired: it timed out 5s ago");
        assert_eq!(
            verdict(1140, 900).unwrap(),
            "expired by the display's clock, which is 4m ahead of the relay's"
        );
    }
}
