//! Taking standing instructions in, and giving the slots their turn.

use beckon_proto::standing::{AgentReport, Standing};
use beckon_proto::{MessageId, Now, Timestamp};

use super::slots::SlotContext;
use super::{AgentEvent, CollectRequest, Device};
use crate::state::SlotAdmission;

impl Device {
    /// Its seal has been checked.
    pub(super) fn admit_standing(
        &mut self,
        standing: Standing,
        relay_id: Option<MessageId>,
    ) -> rusqlite::Result<()> {
        self.pass_trial();
        self.slots.load(&self.store, self.apply_slots_by)?;
        match self.store.admit_standing(&standing, relay_id)? {
            SlotAdmission::New => {
                let holds = standing.value.to_string();
                self.emit(AgentEvent::Standing {
                    slot: standing.slot.clone(),
                    version: standing.version,
                    holds,
                });
                self.slots.replace(standing, &self.store)?;
            }
            SlotAdmission::Repeat => self.slots.repeat(&standing),
            SlotAdmission::Refused(outcome) => {
                self.emit(AgentEvent::Rejected { id: relay_id, reason: outcome.reason.unwrap_or_default() });
            }
        }
        // The CMS could not have sealed this without seeing our join.
        self.store.set_open_join(None)
    }

    pub(super) fn advance_slots(&mut self, now: Now) -> rusqlite::Result<()> {
        self.slots.load(&self.store, self.apply_slots_by)?;
        if !self.scheduler.is_winding_down() {
            let request = CollectRequest {
                was_asked_for: true,
                trust: self.guard.trust(),
                ..CollectRequest::default()
            };
            let time = self.trusted_time(now);
            let config = self.scheduler.config();
            let mut context = SlotContext {
                config,
                pushed_config: &self.pushed_config,
                zone: &self.zone,
                time,
                now,
                request,
                outputs: &mut self.outputs,
            };
            self.slots.start_what_is_due(&mut context);
        }
        self.slots.save(&mut self.store)
    }

    /// A device with no battery wakes in the past, so an offset from before this start is not enough.
    fn trusted_time(&self, now: Now) -> Option<Timestamp> {
        if self.is_clock_synchronised { Some(now.wall) } else { self.link.relay_time(now) }
    }

    pub(super) fn agent_report(&self) -> AgentReport {
        let commands = self.scheduler.config().command_codes().cloned().collect();
        AgentReport {
            slots: self.slots.report(),
            commands,
            has_more_commands: false,
            serial: self.serial.clone(),
            releases: self.releases.clone(),
        }
        .clipped()
    }
}
