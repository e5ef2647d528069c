//! The addresses of a host that `cms_allow` names. They are looked up in the background, since a CMS never
//! tries a refused request again and DNS is sometimes slow.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::lookup_host;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout};

/// A container's address changes when it restarts.
const REFRESH_EVERY: Duration = Duration::from_secs(2);
/// Between lookups, however many unknown addresses call.
const LEAST_PAUSE: Duration = Duration::from_millis(250);
/// How long the last answer stands while there is no new one.
const KEEP: Duration = Duration::from_mins(10);
/// How long a caller from another address waits for a new answer.
const LOOKUP_LIMIT: Duration = Duration::from_secs(10);

#[derive(Default)]
struct DnsCache {
    /// The last good answer, and when it came.
    answer: Option<(Vec<IpAddr>, Instant)>,
    /// When the last lookup to end began.
    last_asked: Option<Instant>,
}

impl DnsCache {
    fn has(&self, ip: IpAddr) -> bool {
        self.answer.as_ref().is_some_and(|(addresses, at)| addresses.contains(&ip) && at.elapsed() < KEEP)
    }
}

/// One task looks the name up, one lookup at a time, until this is dropped.
pub struct Host {
    cache: watch::Receiver<DnsCache>,
    refresh: Arc<Notify>,
}

impl Host {
    pub fn watch(name: String) -> Self {
        let (sender, cache) = watch::channel(DnsCache::default());
        let refresh = Arc::new(Notify::new());
        tokio::spawn(keep_looking_up(name, sender, refresh.clone()));
        Self { cache, refresh }
    }

    pub fn has_cached(&self, ip: IpAddr) -> bool {
        self.cache.borrow().has(ip)
    }

    /// Waits for a lookup that began after this call, unless an earlier one finds the address.
    pub async fn has_after_lookup(&self, ip: IpAddr) -> bool {
        let called = Instant::now();
        let mut cache = self.cache.clone();
        self.refresh.notify_one();
        let answered = cache.wait_for(|cached| cached.has(ip) || cached.last_asked >= Some(called));
        drop(timeout(LOOKUP_LIMIT, answered).await);
        self.has_cached(ip)
    }
}

async fn keep_looking_up(name: String, cache: watch::Sender<DnsCache>, refresh: Arc<Notify>) {
    let mut is_failing = false;
    while !cache.is_closed() {
        let asked = Instant::now();
        let found = lookup_host((name.as_str(), 0)).await;
        match (&found, is_failing) {
            (Err(error), false) => tracing::warn!(name, %error, "cannot look up a host in cms_allow"),
            (Ok(_), true) => tracing::info!(name, "a host in cms_allow can be looked up again"),
            _ => {}
        }
        is_failing = found.is_err();
        cache.send_modify(|cached| {
            cached.last_asked = Some(asked);
            if let Ok(addresses) = found {
                cached.answer = Some((addresses.map(|address| address.ip()).collect(), Instant::now()));
            }
        });
        sleep(LEAST_PAUSE).await;
        drop(timeout(REFRESH_EVERY, refresh.notified()).await);
    }
}
