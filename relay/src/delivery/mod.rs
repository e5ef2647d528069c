//! The delivery core: the outbox, pacing, presence and receipts of one shard of channels.
//!
//! It does no I/O. `core/` holds [`Core`] and its rules. The other modules are the data that the rules work
//! on, and know nothing of `Core`.

pub mod relay_faults;

mod core;
mod forward_queue;
mod ids;
mod interface;
mod mailbox;
mod message;
mod outbox;
mod pace;
mod pacer;
mod position_set;
mod records;
mod session;
mod stats;
mod window;

pub use self::core::Core;
pub use ids::{Position, position_in};
pub use interface::{
    Action, Answer, Arrival, Connected, Delivery, Event, ForwardResult, IdStatus, Limits, Notice,
    SessionEvent, SessionId, Submission, Ticket,
};
pub use pace::Pace;
pub use records::{Accepted, Detail, EndedSession, LateResult, PresenceUpdate, Progress, Records, Restored};
pub use stats::OutboxCounts;
pub use window::WINDOW;
