//! One relay's time as a shard's owner: taking the log over, and running the shard on a working copy.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use beckon_proto::Envelope;
use beckon_proto::api::{FleetRequest, Refusal};
use beckon_sys::store::Unreadable;
use beckon_sys::{Clock, files};
use bytes::Bytes;
use rusqlite::ErrorCode;
use tokio::sync::mpsc;
use tokio::time::{Interval, MissedTickBehavior, interval};

use super::compaction::Compaction;
use super::log::Log;
use super::nats::Nats;
use super::room::FULL;
use super::{Layout, ShardId, snapshot};
use crate::delivery::{Limits, Position, SessionId};
use crate::engine::{Engine, Input, Surroundings};
use crate::shard::{ConnectionCommand, Shard, Task, lock};
use crate::store::{self, FORMAT, Retention, Store};

const MEASURE_EVERY: Duration = Duration::from_secs(1);

/// What a tenancy shows the rest of its relay.
#[derive(Clone, Copy, Default)]
pub struct Status {
    /// Set once it serves: the sequence at which it took the log over.
    pub epoch: Option<u64>,
    pub paced: usize,
    pub bytes: u64,
    /// Of the agents' results in its inbox.
    pub unread_bytes: usize,
    pub writing_since: Option<Instant>,
}

pub struct Terms {
    pub nats: Nats,
    pub shard: ShardId,
    pub folder: PathBuf,
    pub config: crate::shard::ShardConfig,
    pub status: Arc<Mutex<Status>>,
    pub inbox: mpsc::UnboundedReceiver<Input>,
    pub orders: mpsc::UnboundedSender<(ShardId, Vec<(SessionId, ConnectionCommand)>)>,
}

struct Tenancy {
    terms: Terms,
    log: Log,
    compaction: Compaction,
    measuring: Interval,
    is_measure_due: bool,
}

/// Opens a journal whose loss costs nothing.
pub fn working_copy(folder: &Path, shard: ShardId) -> Result<Store> {
    let connection = FORMAT.open(&store::path_in(folder))?;
    connection.execute_batch("PRAGMA synchronous = OFF")?;
    let mut store = Store::new(connection)?;
    store.begin_at(Position::from(shard) * Layout::POSITIONS)?;
    // A relay may have many.
    store.reader().0.execute_batch("PRAGMA cache_size = -2000; PRAGMA wal_autocheckpoint = 1000")?;
    Ok(store)
}

/// Marks a fault as this machine's, which another relay would not have.
fn of_disk(cause: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("{cause:#}"))
}

/// Whether SQLite failed for the machine's sake, and not for what it was given.
pub fn is_of_machine(error: &rusqlite::Error) -> bool {
    use ErrorCode::{CannotOpen, DiskFull, OutOfMemory, PermissionDenied, ReadOnly, SystemIoFailure};
    let code = error.sqlite_error_code();
    matches!(code, Some(CannotOpen | DiskFull | OutOfMemory | PermissionDenied | ReadOnly | SystemIoFailure))
}

/// Blocks on SQLite, so it needs a thread of its own.
pub async fn serve(terms: Terms) -> Result<()> {
    let (shard, path) = (terms.shard, store::path_in(&terms.folder));
    let mut log = Log::of_shard(&terms.nats, shard).await?;
    let is_new = log.end == 0;
    log.append(Bytes::new()).await?;
    if let Some(snapshot) = log.base.snapshot {
        let file = files::open_private(&path).map_err(of_disk)?;
        snapshot::download(&terms.nats, shard, snapshot, file).await?;
    }
    let mut store = working_copy(&terms.folder, shard)
        .map_err(|error| if error.is::<Unreadable>() { error } else { of_disk(error).into() })?;
    if !is_new {
        let after = log.base.snapshot.map_or(0, |snapshot| snapshot.through);
        log.read(after, |changes| Ok(store.replay(changes)?)).await?;
        tokio::spawn(snapshot::purge_needless(&log, shard));
    }
    store.keep_changes();

    let clock = Clock::start();
    let mut restored = Shard::restore(store, terms.config.clone(), clock.now())?;
    restored.leave_announcing_to_the_router();
    tracing::debug!(shard, epoch = log.end, log_bytes = log.bytes, "took a shard over");
    lock(&terms.status).epoch = Some(log.end);
    let (compaction, mut measuring) = (Compaction::new(shard, &terms.folder), interval(MEASURE_EVERY));
    measuring.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let tenancy = Tenancy { terms, log, compaction, measuring, is_measure_due: true };
    Engine::new(restored, FORMAT.open_reader(&path)?, clock, tenancy).run().await
}

/// Whether a task adds to what the shard holds, or asks if one could.
fn needs_room(task: &Task) -> bool {
    use FleetRequest::{Claim, Rekey, Share};
    matches!(
        task,
        Task::Submit { .. }
            | Task::Probe
            | Task::AddInvite(_)
            | Task::Fleet(Share { .. } | Claim(_) | Rekey { .. })
    )
}

impl Surroundings for Tenancy {
    const HAS_LOG: bool = true;

    async fn secure(&mut self, shard: &mut Shard) -> Result<()> {
        if let Some(cause) = shard.failure() {
            return Err(of_disk(cause).into());
        }
        let changes = shard.store().take_changes();
        if std::mem::take(&mut self.is_measure_due) {
            self.compaction.measure(shard, self.log.nats.room.short_since())?;
        }
        {
            let mut status = lock(&self.terms.status);
            status.paced = shard.core().pace().paced;
            status.bytes = self.compaction.live_bytes;
            status.writing_since = Some(Instant::now());
        }
        if !changes.is_empty() {
            self.log.append(changes.into()).await?;
        }
        self.compaction.advance(&mut self.log).await?;
        lock(&self.terms.status).writing_since = None;
        Ok(())
    }

    fn order(&mut self, orders: Vec<(SessionId, ConnectionCommand)>) {
        if !orders.is_empty() {
            drop(self.terms.orders.send((self.terms.shard, orders)));
        }
    }

    /// The settings allow no forwarding in a cluster.
    fn hand_over(&mut self, _: Envelope) {}

    async fn receive(&mut self, inputs: &mut Vec<Input>, most: usize) -> bool {
        tokio::select! {
            count = self.terms.inbox.recv_many(inputs, most) => if count == 0 { return false },
            () = self.compaction.finished() => {}
            _ = self.measuring.tick() => self.is_measure_due = true,
        }
        if self.terms.inbox.is_empty() {
            lock(&self.terms.status).unread_bytes = 0;
        }
        let is_short = self.log.nats.room.short_since().is_some();
        let is_refused =
            |input: &mut Input| is_short && matches!(input, Input::Task(task, _) if needs_room(task));
        for refused in inputs.extract_if(.., is_refused) {
            if let Input::Task(_, answer) = refused {
                drop(answer.send(Refusal::unavailable(FULL).into()));
            }
        }
        true
    }
}
