//! Who is online, and the comings and goings that are yet to be recorded.

use beckon_proto::api::Presence;
use beckon_proto::{Channel, Transport};

use super::mailbox::{MailboxId, Reader};
use super::sessions::Session;
use super::{Core, EndedSession, PresenceUpdate, SessionId};

/// A site that drops off at once is recorded a little at a time, so that no message waits for it.
const MAX_UPDATES_PER_COMMIT: usize = 64;
/// A relay that is stopping has no message to keep waiting, and little time for syncs.
const MAX_UPDATES_WHEN_DRAINING: usize = 16_384;
/// Between two commits, for a channel that flaps or that thousands share.
const MAX_DEPARTURES: usize = 8;

/// What led to a sighting.
pub(super) enum PresenceChange {
    None,
    Arrived,
    Departed(EndedSession),
}

impl Core {
    fn newest_listener(&self, channel: &Channel) -> Option<(SessionId, MailboxId)> {
        let mailboxes = &self.outbox.mailboxes;
        [Transport::ZeroMq, Transport::WebSocket]
            .into_iter()
            .filter_map(|transport| mailboxes.find(channel, Reader::of(channel, transport)))
            .filter_map(|mailbox| Some((*mailboxes[mailbox].listeners.last()?, mailbox)))
            .max_by_key(|(session, _)| (self.sessions.get(session).map(|session| session.since), *session))
    }

    /// Nothing, if it is offline. This does not vouch for it.
    pub fn connection_of(&self, channel: &Channel) -> Option<Presence> {
        self.sessions.get(&self.newest_listener(channel)?.0).map(Session::presence)
    }

    /// What is newer than the records. Asking vouches for the channel, as sending to it does.
    pub fn presence(&mut self, channel: &Channel) -> Option<Presence> {
        let newest = self.newest_listener(channel);
        let unrecorded = self.presence_updates.get_mut(channel).map(|update| {
            update.vouched_for = true;
            update.presence.clone()
        });
        let Some((session, mailbox)) = newest else { return unrecorded };
        self.vouch_for(mailbox);
        let last_end = unrecorded.and_then(|presence| presence.last_end);
        self.sessions.get(&session).map(|session| Presence { last_end, ..session.presence() })
    }

    /// Every channel that has a listener. One that is heard on both transports comes twice.
    pub fn channels_online(&self) -> impl Iterator<Item = &Channel> {
        self.outbox.mailboxes.iter().filter(|mailbox| mailbox.is_heard()).map(|mailbox| &mailbox.channel)
    }

    /// The same, each with its newest connection. This vouches for none.
    pub fn displays_online(&self) -> impl Iterator<Item = (&Channel, Presence)> {
        self.outbox.mailboxes.iter().filter_map(|mailbox| {
            Some((&mailbox.channel, self.sessions.get(mailbox.listeners.last()?)?.presence()))
        })
    }

    /// A CMS has named this channel, so from now on its presence is kept on disk.
    pub(super) fn vouch_for(&mut self, mailbox: MailboxId) {
        if !std::mem::replace(&mut self.outbox.mailboxes[mailbox].vouched_for, true) {
            let newest = self.outbox.mailboxes[mailbox].listeners.last();
            if let Some(presence) =
                newest.and_then(|session| self.sessions.get(session)).map(Session::presence)
            {
                self.record_presence(mailbox, presence, PresenceChange::None);
            }
        }
    }

    pub(super) fn record_presence(
        &mut self,
        mailbox: MailboxId,
        mut presence: Presence,
        movement: PresenceChange,
    ) {
        let mailbox = &self.outbox.mailboxes[mailbox];
        let (channel, mut vouched_for) = (mailbox.channel.clone(), mailbox.vouched_for);
        let (mut has_arrived, mut ended_sessions) = (false, Vec::new());
        if let Some(earlier) = self.presence_updates.remove(&channel) {
            presence.last_end = presence.last_end.or(earlier.presence.last_end);
            vouched_for |= earlier.vouched_for;
            (has_arrived, ended_sessions) = (earlier.has_arrived, earlier.ended_sessions);
        }
        match movement {
            PresenceChange::Arrived => has_arrived = true,
            PresenceChange::Departed(departure) if ended_sessions.len() < MAX_DEPARTURES => {
                ended_sessions.reserve_exact(1);
                ended_sessions.push(departure);
            }
            _ => {}
        }
        self.presence_updates.insert(
            channel.clone(),
            PresenceUpdate { channel, presence, vouched_for, has_arrived, ended_sessions },
        );
    }

    pub(super) fn take_presence_updates(&mut self) -> Vec<PresenceUpdate> {
        let in_order = std::iter::from_fn(|| self.presence_updates.pop_first());
        let most = if self.draining { MAX_UPDATES_WHEN_DRAINING } else { MAX_UPDATES_PER_COMMIT };
        in_order.take(most).map(|(_, update)| update).collect()
    }
}
