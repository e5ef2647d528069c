//! The ports on which displays listen. One kind of connection serves both, with a framing for each.

mod agent;
mod connection;
mod desk;
mod framing;
mod proxy;
mod subscriptions;
mod switchboard;
mod websocket;
mod wire;
mod zeromq;

pub use agent::{AgentLink, Step};
pub use desk::{Desk, Report};
pub use switchboard::{Orders, Switchboard};

/// Why a connection ended, in words for an operator.
type End = std::borrow::Cow<'static, str>;
