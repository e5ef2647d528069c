//! Each display's messages and listeners.

use std::ops::{Index, IndexMut};

use beckon_proto::{Channel, Transport};
use foldhash::HashMap;
use slab::Slab;
use smallvec::SmallVec;

use super::SessionId;
use super::position_set::PositionSet;
use super::window::Window;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct MailboxId(u32);

/// Who reads a mailbox. An agent has one mailbox for both transports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Recipient {
    Agent,
    Stock(Transport),
}

impl Recipient {
    pub fn of(channel: &Channel, transport: Transport) -> Self {
        if channel.is_agent() { Self::Agent } else { Self::Stock(transport) }
    }
}

/// One channel on one transport. It exists while it has a message or a listener.
///
/// After [`Mailboxes::open`], give it one of those, and call [`Mailboxes::close_if_unused`] on taking one away.
/// A closed mailbox's id is used again, so only a queue that can bear a stale id may keep one.
pub struct Mailbox {
    pub channel: Channel,
    pub recipient: Recipient,
    pub messages: PositionSet,
    /// Those of its messages that wait only for room in the window.
    pub ready: PositionSet,
    pub window: Window,
    /// Whether it is queued for the shared window.
    pub is_starved: bool,
    /// Oldest first.
    pub listeners: SmallVec<[SessionId; 2]>,
    /// Whether a CMS has named this channel, which earns its presence a place on disk.
    pub vouched_for: bool,
}

impl Mailbox {
    pub fn has_listener(&self) -> bool {
        !self.listeners.is_empty()
    }
}

#[derive(Default)]
pub struct Mailboxes {
    all: Slab<Mailbox>,
    by_address: HashMap<(Channel, Recipient), MailboxId>,
}

impl Mailboxes {
    pub fn find(&self, channel: &Channel, recipient: Recipient) -> Option<MailboxId> {
        self.by_address.get(&(channel.clone(), recipient)).copied()
    }

    pub fn open(&mut self, channel: &Channel, transport: Transport) -> MailboxId {
        let recipient = Recipient::of(channel, transport);
        *self.by_address.entry((channel.clone(), recipient)).or_insert_with(|| {
            let mailbox = Mailbox {
                channel: channel.clone(),
                recipient,
                messages: PositionSet::default(),
                ready: PositionSet::default(),
                window: Window::default(),
                is_starved: false,
                listeners: SmallVec::new(),
                vouched_for: false,
            };
            MailboxId(self.all.insert(mailbox) as u32)
        })
    }

    pub fn iter(&self) -> impl Iterator<Item = &Mailbox> {
        self.all.iter().map(|(_, mailbox)| mailbox)
    }

    /// Nothing, if it has been closed.
    pub fn get(&self, id: MailboxId) -> Option<&Mailbox> {
        self.all.get(id.0 as usize)
    }

    pub fn close_if_unused(&mut self, id: MailboxId) {
        if self.get(id).is_some_and(|mailbox| mailbox.messages.is_empty() && !mailbox.has_listener()) {
            let mailbox = self.all.remove(id.0 as usize);
            self.by_address.remove(&(mailbox.channel, mailbox.recipient));
        }
    }

    /// The same stock channel on the other transport.
    pub fn sibling(&self, id: MailboxId) -> Option<MailboxId> {
        let other = match self[id].recipient {
            Recipient::Agent => return None,
            Recipient::Stock(Transport::ZeroMq) => Transport::WebSocket,
            Recipient::Stock(Transport::WebSocket) => Transport::ZeroMq,
        };
        self.find(&self[id].channel, Recipient::Stock(other))
    }
}

impl Index<MailboxId> for Mailboxes {
    type Output = Mailbox;

    fn index(&self, id: MailboxId) -> &Mailbox {
        &self.all[id.0 as usize]
    }
}

impl IndexMut<MailboxId> for Mailboxes {
    fn index_mut(&mut self, id: MailboxId) -> &mut Mailbox {
        &mut self.all[id.0 as usize]
    }
}
