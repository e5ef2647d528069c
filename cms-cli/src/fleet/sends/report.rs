//! What an operation on a send returns, and whether that counts as success.

use beckon_proto::{MessageId, Name, SendId};
use serde::{Serialize, Serializer};

use super::options::Wait;
use super::outcome::{self, DisplayOutcome, Status};
use crate::registry::SendRecord;

/// How an operation ended, short of an error.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Completion {
    Succeeded,
    /// For one display at least.
    FellShort,
    Spooled,
}

/// What each display's message must have come to, for the operation to have succeeded.
#[derive(Clone, Copy)]
pub enum Goal {
    NotFailed,
    Finished,
    NeverRuns,
}

impl Goal {
    /// After a wait, a display with no outcome yet has not succeeded.
    pub fn after(wait: Wait) -> Self {
        if wait == Wait::No { Self::NotFailed } else { Self::Finished }
    }

    fn is_met_by(self, outcome: &DisplayOutcome) -> bool {
        match self {
            Self::NotFailed => !outcome.status.is_unsuccessful(),
            Self::Finished => !outcome.status.is_unsuccessful() && outcome.is_final,
            Self::NeverRuns => outcome.status.never_runs(),
        }
    }
}

/// A send, with one outcome for each of its displays, in order of name.
pub struct SendReport {
    pub send: SendRecord,
    pub outcomes: Vec<DisplayOutcome>,
    pub completion: Completion,
}

impl SendReport {
    pub(super) fn new(send: SendRecord, outcomes: Vec<DisplayOutcome>, goal: Goal) -> Self {
        let completion = if outcomes.iter().any(|outcome| outcome.status == Status::Spooled) {
            Completion::Spooled
        } else if outcomes.iter().all(|outcome| goal.is_met_by(outcome)) {
            Completion::Succeeded
        } else {
            Completion::FellShort
        };
        Self { send, outcomes, completion }
    }

    /// "2 done, 1 expired".
    pub fn tally(&self) -> String {
        outcome::tally(&self.outcomes)
    }
}

impl Serialize for SendReport {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let displays = self.outcomes.iter().map(OutcomeJson::of).collect();
        let report = SendJson { id: self.send.id, action: self.send.instruction.action.name(), displays };
        report.serialize(serializer)
    }
}

#[derive(Serialize)]
struct SendJson<'a> {
    id: SendId,
    action: &'static str,
    displays: Vec<OutcomeJson<'a>>,
}

#[derive(Serialize)]
struct OutcomeJson<'a> {
    name: &'a Name,
    state: Status,
    #[serde(rename = "final")]
    is_final: bool,
    message_id: MessageId,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    exit_status: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    output: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    content_version: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<String>,
}

impl<'a> OutcomeJson<'a> {
    fn of(outcome: &'a DisplayOutcome) -> Self {
        Self {
            name: &outcome.message.name,
            state: outcome.status,
            is_final: outcome.is_final,
            message_id: outcome.message.id,
            reason: outcome.reason.as_deref(),
            exit_status: outcome.exit_status,
            output: outcome.output.as_deref(),
            content_version: outcome.content_version,
            file: outcome.file.as_ref().map(|path| path.display().to_string()),
        }
    }
}
