//! The reasons for a connection's end that are the relay's doing, and say nothing of the display.
//!
//! They are stored as text, so the wording is fixed.

pub const STOPPED: &str = "the relay stopped";
pub const CRASHED: &str = "the relay stopped without warning";
pub const UNREADABLE: &str = "the relay cannot read its outbox";
pub const SLOTS_NOT_STORED: &str = "the relay cannot store its standing instructions";
pub const SILENT: &str = "its relay stopped answering";
pub const LOST_TOUCH: &str = "its relay lost touch with the others";
pub const SHARD_MOVED: &str = "its shard moved during a delivery";

pub fn includes(reason: &str) -> bool {
    [STOPPED, CRASHED, UNREADABLE, SLOTS_NOT_STORED, SILENT, LOST_TOUCH, SHARD_MOVED].contains(&reason)
}
