//! Who is online, and the comings and goings that are yet to be recorded.

use beckon_proto::api::Presence;
use beckon_proto::{Channel, Transport};

use super::mailbox::{MailboxId, Reader};
use super::sessions::Session;
use super::{Core, Sighting};

/// A site that drops off at once is recorded a little at a time, so that no message waits for it.
const MAX_SIGHTINGS_PER_COMMIT: usize = 64;

impl Core {
    /// What is newer than the records. Asking vouches for the channel, as sending to it does.
    pub fn presence(&mut self, channel: &Channel) -> Option<Presence> {
        let mailboxes = &self.outbox.mailboxes;
        let newest = [Transport::ZeroMq, Transport::WebSocket]
            .into_iter()
            .filter_map(|transport| mailboxes.find(channel, Reader::of(channel, transport)))
            .filter_map(|mailbox| Some((*mailboxes[mailbox].listeners.last()?, mailbox)))
            .max();
        let unrecorded = self.sightings.get_mut(channel).map(|sighting| {
            sighting.vouched_for = true;
            sighting.presence.clone()
        });
        let Some((session, mailbox)) = newest else { return unrecorded };
        self.vouch_for(mailbox);
        let last_end = unrecorded.and_then(|presence| presence.last_end);
        self.sessions.get(&session).map(|session| Presence { last_end, ..session.presence() })
    }

    /// A CMS has named this channel, so from now on its presence is kept on disk.
    pub(super) fn vouch_for(&mut self, mailbox: MailboxId) {
        if !std::mem::replace(&mut self.outbox.mailboxes[mailbox].vouched_for, true) {
            let newest = self.outbox.mailboxes[mailbox].listeners.last();
            if let Some(presence) =
                newest.and_then(|session| self.sessions.get(session)).map(Session::presence)
            {
                self.record_presence(mailbox, presence);
            }
        }
    }

    pub(super) fn record_presence(&mut self, mailbox: MailboxId, mut presence: Presence) {
        let mailbox = &self.outbox.mailboxes[mailbox];
        let (channel, mut vouched_for) = (mailbox.channel.clone(), mailbox.vouched_for);
        if let Some(earlier) = self.sightings.remove(&channel) {
            presence.last_end = presence.last_end.or(earlier.presence.last_end);
            vouched_for |= earlier.vouched_for;
        }
        self.sightings.insert(channel.clone(), Sighting { channel, presence, vouched_for });
    }

    pub(super) fn take_sightings(&mut self) -> Vec<Sighting> {
        let in_order = std::iter::from_fn(|| self.sightings.pop_first());
        in_order.take(MAX_SIGHTINGS_PER_COMMIT).map(|(_, sighting)| sighting).collect()
    }
}
