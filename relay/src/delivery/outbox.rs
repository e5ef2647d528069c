//! Every message that is not final, and the indexes that find the next one to act on.
//!
//! A message is in the index of its [`Stage`] and no other; [`Outbox::set_stage`] alone moves it.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use beckon_proto::{MessageId, Qos, State, Transport};
use foldhash::HashMap;

use super::forwarding::Peers;
use super::mailbox::{MailboxId, Mailboxes, Reader};
use super::pacer::{Due, Pacer, Waiting};
use super::records::{Detail, Progress};
use super::window::SharedWindow;
use super::{Limits, Position, position_in};

/// Measured, with the indexes that it may be in, and with room for their tables to double.
pub(super) const MESSAGE_MEMORY: usize = 400;
/// Likewise, without its channel.
const MAILBOX_MEMORY: usize = 400;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// Its display is not listening, or it is withdrawn.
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
    /// Cancelled when it may already have arrived. It is never written again.
    pub is_withdrawn: bool,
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
        let reason = if self.is_withdrawn {
            Some("it was cancelled after it had left the relay, and the display has not answered")
        } else {
            self.mismatch_reason().filter(|_| self.stage == Stage::Parked)
        };
        let detail = reason.map_or(Detail::None, Detail::reason);
        Progress { state, is_final: false, detail, is_withdrawn: self.is_withdrawn }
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
        Waiting { mailbox: self.mailbox, qos: self.qos, position, size: self.size, deadline: self.deadline }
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
    ready_queue: VecDeque<MailboxId>,
    /// Mailboxes that have nothing on its way, and a message that waits for the shared window. Oldest first.
    starved: VecDeque<MailboxId>,
    shared_window: SharedWindow,
    /// The withdrawn messages whose withdrawal is on disk.
    withdrawn: BTreeSet<(MailboxId, Position)>,
    /// Only stored messages: nothing may expire before it has been accepted.
    deadlines: BTreeSet<(Duration, Position)>,
    /// Messages whose progress differs from the records.
    changed: BTreeSet<Position>,
    next: Position,
    first_unstored: Position,
    /// From here on, a failed commit may yet take a message back.
    first_unaccepted: Position,
    bytes: u64,
    memory: usize,
    in_flight: usize,
    received: usize,
}

impl Outbox {
    pub fn new(limits: &Limits, next: Position) -> Self {
        Self {
            mailboxes: Mailboxes::default(),
            pacer: Pacer::new(limits.pace),
            peers: Peers::new(limits),
            messages: HashMap::default(),
            by_id: HashMap::default(),
            ready_queue: VecDeque::new(),
            starved: VecDeque::new(),
            shared_window: SharedWindow::new(limits.max_bytes_in_flight),
            withdrawn: BTreeSet::new(),
            deadlines: BTreeSet::new(),
            changed: BTreeSet::new(),
            next,
            first_unstored: next,
            first_unaccepted: next,
            bytes: 0,
            memory: 0,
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

    /// What the messages take in memory, at most.
    pub fn memory(&self) -> usize {
        self.memory
    }

    /// What a mailbox's next message adds to that. The first pays for the mailbox.
    fn memory_of_next(&self, mailbox: MailboxId) -> usize {
        let mailbox = &self.mailboxes[mailbox];
        match mailbox.messages.len() {
            0 => MESSAGE_MEMORY + MAILBOX_MEMORY + mailbox.channel.as_str().len(),
            _ => MESSAGE_MEMORY,
        }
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
        self.memory += self.memory_of_next(message.mailbox);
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
        self.withdrawn.remove(&(message.mailbox, position));
        self.mailboxes[message.mailbox].messages.remove(position);
        self.memory -= self.memory_of_next(message.mailbox);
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

    fn leave(&mut self, stage: Stage, waiting @ Waiting { mailbox, qos, position, size, .. }: Waiting) {
        match stage {
            Stage::Parked => {}
            Stage::Received { .. } => self.received -= 1,
            Stage::Paced(due) => self.pacer.remove(waiting, due),
            Stage::Ready => {
                self.mailboxes[mailbox].ready.remove(position);
                // The one behind it may be smaller.
                self.stir(mailbox);
            }
            Stage::ForPeer(transport) => {
                self.peers.get_mut(transport).into_iter().for_each(|peer| peer.remove(qos, position))
            }
            Stage::Claimed | Stage::Written | Stage::HandingOver => {
                self.shared_window.remove(&mut self.mailboxes[mailbox].window, size);
                self.stir(mailbox);
                self.in_flight -= 1;
            }
        }
    }

    fn enter(&mut self, stage: Stage, waiting @ Waiting { mailbox, qos, position, size, .. }: Waiting) {
        match stage {
            Stage::Parked => {}
            Stage::Received { .. } => self.received += 1,
            Stage::Paced(due) => self.pacer.insert(waiting, due),
            Stage::Ready => {
                self.mailboxes[mailbox].ready.insert(position);
                self.stir(mailbox);
            }
            Stage::ForPeer(transport) => {
                self.peers.get_mut(transport).into_iter().for_each(|peer| peer.insert(qos, position))
            }
            Stage::Claimed | Stage::Written | Stage::HandingOver => {
                self.shared_window.add(&mut self.mailboxes[mailbox].window, size);
                self.in_flight += 1;
            }
        }
    }

    fn stir(&mut self, mailbox: MailboxId) {
        let is_in_line = [self.ready_queue.front(), self.ready_queue.back()].contains(&Some(&mailbox));
        if !is_in_line && self.mailboxes[mailbox].ready.len() > 0 {
            self.ready_queue.push_back(mailbox);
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
        while self.may_end_starving()
            && let Some(mailbox) = self.starved.pop_front()
        {
            if self.mailboxes.get(mailbox).is_some() {
                self.mailboxes[mailbox].is_starved = false;
            }
            if let Some((position, true)) = self.oldest_ready(mailbox) {
                return Some(position);
            }
        }
        while let Some(&mailbox) = self.ready_queue.front() {
            match self.oldest_ready(mailbox) {
                Some((position, true)) => return Some(position),
                Some((_, false)) if self.mailboxes[mailbox].window.messages == 0 => self.starve(mailbox),
                // Its own acknowledgements will stir it again.
                _ => {}
            }
            self.ready_queue.pop_front();
        }
        None
    }

    /// A mailbox's next message, and whether there is room for it.
    fn oldest_ready(&self, mailbox: MailboxId) -> Option<(Position, bool)> {
        let mailbox = self.mailboxes.get(mailbox)?;
        let position = mailbox.ready.iter().next()?;
        Some((position, self.shared_window.has_room(&mailbox.window, self.messages[&position].size)))
    }

    fn starve(&mut self, mailbox: MailboxId) {
        if !std::mem::replace(&mut self.mailboxes[mailbox].is_starved, true) {
            self.starved.push_back(mailbox);
        }
    }

    /// Whether the first in line for the shared window need wait for that no longer.
    fn may_end_starving(&self) -> bool {
        let Some(&mailbox) = self.starved.front() else { return false };
        match self.oldest_ready(mailbox) {
            Some((_, has_room)) => has_room || self.mailboxes[mailbox].window.messages > 0,
            None => true,
        }
    }

    /// When a message may next go.
    pub fn next_dispatch(&self) -> Option<Duration> {
        let peers = Peers::TRANSPORTS.into_iter().filter_map(|transport| self.peers.get(transport)?.next());
        let at_once = (!self.ready_queue.is_empty() || self.may_end_starving()).then_some(Duration::ZERO);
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

    /// Returns the message's mailbox, unless it is final or was marked before.
    pub fn mark_withdrawal_stored(&mut self, position: Position) -> Option<MailboxId> {
        let mailbox = self.get(position)?.mailbox;
        self.withdrawn.insert((mailbox, position)).then_some(mailbox)
    }

    /// The messages that a mailbox's agent is to drop.
    pub fn withdrawn(&self, mailbox: MailboxId) -> impl Iterator<Item = (Position, &Message)> {
        let withdrawn = self.withdrawn.range((mailbox, Position::MIN)..=(mailbox, Position::MAX));
        withdrawn.map(|&(_, position)| (position, &self.messages[&position]))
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
