//! Snapshots, which keep a shard's log short. Each is the shard's SQLite file, on a subject of its own.

use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;

use anyhow::Result;
use futures_util::TryFutureExt;
use rusqlite::Connection;
use rusqlite::backup::Backup;

use super::broker::Purge;
use super::context::Cluster;
use super::log::{Log, Snapshot};
use crate::shard::ShardId;

fn subject(shard: ShardId, name: impl std::fmt::Display) -> String {
    format!("beckon.snapshot.{shard}.{name}")
}

/// Fixes what `reader` sees from now on.
pub fn freeze(reader: &Connection) -> rusqlite::Result<()> {
    reader.execute_batch("BEGIN")?;
    reader.query_row("SELECT count(*) FROM sqlite_schema", [], |_| Ok(()))
}

/// Writes what a frozen reader sees to `path`, without the free pages.
pub fn copy_out(frozen: &Connection, path: &Path) -> rusqlite::Result<()> {
    let mut copy = Connection::open(path)?;
    copy.execute_batch("PRAGMA synchronous = OFF")?;
    Backup::new(frozen, &mut copy)?.step(-1)?;
    copy.execute_batch("PRAGMA journal_mode = OFF; VACUUM")
}

/// It counts for nothing until the shard's log names it.
pub async fn upload(cluster: &Cluster, shard: ShardId, path: &Path, through: u64) -> Result<Snapshot> {
    let name = rand::random();
    let mut file = File::open(path)?;
    let mut parts = Log::empty(cluster, subject(shard, name));
    loop {
        let mut part = Vec::new();
        if (&mut file).take(cluster.broker.part_bytes() as u64).read_to_end(&mut part)? == 0 {
            return Ok(Snapshot { name, through, end: parts.end, bytes: file.metadata()?.len() });
        }
        if let Err(error) = parts.append_if_room(part.into()).await {
            cluster.broker.purge(&parts.subject, Purge::All).await?;
            return Err(error);
        }
    }
}

pub async fn download(cluster: &Cluster, shard: ShardId, snapshot: Snapshot, mut to: File) -> Result<()> {
    let mut parts = Log::empty(cluster, subject(shard, snapshot.name));
    parts.end = snapshot.end;
    parts.read(0, |part| Ok(to.write_all(part)?)).await
}

/// Deletes the start of a shard's log, as far as the snapshot that it names, and every other snapshot from
/// before the log's end. What this misses, the next time gets.
pub fn purge_needless(log: &Log, shard: ShardId) -> impl Future<Output = ()> + use<> {
    let broker = log.cluster.broker.clone();
    let log_subject = log.subject.clone();
    let named = log.checkpoint.snapshot;
    let end = log.end;
    let purging = async move {
        if let Some(snapshot) = named {
            broker.purge(&log_subject, Purge::Before(snapshot.through + 1)).await?;
        }
        let kept = named.map(|snapshot| subject(shard, snapshot.name));
        for found in broker.subjects(&subject(shard, "")).await? {
            if Some(&found) != kept.as_ref() {
                broker.purge(&found, Purge::Before(end)).await?;
            }
        }
        anyhow::Ok(())
    };
    purging.unwrap_or_else(move |error| tracing::debug!(shard, %error, "cannot shorten the log"))
}
