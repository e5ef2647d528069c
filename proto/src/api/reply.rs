//! Replies.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{ChannelSlots, Dialect, Refusal, RefusedItem, SharedPage};
use crate::invite::Join;
use crate::keys::VerifyingKey;
use crate::presence::Presence;
use crate::returned_file::FilePart;
use crate::rotation::Rekeyed;
use crate::uptime::Uptime;
use crate::{Channel, MessageId, Qos, SendId, State, Timestamp, to_json};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Reply {
    /// On disk, except for the items named.
    Accepted {
        refused: Vec<RefusedItem>,
    },
    Stats(Stats),
    /// Ids that the relay does not know are left out.
    Messages {
        messages: Vec<MessageStatus>,
    },
    /// In the order asked; `null` for a display that was never seen.
    Presence {
        displays: Vec<Option<Presence>>,
    },
    /// `closed` are the invites that can bring no further joins.
    Joins {
        joins: Vec<JoinRecord>,
        closed: Vec<VerifyingKey>,
    },
    Pace(PaceReport),
    Shared(SharedPage),
    Rekeyed {
        answers: Vec<Rekeyed>,
    },
    /// In the order asked.
    Slots {
        displays: Vec<ChannelSlots>,
    },
    /// Nothing, unless the relay has the whole file.
    File {
        part: Option<FilePart>,
    },
    /// In the order asked.
    Uptime {
        displays: Vec<Uptime>,
    },
    Refused(Refusal),
}

impl Reply {
    pub const ACCEPTED: Self = Self::Accepted { refused: Vec::new() };

    /// The body of the reply over REQ/REP.
    pub fn to_frame(&self, dialect: Dialect) -> String {
        match (dialect, self) {
            (Dialect::Xibo, Self::Accepted { .. }) => "1".into(),
            (Dialect::Xibo, Self::Refused(_)) => String::new(),
            (_, Self::Stats(stats)) => to_json(stats),
            _ => to_json(self),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
pub struct MessageStatus {
    pub id: MessageId,
    /// Left out where the asker gave only an id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub channel: Option<Channel>,
    /// This and `label` are only in a history.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "schema", schema(ignore))]
    pub send: Option<SendId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "schema", schema(ignore))]
    pub label: Option<String>,
    /// Its place in the order of acceptance.
    pub position: i64,
    pub qos: Qos,
    pub state: State,
    /// Whether the relay has finished with it. `sent` is final once a stock player's TCP took it.
    #[serde(rename = "final")]
    pub is_final: bool,
    pub accepted: Timestamp,
    pub updated: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_status: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub content_version: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JoinRecord {
    /// Rises with each join of one invite.
    pub serial: i64,
    pub join: Join,
}

/// What a sender needs in order to choose a timeout for bulk messages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PaceReport {
    /// The most bulk messages that go in a second.
    pub ceiling: f64,
    /// How many wait for their turn now.
    pub paced: usize,
}

/// XMR's statistics. Reading them starts the counters again.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Stats {
    pub peak_queue_size: u64,
    pub current_queue_size: u64,
    pub message_counters: MessageCounters,
}

/// `total`, `sent`, and `qos1` to `qos10`.
pub type MessageCounters = BTreeMap<String, u64>;
