//! One turn of a shard: all that has gathered, of every kind, goes to disk in one transaction.

use std::mem::take;
use std::time::Duration;

use beckon_proto::api::Refusal;
use beckon_proto::{Channel, Now, State, Timestamp};
use rusqlite::Result;

use super::files;
use super::outputs::Outputs;
use super::shard::{CommitParts, Shard, survive};
use crate::delivery::{Event, Records};
use crate::metrics::METRICS;
use crate::store::{CommitEffects, FinishedMessage};

const UPKEEP_RETRY: Duration = Duration::from_secs(5);
/// After a crash, the last commit is when its connections are taken to have ended.
const KEEPALIVE_EVERY: Duration = Duration::from_secs(10);
/// With no connections, it only shows that displays' time offline is known.
const IDLE_KEEPALIVE_DELAY: Duration = Duration::from_mins(5);

/// A commit that has been tried, and of which nobody has been told.
pub struct Committed {
    /// For a cluster's log. It is empty if the store keeps none, or if the commit failed.
    pub log_entry: Vec<u8>,
    records: Box<Records>,
    parts: CommitParts,
    result: Result<CommitEffects, String>,
}

impl Shard {
    /// Acts on the time and on what has gathered.
    pub fn advance(&mut self, now: Now) -> Result<Outputs> {
        self.store.set_uptime(now.uptime);
        self.do_upkeep(now)?;
        self.core.advance(now);
        self.take_outputs(now)
    }

    /// Waits for the disk. Returns nothing if there was nothing to write.
    pub fn commit(&mut self, now: Now) -> Result<Option<Committed>> {
        if self.gathering.records.is_none() && !self.has_writes() && now.uptime < self.keepalive_due_at() {
            return Ok(None);
        }
        self.keepalive_at = now.uptime + KEEPALIVE_EVERY;
        let mut parts = take(&mut self.gathering);
        let mut records = parts.records.take().unwrap_or_default();
        records.at = now.wall;
        let absent = self.absent_recipients(&records);
        let file_parts = self.file_parts_to_commit();
        let written = self.store.commit(&mut records, |control| {
            if !self.has_begun_run {
                control.begin_run()?;
            }
            control.add_displays(absent)?;
            control.write_slots(take(&mut parts.slot_writes))?;
            for (session, channel, part) in file_parts {
                let answer = files::store_part(control, &channel, part, self.config.max_file_bytes())?;
                parts.frames.push((session, answer));
            }
            parts.control_writes.iter_mut().try_for_each(|write| write.run(control))
        });
        let mut result = survive(written)?;
        let log_entry = result.as_mut().map(|effects| take(&mut effects.log_entry)).unwrap_or_default();
        Ok(Some(Committed { log_entry, records, parts, result }))
    }

    /// The channels that were sent to and are not connected, each with its message's timeout. The others get on
    /// record through their presence.
    fn absent_recipients(&self, records: &Records) -> Vec<(Channel, Timestamp)> {
        let mut absent = Vec::new();
        for message in &records.accepted {
            if message.progress.state != State::Sent && !self.core.is_online(&message.channel) {
                absent.push((message.channel.clone(), message.expires));
            }
        }
        absent
    }

    fn keepalive_due_at(&self) -> Duration {
        if self.core.has_sessions() || !self.has_begun_run {
            self.keepalive_at
        } else {
            self.keepalive_at + IDLE_KEEPALIVE_DELAY
        }
    }

    pub fn finish_commit(&mut self, committed: Committed, now: Now) -> Result<Outputs> {
        let Committed { records, parts, result, .. } = committed;
        let result = match result {
            Ok(effects) => Ok(self.note_success(effects, &records)?),
            Err(cause) => {
                self.note_failure(&cause);
                Err(cause)
            }
        };
        if result.is_ok() {
            for (session, frame) in parts.frames {
                self.tell(session, frame);
            }
        } else {
            for (session, reason) in parts.close_on_failure {
                self.close(session, reason);
            }
        }
        for write in parts.control_writes {
            let committed = result.as_ref().map(|&()| ()).map_err(|cause| Self::unwritable(cause));
            self.outputs.replies.push(Box::new(|| write.finish(committed)));
        }
        if self.core.is_committing() {
            self.core.handle(Event::Committed { records, result }, now);
        }
        self.changing_slots.clear();
        for work in take(&mut self.deferred) {
            work(self, now)?;
        }
        self.take_outputs(now)
    }

    pub(in crate::shard) fn unwritable(cause: &str) -> Refusal {
        Refusal::unavailable(format_args!("the relay cannot write its outbox: {cause}"))
    }

    fn note_success(&mut self, mut effects: CommitEffects, records: &Records) -> Result<()> {
        self.has_begun_run = true;
        // Only new rows prove that there is room again.
        if !records.accepted.is_empty() && self.failure.take().is_some() {
            tracing::info!("the outbox can be written again");
        }
        for message in effects.finished.iter().filter(|message| message.state.is_unsuccessful()) {
            self.log_unsuccessful(message);
        }
        self.announce_key_changes(&effects)?;
        METRICS.count(&effects);
        if !self.config.announces_sends {
            effects.new_sends.clear();
        }
        self.activity.record(effects, records.at);
        Ok(())
    }

    fn note_failure(&mut self, cause: &str) {
        if self.failure.is_none() {
            tracing::error!(cause, "cannot write the outbox; refusing messages until it can be written");
            self.failure = Some(cause.into());
        }
    }

    /// Logged here and not in the core, since only the store knows displays' names.
    fn log_unsuccessful(&self, FinishedMessage { id, channel, state, reason }: &FinishedMessage) {
        let name = self.reader().name_of(channel.as_str()).unwrap_or_default();
        let reason = reason.as_deref();
        tracing::info!(id = %id.short(), channel = %channel.short(), name, %state, reason, "did not succeed");
    }

    /// Does one step, if any is due.
    fn do_upkeep(&mut self, now: Now) -> Result<()> {
        if self.upkeep_due_at() > now.uptime {
            return Ok(());
        }
        if let Err(cause) = survive(self.store.do_upkeep(self.config.retention, now))? {
            tracing::debug!(cause, "cannot tidy the outbox");
            self.upkeep_not_before = now.uptime + UPKEEP_RETRY;
        }
        Ok(())
    }

    fn upkeep_due_at(&self) -> Duration {
        self.store.upkeep_due_at().max(self.upkeep_not_before)
    }

    /// Whether something other than the core's records waits for a commit.
    pub fn has_writes(&self) -> bool {
        !self.gathering.control_writes.is_empty()
            || !self.gathering.slot_writes.is_empty()
            || !self.file_parts.is_empty()
    }

    /// The uptime of the next turn, if nothing happens sooner.
    pub fn wake_at(&self) -> Duration {
        if self.has_writes() {
            return Duration::ZERO;
        }
        self.core.wake_at().unwrap_or(Duration::MAX).min(self.upkeep_due_at()).min(self.keepalive_due_at())
    }
}
