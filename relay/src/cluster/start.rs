//! Joining a cluster, and turning everyone away until then.

use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::{mpsc, watch};

use super::context::{NodeConfig, OUT_OF_REACH, RelayId};
use super::node::Node;
use super::{migration, nats};
use crate::config::{ClusterSettings, Settings};
use crate::shard::{CommandSink, Commands, ConnectionCommand, ConnectionEvent, Input, ShardConfig, Topology};
use crate::store;

/// The folder of working copies, within the data folder.
const SHARDS: &str = "shards";
const HEARTBEAT: Duration = Duration::from_millis(250);

/// Whether a data folder's messages are in a cluster.
pub fn has_used(data_dir: &Path) -> bool {
    let marks = [SHARDS, migration::MOVING].map(|name| data_dir.join(name));
    !store::path_in(data_dir).exists() && marks.iter().any(|mark| mark.exists())
}

/// Serves as one of a cluster's relays until [`Input::Stop`].
pub async fn run(
    settings: Settings,
    access: ClusterSettings,
    mut inputs: mpsc::Receiver<Input>,
    topology: watch::Sender<Topology>,
    displays: CommandSink,
) -> Result<()> {
    let mut config = NodeConfig {
        id: RelayId(rand::random()),
        heartbeat: HEARTBEAT,
        shards: ShardConfig::new(&settings),
        folder: settings.data_dir.join(SHARDS),
        wall_clock: Arc::new(beckon_sys::wall_clock),
        shards_have_threads: true,
    };
    let mut joining = pin!(async {
        let cluster = nats::join(&access).await?;
        migration::found_or_enter(&cluster, &settings.data_dir).await?;
        anyhow::Ok(cluster)
    });
    let cluster = loop {
        let input = tokio::select! {
            joined = &mut joining => break joined?,
            input = inputs.recv() => input,
        };
        match input {
            Some(Input::Events(events)) => displays(turn_away(events)),
            Some(Input::Pace(pace)) => config.shards.limits.pace = pace,
            Some(Input::Stop) | None => return Ok(()),
            Some(_) => {}
        }
    };
    Node::start(cluster, config, topology, displays).await?.run(inputs).await
}

fn turn_away(events: Vec<ConnectionEvent>) -> Commands {
    let mut commands = Vec::new();
    for event in events {
        if let ConnectionEvent::Connect { connected, .. } = event {
            commands.push((connected.session, ConnectionCommand::Close(OUT_OF_REACH.into())));
        }
    }
    commands
}
