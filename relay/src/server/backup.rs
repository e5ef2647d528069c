//! `backup` and `restore`.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use beckon_proto::State;
use beckon_sys::{files, wall_clock};
use rusqlite::Connection;

use crate::cluster;
use crate::config::Settings;
use crate::delivery::{Detail, Progress, Records};
use crate::store::{self, FORMAT, Store};

/// Safe while the relay runs.
pub fn back_up(settings: &Settings, backup: &Path) -> Result<()> {
    ensure_standalone(settings.cluster.is_some() || cluster::has_used(&settings.data_dir))?;
    FORMAT.back_up(&store::path_in(&settings.data_dir), backup, doubt_what_waits)
}

/// Returns where the outbox that it replaced is kept. A folder that a cluster has used is no obstacle:
/// this is the way back to a lone relay.
pub fn restore(settings: &Settings, backup: &Path) -> Result<Option<PathBuf>> {
    ensure_standalone(settings.cluster.is_some())?;
    let backup = File::open(backup).with_context(|| format!("cannot read {}", backup.display()))?;
    let _claim = files::claim_folder(&settings.data_dir, "beckon-relay")?;
    // Again, in case this is a plain copy of a stopped relay's outbox.
    FORMAT.restore(backup, &store::path_in(&settings.data_dir), doubt_what_waits)
}

fn ensure_standalone(is_in_a_cluster: bool) -> Result<()> {
    ensure!(!is_in_a_cluster, "a cluster's outbox is in JetStream, and not in this relay's data folder");
    Ok(())
}

/// By the time that a copy is used, whatever waits in it may have been delivered, or cancelled and sent anew.
fn doubt_what_waits(copy: &mut Connection) -> Result<()> {
    let mut store = Store::new(std::mem::replace(copy, Connection::open_in_memory()?))?;
    let mut records = Records { at: wall_clock(), ..Records::default() };
    let detail = Detail::reason("it was waiting in a backup that the relay was restored from");
    store.reader().visit_unfinished(|stored| {
        let progress = match (stored.state, stored.harmless) {
            (State::Received, _) => return,
            (_, true) => Progress { is_final: false, ..Progress::ended(State::Sent, Detail::None) },
            (_, false) => Progress::ended(State::Unconfirmed, detail.clone()),
        };
        records.progress.push((stored.position, Progress { is_withdrawn: stored.is_withdrawn, ..progress }));
    })?;
    store.commit(&mut records, |_| Ok(()))?;
    store.close()?;
    *copy = store.into_connection();
    Ok(())
}
