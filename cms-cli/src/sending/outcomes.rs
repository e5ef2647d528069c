//! Where each message of a send stands, from this machine's records and the relay's.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use beckon_proto::State;
use beckon_proto::api::MessageStatus;
use beckon_sys::wall_clock;
use serde::{Serialize, Serializer};

use super::report::tally;
use super::seal::time_left;
use crate::arguments::Wait;
use crate::client::RelayError;
use crate::home::Home;
use crate::print;
use crate::registry::{MessageRecord, SendRecord, SubmitStage};

const FIRST_POLL: Duration = Duration::from_millis(5);
const LONGEST_POLL: Duration = Duration::from_millis(500);
/// How long past its timeout a send is waited for while the relay is out of reach.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Status {
    /// Waiting on this machine for the relay to come back.
    Spooled,
    /// Neither with the relay nor spooled: another process is submitting it, or was interrupted.
    Unsubmitted,
    Known(State),
}

impl Status {
    pub fn never_runs(self) -> bool {
        matches!(self, Self::Known(State::Cancelled | State::Expired | State::Rejected))
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Spooled => "spooled",
            Self::Unsubmitted => "unsubmitted",
            Self::Known(state) => state.as_str(),
        }
    }
}

impl Serialize for Status {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

pub struct DisplayOutcome {
    pub message: MessageRecord,
    pub status: Status,
    pub is_final: bool,
    pub reason: Option<String>,
    pub exit_status: Option<i32>,
    pub output: Option<String>,
    pub content_version: Option<u64>,
}

impl DisplayOutcome {
    /// As far as this machine knows.
    fn new(message: MessageRecord, send: &SendRecord) -> Self {
        let has_timed_out = time_left(send, wall_clock()).is_none();
        let (status, is_final, reason) = match &message.stage {
            SubmitStage::Settled(state, reason) => (Status::Known(*state), true, Some(reason.as_str())),
            SubmitStage::Accepted | SubmitStage::Finished(_) => (Status::Known(State::Queued), false, None),
            SubmitStage::Doubtful(reason) => {
                (Status::Known(State::Unconfirmed), false, Some(reason.as_str()))
            }
            SubmitStage::Unsent if has_timed_out => {
                (Status::Known(State::Expired), true, Some(NEVER_SUBMITTED))
            }
            _ if send.spooled => (Status::Spooled, false, None),
            _ => (Status::Unsubmitted, false, None),
        };
        Self {
            status,
            is_final,
            reason: reason.map(Into::into),
            exit_status: None,
            output: None,
            content_version: None,
            message,
        }
    }

    /// Whether only the relay can tell more.
    pub fn is_open(&self) -> bool {
        !self.is_final && self.message.stage != SubmitStage::Unsent
    }

    fn settle(&mut self, state: State, reason: &str) {
        (self.status, self.is_final, self.reason) = (Status::Known(state), true, Some(reason.into()));
    }
}

const NEVER_SUBMITTED: &str = "it timed out before it reached the relay";

/// Brings the open rows up to date with what the relay said of them.
pub fn update(rows: &mut [DisplayOutcome], send: &SendRecord, statuses: Vec<MessageStatus>) {
    let mut statuses: HashMap<_, _> = statuses.into_iter().map(|status| (status.id, status)).collect();
    let has_timed_out = time_left(send, wall_clock()).is_none();
    for row in rows.iter_mut().filter(|row| row.is_open()) {
        // A restored relay doubts outcomes that it once knew.
        let has_run =
            matches!(row.message.stage, SubmitStage::Finished(State::Sent | State::Done | State::Failed));
        let is_stale = |status: &MessageStatus| has_run && status.state == State::Unconfirmed;
        match statuses.remove(&row.message.id).filter(|status| !is_stale(status)) {
            Some(MessageStatus { state, is_final, reason, exit_status, output, content_version, .. }) => {
                (row.status, row.is_final) = (Status::Known(state), is_final);
                (row.reason, row.exit_status, row.output) = (reason, exit_status, output);
                row.content_version = content_version;
            }
            None => match row.message.stage.clone() {
                SubmitStage::Finished(state) => row.settle(state, "the relay no longer has the details"),
                SubmitStage::Doubtful(reason) => row.settle(State::Unconfirmed, &reason),
                SubmitStage::Offered if !has_timed_out => {}
                _ => row.settle(
                    State::Unconfirmed,
                    "the relay has no record of it; its history may not reach so far",
                ),
            },
        }
    }
}

impl Home {
    /// In order of name, from this machine's records alone.
    pub fn rows(&self, send: &SendRecord) -> Result<Vec<DisplayOutcome>> {
        let mut rows: Vec<_> = self
            .registry
            .messages(send.id)?
            .into_iter()
            .map(|message| DisplayOutcome::new(message, send))
            .collect();
        rows.sort_by_cached_key(|row| row.message.name.as_str().to_ascii_lowercase());
        Ok(rows)
    }

    fn ask_about(&mut self, send: &SendRecord, rows: &mut [DisplayOutcome]) -> Result<(), RelayError> {
        let mut open: Vec<_> = rows.iter().filter(|row| row.is_open()).map(|row| row.message.id).collect();
        open.sort_unstable();
        update(rows, send, self.relay.status(&open)?);
        Ok(())
    }

    pub fn refresh(&mut self, send: &SendRecord, rows: &mut [DisplayOutcome]) -> Result<()> {
        self.ask_about(send, rows)?;
        self.remember(rows)
    }

    fn remember(&mut self, rows: &[DisplayOutcome]) -> Result<()> {
        let finished = |row: &DisplayOutcome| match (row.status, &row.message.stage) {
            (
                Status::Known(state),
                SubmitStage::Accepted | SubmitStage::Offered | SubmitStage::Doubtful(_),
            ) if row.is_final && state != State::Unconfirmed => {
                Some((row.message.id, SubmitStage::Finished(state)))
            }
            _ => None,
        };
        let stages: Vec<_> = rows.iter().filter_map(finished).collect();
        self.registry.set_stages(stages.iter().map(|(id, stage)| (*id, stage)))
    }

    pub fn withdraw(&mut self, send: &SendRecord, rows: &mut [DisplayOutcome]) -> Result<(), RelayError> {
        let open: Vec<_> = rows.iter().filter(|row| row.is_open()).map(|row| row.message.id).collect();
        update(rows, send, self.relay.cancel(&open)?);
        Ok(())
    }

    /// Asks the relay once or, if told to wait, until every outcome is in. A restart of the relay is sat out.
    pub fn follow(&mut self, send: &SendRecord, rows: &mut [DisplayOutcome], wait: &Wait) -> Result<()> {
        if !wait.is_wanted() {
            return self.refresh(send, rows);
        }
        let progress = print::progress("Waiting", rows.len())?;
        let mut has_explained = false;
        let (started, mut pause) = (Instant::now(), FIRST_POLL);
        loop {
            let asked = Instant::now();
            let refreshed = self.ask_about(send, rows);
            let time_left =
                wait.wait_for.map_or(Duration::MAX, |limit| limit.saturating_sub(started.elapsed()));
            let is_hopeless = time_left.is_zero() || send.instruction.expires() + PATIENCE < wall_clock();
            match refreshed {
                Ok(()) if time_left.is_zero() || !rows.iter().any(DisplayOutcome::is_open) => {
                    return self.remember(rows);
                }
                Ok(()) => progress.set_message(tally(rows)),
                Err(error) if error.is_transient() && !is_hopeless => {
                    progress.set_message("the relay is out of reach")
                }
                Err(error) => {
                    return Err(anyhow::Error::from(error).context(format!("cannot follow send {}", send.id)));
                }
            }
            if started.elapsed() > LONGEST_POLL * 4 && !std::mem::replace(&mut has_explained, true) {
                progress.suspend(|| {
                    print::note(format_args!(
                        "waiting for send {}; it stays valid if you stop waiting",
                        send.id
                    ))
                });
            }
            progress.set_position(rows.iter().filter(|row| row.is_final).count() as u64);
            // A large send is asked about less often, so that waiting does not slow it.
            std::thread::sleep(pause.max(2 * asked.elapsed()).min(time_left));
            pause = (pause * 3 / 2).min(LONGEST_POLL);
        }
    }
}
