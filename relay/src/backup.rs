//! `backup` and `restore`.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::Result;
use beckon_host::{files, wall_clock};
use beckon_proto::State;
use rusqlite::Connection;

use crate::cluster;
use crate::delivery::{Detail, Progress, Records};
use crate::journal::{self, FORMAT, Journal};

/// Safe while the relay runs.
pub fn back_up(data_dir: &Path, backup: &Path) -> Result<()> {
    cluster::ensure_unused_by_cluster(data_dir)?;
    FORMAT.back_up(&journal::path_in(data_dir), backup, doubt_what_waits)
}

/// Returns where the outbox that it replaced is kept.
pub fn restore(data_dir: &Path, backup: File) -> Result<Option<PathBuf>> {
    let _claim = files::claim_folder(data_dir, "beckon-relay")?;
    // Again, in case this is a plain copy of a stopped relay's outbox.
    FORMAT.restore(backup, &journal::path_in(data_dir), doubt_what_waits)
}

/// By the time that a copy is used, whatever waits in it may have been delivered, or cancelled and sent anew.
fn doubt_what_waits(copy: &mut Connection) -> Result<()> {
    let mut journal = Journal::new(std::mem::replace(copy, Connection::open_in_memory()?))?;
    let mut records = Records { at: wall_clock(), ..Records::default() };
    let detail = Detail::reason("it was waiting in a backup that the relay was restored from");
    let in_doubt = Progress { state: State::Unconfirmed, is_final: true, detail };
    let maybe_sent = Progress { state: State::Sent, is_final: false, detail: Detail::None };
    journal.unfinished(|stored| match (stored.state, stored.harmless) {
        (State::Received, _) => {}
        (_, true) => records.progress.push((stored.position, maybe_sent.clone())),
        (_, false) => records.progress.push((stored.position, in_doubt.clone())),
    })?;
    journal.commit(&mut records)?;
    journal.close()?;
    *copy = journal.into_connection();
    Ok(())
}
