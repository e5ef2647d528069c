//! Founding a cluster, with a lone relay's outbox or with nothing.
//!
//! The first entry in the control shard's log decides which. While it says that an outbox is moving in, the
//! other relays wait.

use std::path::Path;

use anyhow::{Context, Result, bail};
use beckon_sys::files;
use bytes::Bytes;
use tempfile::TempDir;

use super::context::{Cluster, pause_after};
use super::log::{Log, Migration};
use super::{snapshot, working_copy};
use crate::shard::Layout;
use crate::store::{self, FORMAT, Store};

pub const MOVING: &str = "outbox.moving.db";
/// Lets a relay that was cut short know its own migration.
const ID: &str = "migration-id";

/// Returns once shards may be run. If it is cut short, the next start goes on with it.
pub async fn found_or_enter(cluster: &Cluster, data_dir: &Path) -> Result<()> {
    let (outbox, moving) = (store::path_in(data_dir), data_dir.join(MOVING));
    let own = (outbox.exists() || moving.exists()).then(|| migration_id(data_dir)).transpose()?;
    let mut last_cause = String::new();
    loop {
        let cause = match control_log(cluster, own)
            .await
            .map(|control| (control.checkpoint.migration, control))
        {
            Err(error) => error.to_string(),
            Ok((Some(Migration { id, is_done: false }), control)) if own == Some(id) => {
                move_in(control, id, data_dir)
                    .await
                    .context("the outbox has not all moved; the next start goes on")?;
                break;
            }
            Ok((Some(Migration { id, .. }), _)) if own == Some(id) && moving.exists() => break,
            Ok(_) if own.is_some() => bail!(
                "{} cannot move into a cluster that is already in use. Run this relay alone until that outbox is \
                 empty, or give up what waits in it; then move the file away",
                if moving.exists() { &moving } else { &outbox }.display()
            ),
            Ok((Some(Migration { is_done: false, .. }), _)) => "another relay is moving its outbox in".into(),
            Ok(_) => return Ok(()),
        };
        pause_after(&mut last_cause, cause, "the cluster is not ready; waiting").await;
    }
    files::move_store(&moving, &data_dir.join("outbox.moved.db"))?;
    Ok(std::fs::remove_file(data_dir.join(ID))?)
}

fn migration_id(data_dir: &Path) -> Result<u64> {
    let path = data_dir.join(ID);
    if !path.exists() {
        let draft = files::draft_beside(&path)?;
        std::fs::write(&draft, rand::random::<u64>().to_string())?;
        files::publish(draft, &path)?;
    }
    Ok(files::read_text(&path)?.parse()?)
}

/// Makes its first entry, if no relay has.
async fn control_log(cluster: &Cluster, migration: Option<u64>) -> Result<Log> {
    let mut control = Log::of_shard(cluster, cluster.layout.control()).await?;
    if control.end == 0 {
        control.checkpoint.migration = migration.map(|id| Migration { id, is_done: false });
        control.append(Bytes::new()).await?;
    }
    Ok(control)
}

async fn move_in(mut control: Log, id: u64, data_dir: &Path) -> Result<()> {
    let cluster = control.cluster.clone();
    let (outbox, moving) = (store::path_in(data_dir), data_dir.join(MOVING));
    // From here on a lone relay must not find it, or both would deliver what it holds.
    if !moving.exists() {
        Store::new(FORMAT.open(&outbox)?)?.close()?;
        files::move_store(&outbox, &moving)?;
    }
    let layout = cluster.layout;
    let parent = data_dir.to_owned();
    let (folders, waiting) = tokio::task::spawn_blocking(move || split(&moving, &parent, layout)).await??;
    let begin = async |log: &mut Log, shard| {
        let path = store::path_in(folders[usize::from(shard)].path());
        log.checkpoint.snapshot = Some(snapshot::upload(&cluster, shard, &path, log.end).await?);
        log.append_if_room(Bytes::new()).await
    };
    for shard in layout.channel_shards() {
        let mut log = Log::of_shard(&cluster, shard).await?;
        // A try that was cut short may have finished it.
        if log.checkpoint.snapshot.is_none() {
            begin(&mut log, shard).await?;
        }
    }
    control.checkpoint.migration = Some(Migration { id, is_done: true });
    begin(&mut control, layout.control()).await?;
    tracing::info!(waiting, "moved the outbox into the cluster");
    Ok(())
}

/// Returns a folder with each shard's store, and how many messages wait in all.
fn split(outbox: &Path, data_dir: &Path, layout: Layout) -> Result<(Vec<TempDir>, usize)> {
    let folders = layout.all().map(|_| TempDir::new_in(data_dir)).collect::<Result<Vec<_>, _>>()?;
    let copies = layout.all().zip(&folders).map(|(shard, folder)| working_copy::open(folder.path(), shard));
    let mut shards = copies.collect::<Result<Vec<_>>>()?;
    let source = Store::new(FORMAT.open(outbox)?)?;
    let waiting = store::split(&source, &mut shards, |channel| layout.shard_of(channel).into())?;
    for store in shards.iter().chain([&source]) {
        store.close()?;
    }
    Ok((folders, waiting))
}
