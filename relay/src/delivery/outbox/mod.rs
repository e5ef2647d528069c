//! Every message that is not final, and the indexes that find the next one to act on.

mod ready;

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use beckon_proto::{MessageId, Transport};
use foldhash::HashMap;

use super::forward_queue::ForwardQueues;
use super::mailbox::{MailboxId, Mailboxes, Recipient};
use super::message::{MessageStage, OutboxMessage};
use super::pacer::{MessageKey, Pacer};
use super::window::SharedWindow;
use super::{Limits, Position, Progress, position_in};

/// Measured, with the indexes that it may be in, and with room for their tables to double.
const MESSAGE_MEMORY: usize = 400;
/// Likewise, without its channel.
const MAILBOX_MEMORY: usize = 400;

impl Limits {
    /// How many messages may wait, by either limit.
    pub fn most_messages(&self) -> usize {
        self.max_messages.min(self.max_memory / MESSAGE_MEMORY)
    }
}

/// Each message is in the index of its [`MessageStage`], and in no other stage's.
///
/// A message comes in by [`Self::insert`] and leaves by [`Self::remove`]. In between, every change to its
/// stage, its deadline or its progress must go through [`Self::update`], which moves it between the indexes.
/// A new message is marked with [`Self::mark_stored`] when its commit starts, and with
/// [`Self::mark_accepted`] when that commit has worked.
pub struct Outbox {
    pub mailboxes: Mailboxes,
    pub pacer: Pacer,
    pub forward_queues: ForwardQueues,
    messages: HashMap<Position, OutboxMessage>,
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
            forward_queues: ForwardQueues::new(limits),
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

    pub fn get(&self, position: Position) -> Option<&OutboxMessage> {
        self.messages.get(&position)
    }

    /// Only for `carriers`, which no index or record holds.
    pub fn get_mut(&mut self, position: Position) -> Option<&mut OutboxMessage> {
        self.messages.get_mut(&position)
    }

    pub fn find(&self, id: MessageId) -> Option<(Position, &OutboxMessage)> {
        let position = self.by_id.get(&id).copied().unwrap_or(position_in(id));
        self.get(position).filter(|message| message.id == id).map(|message| (position, message))
    }

    /// As [`Self::find`], among the messages that have been accepted.
    pub fn find_stored(&self, id: MessageId) -> Option<(Position, &OutboxMessage)> {
        self.find(id).filter(|&(position, _)| position < self.first_unaccepted)
    }

    /// Oldest first.
    pub fn of_mailbox(&self, mailbox: MailboxId) -> impl Iterator<Item = (Position, &OutboxMessage)> {
        self.mailboxes[mailbox].messages.iter().map(|position| (position, &self.messages[&position]))
    }

    /// What [`Self::next_position`] will return.
    pub fn peek_position(&self) -> Position {
        self.next
    }

    pub fn next_position(&mut self) -> Position {
        let position = self.next;
        self.next += 1;
        position
    }

    /// Takes a message that is `Parked` or `Received`.
    pub fn insert(&mut self, position: Position, message: OutboxMessage) {
        self.memory += self.memory_of_next(message.mailbox);
        self.mailboxes[message.mailbox].messages.insert(position);
        self.bytes += u64::from(message.size);
        if position_in(message.id) != position {
            self.by_id.insert(message.id, position);
        }
        self.enter(message.stage, message.key(position));
        self.messages.insert(position, message);
    }

    pub fn remove(&mut self, position: Position) -> Option<OutboxMessage> {
        let message = self.messages.remove(&position)?;
        self.leave(message.stage, message.key(position));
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

    /// An [`Self::update`] that changes only the stage.
    pub fn set_stage(&mut self, position: Position, stage: MessageStage) {
        self.update(position, |message| message.stage = stage);
    }

    /// Changes a message, and keeps the indexes and the records in step with it.
    pub fn update(&mut self, position: Position, change: impl FnOnce(&mut OutboxMessage)) {
        let Some(message) = self.messages.get_mut(&position) else { return };
        let old_stage = message.stage;
        let old_progress = message.progress();
        let old_deadline = message.deadline;
        change(message);
        let stage = message.stage;
        let key = message.key(position);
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
            self.leave(old_stage, key);
            self.enter(stage, key);
        }
    }

    fn leave(&mut self, stage: MessageStage, key: MessageKey) {
        let MessageKey { mailbox, qos, position, size, .. } = key;
        match stage {
            MessageStage::Parked => {}
            MessageStage::Received { .. } => self.received -= 1,
            MessageStage::Paced(due) => self.pacer.remove(key, due),
            MessageStage::Ready => {
                self.mailboxes[mailbox].ready.remove(position);
                // The one behind it may be smaller.
                self.queue_mailbox(mailbox);
            }
            MessageStage::ToForward(transport) => {
                if let Some(queue) = self.forward_queues.get_mut(transport) {
                    queue.remove(qos, position);
                }
            }
            MessageStage::Claimed | MessageStage::Written | MessageStage::Forwarding => {
                self.shared_window.remove(&mut self.mailboxes[mailbox].window, size);
                self.queue_mailbox(mailbox);
                self.in_flight -= 1;
            }
        }
    }

    fn enter(&mut self, stage: MessageStage, key: MessageKey) {
        let MessageKey { mailbox, qos, position, size, .. } = key;
        match stage {
            MessageStage::Parked => {}
            MessageStage::Received { .. } => self.received += 1,
            MessageStage::Paced(due) => self.pacer.insert(key, due),
            MessageStage::Ready => {
                self.mailboxes[mailbox].ready.insert(position);
                self.queue_mailbox(mailbox);
            }
            MessageStage::ToForward(transport) => {
                if let Some(queue) = self.forward_queues.get_mut(transport) {
                    queue.insert(qos, position);
                }
            }
            MessageStage::Claimed | MessageStage::Written | MessageStage::Forwarding => {
                self.shared_window.add(&mut self.mailboxes[mailbox].window, size);
                self.in_flight += 1;
            }
        }
    }

    /// The transport over which this mailbox's messages go to an upstream relay, if at present they do.
    pub fn forwarded_over(&self, mailbox: MailboxId) -> Option<Transport> {
        let transport = match self.mailboxes[mailbox].recipient {
            Recipient::Stock(Transport::WebSocket) if self.mailboxes[mailbox].has_listener() => return None,
            Recipient::Stock(transport) => transport,
            Recipient::Agent => return None,
        };
        self.forward_queues.get(transport).map(|_| transport)
    }

    /// When a message may next go.
    pub fn next_dispatch(&self) -> Option<Duration> {
        if self.may_have_ready() {
            return Some(Duration::ZERO);
        }
        let forwards = ForwardQueues::TRANSPORTS.into_iter().filter_map(|transport| {
            let (_, earliest) = self.forward_queues.get(transport)?.next()?;
            Some(earliest)
        });
        forwards.chain(self.pacer.next_turn()).min()
    }

    pub fn next_deadline(&self) -> Option<Duration> {
        self.deadlines.first().map(|&(at, _)| at)
    }

    pub fn take_overdue(&mut self, now: Duration) -> Option<Position> {
        if self.next_deadline()? > now {
            return None;
        }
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
    pub fn withdrawn(&self, mailbox: MailboxId) -> impl Iterator<Item = (Position, &OutboxMessage)> {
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
