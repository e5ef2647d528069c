//! The admin API's replies. The comments on these types are its documentation.

mod displays;
mod events;
mod messages;
mod overview;
mod page;
mod sends;
mod webhooks;

pub use displays::{DisplaySummary, Faults, FaultyDisplay, GroupSummary, PastConnection, Timeline};
pub use events::{EventKind, Feed, FeedEvent};
pub use messages::{LinkState, MessageDetail};
pub use overview::{Backlog, Bucket, DELAY_BOUNDS_MS, Overview};
pub use page::Page;
pub use sends::{SendSummary, Tally};
pub use webhooks::{WebhookBacklog, WebhookStatus};
