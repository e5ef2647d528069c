//! A relay that is in no cluster: one shard, with its journal on this machine's disk.

use anyhow::{Result, ensure};
use beckon_proto::Envelope;
use beckon_sys::Clock;
use tokio::sync::mpsc;

use crate::cluster;
use crate::config::Settings;
use crate::delivery::SessionId;
use crate::display::ReactorHandle;
use crate::engine::{Engine, Input, Surroundings};
use crate::forward::Peers;
use crate::metrics::METRICS;
use crate::shard::{ConnectionCommand, Shard};
use crate::store::{self, FORMAT, Store};

struct Alone {
    inbox: mpsc::Receiver<Input>,
    displays: ReactorHandle,
    peers: Peers,
}

impl Surroundings for Alone {
    const HAS_LOG: bool = false;

    async fn secure(&mut self, _: &mut Shard) -> Result<()> {
        Ok(())
    }

    fn order(&mut self, orders: Vec<(SessionId, ConnectionCommand)>) {
        self.displays.send(orders);
    }

    fn hand_over(&mut self, envelope: Envelope) {
        self.peers.hand_over(envelope);
    }

    async fn receive(&mut self, inputs: &mut Vec<Input>, most: usize) -> bool {
        self.inbox.recv_many(inputs, most).await > 0
    }
}

/// Opens the outbox, and takes back what was waiting in it. The future serves until [`Input::Stop`].
pub fn start(
    settings: &Settings,
    inbox: mpsc::Receiver<Input>,
    displays: ReactorHandle,
    peers: Peers,
) -> Result<impl Future<Output = Result<()>> + Send + use<>> {
    // Alone, it would accept what no display ever gets.
    ensure!(
        !cluster::has_used(&settings.data_dir),
        "{} belongs to a relay of a cluster, whose outbox is in JetStream. Set `cluster`; or, to run alone, \
         restore a backup or use another data_dir",
        settings.data_dir.display()
    );
    let (path, clock) = (store::path_in(&settings.data_dir), Clock::start());
    let shard = Store::new(FORMAT.open(&path)?)
        .and_then(|store| Shard::restore(store, crate::shard::ShardConfig::new(settings), clock.now()))
        .map_err(|error| FORMAT.explain(error.into(), &path))?;
    let engine = Engine::new(shard, FORMAT.open_reader(&path)?, clock, Alone { inbox, displays, peers });
    METRICS.shards.set(1.0);
    Ok(async move { engine.run().await.map_err(|error| FORMAT.explain(error, &path)) })
}
