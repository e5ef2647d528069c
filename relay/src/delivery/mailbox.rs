//! A mailbox is one channel on one transport. It exists while it has a message or a listener.

use std::collections::BTreeSet;
use std::ops::{Index, IndexMut};

use beckon_proto::{Channel, Transport};
use foldhash::HashMap;
use slab::Slab;

use super::SessionId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct MailboxId(u32);

/// Who reads a mailbox. An agent has one mailbox for both transports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reader {
    Agent,
    Stock(Transport),
}

impl Reader {
    pub fn of(channel: &Channel, transport: Transport) -> Self {
        if channel.is_agent() { Self::Agent } else { Self::Stock(transport) }
    }
}

pub struct Mailbox {
    pub channel: Channel,
    pub reader: Reader,
    pub messages: u32,
    pub in_flight: u32,
    pub listeners: u32,
    /// Whether a CMS has named this channel, which earns its presence a place on disk.
    pub vouched_for: bool,
}

#[derive(Default)]
pub struct Mailboxes {
    all: Slab<Mailbox>,
    by_address: HashMap<(Channel, Reader), MailboxId>,
    /// One set for all, so that an idle display holds no collection of its own.
    listeners: BTreeSet<(MailboxId, SessionId)>,
}

impl Mailboxes {
    pub fn find(&self, channel: &Channel, reader: Reader) -> Option<MailboxId> {
        self.by_address.get(&(channel.clone(), reader)).copied()
    }

    pub fn open(&mut self, channel: &Channel, transport: Transport) -> MailboxId {
        let reader = Reader::of(channel, transport);
        *self.by_address.entry((channel.clone(), reader)).or_insert_with(|| {
            let channel = channel.clone();
            let mailbox =
                Mailbox { channel, reader, messages: 0, in_flight: 0, listeners: 0, vouched_for: false };
            MailboxId(self.all.insert(mailbox) as u32)
        })
    }

    pub fn close_if_unused(&mut self, id: MailboxId) {
        if self.all.get(id.0 as usize).is_some_and(|mailbox| mailbox.messages == 0 && mailbox.listeners == 0)
        {
            let mailbox = self.all.remove(id.0 as usize);
            self.by_address.remove(&(mailbox.channel, mailbox.reader));
        }
    }

    /// The same stock channel on the other transport.
    pub fn sibling(&self, id: MailboxId) -> Option<MailboxId> {
        let other = match self[id].reader {
            Reader::Agent => return None,
            Reader::Stock(Transport::ZeroMq) => Transport::WebSocket,
            Reader::Stock(Transport::WebSocket) => Transport::ZeroMq,
        };
        self.find(&self[id].channel, Reader::Stock(other))
    }

    pub fn add_listener(&mut self, id: MailboxId, session: SessionId) {
        self.listeners.insert((id, session));
        self[id].listeners += 1;
    }

    pub fn remove_listener(&mut self, id: MailboxId, session: SessionId) {
        self.listeners.remove(&(id, session));
        self[id].listeners -= 1;
    }

    /// Oldest first.
    pub fn listeners(&self, id: MailboxId) -> impl DoubleEndedIterator<Item = SessionId> {
        self.listeners.range((id, SessionId(0))..=(id, SessionId(u64::MAX))).map(|&(_, session)| session)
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
