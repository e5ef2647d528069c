//! A pushed configuration is on trial until the relay has been reached with it.
//!
//! Only one that has passed is stored, so an agent always starts with the last good one.

use beckon_agent_config::Overlay;
use beckon_proto::standing::Slot;
use beckon_proto::text::show_duration;
use beckon_proto::{Now, Outcome, Verdict};

use super::config_trial::ConfigTrial;
use super::{Device, JobResult, Output};
use crate::state::Component;

impl Device {
    /// For a configuration that has been fetched and checked. Its slot counts as running until the trial ends.
    pub(super) fn begin_trial(&mut self, text: String, now: Now) {
        let limit = self.scheduler.config().trial_time();
        self.outputs.push_back(Output::Configure { text: text.clone(), is_trial: true });
        self.trial = Some(ConfigTrial { text, began: now.uptime, limit, has_passed: false });
        self.reporter.repeat_report();
    }

    /// Call it on proof that the relay is the fleet's own. Any other relay would let the agent connect too.
    pub(super) fn pass_trial(&mut self) {
        if let Some(trial) = &mut self.trial {
            trial.has_passed = true;
        }
    }

    /// For one that the shell could not use, and so has not.
    pub(super) fn drop_trial(&mut self, reason: &str, now: Now) {
        self.end_trial(Outcome::because(Verdict::Failed, reason).into(), now);
    }

    pub(super) fn advance_trial(&mut self, now: Now) -> rusqlite::Result<()> {
        let Some(trial) = &self.trial else { return Ok(()) };
        if trial.has_passed {
            self.store.set_pushed_config(&trial.text)?;
            self.pushed_config = trial.text.clone();
            self.end_trial(Outcome::DONE.into(), now);
        } else if trial.ends_at() <= now.uptime {
            let cause = match self.store.last_error(Component::Link) {
                _ if self.link.takes_results() => "the relay that answered does not know this display".into(),
                Ok(Some(error)) => error.reason,
                _ => "no answer came".into(),
            };
            let limit = show_duration(trial.limit);
            let reason = format!("undone, since the relay was not reached within {limit}: {cause}");
            self.outputs.push_back(Output::Configure { text: self.pushed_config.clone(), is_trial: false });
            self.end_trial(JobResult::undone(reason), now);
        }
        Ok(())
    }

    /// The key's thief may have pushed it. Only the way to the relay stays, since the new key has come that way.
    pub(super) fn revoke_pushed_config(&mut self, now: Now) -> rusqlite::Result<()> {
        let in_use = self.trial.as_ref().map_or(&self.pushed_config, |trial| &trial.text);
        if in_use.is_empty() && self.trial.is_none() {
            return Ok(());
        }
        let text = Overlay::only_relay_of(in_use);
        self.store.set_pushed_config(&text)?;
        self.pushed_config.clone_from(&text);
        self.outputs.push_back(Output::Configure { text, is_trial: false });
        if self.trial.is_some() {
            self.drop_trial("the key that signed it was revoked", now);
        }
        Ok(())
    }

    fn end_trial(&mut self, result: JobResult, now: Now) {
        self.trial = None;
        self.slots.note_result(&Slot::config(), result, now, &mut self.outputs);
    }
}
