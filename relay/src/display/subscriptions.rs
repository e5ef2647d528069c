//! A stock player's subscriptions, and how far each message written to it has got.

use std::collections::VecDeque;
use std::ops::Range;

use beckon_proto::Channel;
use smallvec::SmallVec;

use super::context::Millis;
use crate::delivery::SessionId;

pub struct Subscription {
    pub session: SessionId,
    pub channel: Channel,
    /// The last sequence number that was put in the stream.
    written: u64,
    acknowledged: u64,
}

struct Unacknowledged {
    session: SessionId,
    seq: u64,
    /// Its place in the stream.
    bytes: Range<u64>,
    expires: Millis,
}

#[derive(Default)]
pub struct Subscriptions {
    all: SmallVec<[Subscription; 1]>,
    unacknowledged: VecDeque<Unacknowledged>,
}

impl Subscriptions {
    /// A player needs one.
    pub const MAX: usize = 64;

    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn unacknowledged(&self) -> usize {
        self.unacknowledged.len()
    }

    pub fn session_of(&self, channel: &Channel) -> Option<SessionId> {
        self.all
            .iter()
            .find(|subscription| subscription.channel == *channel)
            .map(|subscription| subscription.session)
    }

    pub fn channel_of(&self, session: SessionId) -> Option<&Channel> {
        self.all
            .iter()
            .find(|subscription| subscription.session == session)
            .map(|subscription| &subscription.channel)
    }

    pub fn last_session(&self) -> Option<SessionId> {
        self.all.last().map(|subscription| subscription.session)
    }

    pub fn add(&mut self, session: SessionId, channel: Channel) {
        self.all.push(Subscription { session, channel, written: 0, acknowledged: 0 });
    }

    /// Ends a subscription. Returns how many of its messages begin before `sent_bytes`.
    pub fn remove(&mut self, session: SessionId, sent_bytes: u64) -> Option<(Channel, u64)> {
        let index = self.all.iter().position(|subscription| subscription.session == session)?;
        let Subscription { channel, written, .. } = self.all.swap_remove(index);
        let unsent = self
            .unacknowledged
            .iter()
            .find(|entry| entry.session == session && entry.bytes.start >= sent_bytes);
        Some((channel, unsent.map_or(written, |entry| entry.seq - 1)))
    }

    pub fn note_written(&mut self, session: SessionId, seq: u64, bytes: Range<u64>, expires: Millis) {
        self.all.iter_mut().filter(|each| each.session == session).for_each(|each| each.written = seq);
        self.unacknowledged.push_back(Unacknowledged { session, seq, bytes, expires });
    }

    /// Notes that the first `arrived_bytes` have arrived.
    pub fn acknowledge(&mut self, arrived_bytes: u64) {
        while let Some(Unacknowledged { session, seq, .. }) =
            self.unacknowledged.pop_front_if(|entry| entry.bytes.end <= arrived_bytes)
        {
            self.all
                .iter_mut()
                .filter(|each| each.session == session)
                .for_each(|each| each.acknowledged = seq);
        }
        if self.unacknowledged.is_empty() {
            self.unacknowledged = VecDeque::new();
        }
    }

    /// How many of each session's messages have arrived.
    pub fn counts(&self) -> impl Iterator<Item = (SessionId, u64)> {
        self.all.iter().map(|subscription| (subscription.session, subscription.acknowledged))
    }

    pub fn has_expired(&self, now: Millis) -> bool {
        self.unacknowledged.iter().any(|entry| entry.expires <= now)
    }
}
