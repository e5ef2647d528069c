//! What the core asks to have stored, and is rebuilt from.

use std::borrow::Cow;
use std::net::SocketAddr;
use std::sync::Arc;

use beckon_proto::api::Presence;
use beckon_proto::{Body, Channel, Code, MessageId, Outcome, Qos, SendId, State, Timestamp, Transport};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Position;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Records {
    pub at: Timestamp,
    /// In rising order of position.
    pub accepted: Vec<Accepted>,
    /// At most one for each message. A final one also removes the body.
    pub progress: Vec<(Position, Progress)>,
    pub late_results: Vec<LateResult>,
    #[serde(rename = "sightings")]
    pub presence_updates: Vec<PresenceUpdate>,
    /// Agents for which a message was given up.
    pub missed: Vec<Channel>,
}

impl Records {
    pub(super) fn is_empty(&self) -> bool {
        self.accepted.is_empty()
            && self.progress.is_empty()
            && self.late_results.is_empty()
            && self.missed.is_empty()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Accepted {
    pub position: Position,
    pub id: MessageId,
    pub channel: Channel,
    pub transport: Transport,
    pub qos: Qos,
    pub harmless: bool,
    pub accepted: Timestamp,
    pub expires: Timestamp,
    pub body: Arc<Body>,
    pub send: Option<SendId>,
    pub label: Option<Code>,
    pub progress: Progress,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    /// Until it is final, `Sent` means "maybe sent".
    pub state: State,
    pub is_final: bool,
    pub detail: Detail,
    /// Whether it was cancelled when it may already have arrived.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_withdrawn: bool,
}

impl Progress {
    pub fn ended(state: State, detail: Detail) -> Self {
        Self { state, is_final: true, detail, is_withdrawn: false }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Detail {
    None,
    Reason(Cow<'static, str>),
    Reported(Box<Outcome>),
}

impl Detail {
    pub const fn reason(text: &'static str) -> Self {
        Self::Reason(Cow::Borrowed(text))
    }
}

/// A result for a message that the relay has finished with. It replaces only a guess.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LateResult {
    pub id: MessageId,
    pub channel: Channel,
    pub progress: Progress,
}

/// A display came or went.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PresenceUpdate {
    pub channel: Channel,
    pub presence: Presence,
    /// Whether a CMS has named this channel. If not, only an existing record may be updated.
    pub vouched_for: bool,
    /// Whether it has connected since the last sighting.
    pub has_arrived: bool,
    #[serde(rename = "departures")]
    pub ended_sessions: Vec<EndedSession>,
}

/// A connection that has ended.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct EndedSession {
    pub since: Timestamp,
    pub until: Timestamp,
    #[schema(value_type = String)]
    pub address: SocketAddr,
    pub reason: String,
}

/// A stored message that is not final.
pub struct Restored {
    pub position: Position,
    pub id: MessageId,
    pub channel: Channel,
    pub transport: Transport,
    pub qos: Qos,
    pub harmless: bool,
    pub accepted: Timestamp,
    pub expires: Timestamp,
    pub size: u32,
    pub state: State,
    pub is_withdrawn: bool,
}
