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
use crate::api::limiter::{ConnectionLimiter, ConnectionPermit};
use crate::config::Settings;
use crate::forward::Peers;
use crate::net::tls::Tls;
use crate::shard::Router;
use access::{Access, Caller};
use handler::Handler;

const BUDGET_BYTES: usize = 24 << 20;
const UNAUTHENTICATED_BUDGET_BYTES: usize = 2 << 20;

pub struct Cms {
    handler: Handler,
    tls: Tls,
    access: Access,
    limiter: Arc<ConnectionLimiter>,
    budget: Arc<Budget>,
    /// Over ZeroMQ a token comes inside the request, which must be read before its sender is trusted.
    unauthenticated_budget: Arc<Budget>,
}

impl Cms {
    pub fn new(settings: &Settings, router: Router, tls: Tls, peers: Peers, max_connections: usize) -> Self {
        Self {
            handler: Handler { router, peers },
            tls,
            access: Access::start(&settings.cms_allow, settings.cms_token.as_deref()),
            limiter: ConnectionLimiter::new(max_connections),
            budget: Budget::new(BUDGET_BYTES),
            unauthenticated_budget: Budget::new(UNAUTHENTICATED_BUDGET_BYTES),
        }
    }

    fn serve<F>(
        self: &Arc<Self>,
        stream: TcpStream,
        address: SocketAddr,
        serve: fn(Arc<Self>, TcpStream, Caller, ConnectionPermit) -> F,
    ) where
        F: Future<Output = anyhow::Result<()>> + Send + 'static,
    {
        let caller = Caller::new(address, stream.local_addr().ok());
        self.limiter.spawn(address, |permit| {
            if self.access.knows(caller) {
                permit.trust();
            }
            serve(self.clone(), stream, caller, permit)
        });
    }
}

fn too_large() -> Refusal {
    let reason = format!("the request is over the limit of {MAX_REQUEST_BYTES} bytes");
    Refusal::new(RefusalKind::TooLarge, reason)
}
