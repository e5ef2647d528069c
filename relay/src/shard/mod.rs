//! A shard is the delivery core joined to its store. A lone relay has one, and a cluster has many.
//!
//! A request goes from the [`Router`] through an [`Inbox`] to a [`ShardRunner`], which has a thread of its own
//! and gives it to the [`Shard`]. `requests/` has every request, with its reply and its routing.

pub mod paging;
pub mod requests;
pub mod search;

mod activity;
mod bursts;
mod config;
mod connection;
mod control_write;
mod inbox;
mod layout;
mod memory;
mod request;
mod responder;
mod router;
mod runner;
mod state;
mod watch;

pub use config::ShardConfig;
pub use connection::{CommandSink, Commands, ConnectionCommand, ConnectionEvent};
pub use inbox::{Call, EncodedCall, Inbox, Input};
pub use layout::{Layout, ShardId};
pub use request::{ClusterView, Request};
pub use responder::{Attempt, AttemptError, Responder};
pub use router::{Router, Topology};
pub use runner::{ShardHost, ShardRunner};
pub use state::{Committed, Outputs, Shard};
pub use watch::Watch;
