//! How a message ends when no display finishes it: by its timeout.

use std::time::Duration;

use beckon_proto::{Now, State};

use super::Core;
use crate::delivery::mailbox::Recipient;
use crate::delivery::message::MessageStage;
use crate::delivery::{Detail, Position};

/// How long past its timeout a received message waits for an agent that is away: time for a reboot.
pub(super) const RESULT_GRACE: Duration = Duration::from_mins(10);
/// A connected agent gets this many such periods, a day in all, to finish.
const MAX_REVIEWS: u8 = 144;
const MAX_EXPIRIES_PER_COMMIT: usize = 8192;

impl Core {
    pub(super) fn expire_due(&mut self, now: Now) {
        for _ in 0..MAX_EXPIRIES_PER_COMMIT {
            let Some(position) = self.outbox.take_overdue(now.uptime) else { return };
            match self.outbox.get(position).map(|message| message.stage) {
                Some(MessageStage::Received { reviews }) => self.review_result(position, reviews, now),
                Some(stage) if stage.is_waiting() => self.expire(position),
                // In flight: an acknowledgement or the end of its connection decides.
                _ => {}
            }
        }
    }

    pub(super) fn expire(&mut self, position: Position) {
        let Some(message) = self.outbox.get(position) else { return };
        let mailbox = &self.outbox.mailboxes[message.mailbox];
        if mailbox.recipient == Recipient::Agent && !message.is_withdrawn {
            self.gathering.records.missed.push(mailbox.channel.clone());
        }
        let (state, reason) = match message.stage {
            _ if message.is_withdrawn => (
                State::Unconfirmed,
                "it was cancelled on its way, and the display has not said whether it arrived",
            ),
            _ if message.maybe_delivered => (
                State::Unconfirmed,
                "the link broke while it was on its way, and it timed out before a second try",
            ),
            MessageStage::Parked => (
                State::Expired,
                message.mismatch_reason().unwrap_or("the display did not connect before the timeout"),
            ),
            MessageStage::ToForward(_) => {
                (State::Expired, "the peer relay did not take it before the timeout")
            }
            MessageStage::Paced(_) => {
                self.outbox.pacer.note_expiry();
                (State::Expired, "it timed out waiting its turn; raise pace_ceiling or the timeout")
            }
            _ => (State::Expired, "it timed out before it could be written to the display"),
        };
        self.settle(position, state, Detail::reason(reason));
    }

    fn review_result(&mut self, position: Position, reviews: u8, now: Now) {
        let Some(message) = self.outbox.get(position) else { return };
        let connected = self.outbox.mailboxes[message.mailbox].has_listener();
        if connected && reviews < MAX_REVIEWS {
            self.outbox.update(position, |message| {
                message.stage = MessageStage::Received { reviews: reviews + 1 };
                message.deadline = now.uptime + RESULT_GRACE;
            });
        } else {
            let reason = "the agent received it, but sent no result";
            self.settle(position, State::Unconfirmed, Detail::reason(reason));
        }
    }
}
