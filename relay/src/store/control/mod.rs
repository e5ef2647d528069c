//! What is not about messages: invites, WebSocket keys, slots, and what a fleet's homes leave with the relay.
//!
//! A method of [`Control`] checks a request, and turns it into [`ControlChange`]s. Only those write, so a
//! cluster replays them without checking anything again.

mod admission;
mod change;
mod claims;
mod files;
mod history;
mod rotation;
mod sharing;
mod slots;
mod transaction;
mod webhooks;

pub use admission::{Admission, JoinPage};
pub use change::ControlChange;
pub use slots::{SlotWrite, StoredSlot};
pub use transaction::{Control, Decision};
