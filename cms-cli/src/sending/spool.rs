//! The spool: sends that wait on this machine for the relay to come back.

use std::collections::HashSet;

use anyhow::Result;
use beckon_proto::State;
use beckon_sys::wall_clock;

use super::submit::KeyIsTaken;
use super::{Order, seal};
use crate::home::Home;
use crate::print::{count, note};
use crate::registry::{SendRecord, SubmitStage};

impl Home {
    /// Returns the send that now waits: this one, or an identical one that another process has just spooled.
    pub(super) fn spool(&mut self, send: SendRecord, order: &Order<'_>) -> Result<SendRecord> {
        if send.spooled {
            return Ok(send);
        }
        let _lock = self.lock_spool()?;
        if let Some(twin) = self.merge_while_locked(&send, order)? {
            return Ok(twin);
        }
        self.registry.set_spooled(send.id, true)?;
        Ok(SendRecord { spooled: true, ..send })
    }

    /// Someone who types a command again, because the relay was down, means it once. So if an identical
    /// send is spooled, that one stands for both, and is returned.
    pub(super) fn merge_into_twin(
        &mut self,
        send: &SendRecord,
        order: &Order<'_>,
    ) -> Result<Option<SendRecord>> {
        if self.registry.spooled_sends()?.is_empty() {
            return Ok(None);
        }
        let _lock = self.lock_spool()?;
        self.merge_while_locked(send, order)
    }

    fn merge_while_locked(&mut self, send: &SendRecord, order: &Order<'_>) -> Result<Option<SendRecord>> {
        // A key and a retry each have their own record of what is the same send.
        if send.is_keyed || !order.retries.is_empty() {
            return Ok(None);
        }
        let Some(twin) = self.spooled_twin(send)? else { return Ok(None) };
        if !self.registry.withdraw_send(send.id)? {
            return Ok(None);
        }
        self.registry.renew_send(twin.id, &send.instruction)?;
        note(format_args!("the identical send {} is already spooled, so it goes once for both", twin.id));
        self.registry.send(twin.id)
    }

    fn spooled_twin(&self, send: &SendRecord) -> Result<Option<SendRecord>> {
        let displays_of = |send: &SendRecord| -> Result<HashSet<i64>> {
            Ok(self.registry.messages(send.id)?.iter().map(|message| message.display).collect())
        };
        let (displays, mut is_overtaken) = (displays_of(send)?, false);
        for other in self.registry.spooled_sends()?.into_iter().rev() {
            let others = displays_of(&other)?;
            let is_identical = other.instruction.action == send.instruction.action
                && other.instruction.act_at == send.instruction.act_at
                && other.qos == send.qos
                && others == displays
                && seal::time_left(&other, wall_clock()).is_some();
            // One that may have run before a later instruction cannot stand for one that is to come after it.
            if is_identical && !(is_overtaken && self.registry.has_left(other.id)?) {
                return Ok(Some(other));
            }
            is_overtaken |= !others.is_disjoint(&displays);
        }
        Ok(None)
    }

    /// Submits the spooled sends in order, and returns them. Stops at the first that cannot go.
    pub fn flush(&mut self) -> Result<Vec<SendRecord>> {
        if self.registry.spooled_sends()?.is_empty() {
            return Ok(Vec::new());
        }
        let _lock = self.lock_spool()?;
        let mut sends = self.registry.spooled_sends()?;
        for send in &mut sends {
            let name = format!("spooled send {} ({})", send.id, send.instruction.action);
            let remark = match self.submit(send) {
                Ok(0) if seal::time_left(send, wall_clock()).is_none() => format!("{name} has timed out"),
                Ok(submitted) => format!("submitted {name} for {}", count(submitted, "display")),
                Err(error) if error.is::<KeyIsTaken>() => {
                    self.reject(send, &error.to_string())?;
                    format!("{name} is rejected: {error}")
                }
                Err(error) => return Err(error),
            };
            self.registry.set_spooled(send.id, false)?;
            send.spooled = false;
            note(remark);
        }
        Ok(sends)
    }

    fn reject(&mut self, send: &SendRecord, reason: &str) -> Result<()> {
        let (messages, rejected) =
            (self.registry.messages(send.id)?, SubmitStage::Settled(State::Rejected, reason.into()));
        self.registry.set_stages(messages.iter().map(|message| (message.id, &rejected)))
    }
}
