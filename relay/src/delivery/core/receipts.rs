//! Writing a message to its listeners, and what follows when they acknowledge it or do not.

use std::time::Duration;

use beckon_proto::{Now, State};
use beckon_sys::Backoff;
use smallvec::SmallVec;

use super::Core;
use super::timeouts::RESULT_GRACE;
use crate::delivery::mailbox::MailboxId;
use crate::delivery::message::MessageStage;
use crate::delivery::{Action, Delivery, Detail, Position, SessionId};

/// The waits for an agent's receipt.
const RESEND_BACKOFF: Backoff = Backoff::new(Duration::from_secs(4), Duration::from_secs(64));
/// How far one listener of a shared channel may fall behind the fastest.
const MAX_UNACKNOWLEDGED: usize = 8192;

impl Core {
    pub(super) fn write_to_listeners(&mut self, mailbox: MailboxId, delivery: Delivery, now: Now) {
        let mut to = SmallVec::new();
        let mut lagging = Vec::new();
        let mut needs_timer = None;
        for &id in &self.outbox.mailboxes[mailbox].listeners {
            let Some(session) = self.sessions.get_mut(&id) else { continue };
            let seq = session.push(delivery.position);
            to.push((id, seq));
            if session.unacknowledged_count() > MAX_UNACKNOWLEDGED {
                lagging.push(id);
            }
            if session.agent.as_ref().is_some_and(|agent| agent.resend_at.is_none()) {
                needs_timer = Some(id);
            }
        }
        self.outbox.update(delivery.position, |message| {
            message.stage = MessageStage::Written;
            message.carriers += to.len() as u32;
        });
        tracing::debug!(id = %delivery.id.short(), connections = to.len(), "written");
        self.actions.push_back(Action::Deliver { delivery, to });
        if let Some(id) = needs_timer {
            self.restart_resend_timer(id, RESEND_BACKOFF, now);
        }
        for id in lagging {
            self.close_session(id, "it fell too far behind", now);
        }
    }

    /// The session's first `count` deliveries have arrived, which frees their room in the window.
    pub(super) fn acknowledge(&mut self, id: SessionId, count: u64, now: Now) {
        let Some(session) = self.sessions.get_mut(&id) else { return };
        session.last_seen = now.wall;
        let arrived = session.acknowledge(count);
        if arrived.is_empty() {
            return;
        }
        // A stock player sends no result, so this is all that will be known.
        if session.agent.is_none() {
            for position in arrived {
                self.settle(position, State::Sent, Detail::None);
            }
            return;
        }
        if session.unacknowledged_count() == 0 {
            self.stop_resend_timer(id);
        } else {
            self.restart_resend_timer(id, RESEND_BACKOFF, now);
        }
        for position in arrived {
            self.outbox.update(position, |message| {
                tracing::debug!(id = %message.id.short(), "received");
                message.stage = MessageStage::Received { reviews: 0 };
                message.deadline = message.deadline.max(now.uptime) + RESULT_GRACE;
            });
        }
    }

    fn restart_resend_timer(&mut self, id: SessionId, mut backoff: Backoff, now: Now) {
        let Some(session) = self.sessions.get_mut(&id) else { return };
        let Some(agent) = &mut session.agent else { return };
        let at = now.uptime + backoff.next_pause();
        if let Some(old) = agent.resend_at.replace(at) {
            self.resends.remove(&(old, id));
        }
        self.resends.insert((at, id), backoff);
    }

    pub(super) fn stop_resend_timer(&mut self, id: SessionId) {
        let Some(session) = self.sessions.get_mut(&id) else { return };
        let Some(agent) = &mut session.agent else { return };
        if let Some(at) = agent.resend_at.take() {
            self.resends.remove(&(at, id));
        }
    }

    pub(super) fn resend_due(&mut self, now: Now) {
        while let Some((&(at, id), &backoff)) = self.resends.first_key_value()
            && at <= now.uptime
        {
            if let Some(repeats) = self.repeats_for(id, now) {
                tracing::debug!(session = id.0, messages = repeats.len(), "no receipt; writing again");
                self.actions.extend(repeats);
                self.restart_resend_timer(id, backoff, now);
            } else {
                // Only a new connection can skip a sequence number.
                self.explain_timeouts(id, now);
                self.close_session(id, "it sent no receipt in time", now);
            }
        }
    }

    /// Every unacknowledged delivery again. Nothing, if one of them is final, withdrawn or too late.
    fn repeats_for(&self, id: SessionId, now: Now) -> Option<Vec<Action>> {
        let mut repeats = Vec::new();
        for (seq, position) in self.sessions[&id].unacknowledged() {
            let message = self.outbox.get(position)?;
            if message.is_withdrawn {
                return None;
            }
            let time_left = message.deadline.checked_sub(now.uptime)?;
            let delivery = Delivery { position, id: message.id, body: None, time_left };
            repeats.push(Action::Deliver { delivery, to: [(id, seq)].into() });
        }
        Some(repeats)
    }

    /// If an agent has said why it takes nothing, that is the reason for the messages that have timed out.
    fn explain_timeouts(&mut self, id: SessionId, now: Now) {
        let session = &self.sessions[&id];
        let Some(fault) = session.agent_facts().and_then(|facts| facts.fault.as_ref()) else { return };
        let reason = format!("it timed out with no receipt, and the agent says: {fault}");
        let unacknowledged: Vec<Position> = session.unacknowledged().map(|(_, position)| position).collect();
        for position in unacknowledged {
            if self.outbox.get(position).is_some_and(|message| message.deadline < now.uptime) {
                self.settle(position, State::Unconfirmed, Detail::Reason(reason.clone().into()));
            }
        }
    }
}
