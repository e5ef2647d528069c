//! What operators ask about a shard, and what they are shown.

mod activity;
mod views;

use beckon_proto::api::HistoryQuery;
use beckon_proto::{Channel, Code, MessageId, Qos, SendId, State, Timestamp};
use serde::{Deserialize, Serialize};

pub use activity::{Activity, DELAY_BOUNDS_MS, News, Period};
pub use views::{Display, Event, Feed, Happening, Link, Message, Overview, Page, Send, Tally, Timeline};

use crate::delivery::Position;

#[derive(Clone, Serialize, Deserialize)]
pub enum Question {
    Overview,
    Displays(DisplaySearch),
    Timeline(Channel),
    Messages(MessageSearch),
    /// Newest first.
    Sends {
        before: Option<SendKey>,
        limit: usize,
    },
    /// With `links`, counts the displays that dropped off and came back.
    SendsById {
        ids: Vec<SendId>,
        links: bool,
    },
    /// With no cursor, only finds where the feed ends.
    Events {
        after: Option<String>,
        limit: usize,
    },
    /// Which send an envelope joins, if it names none. Only a cluster asks.
    Burst(Option<Code>, Qos),
    /// Adds an event for each of these sends, with its label, that has had none. Only a cluster asks.
    Announce(Vec<(SendId, Box<str>)>),
}

#[derive(Serialize, Deserialize)]
pub enum Finding {
    Overview(Overview),
    Displays(Page<Display>),
    Timeline(Option<Timeline>),
    Messages(Page<Message>),
    Sends(Page<Send>),
    Events(Feed),
    Burst(SendId),
    Announced,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct DisplaySearch {
    /// In lower case: part of a name, a channel or an address.
    pub text: String,
    pub online: Option<bool>,
    /// A [`Display::sort_key`].
    pub after: Option<String>,
    pub limit: usize,
}

/// Newest first.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct MessageSearch {
    pub id: Option<MessageId>,
    pub channels: Option<Vec<Channel>>,
    pub send: Option<SendId>,
    /// Empty for every state.
    pub states: Vec<State>,
    pub link: Option<Link>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    pub before: Option<Position>,
    pub limit: usize,
}

impl From<HistoryQuery> for MessageSearch {
    fn from(HistoryQuery { channels, states, since, until, before, limit }: HistoryQuery) -> Self {
        let limit = limit.min(beckon_proto::api::MAX_PAGE) as usize;
        Self { channels: Some(channels), states, since, until, before, limit, ..Self::default() }
    }
}

/// A send's place in the list.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SendKey(pub Timestamp, pub SendId);

impl SendKey {
    pub fn to_cursor(self) -> String {
        format!("{}.{}", self.0.0, self.1)
    }

    pub fn from_cursor(text: &str) -> Option<Self> {
        let (time, id) = text.split_once('.')?;
        Some(Self(Timestamp(time.parse().ok()?), id.parse().ok()?))
    }
}
