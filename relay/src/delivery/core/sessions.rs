//! A display starts or stops listening.

use beckon_proto::api::Presence;
use beckon_proto::{Now, Transport};

use super::Core;
use super::presence::PresenceChange;
use crate::delivery::mailbox::{MailboxId, Recipient};
use crate::delivery::message::MessageStage;
use crate::delivery::session::Session;
use crate::delivery::{Action, Connected, EndedSession, Notice, SessionId, relay_faults};

const DISPLACED: &str = "a newer connection took its place";

impl Core {
    pub(super) fn open_session(&mut self, connected: Connected, now: Now) {
        let id = connected.session;
        if let Some(old) = self.rival_of(&connected) {
            // A relay that was away may not know yet that its display has moved on.
            if connected.is_resumed && self.sessions.get(&old).is_some_and(|old| old.since > connected.since)
            {
                self.actions.push_back(Action::Close { session: id, reason: DISPLACED });
                return;
            }
            if !connected.is_resumed
                && let Some(agent) = &connected.agent
            {
                let notice = Notice::Displaced { by_incumbent: agent.was_displaced };
                self.actions.push_back(Action::Notify { session: old, notice });
            }
            if let Some(session) = self.sessions.get(&old) {
                let ended = session.ended(DISPLACED.into(), now.wall);
                self.displaced.insert(old, (connected.channel.clone(), ended));
            }
            self.close_session(old, DISPLACED, now);
        }

        let mailbox = self.outbox.mailboxes.open(&connected.channel, connected.transport);
        let is_first_listener = !self.outbox.mailboxes[mailbox].has_listener();
        self.outbox.mailboxes[mailbox].listeners.push(id);
        let change = if connected.is_resumed { PresenceChange::None } else { PresenceChange::Arrived };
        let session = Session::new(mailbox, connected, self.outbox.peek_position(), now.wall);
        self.record_presence(mailbox, session.presence(), change);
        if is_first_listener {
            // Messages for the other transport can now say why they wait.
            if let Some(sibling) = self.outbox.mailboxes.sibling(mailbox)
                && !self.outbox.mailboxes[sibling].has_listener()
            {
                self.requeue_mailbox(sibling, now);
            }
            self.requeue_mailbox(mailbox, now);
        } else {
            self.doubt_in_flight(mailbox, now);
        }
        self.sessions.insert(id, session);
        self.tell_withdrawals(mailbox);
    }

    /// A display whose relay has died may reach another relay before the cluster knows of the death.
    pub(super) fn explain_displacement(&mut self, id: SessionId, reason: &str) {
        let Some((channel, ended)) = self.displaced.remove(&id) else { return };
        if relay_faults::includes(reason)
            && let Some((session, mailbox)) = self.newest_listener(&channel)
        {
            let presence = Presence { last_end: Some(reason.into()), ..self.sessions[&session].presence() };
            let ended = EndedSession { reason: reason.into(), ..ended };
            self.record_presence(mailbox, presence, PresenceChange::Ended(ended));
        }
    }

    /// The session that cannot stay beside this one. Only stock ZeroMQ players share channels.
    fn rival_of(&self, connected: &Connected) -> Option<SessionId> {
        let recipient = Recipient::of(&connected.channel, connected.transport);
        if recipient == Recipient::Stock(Transport::ZeroMq) {
            return None;
        }
        let mailbox = self.outbox.mailboxes.find(&connected.channel, recipient)?;
        self.outbox.mailboxes[mailbox].listeners.first().copied()
    }

    /// A second listener may be the first one back on a new link, so what is in its window may be lost.
    fn doubt_in_flight(&mut self, mailbox: MailboxId, now: Now) {
        let in_window = self.outbox.mailboxes[mailbox].window.messages as usize;
        if in_window == 0 {
            return;
        }
        // Messages that wait behind the window are enqueued again too, or they would overtake those in it.
        let is_backed_up = !self.outbox.mailboxes[mailbox].ready.is_empty();
        let mut doubted = Vec::new();
        for (position, message) in self.outbox.of_mailbox(mailbox) {
            if matches!(message.stage, MessageStage::Written | MessageStage::Claimed | MessageStage::Ready) {
                doubted.push(position);
            }
            // A long backlog need not be searched to its end.
            if !is_backed_up && doubted.len() == in_window {
                break;
            }
        }
        for position in doubted {
            let Some(message) = self.outbox.get(position) else { continue };
            let was_written = message.stage == MessageStage::Written;
            let may_go_again = message.repeatable || !was_written;
            self.outbox.update(position, |message| message.maybe_delivered |= was_written);
            if may_go_again {
                self.enqueue(position, now);
            }
        }
    }

    /// Ends a session from this side, which cannot know how much of it was written.
    pub(super) fn close_session(&mut self, session: SessionId, reason: &'static str, now: Now) {
        self.end_session(session, u64::MAX, reason.into(), now);
        self.actions.push_back(Action::Close { session, reason });
    }

    /// Deliveries after the first `written` never left this machine.
    pub(super) fn end_session(&mut self, id: SessionId, written: u64, reason: String, now: Now) {
        self.stop_resend_timer(id);
        let Some(session) = self.sessions.remove(&id) else { return };
        let mailbox = session.mailbox;
        self.outbox.mailboxes[mailbox].listeners.retain(|listener| *listener != id);
        self.record_end(&session, reason, now);
        if !self.outbox.mailboxes[mailbox].has_listener() {
            self.requeue_mailbox(mailbox, now);
        }
        for (seq, position) in session.unacknowledged() {
            let Some(message) = self.outbox.get_mut(position) else { continue };
            message.carriers -= 1;
            let is_stranded = message.carriers == 0 && message.stage == MessageStage::Written;
            self.outbox.update(position, |message| message.maybe_delivered |= seq <= written);
            if is_stranded {
                self.recover(position, "the link broke while the message was on its way", now);
            }
        }
        self.outbox.mailboxes.close_if_unused(mailbox);
    }

    fn record_end(&mut self, session: &Session, reason: String, now: Now) {
        let presence = match self.newest_session(&self.outbox.mailboxes[session.mailbox]) {
            Some(remaining) => remaining.presence(),
            None => Presence {
                online: false,
                since: now.wall,
                last_end: Some(reason.clone()),
                ..session.presence()
            },
        };
        let ended = session.ended(reason, now.wall);
        self.record_presence(session.mailbox, presence, PresenceChange::Ended(ended));
    }
}
