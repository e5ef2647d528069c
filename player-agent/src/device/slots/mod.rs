//! Keeping each slot's standing instruction applied.

mod keeper;
mod plan;

pub use keeper::{SlotContext, SlotKeeper};
