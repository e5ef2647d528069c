//! The ports on which a CMS sends. Both lead to one handler.

mod access;
mod handler;
mod host;
mod http;
mod zeromq;

use std::net::SocketAddr;
use std::sync::Arc;

use beckon_proto::api::{MAX_REQUEST_BYTES, Refusal, RefusalKind};
use tokio::net::TcpStream;

use crate::api::budget::Budget;
use crate::api::seats::{Seat, Seats};
use crate::config::Settings;
use crate::engine::Handle;
use crate::forward::Peers;
use crate::net::tls::Tls;
use access::{Access, Caller};
use handler::Handler;

const BUDGET_BYTES: usize = 24 << 20;
const STRANGERS_BUDGET_BYTES: usize = 2 << 20;

pub struct Cms {
    handler: Handler,
    tls: Tls,
    access: Access,
    seats: Arc<Seats>,
    budget: Arc<Budget>,
    /// Over ZeroMQ a token comes inside the request, which must be read before its sender is trusted.
    strangers_budget: Arc<Budget>,
}

impl Cms {
    pub fn new(settings: &Settings, engine: Handle, tls: Tls, peers: Peers, max_connections: usize) -> Self {
        Self {
            handler: Handler { engine, peers },
            tls,
            access: Access::start(&settings.cms_allow, settings.cms_token.as_deref()),
            seats: Seats::new(max_connections),
            budget: Budget::new(BUDGET_BYTES),
            strangers_budget: Budget::new(STRANGERS_BUDGET_BYTES),
        }
    }

    fn serve<F>(
        self: &Arc<Self>,
        stream: TcpStream,
        address: SocketAddr,
        serve: fn(Arc<Self>, TcpStream, Caller, Seat) -> F,
    ) where
        F: Future<Output = anyhow::Result<()>> + Send + 'static,
    {
        let caller = Caller::new(address, stream.local_addr().ok());
        self.seats.spawn(address, |seat| {
            if self.access.knows(caller) {
                seat.trust();
            }
            serve(self.clone(), stream, caller, seat)
        });
    }
}

fn too_large() -> Refusal {
    let reason = format!("the request is over the limit of {MAX_REQUEST_BYTES} bytes");
    Refusal::new(RefusalKind::TooLarge, reason)
}
