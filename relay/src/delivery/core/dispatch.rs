//! Deciding where each message waits, and which ones go next.

use std::sync::Arc;

use beckon_proto::{Body, Now, State, Transport};

use super::Core;
use crate::delivery::forward_queue::ForwardQueues;
use crate::delivery::mailbox::{MailboxId, Recipient};
use crate::delivery::message::MessageStage;
use crate::delivery::pacer::Due;
use crate::delivery::{Delivery, Detail, Position};

/// Keeps one commit short when a whole fleet comes back at once.
const MAX_CLAIMS_PER_COMMIT: usize = 8192;

impl Core {
    /// Puts a message wherever it should wait, given who is listening now.
    pub(super) fn enqueue(&mut self, position: Position, now: Now) {
        let Some(message) = self.outbox.get(position) else { return };
        if message.is_withdrawn {
            return self.hold_back(position);
        }
        let mailboxes = &self.outbox.mailboxes;
        let stage = if let Some(transport) = self.outbox.forwarded_over(message.mailbox) {
            MessageStage::ToForward(transport)
        } else if !mailboxes[message.mailbox].has_listener() || self.is_forwarding_from(message.mailbox) {
            MessageStage::Parked
        } else if message.qos.is_urgent() {
            MessageStage::Ready
        } else {
            MessageStage::Paced(Due::between(now.uptime, message.deadline))
        };
        let mismatch = match stage {
            MessageStage::Parked => self.listening_elsewhere(message.mailbox).or(message.mismatch),
            _ => None,
        };
        self.outbox.update(position, |message| {
            let is_news = message.mismatch != mismatch;
            message.stage = stage;
            message.mismatch = mismatch;
            if is_news && let Some(reason) = message.mismatch_reason() {
                tracing::warn!(id = %message.id.short(), reason, "cannot deliver");
            }
        });
    }

    fn listening_elsewhere(&self, mailbox: MailboxId) -> Option<Transport> {
        let sibling = &self.outbox.mailboxes[self.outbox.mailboxes.sibling(mailbox)?];
        match sibling.recipient {
            Recipient::Stock(transport) if sibling.has_listener() => Some(transport),
            _ => None,
        }
    }

    /// Enqueues again all that has not been written, since the display has come or gone.
    pub(super) fn requeue_mailbox(&mut self, mailbox: MailboxId, now: Now) {
        let unwritten: Vec<_> = self
            .outbox
            .of_mailbox(mailbox)
            .filter(|(_, message)| message.stage.is_unwritten())
            .map(|(position, _)| position)
            .collect();
        for position in unwritten {
            self.enqueue(position, now);
        }
    }

    /// After a failed attempt: tries again if that cannot run anything twice, and otherwise gives up.
    pub(super) fn recover(&mut self, position: Position, fault: &'static str, now: Now) {
        if self.outbox.get(position).is_some_and(|message| message.maybe_delivered && !message.repeatable) {
            self.settle(position, State::Unconfirmed, Detail::reason(fault));
        } else {
            self.enqueue(position, now);
        }
    }

    /// Claims what may go now. It is written once the claims are committed.
    pub(super) fn dispatch(&mut self, now: Now) {
        while let Some(position) = self.outbox.pacer.take_turn(now.uptime) {
            self.outbox.set_stage(position, MessageStage::Ready);
        }
        while self.gathering.claims.len() < MAX_CLAIMS_PER_COMMIT
            && let Some(position) = self.outbox.next_ready()
        {
            self.claim(position);
        }
        for transport in ForwardQueues::TRANSPORTS {
            if let Some(queue) = self.outbox.forward_queues.get(transport)
                && let Some((position, earliest)) = queue.next()
                && earliest <= now.uptime
            {
                self.claim(position);
            }
        }
    }

    fn claim(&mut self, position: Position) {
        self.outbox.set_stage(position, MessageStage::Claimed);
        self.gathering.claims.push(position);
    }

    /// Sends a message whose claim is on disk, unless things have changed meanwhile.
    pub(super) fn send_claimed(&mut self, position: Position, body: Option<Arc<Body>>, now: Now) {
        let Some(message) = self.outbox.get(position) else { return };
        if message.stage != MessageStage::Claimed {
            return;
        }
        if message.deadline <= now.uptime {
            return self.expire(position);
        }
        let delivery = Delivery { position, id: message.id, body, time_left: message.deadline - now.uptime };
        self.counters.count_sent();
        match self.outbox.forwarded_over(message.mailbox) {
            Some(transport) => self.start_forward(transport, delivery),
            None => self.write_to_listeners(message.mailbox, delivery, now),
        }
    }
}
