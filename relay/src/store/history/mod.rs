//! What has happened: finished messages, sends, and displays' connections. Retention bounds all of it.

pub mod finished;
pub mod ids;
pub mod presence;
pub mod runs;
pub mod sends;
pub mod skip_index;
pub mod uptime;

mod aftermath;
mod displays;
mod found;
mod retention;
mod search;

pub use displays::ListedDisplay;
pub use found::FoundMessage;
pub use retention::{Retention, Upkeep};
pub use search::MessageFilter;
pub use sends::SendRecord;
