//! The delivery core: the outbox, pacing, presence and receipts of one shard of channels.
//!
//! It does no I/O. Give it [`Event`]s and the time, let it [`Core::advance`], and carry out its
//! [`Action`]s. One of those is to commit records; nothing is promised or written to a display until
//! the core hears that the commit worked.

mod accept;
mod commit;
mod dispatch;
mod forwarding;
mod ids;
mod interface;
mod mailbox;
mod outbox;
mod pacer;
mod position_set;
mod presence;
mod records;
mod sessions;
mod stats;
#[cfg(test)]
mod tests;
mod timeouts;
mod window;
mod withdrawal;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use beckon_proto::api::{PaceReport, Stats};
use beckon_proto::{Channel, MessageId, Now};
use foldhash::HashMap;

pub use ids::position_in;
pub use interface::{
    Action, Answer, Arrival, Connected, Delivery, Event, ForwardResult, IdStatus, Limits, Notice, Position,
    SessionEvent, SessionId, Submission, Ticket,
};
pub use pacer::Pace;
pub use records::{Accepted, Detail, EndedSession, LateResult, PresenceUpdate, Progress, Records, Restored};

pub use stats::OutboxCounts;
pub use window::WINDOW;

use commit::Batch;
use outbox::Outbox;
use sessions::Session;
use stats::Counters;

pub struct Core {
    limits: Limits,
    outbox: Outbox,
    sessions: HashMap<SessionId, Session>,
    /// When to write an agent's unacknowledged messages again.
    resends: BTreeSet<(Duration, SessionId)>,
    presence_updates: BTreeMap<Channel, PresenceUpdate>,
    /// What the next commit will carry.
    gathering: Batch,
    committing: Option<Batch>,
    /// Of messages that are still gathering.
    early_cancellations: Vec<(Ticket, Vec<MessageId>)>,
    /// Set after a failed commit: no new deliveries start before then.
    retry_at: Option<Duration>,
    draining: bool,
    counters: Counters,
    actions: VecDeque<Action>,
}

impl Limits {
    /// How many messages may wait, by either limit.
    pub fn most_messages(&self) -> usize {
        self.max_messages.min(self.max_memory / outbox::MESSAGE_MEMORY)
    }
}

impl Core {
    /// An empty core. `next` is above every position that was ever stored.
    pub fn new(limits: Limits, next: Position) -> Self {
        Self {
            outbox: Outbox::new(&limits, next),
            limits,
            sessions: HashMap::default(),
            resends: BTreeSet::new(),
            presence_updates: BTreeMap::new(),
            gathering: Batch::default(),
            committing: None,
            early_cancellations: Vec::new(),
            retry_at: None,
            draining: false,
            counters: Counters::default(),
            actions: VecDeque::new(),
        }
    }

    pub fn handle(&mut self, event: Event, now: Now) {
        match event {
            Event::Submitted(submission) => self.accept(submission, now),
            Event::Cancelled { ticket, ids } => self.cancel(ticket, &ids, now),
            Event::Connected(connected) => self.open_session(connected, now),
            Event::Session(session, heard) => match heard {
                SessionEvent::Acknowledged { count } => self.acknowledge(session, count, now),
                SessionEvent::Alive { agent_time, fault } => self.note_alive(session, agent_time, fault, now),
                SessionEvent::Content { version } => self.note_content(session, version),
                SessionEvent::Result { id, outcome } => self.take_result(session, id, outcome),
                SessionEvent::Disconnected { written, reason } => {
                    self.end_session(session, written, reason, now)
                }
            },
            Event::Forwarded { transport, handover } => self.finish_handover(transport, handover, now),
            Event::Committed { records, result } => self.finish_commit(records, result, now),
            Event::Draining => self.draining = true,
            Event::Paced(pace) => self.outbox.pacer.set_pace(pace),
        }
    }

    /// Acts on the time and on what has gathered, which leads to at most one commit.
    pub fn advance(&mut self, now: Now) {
        if self.is_committing() {
            return;
        }
        self.retry_at.take_if(|retry_at| *retry_at <= now.uptime);
        self.expire_due(now);
        self.resend_due(now);
        if self.may_dispatch() {
            self.dispatch(now);
        }
        if let messages @ 1.. = self.outbox.pacer.review(now.uptime) {
            self.actions.push_back(Action::Overrun { messages });
        }
        if self.has_something_to_commit() {
            self.start_commit(now);
        }
        for (ticket, ids) in std::mem::take(&mut self.early_cancellations) {
            self.cancel(ticket, &ids, now);
        }
    }

    pub fn is_committing(&self) -> bool {
        self.committing.is_some()
    }

    pub fn next_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    /// The uptime at which to advance again, even if nothing happens.
    pub fn wake_at(&self) -> Option<Duration> {
        let dispatch = self.may_dispatch().then(|| self.outbox.next_dispatch()).flatten();
        let resend = self.resends.first().map(|&(at, _)| at);
        let commit = self.has_something_to_commit().then_some(Duration::ZERO);
        let review = self.outbox.pacer.next_review();
        [self.outbox.next_deadline(), resend, self.retry_at, dispatch, review, commit]
            .into_iter()
            .flatten()
            .min()
    }

    pub fn take_stats(&mut self) -> Stats {
        self.counters.take(self.outbox.len())
    }

    pub fn backlog(&self, now: Now) -> OutboxCounts {
        let outbox = &self.outbox;
        OutboxCounts {
            messages: outbox.len(),
            paced: outbox.pacer.len(),
            on_their_way: outbox.in_flight(),
            running: outbox.received(),
            drain_seconds: outbox.pacer.time_to_drain(now.uptime).as_secs_f64(),
        }
    }

    /// Whether the last commit failed.
    pub fn is_stalled(&self) -> bool {
        self.retry_at.is_some()
    }

    pub fn pace(&self) -> PaceReport {
        PaceReport { ceiling: self.outbox.pacer.ceiling(), paced: self.outbox.pacer.len() }
    }

    /// Whether stopping now would leave no message in doubt.
    pub fn is_at_rest(&self) -> bool {
        self.outbox.in_flight() == 0
    }

    fn may_dispatch(&self) -> bool {
        self.retry_at.is_none() && !self.draining
    }
}
