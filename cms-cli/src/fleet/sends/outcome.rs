//! Where each message of a send stands, from this machine's records and the relay's.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use beckon_proto::State;
use beckon_proto::api::MessageStatus;
use serde::{Serialize, Serializer};

use super::timeout::has_timed_out;
use crate::registry::{MessageRecord, SendRecord, SubmitStage};

/// A message's [`State`], or why it has none yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Status {
    /// Waiting on this machine for the relay to come back.
    Spooled,
    /// Neither with the relay nor spooled: another process is submitting it, or was interrupted.
    Unsubmitted,
    Known(State),
}

impl Status {
    pub fn is_unsuccessful(self) -> bool {
        matches!(self, Self::Known(state) if state.is_unsuccessful())
    }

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

/// One display's part in a send. Once `is_final` is set, nothing changes it.
pub struct DisplayOutcome {
    pub message: MessageRecord,
    pub status: Status,
    pub is_final: bool,
    pub reason: Option<String>,
    pub exit_status: Option<i32>,
    pub output: Option<String>,
    pub content_version: Option<u64>,
    /// Where its file has been saved.
    pub file: Option<PathBuf>,
}

impl DisplayOutcome {
    /// As far as this machine knows.
    pub(super) fn new(message: MessageRecord, send: &SendRecord) -> Self {
        let stage = message.stage.clone();
        let mut outcome = Self {
            message,
            status: if send.spooled { Status::Spooled } else { Status::Unsubmitted },
            is_final: false,
            reason: None,
            exit_status: None,
            output: None,
            content_version: None,
            file: None,
        };
        match stage {
            SubmitStage::Settled(state, reason) => outcome.settle(state, &reason),
            // The relay has the details, so even a finished message is asked about.
            SubmitStage::Accepted | SubmitStage::Finished(_) => outcome.status = Status::Known(State::Queued),
            SubmitStage::Doubtful(reason) => {
                outcome.status = Status::Known(State::Unconfirmed);
                outcome.reason = Some(reason);
            }
            SubmitStage::Unsent if has_timed_out(send) => {
                outcome.settle(State::Expired, "it timed out before it reached the relay");
            }
            SubmitStage::Unsent | SubmitStage::Offered => {}
        }
        outcome
    }

    /// Whether only the relay can tell more.
    pub(super) fn is_open(&self) -> bool {
        !self.is_final && self.message.stage != SubmitStage::Unsent
    }

    fn settle(&mut self, state: State, reason: &str) {
        self.status = Status::Known(state);
        self.is_final = true;
        self.reason = Some(reason.into());
    }

    /// A restored relay doubts outcomes that it once knew.
    fn knows_better_than(&self, answer: &MessageStatus) -> bool {
        let has_run =
            matches!(self.message.stage, SubmitStage::Finished(State::Sent | State::Done | State::Failed));
        has_run && answer.state == State::Unconfirmed
    }

    fn take_answer(&mut self, answer: MessageStatus) {
        self.status = Status::Known(answer.state);
        self.is_final = answer.is_final;
        self.reason = answer.reason;
        self.exit_status = answer.exit_status;
        self.output = answer.output;
        self.content_version = answer.content_version;
    }

    fn do_without_answer(&mut self, has_timed_out: bool) {
        match self.message.stage.clone() {
            SubmitStage::Finished(state) => self.settle(state, "the relay no longer has the details"),
            SubmitStage::Doubtful(reason) => self.settle(State::Unconfirmed, &reason),
            // It may yet be submitted again.
            SubmitStage::Offered if !has_timed_out => {}
            _ => self.settle(
                State::Unconfirmed,
                "the relay has no record of it; its history may not reach so far",
            ),
        }
    }
}

/// Brings the open outcomes up to date with what the relay said when it was asked about all of them.
pub fn update(outcomes: &mut [DisplayOutcome], send: &SendRecord, answers: Vec<MessageStatus>) {
    let mut answers: HashMap<_, _> = answers.into_iter().map(|answer| (answer.id, answer)).collect();
    let has_timed_out = has_timed_out(send);
    for outcome in outcomes.iter_mut().filter(|outcome| outcome.is_open()) {
        match answers.remove(&outcome.message.id) {
            Some(answer) if !outcome.knows_better_than(&answer) => outcome.take_answer(answer),
            _ => outcome.do_without_answer(has_timed_out),
        }
    }
}

/// "2 done, 1 expired".
pub fn tally(outcomes: &[DisplayOutcome]) -> String {
    let mut counts = BTreeMap::<Status, usize>::new();
    for outcome in outcomes {
        *counts.entry(outcome.status).or_default() += 1;
    }
    let parts: Vec<_> = counts.iter().map(|(status, count)| format!("{count} {}", status.as_str())).collect();
    parts.join(", ")
}
