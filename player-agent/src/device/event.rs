//! What the agent prints, one JSON line each.

use beckon_link::error::LinkError;
use beckon_proto::keys::VerifyingKey;
use beckon_proto::standing::{Application, Slot, SlotVersion};
use beckon_proto::{MessageId, Name, Outcome};
use serde::Serialize;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum AgentEvent {
    /// `receipts` is false behind a stock XMR.
    Online {
        receipts: bool,
    },
    Offline {
        #[serde(flatten)]
        error: LinkError,
        advice: &'static str,
    },
    /// `name` is the one that the fleet will use.
    Joined {
        name: Name,
        name_was_taken: bool,
    },
    /// The state came from another device, so this one needs keys of its own.
    Copied {
        reason: &'static str,
    },
    CmsKeyChanged {
        key: VerifyingKey,
    },
    Rekeyed,
    /// The configuration was read again.
    Reloaded,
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
    /// Its sender cancelled it before it started.
    Cancelled {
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
    /// A slot has a new instruction.
    Standing {
        slot: Slot,
        version: SlotVersion,
        holds: String,
    },
    Applying {
        slot: Slot,
        version: SlotVersion,
        action: &'static str,
    },
    /// How a slot stands has changed.
    Slot {
        slot: Slot,
        state: Application,
        #[serde(skip_serializing_if = "Option::is_none")]
        reason: Option<String>,
    },
    /// The relay gave up on a message for this display, so it will collect.
    Missed,
    Fault {
        reason: String,
    },
}

impl AgentEvent {
    pub fn offline(error: LinkError) -> Self {
        Self::Offline { advice: error.kind.advice(), error }
    }
}
