//! The delivery core joined to its store. It has no sockets and no clock, so a simulation can drive it.

mod actions;
mod commit;
mod displays;
mod files;
mod outputs;
mod shard;
mod slots;

pub use commit::Committed;
pub use outputs::{Completion, Outputs};
pub use shard::Shard;
