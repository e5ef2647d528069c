//! Taking messages in: from a CMS, or from the records after a restart.

use std::sync::Arc;

use beckon_proto::api::{Refusal, RefusedItem};
use beckon_proto::{Now, State};

use super::Core;
use super::timeouts::RESULT_GRACE;
use crate::delivery::ids::make_id;
use crate::delivery::mailbox::MailboxId;
use crate::delivery::message::{MessageStage, OutboxMessage};
use crate::delivery::{Accepted, Arrival, IdStatus, Restored, Submission};

impl Core {
    pub(super) fn accept(&mut self, Submission { ticket, arrivals, whole }: Submission, now: Now) {
        let accepted_before = self.gathering.records.accepted.len();
        let mut refused = Vec::new();
        for (index, arrival) in arrivals.into_iter().enumerate() {
            match self.admit(arrival, now) {
                Ok(()) => {}
                Err(refusal) if whole => {
                    for undone in self.gathering.records.accepted.split_off(accepted_before) {
                        self.outbox.remove(undone.position);
                    }
                    return self.answer(ticket, Err(refusal.of_item(index)));
                }
                Err(Refusal { kind, reason }) => refused.push(RefusedItem { index, kind, reason }),
            }
        }
        self.gathering.answers.push((ticket, Ok(refused)));
    }

    pub(super) fn admit(
        &mut self,
        Arrival { envelope, id_status, salt }: Arrival,
        now: Now,
    ) -> Result<(), Refusal> {
        let id_status = match envelope.id.and_then(|id| self.outbox.find(id)) {
            Some((_, live)) if self.outbox.mailboxes[live.mailbox].channel == envelope.channel => {
                IdStatus::Repeat
            }
            Some(_) => IdStatus::OfAnotherChannel,
            None if envelope.id.is_some_and(|id| self.gathering.rejected.contains(&id)) => IdStatus::Repeat,
            None => id_status,
        };
        match id_status {
            IdStatus::New => {}
            IdStatus::Repeat => return Ok(()),
            IdStatus::OfAnotherChannel => {
                return Err(Refusal::invalid("its id belongs to a message for another channel"));
            }
            IdStatus::NoRoom => {
                return Err(Refusal::unavailable(
                    "the relay can remember no more ids until earlier messages time out (max_remembered_ids)",
                ));
            }
        }
        let mailbox = self.outbox.mailboxes.open(&envelope.channel, envelope.transport);
        let size = envelope.body.size() as u32;
        if let Err(refusal) = self.check_room(mailbox, size) {
            self.outbox.mailboxes.close_if_unused(mailbox);
            return Err(refusal);
        }

        let position = self.outbox.next_position();
        let id = envelope.id.unwrap_or_else(|| make_id(position, salt));
        let message = OutboxMessage {
            id,
            mailbox,
            qos: envelope.qos,
            repeatable: envelope.harmless || envelope.channel.is_agent(),
            size,
            deadline: now.uptime + envelope.ttl.duration(),
            stage: MessageStage::Parked,
            maybe_delivered: false,
            is_withdrawn: false,
            mismatch: None,
            carriers: 0,
        };
        self.gathering.records.accepted.push(Accepted {
            position,
            id,
            channel: envelope.channel,
            transport: envelope.transport,
            qos: envelope.qos,
            harmless: envelope.harmless,
            accepted: now.wall,
            expires: now.wall + envelope.ttl.duration(),
            body: Arc::new(envelope.body),
            send: envelope.send,
            label: envelope.label,
            progress: message.progress(),
        });
        self.vouch_for(message.mailbox);
        self.outbox.insert(position, message);
        self.enqueue(position, now);
        Ok(())
    }

    fn check_room(&self, mailbox: MailboxId, size: u32) -> Result<(), Refusal> {
        let limits = &self.limits;
        let full = if self.outbox.len() >= limits.max_messages {
            format!("the outbox is full, at {} messages (outbox_max_messages)", limits.max_messages)
        } else if self.outbox.bytes() + u64::from(size) > limits.max_bytes {
            format!("the outbox is full, at {} bytes", limits.max_bytes)
        } else if self.outbox.memory() >= limits.max_memory {
            format!("the outbox is full, at {} messages: the relay has no memory for more", self.outbox.len())
        } else if self.outbox.mailboxes[mailbox].messages.len() >= limits.max_per_channel {
            format!("{} messages are already waiting for this display", limits.max_per_channel)
        } else {
            return Ok(());
        };
        Err(Refusal::unavailable(full))
    }

    /// Takes back a message that was not final when the relay last stopped.
    pub fn restore(&mut self, stored: Restored, now: Now) {
        // If the clock has gone back, still allow no more than the whole timeout.
        let deadline = now.uptime + stored.expires.since(now.wall.max(stored.accepted));
        let received = stored.state == State::Received;
        let message = OutboxMessage {
            id: stored.id,
            mailbox: self.outbox.mailboxes.open(&stored.channel, stored.transport),
            qos: stored.qos,
            repeatable: stored.harmless || stored.channel.is_agent(),
            size: stored.size,
            deadline: if received { deadline + RESULT_GRACE } else { deadline },
            stage: if received { MessageStage::Received { reviews: 0 } } else { MessageStage::Parked },
            maybe_delivered: stored.state != State::Queued,
            is_withdrawn: stored.is_withdrawn,
            mismatch: None,
            carriers: 0,
        };
        self.vouch_for(message.mailbox);
        self.outbox.insert(stored.position, message);
        if stored.is_withdrawn {
            self.outbox.mark_withdrawal_stored(stored.position);
        }
        if received {
            self.outbox.watch_deadline(stored.position);
        } else {
            self.recover(stored.position, "the relay stopped while the message was on its way", now);
        }
    }
}
