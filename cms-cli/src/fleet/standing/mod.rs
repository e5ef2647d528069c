//! Standing instructions: making rules, keeping displays' slots in line with them, and reporting on both.
//!
//! The registry has the rules, and the relay has what each slot was last given. `reconcile` sends the difference.

mod list;
mod reconcile;
mod rulebook;
mod seal;
mod set;
mod status;

pub use list::{RuleSummary, list, slots_of};
pub(super) use reconcile::reconcile;
pub use set::{RuleRequest, SetReport, check, set};
pub use status::{SlotState, SlotStatus};
