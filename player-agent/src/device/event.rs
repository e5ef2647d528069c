//! What the agent prints, one JSON line each.

use beckon_proto::{MessageId, Outcome};
use serde::Serialize;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Event {
    /// `receipts` is false behind a stock XMR.
    Online {
        receipts: bool,
    },
    Offline {
        reason: String,
    },
    Received {
        id: MessageId,
        action: &'static str,
    },
    Rejected {
        id: Option<MessageId>,
        reason: String,
    },
    /// The relay sent a message again, and got the stored outcome.
    Repeat {
        id: MessageId,
    },
    /// One collection may serve several instructions, or none.
    Started {
        ids: Vec<MessageId>,
        action: &'static str,
    },
    Finished {
        ids: Vec<MessageId>,
        action: &'static str,
        #[serde(flatten)]
        outcome: Outcome,
    },
    /// The relay gave up on a message for this display, so it will collect.
    Missed,
    Fault {
        reason: String,
    },
}
