//! Keeping a shard's part of the stream near the size of what the shard holds.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use beckon_sys::space::Space;
use bytes::Bytes;
use tempfile::NamedTempFile;
use tokio::sync::OwnedSemaphorePermit;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::Instant;

use super::log::{Log, Snapshot};
use super::snapshot;
use crate::shard::{Shard, ShardId};
use crate::store::{self, FORMAT};

/// A log is replaced by a snapshot once it has this many bytes, and an eighth as many as the last snapshot.
/// Replaying is slow and a snapshot is large, so this trades the time of a takeover against traffic.
const MIN_LOG_BYTES: u64 = 2 << 20;
const LOG_SHARE: u64 = 8;
/// The same, once JetStream has been full.
const MIN_LOG_BYTES_WHEN_TIGHT: u64 = 128 * 1024;
const RETRY: Duration = Duration::from_secs(1);
/// While JetStream stays full, history is halved this often. Nothing else would ever make room.
const HALVE_EVERY: Duration = Duration::from_secs(15);

/// With the turn that it had, which ends once the old one is purged.
type Uploaded = Result<(Snapshot, OwnedSemaphorePermit)>;

/// It makes one snapshot at a time, in the background. The log names a snapshot only once all of it is stored.
pub struct Compaction {
    shard: ShardId,
    folder: PathBuf,
    /// The count of the log's bytes at the last snapshot, and at the one that is being made.
    compacted: u64,
    compacting: u64,
    uploading: JoinSet<Uploaded>,
    uploaded: Option<Uploaded>,
    not_before: Instant,
    halved_at: Instant,
    /// Whether the log has entries of an earlier format, which a snapshot does away with.
    is_log_outdated: bool,
    /// What the shard holds, as last measured.
    pub live_bytes: u64,
}

impl Compaction {
    pub fn new(shard: ShardId, folder: &Path, is_log_outdated: bool) -> Self {
        Self {
            shard,
            folder: folder.into(),
            compacted: 0,
            compacting: 0,
            uploading: JoinSet::new(),
            uploaded: None,
            not_before: Instant::now(),
            halved_at: Instant::now(),
            is_log_outdated,
            live_bytes: 0,
        }
    }

    /// Returns when there is a snapshot to adopt, and is safe to cancel.
    pub async fn finished(&mut self) {
        let Some(joined) = self.uploading.join_next().await else { return std::future::pending().await };
        self.uploaded = Some(joined.unwrap_or_else(|error| Err(error.into())));
    }

    pub fn measure(&mut self, shard: &mut Shard, short_since: Option<Instant>) -> Result<()> {
        self.live_bytes = Space::of(shard.reader().0)?.used;
        if short_since.is_none_or(|since| since.max(self.halved_at).elapsed() < HALVE_EVERY) {
            return Ok(());
        }
        let history_bytes = shard.reader().history_bytes()?;
        if history_bytes > self.live_bytes / 4 {
            tracing::warn!(
                shard = self.shard,
                "forgetting the older half of history, since JetStream is full"
            );
            shard.limit_history(history_bytes / 2);
            self.halved_at = Instant::now();
        }
        Ok(())
    }

    /// Only while the log has all that the working copy does.
    pub async fn advance(&mut self, log: &mut Log) -> Result<()> {
        match self.uploaded.take() {
            Some(Ok((snapshot, turn))) => self.adopt(log, snapshot, turn).await?,
            Some(Err(error)) => {
                tracing::warn!(shard = self.shard, %error, "cannot make a snapshot");
                self.not_before = Instant::now() + RETRY.mul_f64(1.0 + rand::random::<f64>());
            }
            None => {}
        }
        if self.uploading.is_empty() && self.is_due(log) && self.not_before <= Instant::now() {
            self.begin(log)?;
        }
        Ok(())
    }

    fn is_due(&self, log: &Log) -> bool {
        let least = if log.cluster.room.was_ever_short() { MIN_LOG_BYTES_WHEN_TIGHT } else { MIN_LOG_BYTES };
        let snapshot_bytes = log.checkpoint.snapshot.map_or(0, |snapshot| snapshot.bytes);
        let has_shrunk = snapshot_bytes > self.live_bytes / 4 * 5 + least;
        let has_grown = log.bytes - self.compacted > least.max(snapshot_bytes / LOG_SHARE);
        has_shrunk || has_grown || self.is_log_outdated
    }

    fn begin(&mut self, log: &Log) -> Result<()> {
        let cluster = log.cluster.clone();
        let shard = self.shard;
        let through = log.end;
        let reader = FORMAT.open_reader(&store::path_in(&self.folder))?;
        let draft = NamedTempFile::new_in(&self.folder)?;
        snapshot::freeze(&reader)?;
        self.compacting = log.bytes;
        self.uploading.spawn(async move {
            let turn = cluster.room.snapshot_turn.clone().acquire_owned().await?;
            let copying = spawn_blocking(move || snapshot::copy_out(&reader, draft.path()).map(|()| draft));
            let draft = copying.await??;
            Ok((snapshot::upload(&cluster, shard, draft.path(), through).await?, turn))
        });
        Ok(())
    }

    async fn adopt(&mut self, log: &mut Log, snapshot: Snapshot, turn: OwnedSemaphorePermit) -> Result<()> {
        log.checkpoint.snapshot = Some(snapshot);
        log.append(Bytes::new()).await?;
        self.compacted = self.compacting;
        self.is_log_outdated = false;
        // The shard may have grown since it was last measured.
        self.live_bytes = self.live_bytes.max(snapshot.bytes);
        tracing::debug!(shard = self.shard, bytes = snapshot.bytes, "made a snapshot");
        let purging = snapshot::purge_needless(log, self.shard);
        tokio::spawn(async move {
            purging.await;
            drop(turn);
        });
        Ok(())
    }
}
