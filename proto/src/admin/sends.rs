//! Sends, with how far their messages have come.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{SendId, Timestamp};

/// One instruction to many displays: a `beckon send`, or a burst from a Xibo CMS.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Send)]
pub struct SendSummary {
    pub id: SendId,
    pub label: String,
    /// Whether the label is only what the `qos` suggests.
    pub guessed: bool,
    pub started: Timestamp,
    pub updated: Timestamp,
    pub states: Tally,
    /// When its agents are to act, if it has a set time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub act_at: Option<Timestamp>,
    /// Only when one send is asked for: how many displays its messages are for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub displays: Option<usize>,
    /// Likewise, those that dropped off after it ran, and are offline now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub away: Option<usize>,
    /// Likewise, those that dropped off, and are online now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub back: Option<usize>,
}

impl SendSummary {
    /// Takes in another shard's part of the same send.
    pub fn add(&mut self, part: &Self) {
        if self.guessed && !part.guessed {
            self.label.clone_from(&part.label);
            self.guessed = false;
        }
        self.act_at = self.act_at.or(part.act_at);
        self.displays = [self.displays, part.displays].into_iter().sum();
        self.started = self.started.min(part.started);
        self.updated = self.updated.max(part.updated);
        self.states.add(&part.states);
        self.away = [self.away, part.away].into_iter().sum();
        self.back = [self.back, part.back].into_iter().sum();
    }
}

/// How many messages are in each state.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Tally {
    pub queued: i64,
    /// `sent`, and not yet final.
    pub sending: i64,
    pub sent: i64,
    pub received: i64,
    pub done: i64,
    pub failed: i64,
    pub rejected: i64,
    pub expired: i64,
    pub cancelled: i64,
    pub unconfirmed: i64,
    pub replaced: i64,
}

impl Tally {
    fn add(&mut self, other: &Self) {
        self.queued += other.queued;
        self.sending += other.sending;
        self.sent += other.sent;
        self.received += other.received;
        self.done += other.done;
        self.failed += other.failed;
        self.rejected += other.rejected;
        self.expired += other.expired;
        self.cancelled += other.cancelled;
        self.unconfirmed += other.unconfirmed;
        self.replaced += other.replaced;
    }
}
