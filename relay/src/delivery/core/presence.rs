//! Who is online, and the changes that are yet to be recorded.

use beckon_proto::api::Presence;
use beckon_proto::{Channel, Transport};

use super::Core;
use crate::delivery::mailbox::{Mailbox, MailboxId, Recipient};
use crate::delivery::session::Session;
use crate::delivery::{EndedSession, PresenceUpdate, SessionId};

/// A site that drops off at once is recorded a little at a time, so that no message waits for it.
const MAX_UPDATES_PER_COMMIT: usize = 64;
/// A relay that is stopping has no message to keep waiting, and little time for syncs.
const MAX_UPDATES_WHEN_DRAINING: usize = 16_384;
/// Between two commits, for a channel that flaps or that thousands share.
const MAX_ENDED_SESSIONS: usize = 8;

/// What led to a [`PresenceUpdate`].
pub(super) enum PresenceChange {
    None,
    Arrived,
    Ended(EndedSession),
}

impl Core {
    pub(super) fn newest_session(&self, mailbox: &Mailbox) -> Option<&Session> {
        self.sessions.get(mailbox.listeners.last()?)
    }

    /// On either transport.
    pub(super) fn newest_listener(&self, channel: &Channel) -> Option<(SessionId, MailboxId)> {
        let mailboxes = &self.outbox.mailboxes;
        [Transport::ZeroMq, Transport::WebSocket]
            .into_iter()
            .filter_map(|transport| mailboxes.find(channel, Recipient::of(channel, transport)))
            .filter_map(|mailbox| Some((*mailboxes[mailbox].listeners.last()?, mailbox)))
            .max_by_key(|(session, _)| (self.sessions.get(session).map(|session| session.since), *session))
    }

    pub fn is_online(&self, channel: &Channel) -> bool {
        self.newest_listener(channel).is_some()
    }

    pub fn has_sessions(&self) -> bool {
        !self.sessions.is_empty()
    }

    /// Nothing, if it is offline. This does not vouch for it.
    pub fn connection_of(&self, channel: &Channel) -> Option<Presence> {
        let (session, _) = self.newest_listener(channel)?;
        self.sessions.get(&session).map(Session::presence)
    }

    pub fn channel_of(&self, session: SessionId) -> Option<Channel> {
        let session = self.sessions.get(&session)?;
        Some(self.outbox.mailboxes[session.mailbox].channel.clone())
    }

    /// What is newer than the records. Asking vouches for the channel, as sending to it does.
    pub fn presence(&mut self, channel: &Channel) -> Option<Presence> {
        let mut unrecorded = None;
        if let Some(update) = self.presence_updates.get_mut(channel) {
            update.vouched_for = true;
            unrecorded = Some(update.presence.clone());
        }
        let Some((session, mailbox)) = self.newest_listener(channel) else { return unrecorded };
        self.vouch_for(mailbox);
        let last_end = unrecorded.and_then(|presence| presence.last_end);
        self.sessions.get(&session).map(|session| Presence { last_end, ..session.presence() })
    }

    /// Every channel that has a listener. One that has listeners on both transports comes twice.
    pub fn channels_online(&self) -> impl Iterator<Item = &Channel> {
        self.outbox.mailboxes.iter().filter(|mailbox| mailbox.has_listener()).map(|mailbox| &mailbox.channel)
    }

    /// The same, each with its newest connection. This vouches for none.
    pub fn displays_online(&self) -> impl Iterator<Item = (&Channel, Presence)> {
        self.outbox.mailboxes.iter().filter_map(|mailbox| {
            let session = self.newest_session(mailbox)?;
            Some((&mailbox.channel, session.presence()))
        })
    }

    /// A CMS has named this channel, so from now on its presence is kept on disk.
    pub(super) fn vouch_for(&mut self, mailbox: MailboxId) {
        if self.outbox.mailboxes[mailbox].vouched_for {
            return;
        }
        self.outbox.mailboxes[mailbox].vouched_for = true;
        if let Some(session) = self.newest_session(&self.outbox.mailboxes[mailbox]) {
            self.record_presence(mailbox, session.presence(), PresenceChange::None);
        }
    }

    /// A channel has at most one update waiting, so this one takes in any earlier one.
    pub(super) fn record_presence(&mut self, mailbox: MailboxId, presence: Presence, change: PresenceChange) {
        let mailbox = &self.outbox.mailboxes[mailbox];
        let mut update = PresenceUpdate {
            channel: mailbox.channel.clone(),
            presence,
            vouched_for: mailbox.vouched_for,
            has_arrived: false,
            ended_sessions: Vec::new(),
        };
        if let Some(earlier) = self.presence_updates.remove(&mailbox.channel) {
            update.presence.last_end = update.presence.last_end.or(earlier.presence.last_end);
            update.vouched_for |= earlier.vouched_for;
            update.has_arrived = earlier.has_arrived;
            update.ended_sessions = earlier.ended_sessions;
        }
        match change {
            PresenceChange::Arrived => update.has_arrived = true,
            PresenceChange::Ended(ended) if update.ended_sessions.len() < MAX_ENDED_SESSIONS => {
                // An end that is told again has a better reason.
                update
                    .ended_sessions
                    .retain(|earlier| (earlier.since, earlier.address) != (ended.since, ended.address));
                update.ended_sessions.reserve_exact(1);
                update.ended_sessions.push(ended);
            }
            PresenceChange::Ended(_) | PresenceChange::None => {}
        }
        self.presence_updates.insert(mailbox.channel.clone(), update);
    }

    pub(super) fn take_presence_updates(&mut self) -> Vec<PresenceUpdate> {
        let most = if self.draining { MAX_UPDATES_WHEN_DRAINING } else { MAX_UPDATES_PER_COMMIT };
        let mut updates = Vec::new();
        while updates.len() < most
            && let Some((_, update)) = self.presence_updates.pop_first()
        {
            updates.push(update);
        }
        updates
    }
}
