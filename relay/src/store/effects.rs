//! What a commit changed, for those who watch.

use std::net::SocketAddr;

use beckon_proto::{Channel, MessageId, SendId, State, Timestamp};

#[derive(Default)]
pub struct CommitEffects {
    pub accepted: u64,
    /// For each message whose display has just confirmed it, the time since it was accepted.
    pub delays_ms: Vec<u32>,
    pub new_sends: Vec<NewSend>,
    pub finished: Vec<FinishedMessage>,
    pub presence: Vec<(Channel, Timestamp, PresenceEvent)>,
    /// Whether a CMS key got a successor, which every agent must hear of.
    pub has_new_succession: bool,
    /// The agents that were ordered to change their key.
    pub ordered_to_rekey: Vec<Channel>,
    /// The commit as an entry of a cluster's log. It is empty unless the store keeps one.
    pub log_entry: Vec<u8>,
}

pub struct NewSend {
    pub id: SendId,
    pub label: Box<str>,
    pub at: Timestamp,
}

pub struct FinishedMessage {
    pub id: MessageId,
    pub channel: Channel,
    pub state: State,
    pub reason: Option<Box<str>>,
}

pub enum PresenceEvent {
    CameOnline(SocketAddr),
    WentOffline(Box<str>),
}
