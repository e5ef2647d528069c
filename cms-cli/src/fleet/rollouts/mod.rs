//! Roll-outs: giving a send or a rule to a few displays first, and to more only once it has worked.
//!
//! `start` stores a roll-out, and each call of `advance` takes it as far as it can go at that moment: it delivers
//! the last batch, reads the outcomes (`observe`), asks `verdict` what they come to, and admits the next batch.
//! Everything is on disk before it leaves, and each step can be done again, so a roll-out survives any crash.

mod advance;
mod control;
mod observe;
mod report;
mod stages;
mod start;
mod verdict;

pub use control::{abort, advance_all, list, resume};
pub use report::RolloutReport;
pub use stages::Stages;
pub use start::{Staging, start_rule, start_send};

pub use crate::registry::{MemberState, RolloutLimits, RolloutState};
