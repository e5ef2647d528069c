//! Where every request enters, on a lone relay and in a cluster.

use std::sync::{Arc, Mutex};

use beckon_proto::api::Refusal;
use tokio::sync::watch;

use super::bursts::RecentSends;
use super::inbox::Inbox;
use super::request::{ClusterView, Request, Shards, attempt};
use super::responder::AttemptError;

#[derive(Clone)]
pub enum Topology {
    /// One shard holds everything.
    Standalone,
    Cluster(Arc<ClusterView>),
    /// Every request is refused, for this reason.
    Unavailable(&'static str),
}

#[derive(Clone)]
pub struct Router {
    inbox: Inbox,
    topology: watch::Receiver<Topology>,
    recent_sends: Arc<Mutex<RecentSends>>,
}

impl Router {
    pub fn new(inbox: Inbox, topology: watch::Receiver<Topology>) -> Self {
        Self { inbox, topology, recent_sends: Arc::default() }
    }

    pub async fn send<R: Request>(&self, request: R) -> Result<R::Reply, Refusal> {
        let topology = self.topology.borrow().clone();
        match topology {
            Topology::Standalone => self.ask_only_shard(request).await,
            Topology::Cluster(view) => {
                let shards =
                    Shards { view, inbox: self.inbox.clone(), recent_sends: self.recent_sends.clone() };
                // Boxed, so that a lone relay's requests do not carry room for it.
                Box::pin(request.route(&shards)).await
            }
            Topology::Unavailable(reason) => Err(Refusal::unavailable(reason)),
        }
    }

    /// Returns once it is so, or is not so, that this relay does what only one relay of a cluster may.
    pub async fn wait_until_in_charge(&self, wanted: bool) {
        let is_as_wanted = |topology: &Topology| match topology {
            Topology::Standalone => wanted,
            Topology::Cluster(view) => view.own_shards.contains(&view.layout.control()) == wanted,
            Topology::Unavailable(_) => !wanted,
        };
        let will_never_be = self.topology.clone().wait_for(is_as_wanted).await.is_err();
        if will_never_be {
            std::future::pending().await
        }
    }

    /// With one shard there is nothing to divide or merge, and nowhere else to try.
    async fn ask_only_shard<R: Request>(&self, request: R) -> Result<R::Reply, Refusal> {
        attempt(&self.inbox, 0, request).await.map_err(|error| match error {
            AttemptError::Refused(refusal) => refusal,
            AttemptError::Declined(reason) => Refusal::unavailable(reason),
            AttemptError::Lost => Refusal::unavailable("the relay is stopping"),
        })
    }
}
