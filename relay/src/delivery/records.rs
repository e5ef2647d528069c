//! What the core asks to have stored, and is rebuilt from.

use std::borrow::Cow;
use std::net::SocketAddr;
use std::sync::Arc;

use beckon_proto::api::Presence;
use beckon_proto::{Body, Channel, Code, MessageId, Outcome, Qos, SendId, State, Timestamp, Transport};

use super::Position;

#[derive(Clone, Debug, Default)]
pub struct Records {
    pub at: Timestamp,
    /// In rising order of position.
    pub accepted: Vec<Accepted>,
    /// At most one for each message. A final one also removes the body.
    pub progress: Vec<(Position, Progress)>,
    pub late_results: Vec<LateResult>,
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

#[derive(Clone, Debug)]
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

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Progress {
    /// Until it is final, `Sent` means "maybe sent".
    pub state: State,
    pub is_final: bool,
    pub detail: Detail,
    /// Whether it was cancelled when it may already have arrived.
    pub is_withdrawn: bool,
}

impl Progress {
    pub fn ended(state: State, detail: Detail) -> Self {
        Self { state, is_final: true, detail, is_withdrawn: false }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Detail {
    None,
    Reason(Cow<'static, str>),
    Reported(Box<Outcome>),
}

impl Detail {
    pub const fn reason(text: &'static str) -> Self {
        Self::Reason(Cow::Borrowed(text))
    }

    pub fn reason_text(&self) -> Option<&str> {
        match self {
            Self::None => None,
            Self::Reason(reason) => Some(reason),
            Self::Reported(outcome) => outcome.reason.as_deref(),
        }
    }

    /// What the agent reported, if it did.
    pub fn outcome(&self) -> Option<&Outcome> {
        if let Self::Reported(outcome) = self { Some(outcome) } else { None }
    }
}

/// A result for a message that the relay has finished with. It replaces only a guess.
#[derive(Clone, Debug)]
pub struct LateResult {
    pub id: MessageId,
    pub channel: Channel,
    pub progress: Progress,
}

/// A display came or went.
#[derive(Clone, Debug)]
pub struct PresenceUpdate {
    pub channel: Channel,
    pub presence: Presence,
    /// Whether a CMS has named this channel. If not, only an existing record may be updated.
    pub vouched_for: bool,
    /// Whether it has connected since the last update.
    pub has_arrived: bool,
    pub ended_sessions: Vec<EndedSession>,
}

/// A connection that has ended.
#[derive(Clone, Debug)]
pub struct EndedSession {
    pub since: Timestamp,
    pub until: Timestamp,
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
