//! Turning the core's actions into a shard's outputs.

use std::sync::Arc;

use beckon_proto::link::Downstream;
use beckon_proto::{Body, Envelope, Now};
use rusqlite::Result;

use super::outputs::Outputs;
use super::shard::{Shard, survive};
use crate::delivery::relay_faults::UNREADABLE;
use crate::delivery::{Action, Delivery, Event, ForwardResult, Notice, SessionId};
use crate::metrics::METRICS;
use crate::shard::connection::ConnectionCommand;

impl Shard {
    pub(super) fn take_outputs(&mut self, now: Now) -> Result<Outputs> {
        while let Some(action) = self.core.next_action() {
            self.carry_out(action, now)?;
        }
        Ok(std::mem::take(&mut self.outputs))
    }

    fn carry_out(&mut self, action: Action, now: Now) -> Result<()> {
        match action {
            Action::Commit(records) => self.gathering.records = Some(records),
            Action::Answer { ticket, reply } => {
                let responder = self.askers.remove(ticket);
                self.outputs.replies.push(Box::new(|| responder.respond(reply)));
            }
            Action::Deliver { delivery, to } => self.deliver(delivery, &to)?,
            Action::Notify { session, notice } => self.tell(session, frame_for(notice)),
            Action::Close { session, reason } => self.close(session, reason),
            Action::Overrun { messages } => {
                tracing::warn!(messages, "bulk messages will time out before their turn; raise pace_ceiling");
                METRICS.overrun.inc_by(messages as u64);
            }
            Action::Forward { delivery, transport, channel, qos, harmless } => {
                let (id, ttl) = (Some(delivery.id), delivery.ttl_left());
                let Some(body) = self.body_of(delivery)? else {
                    self.core.handle(Event::Forwarded { transport, result: ForwardResult::NotTaken }, now);
                    return Ok(());
                };
                let body = Arc::unwrap_or_clone(body);
                let envelope = Envelope {
                    channel,
                    body,
                    qos,
                    transport,
                    id,
                    ttl,
                    harmless,
                    send: None,
                    label: None,
                    act_at: None,
                };
                self.outputs.forwards.push(envelope);
            }
        }
        Ok(())
    }

    fn deliver(&mut self, delivery: Delivery, to: &[(SessionId, u64)]) -> Result<()> {
        let (id, time_left) = (delivery.id, delivery.time_left);
        let body = self.body_of(delivery)?;
        for &(session, seq) in to {
            let command = match body.clone() {
                Some(body) => ConnectionCommand::Deliver { seq, id, body, time_left },
                // The connection reports what it had written, and the core takes it from there.
                None => ConnectionCommand::Close(UNREADABLE.into()),
            };
            self.outputs.commands.push((session, command));
        }
        Ok(())
    }

    /// Nothing, if it cannot be read at present.
    fn body_of(&self, delivery: Delivery) -> Result<Option<Arc<Body>>> {
        if delivery.body.is_some() {
            return Ok(delivery.body);
        }
        match survive(self.reader().body(delivery.position))? {
            Ok(body) => Ok(Some(Arc::new(body))),
            Err(cause) => {
                tracing::error!(cause, "{UNREADABLE}");
                Ok(None)
            }
        }
    }
}

fn frame_for(notice: Notice) -> Downstream {
    match notice {
        Notice::Withdraw(ids) => Downstream::Withdraw { ids },
        Notice::Stored(id) => Downstream::Stored { id },
        Notice::Missed(at) => Downstream::Missed { at },
        Notice::Displaced { by_incumbent } => Downstream::Displaced { by_incumbent },
    }
}
