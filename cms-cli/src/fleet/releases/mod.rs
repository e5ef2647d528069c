//! Releases: adding one to the store, assigning it, going back to the one before, and pruning the store.
//!
//! An assignment is a rule for the slot `content`, so `standing` and `rollouts` carry it to the displays.

mod add;
mod fat;
mod hash_cache;
mod prune;
mod rollback;
mod usage;

pub use add::add;
pub use prune::prune;
pub use rollback::{plan_rollback, roll_back};
pub use usage::{assignment, list};
