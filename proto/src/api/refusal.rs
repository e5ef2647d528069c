//! Why a request, or one envelope of it, was not taken.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::text::clip;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{reason}")]
pub struct Refusal {
    pub kind: RefusalKind,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RefusalKind {
    /// The same request would be refused again.
    Invalid,
    TooLarge,
    /// This sender may not use the relay.
    Forbidden,
    /// The relay is full or cannot write. Try again later.
    Unavailable,
    /// A cluster may have carried it out, in part or whole. Trying again with the same ids is safe.
    InDoubt,
}

impl Refusal {
    pub fn new(kind: RefusalKind, reason: impl fmt::Display) -> Self {
        Self { kind, reason: clip(reason.to_string(), 512) }
    }

    pub fn invalid(reason: impl fmt::Display) -> Self {
        Self::new(RefusalKind::Invalid, reason)
    }

    pub fn unavailable(reason: impl fmt::Display) -> Self {
        Self::new(RefusalKind::Unavailable, reason)
    }

    /// The same refusal, naming the envelope of a batch that caused it.
    pub fn of_item(self, index: usize) -> Self {
        Self { reason: format!("messages[{index}]: {}", self.reason), ..self }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RefusedItem {
    pub index: usize,
    pub kind: RefusalKind,
    pub reason: String,
}
