//! A stock player's subscriptions, and how far each message written to it has got.

use std::collections::VecDeque;
use std::ops::Range;

use beckon_proto::Channel;
use smallvec::SmallVec;

use super::context::Millis;
use crate::delivery::SessionId;

struct Subscription {
    session: SessionId,
    channel: Channel,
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

/// `unacknowledged` is in the order of the stream, so the messages that have arrived are always at its front.
///
/// Call [`Self::note_written`] for each message, [`Self::acknowledge`] as bytes arrive, and then report
/// [`Self::counts`] to the core.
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
        let found = self.all.iter().find(|subscription| subscription.channel == *channel)?;
        Some(found.session)
    }

    pub fn channel_of(&self, session: SessionId) -> Option<&Channel> {
        let found = self.all.iter().find(|subscription| subscription.session == session)?;
        Some(&found.channel)
    }

    fn get_mut(&mut self, session: SessionId) -> Option<&mut Subscription> {
        self.all.iter_mut().find(|subscription| subscription.session == session)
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
        if let Some(subscription) = self.get_mut(session) {
            subscription.written = seq;
        }
        self.unacknowledged.push_back(Unacknowledged { session, seq, bytes, expires });
    }

    /// Notes that the first `arrived_bytes` have arrived.
    pub fn acknowledge(&mut self, arrived_bytes: u64) {
        while let Some(arrived) = self.unacknowledged.pop_front_if(|entry| entry.bytes.end <= arrived_bytes) {
            if let Some(subscription) = self.get_mut(arrived.session) {
                subscription.acknowledged = arrived.seq;
            }
        }
        // An idle connection holds no buffer.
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
