//! What the core asks to have stored, and is rebuilt from.

use std::sync::Arc;

use beckon_proto::api::Presence;
use beckon_proto::{Body, Channel, MessageId, Outcome, Qos, State, Timestamp, Transport};

use super::Position;

#[derive(Debug, Default)]
pub struct Records {
    pub at: Timestamp,
    /// In rising order of position.
    pub accepted: Vec<Accepted>,
    /// At most one for each message. A final one also removes the body.
    pub progress: Vec<(Position, Progress)>,
    pub late_results: Vec<LateResult>,
    pub sightings: Vec<Sighting>,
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

#[derive(Debug)]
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
    pub progress: Progress,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Progress {
    /// Until it is final, `Sent` means "maybe sent".
    pub state: State,
    pub is_final: bool,
    pub detail: Detail,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Detail {
    None,
    Reason(&'static str),
    Reported(Box<Outcome>),
}

/// A result for a message that the relay has finished with. It replaces only a guess.
#[derive(Debug)]
pub struct LateResult {
    pub id: MessageId,
    pub channel: Channel,
    pub progress: Progress,
}

/// A display came or went.
#[derive(Debug)]
pub struct Sighting {
    pub channel: Channel,
    pub presence: Presence,
    /// Whether a CMS has named this channel. If not, only an existing record may be updated.
    pub vouched_for: bool,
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
}
