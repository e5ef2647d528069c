//! Group commit: whatever has gathered goes to disk at once, and only then has any effect outside.

use std::mem::take;
use std::time::Duration;

use beckon_proto::api::Refusal;
use beckon_proto::{Now, State};

use super::{Core, PendingCommit};
use crate::delivery::mailbox::Recipient;
use crate::delivery::message::MessageStage;
use crate::delivery::{Accepted, Action, Answer, Detail, Notice, Position, Progress, Records, Ticket};

const RETRY_AFTER: Duration = Duration::from_secs(1);

impl Core {
    pub(super) fn answer(&mut self, ticket: Ticket, reply: Answer) {
        self.actions.push_back(Action::Answer { ticket, reply });
    }

    /// Gives a message its final state.
    pub(super) fn settle(&mut self, position: Position, state: State, detail: Detail) {
        let Some(message) = self.outbox.get(position) else { return };
        tracing::debug!(id = %message.id.short(), %state, "final");
        let progress = Progress { is_withdrawn: message.is_withdrawn, ..Progress::ended(state, detail) };
        self.outbox.remove(position);
        self.gathering.records.progress.push((position, progress));
    }

    pub(super) fn has_something_to_commit(&self) -> bool {
        let PendingCommit { records, answers, claims, .. } = &self.gathering;
        let has_work = !records.is_empty()
            || !claims.is_empty()
            || self.outbox.has_changes()
            || !self.presence_updates.is_empty();
        // While the disk is failing, only a waiting sender is worth an early try.
        !answers.is_empty() || (has_work && self.retry_at.is_none())
    }

    pub(super) fn start_commit(&mut self, now: Now) {
        let mut pending = take(&mut self.gathering);
        let mut records = Box::new(take(&mut pending.records));
        records.at = now.wall;
        records.presence_updates = self.take_presence_updates();
        records.progress.extend(self.outbox.take_changes());
        for accepted in &mut records.accepted {
            if let Some(message) = self.outbox.get(accepted.position) {
                accepted.progress = message.progress();
            }
            self.outbox.mark_stored(accepted.position);
        }
        self.committing = Some(pending);
        self.actions.push_back(Action::Commit(records));
    }

    pub(super) fn finish_commit(&mut self, records: Box<Records>, result: Result<(), String>, now: Now) {
        let Some(pending) = self.committing.take() else { return };
        match result {
            Ok(()) => self.carry_out(pending, &records, now),
            Err(cause) => self.roll_back(pending, *records, &cause, now),
        }
    }

    fn carry_out(&mut self, pending: PendingCommit, records: &Records, now: Now) {
        self.retry_at = None;
        for accepted in &records.accepted {
            let Accepted { id, channel, qos, .. } = accepted;
            tracing::debug!(id = %id.short(), channel = %channel.short(), qos = qos.level(), "accepted");
            self.outbox.mark_accepted(accepted.position);
            self.counters.count_accepted(accepted.qos, self.outbox.len());
            if accepted.progress.state == State::Queued {
                self.outbox.watch_deadline(accepted.position);
            }
        }
        for (ticket, reply) in pending.answers {
            self.answer(ticket, reply);
        }
        for position in pending.claims {
            // The body of a message that came in this same commit need not be read back.
            let index = records.accepted.binary_search_by_key(&position, |accepted| accepted.position);
            let body = index.ok().map(|index| records.accepted[index].body.clone());
            self.send_claimed(position, body, now);
        }
        for (session, id) in pending.results {
            self.actions.push_back(Action::Notify { session, notice: Notice::Stored(id) });
        }
        self.announce_withdrawals(&records.progress);
        let mailboxes = &self.outbox.mailboxes;
        for channel in &records.missed {
            let Some(mailbox) = mailboxes.find(channel, Recipient::Agent) else { continue };
            for &session in &mailboxes[mailbox].listeners {
                self.actions.push_back(Action::Notify { session, notice: Notice::Missed(records.at) });
            }
        }
    }

    /// Refuses the new messages, and keeps for the next try what only the core knows.
    /// Agents send their results again, and presence is not worth the memory.
    fn roll_back(&mut self, pending: PendingCommit, records: Records, cause: &str, now: Now) {
        self.retry_at = Some(now.uptime + RETRY_AFTER);
        // Those who came during the commit go too: they may be repeats of what it lost.
        for accepted in records.accepted.into_iter().chain(take(&mut self.gathering.records.accepted)) {
            self.outbox.remove(accepted.position);
        }
        for (ticket, _) in pending.answers.into_iter().chain(take(&mut self.gathering.answers)) {
            let refusal = Refusal::unavailable(format_args!("the relay cannot write its outbox: {cause}"));
            self.answer(ticket, Err(refusal));
        }
        for position in pending.claims {
            if self.outbox.get(position).is_some_and(|message| message.stage == MessageStage::Claimed) {
                self.enqueue(position, now);
            }
        }
        for (position, progress) in records.progress {
            if progress.is_final {
                self.gathering.records.progress.push((position, progress));
            } else {
                self.outbox.mark_changed(position);
            }
        }
        self.gathering.records.missed.extend(records.missed);
        self.gathering.records.late_results.clear();
        self.presence_updates.clear();
        self.gathering.rejected.clear();
        self.gathering.results.clear();
        self.gathering.result_bytes = 0;
    }
}
