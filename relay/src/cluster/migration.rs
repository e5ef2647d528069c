//! Moving a lone relay's outbox into a new cluster.

use std::path::Path;

use anyhow::{Result, ensure};
use beckon_host::files;
use bytes::Bytes;
use futures_util::future::try_join_all;
use tempfile::TempDir;

use super::log::{Base, Log};
use super::nats::Nats;
use super::tenancy::working_copy;
use super::{Layout, snapshot};
use crate::journal::{self, FORMAT, Journal};

/// Does nothing if the data folder has no outbox. If it is cut short, the next start goes on with it.
pub async fn move_outbox(nats: &Nats, data_dir: &Path) -> Result<()> {
    let (outbox, moving) = (journal::path_in(data_dir), data_dir.join("outbox.moving.db"));
    if !outbox.exists() && !moving.exists() {
        return Ok(());
    }
    let logs = try_join_all(nats.layout.all().map(|shard| Log::of_shard(nats, shard))).await?;
    let found = if moving.exists() { &moving } else { &outbox };
    ensure!(
        logs.iter().all(|log| log.end == 0 || (log.base.is_migrated && moving.exists())),
        "{} cannot move into a cluster that is already in use. Start the relay that has it before any other, \
         or move that file away to join without it",
        found.display()
    );
    // From here on a lone relay must not find it, or both would deliver what it holds.
    if !moving.exists() {
        Journal::new(FORMAT.open(&outbox)?)?.close()?;
        files::move_store(&outbox, &moving)?;
    }
    let (layout, source, parent) = (nats.layout, moving.clone(), data_dir.to_owned());
    let (folders, waiting) = tokio::task::spawn_blocking(move || split(&source, &parent, layout)).await??;
    for ((shard, mut log), folder) in layout.all().zip(logs).zip(folders).filter(|((_, log), _)| log.end == 0)
    {
        let snapshot = snapshot::upload(nats, shard, &journal::path_in(folder.path()), 0).await?;
        log.base = Base { snapshot: Some(snapshot), is_migrated: true };
        log.append(Bytes::new()).await?;
    }
    files::move_store(&moving, &data_dir.join("outbox.moved.db"))?;
    tracing::info!(waiting, "moved the outbox into the cluster");
    Ok(())
}

/// Returns a folder with each shard's journal, and how many messages wait in all.
fn split(outbox: &Path, data_dir: &Path, layout: Layout) -> Result<(Vec<TempDir>, usize)> {
    let folders = layout.all().map(|_| TempDir::new_in(data_dir)).collect::<Result<Vec<_>, _>>()?;
    let copies = layout.all().zip(&folders).map(|(shard, folder)| working_copy(folder.path(), shard));
    let mut shards = copies.collect::<Result<Vec<_>>>()?;
    let source = Journal::new(FORMAT.open(outbox)?)?;
    let waiting = source.split(&mut shards, |channel| layout.shard_of(channel).into())?;
    shards.iter().chain([&source]).try_for_each(Journal::close)?;
    Ok((folders, waiting))
}
