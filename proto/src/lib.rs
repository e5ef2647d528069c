//! What Beckon puts on the wire. Nothing here does I/O or reads a clock.
//!
//! `docs/reference/protocol.md` describes the same formats for other implementations.

#[cfg(feature = "schema")]
pub mod admin;
pub mod api;
pub mod buffer;
pub mod health;
pub mod invite;
pub mod keys;
pub mod link;
pub mod manifest;
pub mod returned_file;
pub mod rotation;
pub mod seal;
pub mod selector;
pub mod standing;
pub mod store;
pub mod text;
pub mod uptime;
pub mod zmtp;

mod channel;
mod envelope;
mod id;
mod instruction;
mod outcome;
mod presence;
mod qos;
mod time;

pub use channel::Channel;
pub use envelope::{Body, Envelope, Transport};
pub use id::{MessageId, SendId};
pub use instruction::{Action, ChangeMode, Criterion, Instruction};
pub use outcome::{Outcome, State, Verdict};
pub use qos::Qos;
pub use text::{Code, Name};
pub use time::{Now, Timestamp, Ttl};

/// A value that breaks a rule of its type. The text names the rule.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(String);

impl Invalid {
    pub(crate) fn new(rule: impl Into<String>) -> Self {
        Self(rule.into())
    }
}

/// Writes one of this crate's types as JSON.
pub fn to_json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("wire types have only string keys")
}
