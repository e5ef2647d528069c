//! The rules of delivery. Each file here adds the methods of one job to [`Core`].
//!
//! A message goes through `accept`, `dispatch`, `commit` and `receipts`, in that order.

mod accept;
mod agents;
mod commit;
mod dispatch;
mod forwarding;
mod presence;
mod receipts;
mod rejections;
mod sessions;
mod standing;
#[cfg(test)]
mod tests;
mod timeouts;
mod withdrawal;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use beckon_proto::api::{PaceReport, Stats};
use beckon_proto::{Channel, MessageId, Now};
use beckon_sys::Backoff;
use foldhash::{HashMap, HashSet};

use super::outbox::Outbox;
use super::session::Session;
use super::stats::Counters;
use super::{
    Action, Answer, EndedSession, Event, Limits, OutboxCounts, Position, PresenceUpdate, Records,
    SessionEvent, SessionId, Ticket,
};

/// Nothing is promised to a sender, or written to a display, until a commit has put it on disk. At most one
/// commit is under way.
///
/// First [`Self::restore`] the stored messages. Then, in a loop: [`Self::handle`] each event,
/// [`Self::advance`], carry out each [`Self::next_action`], and sleep until an event or [`Self::wake_at`].
/// Every [`Action::Commit`] must be answered with an [`Event::Committed`].
pub struct Core {
    limits: Limits,
    outbox: Outbox,
    sessions: HashMap<SessionId, Session>,
    /// When to write an agent's unacknowledged messages again, and the pauses after that. The back-off is here,
    /// and not in the session, so that an idle agent has none.
    resends: BTreeMap<(Duration, SessionId), Backoff>,
    presence_updates: BTreeMap<Channel, PresenceUpdate>,
    /// The sessions that a newer one has ended, until their connections say why they ended.
    displaced: HashMap<SessionId, (Channel, EndedSession)>,
    /// What the next commit will carry.
    gathering: PendingCommit,
    committing: Option<PendingCommit>,
    /// Of messages that are still gathering.
    early_cancellations: Vec<(Ticket, Vec<MessageId>)>,
    /// Set after a failed commit: no new deliveries start before then.
    retry_at: Option<Duration>,
    draining: bool,
    counters: Counters,
    actions: VecDeque<Action>,
}

/// Records, and what waits for them to be on disk.
#[derive(Default)]
struct PendingCommit {
    records: Records,
    answers: Vec<(Ticket, Answer)>,
    claims: Vec<Position>,
    /// Each agent is told when its result is stored.
    results: Vec<(SessionId, MessageId)>,
    result_bytes: usize,
    /// The ids of the rejections among the records. Neither the outbox nor the store knows them.
    rejected: HashSet<MessageId>,
}

impl Core {
    /// An empty core. `next` is above every position that was ever stored.
    pub fn new(limits: Limits, next: Position) -> Self {
        Self {
            outbox: Outbox::new(&limits, next),
            limits,
            sessions: HashMap::default(),
            resends: BTreeMap::new(),
            presence_updates: BTreeMap::new(),
            displaced: HashMap::default(),
            gathering: PendingCommit::default(),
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
            Event::Rejected { ticket, rejections } => self.record_rejections(ticket, rejections, now),
            Event::Cancelled { ticket, ids } => self.cancel(ticket, &ids, now),
            Event::Connected(connected) => self.open_session(connected, now),
            Event::Session(session, event) => match event {
                SessionEvent::Acknowledged { count } => self.acknowledge(session, count, now),
                SessionEvent::Alive { agent_time, fault, health } => {
                    self.note_alive(session, agent_time, fault, health, now)
                }
                SessionEvent::Content { version } => self.note_content(session, version),
                SessionEvent::Result { id, outcome } => self.take_result(session, id, outcome),
                SessionEvent::Disconnected { written, reason } => {
                    self.explain_displacement(session, &reason);
                    self.end_session(session, written, reason, now)
                }
            },
            Event::Forwarded { transport, result } => self.finish_forward(transport, result, now),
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
        let late = self.outbox.pacer.review(now.uptime);
        if late > 0 {
            self.actions.push_back(Action::Overrun { messages: late });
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
        let dispatch = if self.may_dispatch() { self.outbox.next_dispatch() } else { None };
        let resend = self.resends.keys().next().map(|&(at, _)| at);
        let has_work = self.has_something_to_commit() || !self.early_cancellations.is_empty();
        let commit = has_work.then_some(Duration::ZERO);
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
