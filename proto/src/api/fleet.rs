//! What a `beckon` home leaves with the relay: for its other homes, and for displays that are away.

use serde::{Deserialize, Serialize};

use super::Refusal;
use super::limits::bounded;
use super::slots::{SlotHolder, SlotUpdate};
use super::tag::Tag;
use crate::keys::VerifyingKey;
use crate::rotation::{RekeyOrder, Succession};
use crate::uptime::Month;
use crate::{Channel, Code, MessageId, Name, Qos, SendId, Ttl};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum FleetRequest {
    /// Replaces these records in `book`.
    Share {
        fleet: Tag,
        book: Tag,
        #[serde(deserialize_with = "bounded")]
        records: Vec<SharedRecord>,
        #[serde(deserialize_with = "bounded")]
        labels: Vec<Label>,
    },
    /// A page of the records that have changed since the serial `after`.
    Shared {
        book: Tag,
        after: i64,
    },
    Revoke {
        key: VerifyingKey,
    },
    Claim(KeyClaim),
    Succeed {
        #[serde(deserialize_with = "bounded")]
        chain: Vec<Succession>,
    },
    Rekey {
        #[serde(deserialize_with = "bounded")]
        orders: Vec<RekeyOrder>,
    },
    Rekeyed {
        #[serde(deserialize_with = "bounded")]
        channels: Vec<Channel>,
    },
    SetSlots {
        #[serde(deserialize_with = "bounded")]
        updates: Vec<SlotUpdate>,
    },
    Slots {
        #[serde(deserialize_with = "bounded")]
        channels: Vec<Channel>,
        /// Leaves out how each slot's message stands, which is most of the work.
        #[serde(default)]
        brief: bool,
    },
    /// Forgets all slots of these displays, and tells them nothing.
    DropSlots {
        #[serde(deserialize_with = "bounded")]
        holders: Vec<SlotHolder>,
    },
    /// Puts these in the history as `rejected`, and delivers nothing. An id that is on record is passed over.
    Reject {
        #[serde(deserialize_with = "bounded")]
        rejections: Vec<Rejection>,
    },
    /// What an agent returned for a message, from `offset` on.
    File {
        channel: Channel,
        id: MessageId,
        offset: u32,
    },
    Uptime {
        #[serde(deserialize_with = "bounded")]
        channels: Vec<Channel>,
        month: Month,
    },
}

impl FleetRequest {
    pub(super) const TYPES: [&str; 13] = [
        "share",
        "shared",
        "revoke",
        "claim",
        "succeed",
        "rekey",
        "rekeyed",
        "set_slots",
        "slots",
        "drop_slots",
        "reject",
        "file",
        "uptime",
    ];
    /// Reading one takes several times its size in memory.
    pub const MAX_BYTES: usize = 2 << 20;
}

/// Ties a send's id to one instruction. Two homes derive one id from one `--id KEY`, and the relay would take
/// the second home's messages for repeats of the first's, whatever they said.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyClaim {
    pub send: SendId,
    /// The same for the same instruction.
    pub digest: Tag,
    pub label: Code,
    pub ttl: Ttl,
}

impl KeyClaim {
    const CONFLICT: &str = "the key belongs to send";

    /// The refusal for a claim to a send that has this `label` already.
    pub fn conflict(&self, label: &str) -> Refusal {
        let (lead, send) = (Self::CONFLICT, self.send);
        Refusal::invalid(format_args!("{lead} {send}, which is another instruction ({label})"))
    }

    pub fn is_conflict(refusal: &Refusal) -> bool {
        refusal.reason.starts_with(Self::CONFLICT)
    }
}

/// A message that its sender has given up on. Without it, the relay would take the rest of the send for all of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rejection {
    pub id: MessageId,
    pub channel: Channel,
    pub send: SendId,
    pub label: Code,
    pub qos: Qos,
    pub reason: String,
}

/// One display or invite, which only the fleet's homes can read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SharedRecord {
    pub key: Tag,
    pub sealed: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SharedPage {
    pub records: Vec<SharedRecord>,
    /// The serial of the last of these.
    pub through: i64,
    /// The book's last serial and its first ever, or 0 if it is empty.
    pub latest: i64,
    pub born: i64,
}

/// What the relay may call a display. No name means that it has left the fleet.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Label {
    pub channel: Channel,
    pub name: Option<Name>,
    /// Absent, the relay keeps those that it knows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub groups: Option<Vec<Name>>,
}
