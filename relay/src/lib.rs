//! Beckon's relay: takes envelopes from a CMS, keeps them on disk, and gets each to its display.
//!
//! [`delivery`] holds the rules and [`store`] the records; [`shard`] joins the two, still without
//! sockets or clocks. The rest is the thin shell that runs a shard and speaks to the network.

pub mod config;
pub mod delivery;
pub mod inquiry;
pub mod shard;
pub mod store;

mod api;
mod cluster;
mod display;
mod engine;
mod forward;
mod metrics;
mod net;
mod server;

pub use api::admin::token::read as admin_token;
pub use display::{AgentLink, Step};
pub use net::listen::Listeners;
pub use server::{Reloader, backup, run};
