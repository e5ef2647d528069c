//! What webhooks are to be told.
//!
//! Each shard makes an occurrence in the commit that makes it true. Occurrences are later gathered into messages, which
//! wait in the control shard's backlog until they are delivered.

mod backlog;
mod occurrences;

pub use backlog::{BacklogChange, Delivery, WebhookMessage};
pub use occurrences::{
    Condition, OccurrenceChange, OccurrenceKind, OutcomeScope, StoredOccurrence, note_outcomes,
};
