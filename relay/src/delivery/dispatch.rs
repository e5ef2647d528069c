//! Deciding where each message waits, and which ones go next.

use std::sync::Arc;
use std::time::Duration;

use beckon_proto::{Body, Now, State, Transport};

use super::forwarding::Peers;
use super::mailbox::{MailboxId, Reader};
use super::outbox::Stage;
use super::pacer::Due;
use super::{Action, Core, Delivery, Detail, ForwardResult, Position};

/// Keeps one commit short when a whole fleet comes back at once.
const MAX_CLAIMS_PER_COMMIT: usize = 8192;
const PEER_REST: Duration = Duration::from_secs(1);

impl Core {
    /// Puts a message wherever it should wait, given who is listening now.
    pub(super) fn line_up(&mut self, position: Position, now: Now) {
        let Some(message) = self.outbox.get(position) else { return };
        if message.is_withdrawn {
            return self.hold_back(position);
        }
        let mailboxes = &self.outbox.mailboxes;
        let stage = if let Some(transport) = self.outbox.peer_for(message.mailbox) {
            Stage::ForPeer(transport)
        } else if !mailboxes[message.mailbox].is_heard() || self.is_handing_over(message.mailbox) {
            Stage::Parked
        } else if message.qos.is_urgent() {
            Stage::Ready
        } else {
            Stage::Paced(Due::between(now.uptime, message.deadline))
        };
        let mismatch = match stage {
            Stage::Parked => self.listening_elsewhere(message.mailbox).or(message.mismatch),
            _ => None,
        };
        self.outbox.update(position, |message| {
            let is_news = message.mismatch != mismatch;
            (message.stage, message.mismatch) = (stage, mismatch);
            if let Some(reason) = message.mismatch_reason().filter(|_| is_news) {
                tracing::warn!(id = %message.id.short(), reason, "cannot deliver");
            }
        });
    }

    /// The peer may turn that message down, and those behind it must not have gone ahead.
    fn is_handing_over(&self, mailbox: MailboxId) -> bool {
        let busy_with = self.outbox.peers.get(Transport::WebSocket).and_then(|peer| peer.busy_with);
        busy_with
            .and_then(|position| self.outbox.get(position))
            .is_some_and(|message| message.mailbox == mailbox)
    }

    fn listening_elsewhere(&self, mailbox: MailboxId) -> Option<Transport> {
        let sibling = &self.outbox.mailboxes[self.outbox.mailboxes.sibling(mailbox)?];
        match sibling.reader {
            Reader::Stock(transport) if sibling.is_heard() => Some(transport),
            _ => None,
        }
    }

    /// Lines up again all that has not been written, since the display has come or gone.
    pub(super) fn line_up_mailbox(&mut self, mailbox: MailboxId, now: Now) {
        let unwritten = self
            .outbox
            .of_mailbox(mailbox)
            .filter(|(_, message)| message.stage.is_waiting() || message.stage == Stage::Claimed);
        for position in unwritten.map(|(position, _)| position).collect::<Vec<_>>() {
            self.line_up(position, now);
        }
    }

    /// After a failed attempt: tries again if that cannot run anything twice, and otherwise gives up.
    pub(super) fn recover(&mut self, position: Position, fault: &'static str, now: Now) {
        if self.outbox.get(position).is_some_and(|message| message.maybe_delivered && !message.repeatable) {
            self.settle(position, State::Unconfirmed, Detail::reason(fault));
        } else {
            self.line_up(position, now);
        }
    }

    /// Claims what may go now. It is written once the claims are committed.
    pub(super) fn dispatch(&mut self, now: Now) {
        while let Some(position) = self.outbox.pacer.take_turn(now.uptime) {
            self.outbox.set_stage(position, Stage::Ready);
        }
        while self.gathering.claims.len() < MAX_CLAIMS_PER_COMMIT
            && let Some(position) = self.outbox.next_ready()
        {
            self.claim(position);
        }
        for transport in Peers::TRANSPORTS {
            let next = self.outbox.peers.get(transport).and_then(|peer| peer.next());
            if let Some((position, _)) = next.filter(|&(_, earliest)| earliest <= now.uptime) {
                self.claim(position);
            }
        }
    }

    fn claim(&mut self, position: Position) {
        self.outbox.set_stage(position, Stage::Claimed);
        self.gathering.claims.push(position);
    }

    /// Sends a message whose claim is on disk, unless things have changed meanwhile.
    pub(super) fn send_claimed(&mut self, position: Position, body: Option<Arc<Body>>, now: Now) {
        let Some(message) = self.outbox.get(position).filter(|message| message.stage == Stage::Claimed)
        else {
            return;
        };
        if message.deadline <= now.uptime {
            return self.expire(position);
        }
        let (mailbox, qos, harmless) = (message.mailbox, message.qos, message.repeatable);
        let delivery = Delivery { position, id: message.id, body, time_left: message.deadline - now.uptime };
        self.counters.count_sent();
        let Some(transport) = self.outbox.peer_for(mailbox) else {
            return self.write_to_listeners(mailbox, delivery, now);
        };
        if let Some(peer) = self.outbox.peers.get_mut(transport) {
            peer.busy_with = Some(position);
        }
        self.outbox.set_stage(position, Stage::HandingOver);
        let channel = self.outbox.mailboxes[mailbox].channel.clone();
        self.actions.push_back(Action::Forward { delivery, transport, channel, qos, harmless });
    }

    pub(super) fn finish_handover(&mut self, transport: Transport, handover: ForwardResult, now: Now) {
        let Some(peer) = self.outbox.peers.get_mut(transport) else { return };
        let Some(position) = peer.busy_with.take() else { return };
        if matches!(handover, ForwardResult::NotTaken | ForwardResult::Unknown) {
            peer.resting_until = now.uptime + PEER_REST;
        }
        let mailbox = self.outbox.get(position).map(|message| message.mailbox);
        match handover {
            ForwardResult::Accepted => {
                self.settle(position, State::Sent, Detail::reason("forwarded to the peer relay"))
            }
            ForwardResult::Refused => {
                self.settle(position, State::Rejected, Detail::reason("the peer relay refused it"))
            }
            ForwardResult::NotTaken | ForwardResult::Unknown => {
                self.outbox.update(position, |message| {
                    message.maybe_delivered |= handover == ForwardResult::Unknown
                });
                self.recover(position, "the peer relay did not answer", now);
            }
        }
        let is_served_here = |&mailbox: &MailboxId| {
            self.outbox.mailboxes.get(mailbox).is_some() && self.outbox.peer_for(mailbox).is_none()
        };
        if let Some(mailbox) = mailbox.filter(is_served_here) {
            self.line_up_mailbox(mailbox, now);
        }
    }
}
