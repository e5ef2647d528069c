//! The addresses of a host that `cms_allow` names. They are looked up in the background, since a CMS never
//! tries a refused request again and DNS is sometimes slow.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::lookup_host;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout};

/// A container's address changes when it restarts.
const LOOK_EVERY: Duration = Duration::from_secs(2);
/// However many strangers call.
const LEAST_PAUSE: Duration = Duration::from_millis(250);
/// How long the last answer stands while there is no new one.
const KEEP: Duration = Duration::from_mins(10);
/// How long a caller from another address waits for a new answer.
const LOOKUP_LIMIT: Duration = Duration::from_secs(10);

#[derive(Default)]
struct Knowledge {
    /// The last good answer, and when it came.
    answer: Option<(Vec<IpAddr>, Instant)>,
    /// When the last lookup to end began.
    last_asked: Option<Instant>,
}

impl Knowledge {
    fn has(&self, ip: IpAddr) -> bool {
        self.answer.as_ref().is_some_and(|(addresses, at)| addresses.contains(&ip) && at.elapsed() < KEEP)
    }
}

pub struct Host {
    knowledge: watch::Receiver<Knowledge>,
    wanted: Arc<Notify>,
}

impl Host {
    pub fn watch(name: String) -> Self {
        let ((sender, knowledge), wanted) = (watch::channel(Knowledge::default()), Arc::new(Notify::new()));
        tokio::spawn(keep_looking_up(name, sender, wanted.clone()));
        Self { knowledge, wanted }
    }

    /// By the last answer.
    pub fn had(&self, ip: IpAddr) -> bool {
        self.knowledge.borrow().has(ip)
    }

    /// By a new answer.
    pub async fn has(&self, ip: IpAddr) -> bool {
        let (called, mut knowledge) = (Some(Instant::now()), self.knowledge.clone());
        self.wanted.notify_one();
        let answered = knowledge.wait_for(|known| known.has(ip) || known.last_asked >= called);
        drop(timeout(LOOKUP_LIMIT, answered).await);
        self.had(ip)
    }
}

async fn keep_looking_up(name: String, knowledge: watch::Sender<Knowledge>, wanted: Arc<Notify>) {
    let mut is_failing = false;
    while !knowledge.is_closed() {
        let asked = Instant::now();
        let found = lookup_host((name.as_str(), 0)).await;
        match (&found, is_failing) {
            (Err(error), false) => tracing::warn!(name, %error, "cannot look up a host in cms_allow"),
            (Ok(_), true) => tracing::info!(name, "a host in cms_allow can be looked up again"),
            _ => {}
        }
        is_failing = found.is_err();
        knowledge.send_modify(|known| {
            known.last_asked = Some(asked);
            if let Ok(addresses) = found {
                known.answer = Some((addresses.map(|address| address.ip()).collect(), Instant::now()));
            }
        });
        sleep(LEAST_PAUSE).await;
        drop(timeout(LOOK_EVERY, wanted.notified()).await);
    }
}
