//! The ports on which displays listen. One kind of connection serves both, with a framing for each.

mod agent;
mod connection;
mod framing;
mod outlet;
mod subscriptions;
mod websocket;
mod wire;
mod zeromq;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use tokio::net::TcpStream;

pub use agent::{AgentLink, Step};
pub use outlet::Outlet;

use crate::delivery::SessionId;
use crate::engine::Handle;
use connection::Connection;
use framing::Framing;

pub struct Displays {
    engine: Handle,
    heartbeat: Duration,
    max_connections: usize,
    connections: AtomicUsize,
    is_full: AtomicBool,
    sessions_opened: AtomicU64,
}

impl Displays {
    pub fn new(engine: Handle, heartbeat: Duration, max_connections: usize) -> Self {
        let (connections, is_full, sessions_opened) = Default::default();
        Self { engine, heartbeat, max_connections, connections, is_full, sessions_opened }
    }

    pub fn serve_zmq(self: &Arc<Self>, stream: TcpStream, address: SocketAddr) {
        self.serve::<zeromq::ZeroMq>(stream, address);
    }

    pub fn serve_websocket(self: &Arc<Self>, stream: TcpStream, address: SocketAddr) {
        self.serve::<websocket::WebSocket>(stream, address);
    }

    fn serve<F: Framing>(self: &Arc<Self>, stream: TcpStream, address: SocketAddr) {
        let seat = Seat::take(self);
        let is_full = self.connections.load(Relaxed) > self.max_connections;
        if is_full && !self.is_full.swap(true, Relaxed) {
            let limit = self.max_connections;
            tracing::error!(
                limit,
                "refusing displays: too many are connected; raise the limit on open files"
            );
        }
        if !is_full {
            self.is_full.store(false, Relaxed);
            let mut connection = Connection::<F>::new(stream, address, seat);
            tokio::spawn(std::future::poll_fn(move |context| connection.poll(context)));
        }
    }

    fn new_session(&self) -> SessionId {
        SessionId(self.sessions_opened.fetch_add(1, Relaxed) + 1)
    }
}

/// Counts one connection for as long as it lives.
struct Seat(Arc<Displays>);

impl Seat {
    fn take(displays: &Arc<Displays>) -> Self {
        displays.connections.fetch_add(1, Relaxed);
        Self(displays.clone())
    }
}

impl std::ops::Deref for Seat {
    type Target = Displays;

    fn deref(&self) -> &Displays {
        &self.0
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.connections.fetch_sub(1, Relaxed);
    }
}

/// Why a connection ended, in words for an operator.
type End = std::borrow::Cow<'static, str>;
