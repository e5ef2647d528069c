//! The admin port: the API, the dashboard and monitoring. It sends nothing to displays.

pub mod token;

mod api;
mod dashboard;
mod monitoring;
mod serve;
mod state;
mod ttl_cache;

pub use state::Admin;
