//! Talking to the relay: requests on either of its CMS ports, and events from its admin port.

#![deny(clippy::print_stdout, clippy::print_stderr)]

mod admin;
mod endpoint;
mod error;
mod exchange;
mod http;
mod relay;
mod zeromq;

pub use admin::{AdminClient, AdminError, EventPage};
pub use endpoint::Endpoint;
pub use error::RelayError;
pub use relay::RelayClient;
