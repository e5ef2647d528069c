//! Taking messages into the ledger, and dropping those that the relay withdraws.

use beckon_proto::{Body, Instruction, MessageId, Now, Outcome, Verdict};

use super::guard::Judgement;
use super::{AgentEvent, Device};
use crate::state::{Admission, Lane};

/// With this many results undelivered or still to come, new messages are left with the relay.
const MAX_UNREPORTED: u32 = 10_000;
/// A stock XMR holds nothing, so what comes through one is rejected once its lane has this many.
const MAX_IN_LANE: u32 = 10_000;

impl Device {
    /// `relay_id` is absent behind a stock XMR. A message is acknowledged only once it is on disk.
    pub(super) fn on_delivery(
        &mut self,
        relay_id: Option<MessageId>,
        body: &Body,
        now: Now,
    ) -> rusqlite::Result<()> {
        if relay_id.is_some() && self.store.unreported()? >= MAX_UNREPORTED {
            // The relay will send it again. Meanwhile, what has timed out makes way.
            return self.drop_expired(now);
        }
        self.admit(relay_id, body, now)?;
        self.link.acknowledge();
        Ok(())
    }

    fn admit(&mut self, relay_id: Option<MessageId>, body: &Body, now: Now) -> rusqlite::Result<()> {
        let mut admission = match self.guard.judge(body, relay_id, &self.store, self.clocks(now))? {
            Judgement::Plain(admission) => admission,
            Judgement::Standing(standing) => {
                self.admit_standing(standing, relay_id)?;
                self.link.set_fault(None, now);
                return Ok(());
            }
        };
        if relay_id.is_none()
            && let Admission::New { verdict, .. } = &mut admission
            && let Ok(instruction) = verdict
            && self.is_overloaded(instruction, now)?
        {
            let reason = format!("overloaded: {MAX_IN_LANE} instructions of its kind are waiting to run");
            *verdict = Err(Outcome::because(Verdict::Rejected, reason));
        }
        self.store.admit(&admission, relay_id, self.scheduler.config())?;
        self.link.set_fault(None, now);
        if let Admission::New { verdict: Ok(instruction), .. } = &admission {
            // The CMS could not have sealed this without seeing our join.
            self.store.set_open_join(None)?;
            if instruction.act_at.is_some() {
                self.save_clock_offset(now)?;
                self.link.measure_relay_clock(now);
            }
        }
        self.emit(event_for(admission, relay_id));
        Ok(())
    }

    /// Whether the instruction's lane is full, even after dropping what has timed out.
    fn is_overloaded(&mut self, instruction: &Instruction, now: Now) -> rusqlite::Result<bool> {
        let lane = Lane::of(&instruction.action, self.scheduler.config());
        if self.store.unfinished_in(lane)? < MAX_IN_LANE {
            return Ok(false);
        }
        self.drop_expired(now)?;
        Ok(self.store.unfinished_in(lane)? >= MAX_IN_LANE)
    }

    fn drop_expired(&mut self, now: Now) -> rusqlite::Result<()> {
        let outcome = Outcome::because(Verdict::Rejected, "expired: it timed out waiting its turn");
        self.store.drop_expired(self.clocks(now).latest(), &outcome)
    }

    pub(super) fn on_withdraw(&mut self, relay_ids: Vec<MessageId>) -> rusqlite::Result<()> {
        // Each one adds a result, so a relay could otherwise fill the disk.
        if self.store.unreported()? >= 2 * MAX_UNREPORTED {
            return Ok(());
        }
        self.withdrawn = relay_ids;
        self.save_withdrawals()
    }

    pub(super) fn save_withdrawals(&mut self) -> rusqlite::Result<()> {
        if self.withdrawn.is_empty() {
            return Ok(());
        }
        for id in self.store.withdraw(&self.withdrawn)? {
            self.emit(AgentEvent::Cancelled { id });
        }
        self.withdrawn.clear();
        Ok(())
    }
}

fn event_for(admission: Admission, relay_id: Option<MessageId>) -> AgentEvent {
    let rejected =
        |id, outcome: Outcome| AgentEvent::Rejected { id, reason: outcome.reason.unwrap_or_default() };
    match admission {
        Admission::New { id, verdict: Ok(instruction), .. } => {
            AgentEvent::Received { id, action: instruction.action.name() }
        }
        Admission::New { id, verdict: Err(outcome), .. } => rejected(Some(id), outcome),
        Admission::Refused(outcome) => rejected(relay_id, outcome),
        Admission::Repeat(id) => AgentEvent::Repeat { id },
    }
}
