//! One relay's time as a shard's owner: taking the log over, and running the shard on a working copy.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use beckon_proto::api::Refusal;
use beckon_proto::{Envelope, Now, Timestamp};
use beckon_sys::store::Unreadable;
use beckon_sys::{files, lock};
use bytes::Bytes;
use tokio::sync::mpsc;
use tokio::time::{Instant, Interval, MissedTickBehavior, interval};

use super::compaction::Compaction;
use super::context::Cluster;
use super::log::Log;
use super::room::FULL;
use super::snapshot;
use super::working_copy::{self, local_fault};
use crate::shard::{AttemptError, Commands, Input, Shard, ShardConfig, ShardHost, ShardId, ShardRunner};
use crate::store::{self, ReaderPool, Store};

const MEASURE_EVERY: Duration = Duration::from_secs(1);

/// What a running shard shows the rest of its relay.
#[derive(Clone, Copy, Default)]
pub struct ShardStatus {
    /// Set once it serves: the sequence at which it took the log over.
    pub epoch: Option<u64>,
    pub paced: usize,
    pub bytes: u64,
    /// Of the agents' results in its inbox.
    pub unread_bytes: usize,
    pub writing_since: Option<Instant>,
}

/// All that a relay needs in order to run one shard.
pub struct Assignment {
    pub cluster: Cluster,
    pub shard: ShardId,
    pub folder: PathBuf,
    pub config: ShardConfig,
    pub wall_clock: Arc<dyn Fn() -> Timestamp + Send + Sync>,
    pub status: Arc<Mutex<ShardStatus>>,
    pub inputs: mpsc::UnboundedReceiver<Input>,
    pub commands: mpsc::UnboundedSender<(ShardId, Commands)>,
}

/// Between commits, the log holds all that the working copy does.
struct ClusterHost {
    assignment: Assignment,
    started: Instant,
    log: Log,
    compaction: Compaction,
    measuring: Interval,
    is_measure_due: bool,
}

/// Returns after [`Input::Stop`], or with the reason that this relay cannot go on with the shard.
pub async fn take_over_and_run(assignment: Assignment) -> Result<()> {
    let shard = assignment.shard;
    let mut log = Log::of_shard(&assignment.cluster, shard).await?;
    let is_new = log.end == 0;
    // From here on, the last owner can add nothing.
    log.append(Bytes::new()).await?;

    let mut store = open_snapshot(&assignment, &log).await?;
    let mut is_log_outdated = false;
    if !is_new {
        let after = log.checkpoint.snapshot.map_or(0, |snapshot| snapshot.through);
        let replay = |entry: &[u8]| {
            is_log_outdated |= store::is_outdated(entry);
            Ok(store.replay(entry)?)
        };
        log.read(after, replay).await?;
        tokio::spawn(snapshot::purge_needless(&log, shard));
    }
    store.keep_log();

    let readers = ReaderPool::open(&store::path_in(&assignment.folder))?;
    let compaction = Compaction::new(shard, &assignment.folder, is_log_outdated);
    let mut measuring = interval(MEASURE_EVERY);
    measuring.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let host =
        ClusterHost { assignment, started: Instant::now(), log, compaction, measuring, is_measure_due: true };
    let restored = Shard::restore(store, host.assignment.config.clone(), host.now())?;
    tracing::debug!(shard, epoch = host.log.end, log_bytes = host.log.bytes, "took a shard over");
    lock(&host.assignment.status).epoch = Some(host.log.end);
    ShardRunner::new(restored, readers, host).run().await
}

/// The working copy as of the snapshot that the log names, or an empty one.
async fn open_snapshot(assignment: &Assignment, log: &Log) -> Result<Store> {
    if let Some(snapshot) = log.checkpoint.snapshot {
        let file = files::open_private(&store::path_in(&assignment.folder)).map_err(local_fault)?;
        snapshot::download(&assignment.cluster, assignment.shard, snapshot, file).await?;
    }
    match working_copy::open(&assignment.folder, assignment.shard) {
        Err(error) if !error.is::<Unreadable>() => Err(local_fault(error).into()),
        opened => opened,
    }
}

impl ClusterHost {
    fn set_writing(&self, is_writing: bool) {
        lock(&self.assignment.status).writing_since = is_writing.then(Instant::now);
    }

    fn refuse_what_needs_room(inputs: &mut Vec<Input>) {
        let needs_room = |input: &mut Input| matches!(input, Input::Call(_, call) if call.needs_room());
        for input in inputs.extract_if(.., needs_room) {
            if let Input::Call(_, call) = input {
                call.fail(AttemptError::Refused(Refusal::unavailable(FULL)));
            }
        }
    }
}

impl ShardHost for ClusterHost {
    fn now(&self) -> Now {
        Now { wall: (self.assignment.wall_clock)(), uptime: self.started.elapsed() }
    }

    async fn make_durable(&mut self, log_entry: Vec<u8>) -> Result<()> {
        if !log_entry.is_empty() {
            self.set_writing(true);
            self.log.append(log_entry.into()).await?;
            self.set_writing(false);
        }
        Ok(())
    }

    async fn between_commits(&mut self, shard: &mut Shard) -> Result<()> {
        if let Some(cause) = shard.failure() {
            return Err(local_fault(cause).into());
        }
        if std::mem::take(&mut self.is_measure_due) {
            self.compaction.measure(shard, self.log.cluster.room.short_since())?;
        }
        self.set_writing(true);
        self.compaction.advance(&mut self.log).await?;
        let mut status = lock(&self.assignment.status);
        status.writing_since = None;
        status.paced = shard.core.pace().paced;
        status.bytes = self.compaction.live_bytes;
        Ok(())
    }

    fn command(&mut self, commands: Commands) {
        // If the node has gone, this shard is about to.
        drop(self.assignment.commands.send((self.assignment.shard, commands)));
    }

    /// The settings allow no forwarding in a cluster.
    fn forward(&mut self, _: Envelope) {}

    async fn receive(&mut self, inputs: &mut Vec<Input>, most: usize) -> bool {
        tokio::select! {
            biased;
            () = self.compaction.finished() => {}
            _ = self.measuring.tick() => self.is_measure_due = true,
            count = self.assignment.inputs.recv_many(inputs, most) => if count == 0 { return false },
        }
        if self.assignment.inputs.is_empty() {
            lock(&self.assignment.status).unread_bytes = 0;
        }
        if self.log.cluster.room.short_since().is_some() {
            Self::refuse_what_needs_room(inputs);
        }
        true
    }
}
