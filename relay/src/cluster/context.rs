//! What the parts of a cluster's relay share.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use beckon_proto::Timestamp;
use serde::{Deserialize, Serialize};

use super::broker::Broker;
use super::room::Room;
use crate::shard::{Layout, ShardConfig};

/// Of the stream's subjects, its logs, and what relays say to each other. All relays of a cluster have the same.
pub const FORMAT_VERSION: u8 = 2;
pub const OUT_OF_REACH: &str = "the relay cannot reach NATS";
const RETRY: Duration = Duration::from_millis(250);

/// One run of one relay.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RelayId(pub u64);

impl fmt::Display for RelayId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:x}", self.0)
    }
}

#[derive(Clone)]
pub struct Cluster {
    pub(super) broker: Arc<dyn Broker>,
    pub(super) layout: Layout,
    pub(super) room: Arc<Room>,
}

impl Cluster {
    pub fn new(broker: Arc<dyn Broker>, layout: Layout) -> Self {
        Self { broker, layout, room: Arc::default() }
    }
}

#[derive(Clone)]
pub struct NodeConfig {
    pub id: RelayId,
    pub heartbeat: Duration,
    /// The limits of the whole relay, which its shards divide.
    pub shards: ShardConfig,
    /// For the shards' working copies. It is emptied at the start.
    pub folder: PathBuf,
    pub wall_clock: Arc<dyn Fn() -> Timestamp + Send + Sync>,
    /// A shard blocks on its working copy. Only a simulation, which has one thread, does without.
    pub shards_have_threads: bool,
}

/// Pauses before another try, and logs a cause only when it is a new one.
pub async fn pause_after(last_cause: &mut String, cause: String, message: &str) {
    if *last_cause != cause {
        tracing::warn!(cause, "{message}");
        *last_cause = cause;
    }
    tokio::time::sleep(RETRY).await;
}
