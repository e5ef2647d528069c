//! What goes into the core, and what comes out.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use beckon_proto::api::{AgentFacts, Refusal, RefusedItem, Rejection};
use beckon_proto::health::Health;
use beckon_proto::{Body, Channel, Envelope, MessageId, Outcome, Qos, Timestamp, Transport, Ttl};
use smallvec::SmallVec;

use super::{Pace, Position, Records};

/// Matches an answer to its request.
pub type Ticket = usize;

/// To a submission or a cancellation: all of it is on disk but the items named, or else none of it is.
pub type Answer = Result<Vec<RefusedItem>, Refusal>;

/// One connection's subscription to one channel. Never used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SessionId(pub u64);

#[derive(Clone, Debug)]
pub struct Limits {
    pub pace: Pace,
    pub max_messages: usize,
    /// Of the waiting bodies, which are on disk.
    pub max_bytes: u64,
    /// What the waiting messages may take in memory.
    pub max_memory: usize,
    /// Of the bodies that are on their way to displays.
    pub max_bytes_in_flight: u32,
    pub max_per_channel: usize,
    /// Hand every message for a stock ZeroMQ player to a peer relay.
    pub forward_zeromq: bool,
    /// Hand a peer relay the messages for stock WebSocket players that are not connected here.
    pub forward_websocket: bool,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            pace: Pace::default(),
            max_messages: 2_000_000,
            max_bytes: 4 << 30,
            max_memory: usize::MAX,
            max_bytes_in_flight: 16 << 20,
            max_per_channel: 50_000,
            forward_zeromq: false,
            forward_websocket: false,
        }
    }
}

pub enum Event {
    Submitted(Submission),
    /// Their ids are not in the records.
    Rejected {
        ticket: Ticket,
        rejections: Vec<Rejection>,
    },
    Cancelled {
        ticket: Ticket,
        ids: Vec<MessageId>,
    },
    Connected(Connected),
    Session(SessionId, SessionEvent),
    Forwarded {
        transport: Transport,
        result: ForwardResult,
    },
    /// Answers [`Action::Commit`], and gives the records back.
    Committed {
        records: Box<Records>,
        result: Result<(), String>,
    },
    /// The relay is about to stop: start no more deliveries.
    Draining,
    Paced(Pace),
}

/// News from a display's connection.
#[derive(Clone)]
pub enum SessionEvent {
    /// The first `count` deliveries of the session arrived: by receipt, or for a stock player by TCP.
    Acknowledged {
        count: u64,
    },
    Alive {
        agent_time: Timestamp,
        fault: Option<String>,
        health: Option<Box<Health>>,
    },
    Content {
        version: u64,
    },
    Result {
        id: MessageId,
        outcome: Box<Outcome>,
    },
    /// Deliveries after the first `written` certainly never left this machine.
    Disconnected {
        written: u64,
        reason: String,
    },
}

pub struct Submission {
    pub ticket: Ticket,
    pub arrivals: Vec<Arrival>,
    /// Refuse every envelope if one is refused.
    pub whole: bool,
}

pub struct Arrival {
    pub envelope: Envelope,
    /// Random, for making an id if the envelope has none.
    pub salt: u128,
    pub id_status: IdStatus,
}

/// What the records say of the id that a sender chose.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IdStatus {
    /// Or the envelope has none.
    New,
    /// It is new, and the table that would have to remember it is full.
    NoRoom,
    Repeat,
    OfAnotherChannel,
}

#[derive(Clone)]
pub struct Connected {
    pub session: SessionId,
    pub channel: Channel,
    pub transport: Transport,
    pub address: SocketAddr,
    /// Present once an agent has proved who it is.
    pub agent: Option<Box<AgentFacts>>,
    pub since: Timestamp,
    /// Whether this is an old connection, which a cluster brings to the shard again.
    pub is_resumed: bool,
}

/// How handing a message to a peer relay went.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ForwardResult {
    Accepted,
    Refused,
    /// The peer certainly did not take it, and may later.
    NotTaken,
    /// It went out, and no answer came.
    Unknown,
}

#[derive(Debug)]
pub enum Action {
    /// Store these durably, all or none, then report [`Event::Committed`].
    Commit(Box<Records>),
    Answer {
        ticket: Ticket,
        reply: Answer,
    },
    /// Write a message to each session, under the sequence number beside it.
    Deliver {
        delivery: Delivery,
        to: SmallVec<[(SessionId, u64); 1]>,
    },
    Notify {
        session: SessionId,
        notice: Notice,
    },
    /// The core has forgotten the session. End its connection.
    Close {
        session: SessionId,
        reason: &'static str,
    },
    /// This many more paced messages will time out before their turn, even at the ceiling.
    Overrun {
        messages: usize,
    },
    /// Offer a message to the peer relay, then report [`Event::Forwarded`].
    Forward {
        delivery: Delivery,
        transport: Transport,
        channel: Channel,
        qos: Qos,
        harmless: bool,
    },
}

#[derive(Debug)]
pub struct Delivery {
    pub position: Position,
    pub id: MessageId,
    /// Absent when it must be read from the records.
    pub body: Option<Arc<Body>>,
    pub time_left: Duration,
}

impl Delivery {
    pub fn ttl_left(&self) -> Ttl {
        self.time_left.as_secs().max(1).try_into().unwrap_or(Ttl::MAX)
    }
}

/// Something to tell an agent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    Withdraw(Vec<MessageId>),
    Stored(MessageId),
    Missed(Timestamp),
    Displaced { by_incumbent: bool },
}
