//! Passing a message to an upstream relay, in place of writing it to a display.

use std::time::Duration;

use beckon_proto::{Now, State, Transport};

use super::Core;
use crate::delivery::mailbox::MailboxId;
use crate::delivery::message::MessageStage;
use crate::delivery::{Action, Delivery, Detail, ForwardResult};

/// After a failure.
const FORWARD_PAUSE: Duration = Duration::from_secs(1);

impl Core {
    pub(super) fn start_forward(&mut self, transport: Transport, delivery: Delivery) {
        let position = delivery.position;
        let Some(message) = self.outbox.get(position) else { return };
        self.actions.push_back(Action::Forward {
            delivery,
            transport,
            channel: self.outbox.mailboxes[message.mailbox].channel.clone(),
            qos: message.qos,
            harmless: message.repeatable,
        });
        if let Some(queue) = self.outbox.forward_queues.get_mut(transport) {
            queue.in_flight = Some(position);
        }
        self.outbox.set_stage(position, MessageStage::Forwarding);
    }

    pub(super) fn finish_forward(&mut self, transport: Transport, result: ForwardResult, now: Now) {
        let Some(queue) = self.outbox.forward_queues.get_mut(transport) else { return };
        let Some(position) = queue.in_flight.take() else { return };
        if matches!(result, ForwardResult::NotTaken | ForwardResult::Unknown) {
            queue.paused_until = now.uptime + FORWARD_PAUSE;
        }
        let Some(mailbox) = self.outbox.get(position).map(|message| message.mailbox) else { return };
        match result {
            ForwardResult::Accepted => {
                self.settle(position, State::Sent, Detail::reason("forwarded to the peer relay"))
            }
            ForwardResult::Refused => {
                self.settle(position, State::Rejected, Detail::reason("the peer relay refused it"))
            }
            ForwardResult::NotTaken | ForwardResult::Unknown => {
                let may_have_arrived = result == ForwardResult::Unknown;
                self.outbox.update(position, |message| message.maybe_delivered |= may_have_arrived);
                self.recover(position, "the peer relay did not answer", now);
            }
        }
        // If its display has connected meanwhile, the messages behind it were parked.
        if self.outbox.mailboxes.get(mailbox).is_some() && self.outbox.forwarded_over(mailbox).is_none() {
            self.requeue_mailbox(mailbox, now);
        }
    }

    /// The upstream relay may not take that message, and those behind it must not have gone ahead.
    pub(super) fn is_forwarding_from(&self, mailbox: MailboxId) -> bool {
        let Some(queue) = self.outbox.forward_queues.get(Transport::WebSocket) else { return false };
        let Some(position) = queue.in_flight else { return false };
        self.outbox.get(position).is_some_and(|message| message.mailbox == mailbox)
    }
}
