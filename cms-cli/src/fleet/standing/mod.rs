//! Standing instructions: making rules, keeping displays' slots in line with them, and reporting on both.
//!
//! The registry has the rules, and the relay has what each slot was last given. `reconcile` sends the difference.

mod follow;
mod list;
mod reconcile;
mod rulebook;
mod seal;
mod set;
mod status;

pub(super) use follow::read_slot;
pub use list::{RuleSummary, list, slots_of};
pub(super) use reconcile::{insist_on_reconciling, reconcile};
pub(super) use rulebook::Rulebook;
pub use set::{RuleRequest, SetReport, check, set};
pub(super) use set::{can_hold, candidates, draft, is_newest_in_its_slot, set_several};
pub use status::{SlotState, SlotStatus};
