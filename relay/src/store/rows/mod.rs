//! The forms in which values are stored. Each is fixed once it is released, whatever becomes of the types
//! that it is made from.

mod codes;
mod counts;
mod packed;
mod presence;
mod slots;
mod totals;

pub use codes::{StateCode, TransportCode, state_bits};
pub use counts::StateCounts;
pub use packed::{PackedBodies, PackedMessage, PackedRow, may_share_a_row, possible_starts};
pub use presence::PresenceRecord;
pub use slots::SlotRecord;
pub use totals::{MAX_ROWS, Totals};
