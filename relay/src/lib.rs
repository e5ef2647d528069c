//! Beckon's relay: takes envelopes from a CMS, keeps them on disk, and gets each to its display.
//!
//! [`delivery`] holds the rules and [`store`] the records. [`shard`] joins the two and takes requests to them,
//! and [`cluster`] spreads shards over several relays. The rest speaks to the network.

pub mod cluster;
pub mod config;
pub mod delivery;
pub mod shard;
pub mod store;

mod api;
mod display;
mod forward;
mod metrics;
mod net;
mod server;
mod webhook;

pub use api::admin::token::read as admin_token;
pub use display::{AgentLink, Step};
pub use net::listen::Listeners;
pub use server::{Reloader, backup, run};
pub use webhook::test as test_webhook;
