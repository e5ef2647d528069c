//! A limit on a port's connections. At the limit, a new connection evicts one that keeps the relay waiting.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use beckon_sys::lock;
use foldhash::HashMap;
use tokio::sync::Notify;

/// The time that a new connection has to show a token, before it is the first to be closed.
const GRACE: Duration = Duration::from_secs(1);
/// A trusted client that has done nothing for this long makes way for one that may yet show a token.
const IDLE: Duration = Duration::from_secs(5);

/// In the order of eviction. Within a rank, the connection that has been quiet longest goes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum EvictionRank {
    Unauthenticated,
    Idle,
    InGrace,
    Active,
}

/// At most `capacity` connections are open, and none is evicted while the relay works on its request.
pub struct ConnectionLimiter {
    capacity: usize,
    open: Mutex<HashMap<u64, ConnectionPermit>>,
}

/// One connection's permit to stay open.
///
/// Call [`Self::trust`] once its client has shown that it may use the port, and [`Self::touch`] at each request.
#[derive(Clone)]
pub struct ConnectionPermit(Arc<Shared>);

struct Shared {
    activity: Mutex<Activity>,
    closed: Notify,
}

#[derive(Clone, Copy)]
struct Activity {
    opened: Instant,
    is_trusted: bool,
    /// Unset while the relay is working for it.
    waited_for_since: Option<Instant>,
}

impl ConnectionPermit {
    fn new() -> Self {
        let now = Instant::now();
        let activity = Activity { opened: now, is_trusted: false, waited_for_since: Some(now) };
        Self(Arc::new(Shared { activity: Mutex::new(activity), closed: Notify::new() }))
    }

    /// Its client may use the port.
    pub fn trust(&self) {
        lock(&self.0.activity).is_trusted = true;
    }

    pub fn is_trusted(&self) -> bool {
        lock(&self.0.activity).is_trusted
    }

    /// Its client has just done something.
    pub fn touch(&self) {
        lock(&self.0.activity).waited_for_since = Some(Instant::now());
    }

    /// The connection is not evicted until the work is done.
    pub async fn keep_during<T>(&self, work: impl Future<Output = T>) -> T {
        lock(&self.0.activity).waited_for_since = None;
        let done = work.await;
        self.touch();
        done
    }

    pub fn close(&self) {
        self.0.closed.notify_one();
    }

    /// The lowest is evicted first. Nothing, if it may not be evicted.
    fn rank(&self) -> Option<(EvictionRank, Instant)> {
        let Activity { opened, is_trusted, waited_for_since } = *lock(&self.0.activity);
        let since = waited_for_since?;
        let rank = match is_trusted {
            false if opened.elapsed() > GRACE => EvictionRank::Unauthenticated,
            false => EvictionRank::InGrace,
            true if since.elapsed() > IDLE => EvictionRank::Idle,
            true => EvictionRank::Active,
        };
        Some((rank, since))
    }
}

impl ConnectionLimiter {
    pub fn new(capacity: usize) -> Arc<Self> {
        Arc::new(Self { capacity, open: Mutex::default() })
    }

    /// Serves a connection until it ends or is evicted.
    pub fn spawn<F>(self: &Arc<Self>, address: SocketAddr, serve: impl FnOnce(ConnectionPermit) -> F)
    where
        F: Future<Output = anyhow::Result<()>> + Send + 'static,
    {
        let Some((number, permit)) = self.admit() else {
            tracing::warn!(%address, "refused a connection: every other has a request under way");
            return;
        };
        let serving = serve(permit.clone());
        let limiter = self.clone();
        tokio::spawn(async move {
            tokio::select! {
                biased;
                ended = serving => if let Err(error) = ended {
                    tracing::debug!(%address, %error, "a connection ended");
                },
                () = permit.0.closed.notified() => tracing::debug!(%address, "closed a connection to make room"),
            }
            lock(&limiter.open).remove(&number);
        });
    }

    fn admit(&self) -> Option<(u64, ConnectionPermit)> {
        let mut open = lock(&self.open);
        if open.len() >= self.capacity {
            let evictable = open.iter().filter_map(|(&number, permit)| Some((permit.rank()?, number)));
            let (_, evicted) = evictable.min()?;
            open.remove(&evicted)?.close();
        }
        let number = rand::random();
        let permit = ConnectionPermit::new();
        open.insert(number, permit.clone());
        Some((number, permit))
    }
}
