//! The ports on which displays listen. One kind of connection serves both, with a framing for each.

mod agent;
mod connection;
mod context;
mod framing;
mod joins;
mod proxy;
mod reactor;
mod stream;
mod subscriptions;
mod websocket;
mod zeromq;

pub use agent::{AgentLink, Step};
pub use context::ReactorContext;
pub use joins::serve_joins;
pub use reactor::{Reactor, ReactorHandle};

/// Why a connection ended, in words for an operator.
type End = std::borrow::Cow<'static, str>;
