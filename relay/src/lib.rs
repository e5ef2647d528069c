//! Beckon's relay: takes envelopes from a CMS, keeps them on disk, and gets each to its display.
//!
//! [`delivery`] holds the rules and [`journal`] the records; [`shard`] joins the two, still without
//! sockets or clocks. The rest is the thin shell that runs a shard and speaks to the network.

pub mod backup;
pub mod config;
pub mod delivery;
pub mod inquiry;
pub mod journal;
pub mod shard;

mod admin;
mod alone;
mod budget;
mod cluster;
mod cms;
mod display;
mod engine;
mod forward;
mod listen;
mod memory;
mod metrics;
mod reload;
mod seats;
mod server;
mod tls;
mod web;

pub use admin::token::read as admin_token;
pub use display::{AgentLink, Step};
pub use listen::Listeners;
pub use reload::Reloader;
pub use server::run;
