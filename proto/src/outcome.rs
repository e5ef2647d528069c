//! What became of a message.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Invalid;
use crate::text::clip;

/// Where a message stands. `docs/reference/guarantees.md` says what each state promises.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
pub enum State {
    Queued,
    Sent,
    Received,
    Done,
    Failed,
    Rejected,
    Expired,
    Cancelled,
    Unconfirmed,
    Replaced,
}

impl State {
    pub const ALL: [Self; 10] = [
        Self::Queued,
        Self::Sent,
        Self::Received,
        Self::Done,
        Self::Failed,
        Self::Rejected,
        Self::Expired,
        Self::Cancelled,
        Self::Unconfirmed,
        Self::Replaced,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Queued => "queued",
            Self::Sent => "sent",
            Self::Received => "received",
            Self::Done => "done",
            Self::Failed => "failed",
            Self::Rejected => "rejected",
            Self::Expired => "expired",
            Self::Cancelled => "cancelled",
            Self::Unconfirmed => "unconfirmed",
            Self::Replaced => "replaced",
        }
    }

    /// Whether it is too late for the message to succeed, or to be known to.
    pub fn is_unsuccessful(self) -> bool {
        matches!(self, Self::Failed | Self::Rejected | Self::Expired | Self::Cancelled | Self::Unconfirmed)
    }

    /// Whether it is unsuccessful, and nobody wanted that.
    pub fn is_problem(self) -> bool {
        self.is_unsuccessful() && self != Self::Cancelled
    }

    pub fn may_have_arrived(self) -> bool {
        !matches!(self, Self::Queued | Self::Expired | Self::Cancelled | Self::Replaced)
    }

    /// Whether the display may have acted on it, or may yet do so with no more help from the relay.
    pub fn may_have_run(self) -> bool {
        self.may_have_arrived() && self != Self::Rejected
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl FromStr for State {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        Self::ALL.into_iter().find(|state| state.as_str().eq_ignore_ascii_case(text)).ok_or_else(|| {
            Invalid::new(format!("a state is one of {}", Self::ALL.map(Self::as_str).join(", ")))
        })
    }
}

/// The states that an agent may report.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Done,
    Failed,
    Rejected,
    /// The agent stopped while the action ran, so not even it knows.
    Unconfirmed,
    /// Only in answer to a withdrawal.
    Cancelled,
    /// Only for a standing instruction.
    Replaced,
}

impl From<Verdict> for State {
    fn from(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Done => Self::Done,
            Verdict::Failed => Self::Failed,
            Verdict::Rejected => Self::Rejected,
            Verdict::Unconfirmed => Self::Unconfirmed,
            Verdict::Cancelled => Self::Cancelled,
            Verdict::Replaced => Self::Replaced,
        }
    }
}

/// An agent's result for one instruction.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outcome {
    pub state: Verdict,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_status: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<String>,
    /// After a collection from a manifest: the version that the display has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub content_version: Option<u64>,
}

impl Outcome {
    pub const MAX_REASON_BYTES: usize = 512;
    pub const MAX_OUTPUT_BYTES: usize = 4096;
    pub const DONE: Self =
        Self { state: Verdict::Done, reason: None, exit_status: None, output: None, content_version: None };

    pub fn because(state: Verdict, reason: impl fmt::Display) -> Self {
        Self { state, reason: Some(reason.to_string()), ..Self::DONE }.clipped()
    }

    /// About how many bytes it takes in memory.
    pub fn size(&self) -> usize {
        let text_bytes: usize = [&self.reason, &self.output].into_iter().flatten().map(String::len).sum();
        size_of::<Self>() + text_bytes
    }

    /// The same, with its text cut to the limits.
    pub fn clipped(self) -> Self {
        Self {
            reason: self.reason.map(|text| clip(text, Self::MAX_REASON_BYTES)),
            output: self.output.map(|text| clip(text, Self::MAX_OUTPUT_BYTES)),
            ..self
        }
    }
}
