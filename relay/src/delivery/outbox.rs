//! Every message that is not final, and the indexes that find the next one to act on.
//!
//! A message is in the index of its [`Stage`] and no other; [`Outbox::set_stage`] alone moves it.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use beckon_proto::{MessageId, Qos, State, Transport};
use foldhash::HashMap;

use super::mailbox::{MailboxId, Mailboxes, Reader};
use super::pacer::{Due, Pacer, Waiting};
use super::peer::Peers;
use super::records::{Detail, Progress};
use super::{Position, Rules, WINDOW, position_in};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// Its display is not listening.
    Parked,
    /// Bulk, and waiting for its turn.
    Paced(Due),
    /// It goes as soon as its display's window has room.
    Ready,
    /// In line for a peer relay.
    ForPeer(Transport),
    /// "Maybe sent" is being committed.
    Claimed,
    /// Written, and not yet acknowledged.
    Written,
    HandingOver,
    /// On the agent's disk. `reviews` counts the times that its result was found overdue.
    Received {
        reviews: u8,
    },
}

impl Stage {
    pub fn is_waiting(self) -> bool {
        matches!(self, Self::Parked | Self::Paced(_) | Self::Ready | Self::ForPeer(_))
    }

    fn is_in_flight(self) -> bool {
        matches!(self, Self::Claimed | Self::Written | Self::HandingOver)
    }
}

pub struct Message {
    pub id: MessageId,
    pub mailbox: MailboxId,
    pub qos: Qos,
    /// Whether it may be written a second time: it is harmless, or its display drops repeats.
    pub repeatable: bool,
    pub size: u32,
    /// An uptime, so that a step of the relay's clock changes nothing.
    pub deadline: Duration,
    pub stage: Stage,
    /// Whether an earlier attempt may have reached the display.
    pub maybe_delivered: bool,
    /// Why it waits, if its display is listening on the other transport.
    pub mismatch: Option<Transport>,
    /// The sessions that it was written to and that have not ended.
    pub carriers: u32,
}

impl Message {
    pub fn progress(&self) -> Progress {
        let state = match self.stage {
            Stage::Received { .. } => State::Received,
            stage if stage.is_in_flight() || self.maybe_delivered => State::Sent,
            _ => State::Queued,
        };
        let detail = self
            .mismatch_reason()
            .filter(|_| self.stage == Stage::Parked)
            .map_or(Detail::None, Detail::reason);
        Progress { state, is_final: false, detail }
    }

    pub fn mismatch_reason(&self) -> Option<&'static str> {
        self.mismatch.map(|listening_on| match listening_on {
            Transport::WebSocket => {
                "the message is addressed to ZeroMQ, but the display connected over WebSocket"
            }
            Transport::ZeroMq => {
                "the message is addressed to WebSocket, but the display connected over ZeroMQ"
            }
        })
    }

    fn waiting(&self, position: Position) -> Waiting {
        Waiting { mailbox: self.mailbox, qos: self.qos, position }
    }
}

pub struct Outbox {
    pub mailboxes: Mailboxes,
    pub pacer: Pacer,
    pub peers: Peers,
    messages: HashMap<Position, Message>,
    /// Only the ids that senders chose.
    by_id: HashMap<MessageId, Position>,
    /// Mailboxes that may have a ready message and room for it.
    stirred: VecDeque<MailboxId>,
    /// Only stored messages: nothing may expire before it has been accepted.
    deadlines: BTreeSet<(Duration, Position)>,
    /// Messages whose progress differs from the records.
    changed: BTreeSet<Position>,
    next: Position,
    first_unstored: Position,
    /// From here on, a failed commit may yet take a message back.
    first_unaccepted: Position,
    bytes: u64,
    in_flight: usize,
    received: usize,
}

impl Outbox {
    pub fn new(rules: &Rules, next: Position) -> Self {
        Self {
            mailboxes: Mailboxes::default(),
            pacer: Pacer::new(rules.pace),
            peers: Peers::new(rules),
            messages: HashMap::default(),
            by_id: HashMap::default(),
            stirred: VecDeque::new(),
            deadlines: BTreeSet::new(),
            changed: BTreeSet::new(),
            next,
            first_unstored: next,
            first_unaccepted: next,
            bytes: 0,
            in_flight: 0,
            received: 0,
        }
    }

    pub fn len(&self) -> usize {
        self.messages.len()
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn in_flight(&self) -> usize {
        self.in_flight
    }

    pub fn received(&self) -> usize {
        self.received
    }

    pub fn get(&self, position: Position) -> Option<&Message> {
        self.messages.get(&position)
    }

    pub fn get_mut(&mut self, position: Position) -> Option<&mut Message> {
        self.messages.get_mut(&position)
    }

    pub fn find(&self, id: MessageId) -> Option<(Position, &Message)> {
        let position = self.by_id.get(&id).copied().unwrap_or(position_in(id));
        self.get(position).filter(|message| message.id == id).map(|message| (position, message))
    }

    /// As [`Self::find`], among the messages that have been accepted.
    pub fn find_stored(&self, id: MessageId) -> Option<(Position, &Message)> {
        self.find(id).filter(|&(position, _)| position < self.first_unaccepted)
    }

    /// Oldest first.
    pub fn of_mailbox(&self, mailbox: MailboxId) -> impl Iterator<Item = (Position, &Message)> {
        self.mailboxes[mailbox].messages.iter().map(|position| (position, &self.messages[&position]))
    }

    pub fn next_position(&mut self) -> Position {
        self.next += 1;
        self.next - 1
    }

    /// Takes a message that is `Parked` or `Received`.
    pub fn insert(&mut self, position: Position, message: Message) {
        self.mailboxes[message.mailbox].messages.insert(position);
        self.bytes += u64::from(message.size);
        if position_in(message.id) != position {
            self.by_id.insert(message.id, position);
        }
        self.enter(message.stage, message.waiting(position));
        self.messages.insert(position, message);
    }

    pub fn remove(&mut self, position: Position) -> Option<Message> {
        let message = self.messages.remove(&position)?;
        self.leave(message.stage, message.waiting(position));
        self.bytes -= u64::from(message.size);
        self.by_id.remove(&message.id);
        self.deadlines.remove(&(message.deadline, position));
        self.changed.remove(&position);
        self.mailboxes[message.mailbox].messages.remove(position);
        self.mailboxes.close_if_unused(message.mailbox);
        Some(message)
    }

    pub fn set_stage(&mut self, position: Position, stage: Stage) {
        self.update(position, |message| message.stage = stage);
    }

    /// Changes a message, and keeps the indexes and the records in step with it.
    pub fn update(&mut self, position: Position, change: impl FnOnce(&mut Message)) {
        let Some(message) = self.messages.get_mut(&position) else { return };
        let (old_stage, old_progress, old_deadline) = (message.stage, message.progress(), message.deadline);
        change(message);
        let (stage, waiting) = (message.stage, message.waiting(position));
        if position < self.first_unstored {
            if message.progress() != old_progress {
                self.changed.insert(position);
            }
            if message.deadline != old_deadline {
                self.deadlines.remove(&(old_deadline, position));
            }
            if !stage.is_in_flight() {
                self.deadlines.insert((message.deadline, position));
            }
        }
        if stage != old_stage {
            self.leave(old_stage, waiting);
            self.enter(stage, waiting);
        }
    }

    fn leave(&mut self, stage: Stage, waiting @ Waiting { mailbox, qos, position }: Waiting) {
        match stage {
            Stage::Parked => {}
            Stage::Received { .. } => self.received -= 1,
            Stage::Paced(due) => self.pacer.remove(waiting, due),
            Stage::Ready => self.mailboxes[mailbox].ready.remove(position),
            Stage::ForPeer(transport) => {
                self.peers.get_mut(transport).into_iter().for_each(|peer| peer.remove(qos, position))
            }
            Stage::Claimed | Stage::Written | Stage::HandingOver => {
                if self.mailboxes[mailbox].in_flight == WINDOW {
                    self.stirred.push_back(mailbox);
                }
                self.mailboxes[mailbox].in_flight -= 1;
                self.in_flight -= 1;
            }
        }
    }

    fn enter(&mut self, stage: Stage, waiting @ Waiting { mailbox, qos, position }: Waiting) {
        match stage {
            Stage::Parked => {}
            Stage::Received { .. } => self.received += 1,
            Stage::Paced(due) => self.pacer.insert(waiting, due),
            Stage::Ready => {
                self.mailboxes[mailbox].ready.insert(position);
                if self.stirred.back() != Some(&mailbox) {
                    self.stirred.push_back(mailbox);
                }
            }
            Stage::ForPeer(transport) => {
                self.peers.get_mut(transport).into_iter().for_each(|peer| peer.insert(qos, position))
            }
            Stage::Claimed | Stage::Written | Stage::HandingOver => {
                self.mailboxes[mailbox].in_flight += 1;
                self.in_flight += 1;
            }
        }
    }

    /// The peer relay that gets this mailbox's messages at present, if any does.
    pub fn peer_for(&self, mailbox: MailboxId) -> Option<Transport> {
        let transport = match self.mailboxes[mailbox].reader {
            Reader::Stock(Transport::WebSocket) if self.mailboxes[mailbox].is_heard() => return None,
            Reader::Stock(transport) => transport,
            Reader::Agent => return None,
        };
        self.peers.get(transport).map(|_| transport)
    }

    /// The oldest ready message of some display whose window has room.
    pub fn next_ready(&mut self) -> Option<Position> {
        while let Some(&mailbox) = self.stirred.front() {
            let with_room = self.mailboxes.get(mailbox).filter(|mailbox| mailbox.in_flight < WINDOW);
            match with_room.and_then(|mailbox| mailbox.ready.iter().next()) {
                None => self.stirred.pop_front(),
                first => return first,
            };
        }
        None
    }

    /// When a message may next go.
    pub fn next_dispatch(&self) -> Option<Duration> {
        let peers = Peers::TRANSPORTS.into_iter().filter_map(|transport| self.peers.get(transport)?.next());
        let at_once = (!self.stirred.is_empty()).then_some(Duration::ZERO);
        peers.map(|(_, at)| at).chain(self.pacer.next_turn()).chain(at_once).min()
    }

    pub fn next_deadline(&self) -> Option<Duration> {
        self.deadlines.first().map(|&(at, _)| at)
    }

    pub fn take_overdue(&mut self, now: Duration) -> Option<Position> {
        self.next_deadline().filter(|&at| at <= now)?;
        self.deadlines.pop_first().map(|(_, position)| position)
    }

    /// Notes that everything up to `last` is in the records, or on its way there.
    pub fn mark_stored(&mut self, last: Position) {
        self.first_unstored = last + 1;
    }

    pub fn mark_accepted(&mut self, last: Position) {
        self.first_unaccepted = last + 1;
    }

    /// Starts the clock on a newly stored message, unless it is in flight.
    pub fn watch_deadline(&mut self, position: Position) {
        self.update(position, |_| {});
    }

    pub fn mark_changed(&mut self, position: Position) {
        if self.messages.contains_key(&position) {
            self.changed.insert(position);
        }
    }

    pub fn has_changes(&self) -> bool {
        !self.changed.is_empty()
    }

    pub fn take_changes(&mut self) -> impl Iterator<Item = (Position, Progress)> {
        std::mem::take(&mut self.changed)
            .into_iter()
            .map(|position| (position, self.messages[&position].progress()))
    }
}
