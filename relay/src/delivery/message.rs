//! A message that is not final, as the core holds it. Its body is on disk.

use std::time::Duration;

use beckon_proto::{MessageId, Qos, State, Transport};

use super::mailbox::MailboxId;
use super::pacer::{Due, MessageKey};
use super::{Detail, Position, Progress};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MessageStage {
    /// Its display is not listening, or it is withdrawn.
    Parked,
    /// Bulk, and waiting for its turn.
    Paced(Due),
    /// It goes as soon as its display's window has room.
    Ready,
    /// Queued for an upstream relay.
    ToForward(Transport),
    /// "Maybe sent" is being committed.
    Claimed,
    /// Written, and not yet acknowledged.
    Written,
    /// Offered to an upstream relay, which has not answered.
    Forwarding,
    /// On the agent's disk. `reviews` counts the times that its result was found overdue.
    Received { reviews: u8 },
}

impl MessageStage {
    pub fn is_waiting(self) -> bool {
        matches!(self, Self::Parked | Self::Paced(_) | Self::Ready | Self::ToForward(_))
    }

    /// Whether the present attempt has yet to leave the relay.
    pub fn is_unwritten(self) -> bool {
        self.is_waiting() || self == Self::Claimed
    }

    pub fn is_in_flight(self) -> bool {
        matches!(self, Self::Claimed | Self::Written | Self::Forwarding)
    }
}

pub struct OutboxMessage {
    pub id: MessageId,
    pub mailbox: MailboxId,
    pub qos: Qos,
    /// Whether it may be written a second time: it is harmless, or its display drops repeats.
    pub repeatable: bool,
    pub size: u32,
    /// An uptime, so that a step of the relay's clock changes nothing.
    pub deadline: Duration,
    pub stage: MessageStage,
    /// Whether an earlier attempt may have reached the display.
    pub maybe_delivered: bool,
    /// Cancelled when it may already have arrived. It is never written again.
    pub is_withdrawn: bool,
    /// Why it waits, if its display is listening on the other transport.
    pub mismatch: Option<Transport>,
    /// The sessions that it was written to and that have not ended.
    pub carriers: u32,
}

impl OutboxMessage {
    pub fn progress(&self) -> Progress {
        let state = match self.stage {
            MessageStage::Received { .. } => State::Received,
            stage if stage.is_in_flight() || self.maybe_delivered => State::Sent,
            _ => State::Queued,
        };
        let reason = if self.is_withdrawn {
            Some("it was cancelled after it had left the relay, and the display has not answered")
        } else if self.stage == MessageStage::Parked {
            self.mismatch_reason()
        } else {
            None
        };
        let detail = reason.map_or(Detail::None, Detail::reason);
        Progress { state, is_final: false, detail, is_withdrawn: self.is_withdrawn }
    }

    pub fn mismatch_reason(&self) -> Option<&'static str> {
        self.mismatch.map(|listening_on| match listening_on {
            Transport::WebSocket => {
                "the message is addressed to ZeroMQ, but the display connected over WebSocket"
            }
            Transport::ZeroMq => {
                "the message is addressed to WebSocket, but the display connected over ZeroMQ"
            }
        })
    }

    pub fn key(&self, position: Position) -> MessageKey {
        MessageKey {
            mailbox: self.mailbox,
            qos: self.qos,
            position,
            size: self.size,
            deadline: self.deadline,
        }
    }
}
