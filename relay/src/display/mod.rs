//! The ports on which displays listen. One kind of connection serves both, with a framing for each.

mod agent;
mod connection;
mod context;
mod framing;
mod proxy;
mod reactor;
mod stream;
mod subscriptions;
mod websocket;
mod zeromq;

pub use agent::{AgentLink, Step};
pub use context::{ConnectionEvent, ReactorContext};
pub use reactor::{Reactor, ReactorHandle};

/// Why a connection ended, in words for an operator.
type End = std::borrow::Cow<'static, str>;
