//! What has happened lately.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Channel, MessageId, SendId, State, Timestamp};

#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct Feed {
    pub events: Vec<FeedEvent>,
    /// Give it as `after` for what follows.
    pub next: String,
    /// Whether events since `after` were lost, to a restart or to a slow reader.
    pub missed: bool,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[schema(as = Event)]
pub struct FeedEvent {
    pub at: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub channel: Option<Channel>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<Box<str>>,
    #[serde(flatten)]
    pub kind: EventKind,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
#[schema(as = Happening)]
pub enum EventKind {
    Online {
        #[schema(value_type = String)]
        address: SocketAddr,
    },
    Offline {
        reason: Box<str>,
    },
    /// A send has begun.
    Send {
        send: SendId,
        label: Box<str>,
    },
    /// A message is final.
    Outcome {
        id: MessageId,
        state: State,
        #[serde(skip_serializing_if = "Option::is_none")]
        reason: Option<Box<str>>,
    },
}
