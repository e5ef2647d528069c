//! A shard's records, in SQLite.
//!
//! One [`Store`] writes, on the shard's own thread, and puts all that has gathered in one transaction. Queries
//! use a [`ReaderPool`]. The tables have four jobs:
//!
//! - `outbox/` holds the messages that are not final.
//! - `history/` holds what has happened to messages, sends and displays.
//! - `control/` holds invites, keys, slots, returned files, and what a fleet's homes share.
//! - `webhooks/` holds what webhooks have yet to be told.
//!
//! `rows/` has the forms in which values are stored, and `log/` the form in which a cluster replays a commit.

pub mod webhooks;

mod control;
mod effects;
mod format;
mod history;
mod log;
mod outbox;
mod pool;
mod reader;
mod rows;
mod split;
mod writer;

pub use control::{Admission, Control, Decision, JoinPage, SlotWrite, StoredSlot};
pub use effects::{CommitEffects, FinishedMessage, PresenceEvent};
pub use format::{FORMAT, damage, path_in};
pub use history::{FoundMessage, ListedDisplay, MessageFilter, Retention, SendRecord};
pub use log::is_outdated;
pub use pool::{Cost, ReaderPool};
pub use reader::Reader;
pub use rows::StateCounts;
pub use split::split;
pub use writer::Store;
