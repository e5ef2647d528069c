//! A relay that is in no cluster: one shard, with its store on this machine's disk.

use anyhow::{Result, ensure};
use beckon_proto::{Envelope, Now};
use beckon_sys::Clock;
use tokio::runtime;
use tokio::sync::mpsc;
use tokio::task::{JoinHandle, spawn_blocking};

use crate::cluster;
use crate::config::Settings;
use crate::display::ReactorHandle;
use crate::forward::Peers;
use crate::metrics::METRICS;
use crate::shard::{Commands, Input, Shard, ShardConfig, ShardHost, ShardRunner};
use crate::store::{self, FORMAT, ReaderPool, Store};

struct StandaloneHost {
    clock: Clock,
    inputs: mpsc::Receiver<Input>,
    displays: ReactorHandle,
    peers: Peers,
}

impl ShardHost for StandaloneHost {
    fn now(&self) -> Now {
        self.clock.now()
    }

    /// The store's own commit has synced the disk.
    async fn make_durable(&mut self, _: Vec<u8>) -> Result<()> {
        Ok(())
    }

    async fn between_commits(&mut self, _: &mut Shard) -> Result<()> {
        Ok(())
    }

    fn command(&mut self, commands: Commands) {
        self.displays.send(commands);
    }

    fn forward(&mut self, envelope: Envelope) {
        self.peers.forward(envelope);
    }

    async fn receive(&mut self, inputs: &mut Vec<Input>, most: usize) -> bool {
        self.inputs.recv_many(inputs, most).await > 0
    }
}

/// Opens the outbox, takes back what was waiting in it, and serves on a new thread until [`Input::Stop`].
pub fn start(
    settings: &Settings,
    inputs: mpsc::Receiver<Input>,
    displays: ReactorHandle,
    peers: Peers,
) -> Result<JoinHandle<Result<()>>> {
    // Alone, it would accept what no display ever gets.
    ensure!(
        !cluster::has_used(&settings.data_dir),
        "{} belongs to a relay of a cluster, whose outbox is in JetStream. Set `cluster`; or, to run alone, \
         restore a backup or use another data_dir",
        settings.data_dir.display()
    );
    let path = store::path_in(&settings.data_dir);
    let host = StandaloneHost { clock: Clock::start(), inputs, displays, peers };
    let shard = Store::new(FORMAT.open(&path)?)
        .and_then(|store| Shard::restore(store, ShardConfig::new(settings), host.now()))
        .map_err(|error| FORMAT.explain(error.into(), &path))?;
    let runner = ShardRunner::new(shard, ReaderPool::open(&path)?, host);
    METRICS.shards.set(1.0);
    Ok(spawn_blocking(move || {
        // With timers of its own, the shard never has to wake the thread that serves senders.
        let runtime = runtime::Builder::new_current_thread().enable_time().build()?;
        let ended = runtime.block_on(runner.run());
        // A long query must not hold up the stop.
        runtime.shutdown_background();
        ended.map_err(|error| FORMAT.explain(error, &path))
    }))
}
