//! Snapshots, which keep a shard's log short. Each is the shard's SQLite file, on a subject of its own.

use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;

use anyhow::Result;
use futures_util::{TryFutureExt, TryStreamExt};
use rusqlite::Connection;
use rusqlite::backup::Backup;

use super::ShardId;
use super::log::{Log, Snapshot};
use super::nats::Nats;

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
pub async fn upload(nats: &Nats, shard: ShardId, path: &Path, through: u64) -> Result<Snapshot> {
    let (name, mut file) = (rand::random(), File::open(path)?);
    let mut parts = Log::empty(nats, subject(shard, name));
    loop {
        let mut part = Vec::new();
        if (&mut file).take(nats.part_bytes() as u64).read_to_end(&mut part)? == 0 {
            return Ok(Snapshot { name, through, end: parts.end, bytes: file.metadata()?.len() });
        }
        if let Err(error) = parts.append_if_room(part.into()).await {
            nats.stream.purge().filter(parts.subject).await?;
            return Err(error);
        }
    }
}

pub async fn download(nats: &Nats, shard: ShardId, snapshot: Snapshot, mut to: File) -> Result<()> {
    let mut parts = Log::empty(nats, subject(shard, snapshot.name));
    parts.end = snapshot.end;
    parts.read(0, |part| Ok(to.write_all(part)?)).await
}

/// Deletes the start of a shard's log, as far as the snapshot that it names, and every other snapshot from
/// before the log's end. What this misses, the next time gets.
pub fn purge_needless(log: &Log, shard: ShardId) -> impl Future<Output = ()> + use<> {
    let (stream, log_subject) = (log.nats.stream.clone(), log.subject.clone());
    let (named, end) = (log.base.snapshot, log.end);
    let purging = async move {
        // NATS takes a purge up to sequence 1 for one with no bound.
        if let Some(snapshot) = named.filter(|snapshot| snapshot.through > 0) {
            stream.purge().filter(log_subject).sequence(snapshot.through + 1).await?;
        }
        let kept = named.map(|snapshot| subject(shard, snapshot.name));
        let found: Vec<_> = stream.info_with_subjects(subject(shard, "*")).await?.try_collect().await?;
        for (other, _) in found.into_iter().filter(|(found, _)| Some(found) != kept.as_ref()) {
            stream.purge().filter(other).sequence(end).await?;
        }
        anyhow::Ok(())
    };
    purging.unwrap_or_else(move |error| tracing::debug!(shard, %error, "cannot shorten the log"))
}
