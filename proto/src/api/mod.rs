//! What a CMS asks of a relay, and the answers. They mean the same over REQ/REP and HTTP.

mod fleet;
mod limits;
mod refusal;
mod reply;
mod request;
mod slots;
mod tag;

pub use fleet::{FleetRequest, KeyClaim, Label, Rejection, SharedPage, SharedRecord};
pub use limits::{MAX_ITEMS, MAX_PAGE, MAX_REPLY_BYTES, MAX_REQUEST_BYTES};
pub use refusal::{Refusal, RefusalKind, RefusedItem};
pub use reply::{JoinRecord, MessageCounters, MessageStatus, PaceReport, Reply, Stats};
pub use request::{Dialect, Head, HistoryQuery, InviteTerms, JoinCursor, Request};
pub use slots::{ChannelSlots, HeldSlot, SlotHolder, SlotMessage, SlotUpdate};
pub use tag::Tag;

pub use crate::presence::{AgentFacts, Presence};
