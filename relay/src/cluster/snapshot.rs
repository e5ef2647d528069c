//! Snapshots, which keep a shard's log short. Each is the shard's SQLite file, on a subject of its own.

use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;

use anyhow::Result;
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
        parts.append(part.into()).await?;
    }
}

pub async fn download(nats: &Nats, shard: ShardId, snapshot: Snapshot, mut to: File) -> Result<()> {
    let mut parts = Log::empty(nats, subject(shard, snapshot.name));
    parts.end = snapshot.end;
    parts.read(0, |part| Ok(to.write_all(part)?)).await
}

/// Deletes what a snapshot that the log has named makes needless. What this misses, the next one gets.
pub async fn purge_before(nats: Nats, shard: ShardId, log_subject: String, snapshot: Snapshot) {
    for subject in [log_subject, subject(shard, "*")] {
        if let Err(error) = nats.stream.purge().filter(subject).sequence(snapshot.through + 1).await {
            tracing::debug!(shard, %error, "cannot shorten the log");
        }
    }
}
