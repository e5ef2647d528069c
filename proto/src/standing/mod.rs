//! Standing instructions: what should be true of a display until further notice.
//!
//! A [`Rule`] names a [`Slot`], a value and some displays. For each display, the rules come to one
//! [`Standing`] instruction in each slot, which is sealed for it. An agent tells how it stands in an
//! [`AgentReport`].

mod instruction;
mod report;
mod rule;
mod slot;
mod timetable;

pub use instruction::{SlotValue, Standing};
pub use report::{AgentReport, Application, SlotReport};
pub use rule::{Reach, Rule, SlotTarget};
pub use slot::{MAX_HELD_SLOTS, MAX_KNOWN_SLOTS, Slot, SlotVersion};
pub use timetable::{Days, Occurrence, TimeOfDay, Timetable, TimetableEntry};
