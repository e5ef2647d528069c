//! The ports on which a CMS sends. Both lead to one handler.

mod access;
mod http;
mod zeromq;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use beckon_proto::api::{Refusal, Reply, Request};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;

pub use access::{Allowed, is_proxied};

use crate::config::Settings;
use crate::engine::Handle;
use crate::forward::Peers;
use crate::inquiry::{Finding, Question};
use crate::metrics::METRICS;
use crate::shard::{Task, misunderstood};
use crate::tls::Tls;
use access::{Access, Caller};

/// A request over this size waits for a turn before the rest of it is read.
const LARGE_REQUEST_BYTES: usize = 64 * 1024;
/// How long a sender has to finish a request that it has begun.
const REQUEST_LIMIT: Duration = Duration::from_secs(30);

/// What one class of caller may hold at a time.
struct Pool {
    connections: Semaphore,
    large_requests: Semaphore,
}

pub struct Cms {
    engine: Handle,
    tls: Tls,
    peers: Peers,
    access: Access,
    /// Callers that are allowed by address have a pool that strangers cannot drain.
    known: Pool,
    strangers: Pool,
}

impl Cms {
    pub fn new(settings: &Settings, engine: Handle, tls: Tls, peers: Peers) -> Self {
        let pool = |connections, large_requests| Pool {
            connections: Semaphore::new(connections),
            large_requests: Semaphore::new(large_requests),
        };
        let access = Access::new(settings.cms_allow.clone(), settings.cms_token.as_deref());
        Self { engine, tls, peers, access, known: pool(1024, 8), strangers: pool(128, 2) }
    }

    pub fn serve_zmq(self: &Arc<Self>, stream: TcpStream, address: SocketAddr) {
        self.serve(stream, address, zeromq::serve);
    }

    pub fn serve_http(self: &Arc<Self>, stream: TcpStream, address: SocketAddr) {
        self.serve(stream, address, http::serve);
    }

    fn serve<F>(
        self: &Arc<Self>,
        stream: TcpStream,
        address: SocketAddr,
        serve: fn(Arc<Self>, TcpStream, Caller) -> F,
    ) where
        F: Future<Output = anyhow::Result<()>> + Send + 'static,
    {
        let cms = self.clone();
        tokio::spawn(async move {
            let caller = cms.access.identify(address, stream.local_addr().ok()).await;
            let Ok(_seat) = cms.pool(caller).connections.try_acquire() else {
                return tracing::warn!(%address, "refused a connection: too many senders are connected");
            };
            if let Err(error) = serve(cms.clone(), stream, caller).await {
                tracing::debug!(%address, %error, "a sender's connection ended");
            }
        });
    }

    fn pool(&self, caller: Caller) -> &Pool {
        if caller.is_known { &self.known } else { &self.strangers }
    }

    /// Carries out a request, or passes on its refusal.
    async fn answer(self: &Arc<Self>, request: Result<Request, Refusal>, caller: Caller) -> Reply {
        let reply = match request {
            Ok(request) => self.carry_out(request).await,
            Err(refusal) => Reply::Refused(refusal),
        };
        // An old CMS counts any reply as success, so the log is the only place where this shows.
        if let Reply::Refused(refusal) = &reply {
            tracing::warn!(address = %caller.address, reason = refusal.reason, "refused a request");
            METRICS.count_refusal(refusal.kind);
        }
        reply
    }

    async fn carry_out(self: &Arc<Self>, request: Request) -> Reply {
        let task = match request {
            Request::Multi { messages } => Task::Submit { envelopes: messages, whole: true },
            Request::Submit { messages } => Task::Submit { envelopes: messages, whole: false },
            Request::Stats => Task::Stats,
            Request::Fleet(request) => Task::Fleet(request),
            Request::Presence { channels } => Task::Presence(channels),
            Request::Invite(terms) => Task::AddInvite(terms),
            Request::Keys { id, key } => {
                self.peers.share_key(id, key.clone());
                Task::AddKey(key)
            }
            Request::Cancel { ids } => match self.engine.ask(Task::Cancel(ids.clone())).await {
                refused @ Reply::Refused(_) => return refused,
                _ => Task::Status(ids),
            },
            Request::Status { ids } => Task::Status(ids),
            Request::Joins { invites } => Task::Joins(invites),
            Request::History(query) => {
                return match self.engine.inquire(Question::Messages(query.into())).await {
                    Ok(Finding::Messages(page)) => Reply::Messages {
                        messages: page.items.into_iter().map(|found| found.status).collect(),
                    },
                    other => Reply::Refused(other.err().unwrap_or_else(misunderstood)),
                };
            }
        };
        self.engine.ask(task).await
    }
}

fn too_large() -> Refusal {
    use beckon_proto::api::{MAX_REQUEST_BYTES, RefusalKind};
    Refusal::new(
        RefusalKind::TooLarge,
        format_args!("the request is over the limit of {MAX_REQUEST_BYTES} bytes"),
    )
}
