//! What a CMS asks of a relay, and the answers. They mean the same over REQ/REP and HTTP.

mod fleet;
mod reply;
mod request;

pub use fleet::{FleetRequest, KeyClaim, Label, SharedPage, SharedRecord, Tag};
pub use reply::{
    AgentFacts, JoinRecord, MessageCounters, MessageStatus, PaceReport, Presence, Refusal, RefusalKind,
    RefusedItem, Reply, Stats,
};
pub use request::{Dialect, Head, HistoryQuery, InviteTerms, JoinCursor, Request};

/// The most bytes in one request.
pub const MAX_REQUEST_BYTES: usize = 16 * 1024 * 1024;
/// The most bytes in one reply.
pub const MAX_REPLY_BYTES: usize = 32 * 1024 * 1024;
/// The most envelopes, ids or channels in one request.
pub const MAX_ITEMS: usize = 100_000;
/// The most rows in one page of history or joins.
pub const MAX_PAGE: u32 = 1000;
