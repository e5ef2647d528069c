//! One relay's time as a shard's owner: taking the log over, and running the shard on a working copy.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::Result;
use beckon_host::{Clock, files};
use beckon_proto::{Envelope, Now};
use bytes::Bytes;
use tokio::sync::mpsc;
use tokio::task::{JoinSet, spawn_blocking};

use super::log::{Log, Snapshot};
use super::nats::Nats;
use super::{Layout, ShardId, snapshot};
use crate::delivery::{Position, Rules, SessionId};
use crate::engine::{Engine, Input, Surroundings};
use crate::journal::{self, FORMAT, Journal, Retention};
use crate::shard::{Order, Shard, lock};

/// A log is replaced by a snapshot once it has this many bytes, and an eighth as many as the last snapshot.
/// Replaying is slow and a snapshot is large, so this trades the time of a takeover against traffic.
const MIN_LOG_BYTES: u64 = 2 << 20;
const LOG_SHARE: u64 = 8;
/// What an entry costs beyond its content.
const ENTRY_BYTES: u64 = 256;

/// What a tenancy shows the rest of its relay.
#[derive(Clone, Copy, Default)]
pub struct Status {
    /// Set once it serves: the sequence at which it took the log over.
    pub epoch: Option<u64>,
    pub paced: usize,
    pub writing_since: Option<Instant>,
}

pub struct Terms {
    pub nats: Nats,
    pub shard: ShardId,
    pub folder: PathBuf,
    pub rules: Rules,
    pub retention: Retention,
    pub status: Arc<Mutex<Status>>,
    pub inbox: mpsc::UnboundedReceiver<Input>,
    pub orders: mpsc::UnboundedSender<(ShardId, Vec<(SessionId, Order)>)>,
}

struct Tenancy {
    terms: Terms,
    log: Log,
    log_bytes: u64,
    snapshotting: JoinSet<Result<Snapshot>>,
}

/// Opens a journal whose loss costs nothing.
pub fn working_copy(folder: &Path, shard: ShardId) -> Result<Journal> {
    let connection = FORMAT.open(&journal::path_in(folder))?;
    connection.execute_batch("PRAGMA synchronous = OFF")?;
    let mut journal = Journal::new(connection)?;
    journal.begin_at(Position::from(shard) * Layout::POSITIONS)?;
    // A relay may have many.
    journal.reader().0.execute_batch("PRAGMA cache_size = -4000; PRAGMA wal_autocheckpoint = 1000")?;
    Ok(journal)
}

/// Marks a fault as this machine's, which another relay would not have.
fn of_disk(cause: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("{cause:#}"))
}

/// Blocks on SQLite, so it needs a thread of its own.
pub async fn serve(terms: Terms) -> Result<()> {
    let (shard, path) = (terms.shard, journal::path_in(&terms.folder));
    let mut log = Log::of_shard(&terms.nats, shard).await?;
    let is_new = log.end == 0;
    log.append(Bytes::new()).await?;
    if let Some(snapshot) = log.base.snapshot {
        snapshot::download(&terms.nats, shard, snapshot, files::open_private(&path).map_err(of_disk)?)
            .await?;
    }
    let (mut journal, mut log_bytes) = (working_copy(&terms.folder, shard).map_err(of_disk)?, 0);
    let replay = |changes: &[u8]| {
        log_bytes += ENTRY_BYTES + changes.len() as u64;
        Ok(journal.replay(changes)?)
    };
    if !is_new {
        log.read(log.base.snapshot.map_or(0, |snapshot| snapshot.through), replay).await?;
    }
    journal.keep_changes();

    let clock = Clock::start();
    let restored = Shard::restore(journal, terms.rules.clone(), terms.retention, clock.now())?;
    tracing::debug!(shard, epoch = log.end, log_bytes, "took a shard over");
    lock(&terms.status).epoch = Some(log.end);
    let tenancy = Tenancy { terms, log, log_bytes, snapshotting: JoinSet::new() };
    Engine::new(restored, FORMAT.open_reader(&path)?, clock, tenancy).run().await
}

impl Tenancy {
    async fn append(&mut self, entry: Bytes) -> Result<()> {
        self.log_bytes += ENTRY_BYTES + entry.len() as u64;
        lock(&self.terms.status).writing_since = Some(Instant::now());
        self.log.append(entry).await?;
        lock(&self.terms.status).writing_since = None;
        Ok(())
    }

    /// Only while the log has all that the journal does.
    fn begin_snapshot(&mut self) -> Result<()> {
        let Terms { nats, shard, folder, .. } = &self.terms;
        let (nats, shard, through) = (nats.clone(), *shard, self.log.end);
        let (reader, draft) =
            (FORMAT.open_reader(&journal::path_in(folder))?, tempfile::NamedTempFile::new_in(folder)?);
        snapshot::freeze(&reader)?;
        self.log_bytes = 0;
        self.snapshotting.spawn(async move {
            let draft =
                spawn_blocking(move || snapshot::copy_out(&reader, draft.path()).map(|()| draft)).await??;
            snapshot::upload(&nats, shard, draft.path(), through).await
        });
        Ok(())
    }

    async fn adopt(&mut self, snapshot: Snapshot) -> Result<()> {
        self.log.base.snapshot = Some(snapshot);
        self.append(Bytes::new()).await?;
        tracing::debug!(shard = self.terms.shard, bytes = snapshot.bytes, "made a snapshot");
        let (nats, subject) = (self.log.nats.clone(), self.log.subject.clone());
        tokio::spawn(snapshot::purge_before(nats, self.terms.shard, subject, snapshot));
        Ok(())
    }
}

impl Surroundings for Tenancy {
    const HAS_LOG: bool = true;

    async fn secure(&mut self, shard: &mut Shard, now: Now) -> Result<()> {
        if let Some(cause) = shard.failure() {
            return Err(of_disk(cause).into());
        }
        lock(&self.terms.status).paced = shard.core().backlog(now).paced;
        let changes = shard.journal().take_changes();
        if !changes.is_empty() {
            self.append(changes.into()).await?;
        }
        match self.snapshotting.try_join_next().transpose()? {
            Some(Ok(snapshot)) => self.adopt(snapshot).await?,
            Some(Err(error)) => tracing::warn!(shard = self.terms.shard, %error, "cannot make a snapshot"),
            None => {}
        }
        let last_snapshot_bytes = self.log.base.snapshot.map_or(0, |snapshot| snapshot.bytes);
        if self.snapshotting.is_empty() && self.log_bytes > MIN_LOG_BYTES.max(last_snapshot_bytes / LOG_SHARE)
        {
            self.begin_snapshot()?;
        }
        Ok(())
    }

    fn order(&mut self, orders: Vec<(SessionId, Order)>) {
        if !orders.is_empty() {
            drop(self.terms.orders.send((self.terms.shard, orders)));
        }
    }

    /// The settings allow no forwarding in a cluster.
    fn hand_over(&mut self, _: Envelope) {}

    async fn receive(&mut self, inputs: &mut Vec<Input>, most: usize) -> usize {
        self.terms.inbox.recv_many(inputs, most).await
    }
}
