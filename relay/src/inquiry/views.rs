//! The shapes of the admin API. Their comments are its documentation.

use std::net::SocketAddr;
use std::ops::AddAssign;

use beckon_proto::api::{MessageStatus, Presence};
use beckon_proto::{Channel, MessageId, SendId, State, Timestamp};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Period, SendKey};
use crate::delivery::{EndedSession, OutboxCounts};

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// Give it as `after` for the next page. The last page has none.
    pub next: Option<String>,
    /// For displays: how many match, on all pages.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub total: Option<usize>,
}

impl<T> Page<T> {
    /// A full page may have another after it.
    pub fn of(mut items: Vec<T>, limit: usize, cursor: impl FnOnce(&T) -> String) -> Self {
        items.truncate(limit);
        Self { next: items.last().filter(|_| items.len() == limit).map(cursor), items, total: None }
    }
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct Overview {
    /// The relay's clock.
    pub now: Timestamp,
    pub online: usize,
    /// Displays that a CMS has named or sent to, and that are not connected.
    pub offline: usize,
    pub outbox: OutboxCounts,
    /// The last hour, oldest first, without the periods in which nothing happened.
    pub periods: Vec<Period>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Display {
    pub channel: Channel,
    pub name: Option<String>,
    /// Absent if it has never connected.
    pub presence: Option<Presence>,
}

impl Display {
    /// By name, and then those with no name.
    pub fn sort_key(name: Option<&str>, channel: &str) -> String {
        name.map_or_else(|| format!("1{channel}"), |name| format!("0{}\0{channel}", name.to_lowercase()))
    }

    pub fn cursor(&self) -> String {
        hex::encode(Self::sort_key(self.name.as_deref(), self.channel.as_str()))
    }
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Timeline {
    #[serde(flatten)]
    pub display: Display,
    /// Its last connections that have ended, newest first.
    #[serde(rename = "departures")]
    pub ended_sessions: Vec<EndedSession>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Message {
    #[serde(flatten)]
    pub status: MessageStatus,
    /// Its display's.
    pub name: Option<String>,
    pub send: Option<SendId>,
    pub label: String,
    /// Whether the label is only what the `qos` suggests.
    pub guessed: bool,
    /// When the display's connection ended, if that was within ten minutes of getting the message.
    pub dropped_off: Option<Timestamp>,
    /// When it connected again after that.
    pub came_back: Option<Timestamp>,
}

/// What a display's connection did after it got a message.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Link {
    Stayed,
    Away,
    Back,
}

impl Message {
    pub fn may_have_arrived(&self) -> bool {
        !matches!(self.status.state, State::Queued | State::Expired | State::Cancelled)
    }

    pub fn link(&self) -> Option<Link> {
        self.may_have_arrived().then_some(match (self.dropped_off, self.came_back) {
            (None, _) => Link::Stayed,
            (Some(_), None) => Link::Away,
            (Some(_), Some(_)) => Link::Back,
        })
    }

    pub fn cursor(&self) -> String {
        self.status.position.to_string()
    }
}

/// One instruction to many displays: a `beckon send`, or a burst from a Xibo CMS.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Send {
    pub id: SendId,
    pub label: String,
    /// Whether the label is only what the `qos` suggests.
    pub guessed: bool,
    pub started: Timestamp,
    pub updated: Timestamp,
    pub states: Tally,
    /// Only when one send is asked for: the displays that dropped off after getting it, and are still away.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub away: Option<usize>,
    /// Likewise, those that dropped off and came back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub back: Option<usize>,
}

impl Send {
    pub fn key(&self) -> SendKey {
        SendKey(self.started, self.id)
    }

    /// Takes in another shard's part of the same send.
    pub fn add(&mut self, part: &Self) {
        (self.started, self.updated) = (self.started.min(part.started), self.updated.max(part.updated));
        self.states += part.states;
        self.away = [self.away, part.away].into_iter().sum();
        self.back = [self.back, part.back].into_iter().sum();
    }
}

/// How many messages are in each state. The order of the fields is part of the outbox's format.
#[derive(Clone, Copy, Default, Serialize, Deserialize, ToSchema)]
pub struct Tally {
    queued: i64,
    /// `sent`, and not yet final.
    sending: i64,
    sent: i64,
    received: i64,
    done: i64,
    failed: i64,
    rejected: i64,
    expired: i64,
    cancelled: i64,
    unconfirmed: i64,
}

impl Tally {
    pub fn of(&mut self, state: State, is_final: bool) -> &mut i64 {
        match state {
            State::Queued => &mut self.queued,
            State::Sent if is_final => &mut self.sent,
            State::Sent => &mut self.sending,
            State::Received => &mut self.received,
            State::Done => &mut self.done,
            State::Failed => &mut self.failed,
            State::Rejected => &mut self.rejected,
            State::Expired => &mut self.expired,
            State::Cancelled => &mut self.cancelled,
            State::Unconfirmed => &mut self.unconfirmed,
        }
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, mut other: Self) {
        self.sending += other.sending;
        State::ALL.into_iter().for_each(|state| *self.of(state, true) += *other.of(state, true));
    }
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct Feed {
    pub events: Vec<Event>,
    /// Give it as `after` for what follows.
    pub next: String,
    /// Whether events since `after` were lost, to a restart or to a slow reader.
    pub missed: bool,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct Event {
    pub at: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub channel: Option<Channel>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<Box<str>>,
    #[serde(flatten)]
    pub kind: Happening,
}

impl Event {
    pub fn text_bytes(&self) -> usize {
        let text = match &self.kind {
            Happening::Offline { reason: text } | Happening::Send { label: text, .. } => text,
            Happening::Outcome { reason, .. } => reason.as_deref().unwrap_or_default(),
            Happening::Online { .. } => "",
        };
        text.len() + self.channel.as_ref().map_or(0, |channel| channel.as_str().len())
    }
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Happening {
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
