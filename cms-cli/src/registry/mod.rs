//! The CLI's own records, in SQLite. Several processes may use them at once.

mod backup;
mod cms;
mod displays;
mod groups;
mod invites;
mod recovery;
mod retention;
mod sends;
mod sharing;

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use beckon_proto::Name;
use beckon_sys::files;
use beckon_sys::store::{self, Format};
use rusqlite::{Connection, TransactionBehavior};

pub use backup::Restored;
pub use cms::Cms;
pub use displays::{Display, DisplayChange, DisplayKind, DisplaySpec};
pub use invites::{Enrolment, Invite};
pub use recovery::RecoveryState;
pub use sends::{LOST_IN_RESTORE, MessageRecord, SendRecord, SubmitStage};
pub use sharing::{RecordContent, SyncRecord};

const FORMAT: Format = Format {
    name: "the fleet's registry",
    application_id: 0x4243_4b43,
    migrations: &[include_str!("v1.sql"), include_str!("v2.sql")],
    // Checking would slow every command. Damage is found where it is read.
    checked_bytes: 0,
};
const FILE: &str = "registry.db";

pub struct Registry(Connection, #[expect(dead_code, reason = "held for its lock")] Option<File>);

/// Shared by every command, and taken whole by a restore.
fn home_lock(home: &Path) -> Result<File> {
    files::open_private(&home.join("locks/home"))
}

impl Registry {
    pub fn open(home: &Path) -> Result<Self> {
        let lock = home_lock(home)?;
        lock.lock_shared().context("cannot lock the home")?;
        Ok(Self(Self::open_unlocked(home)?.0, Some(lock)))
    }

    fn open_unlocked(home: &Path) -> Result<Self> {
        let mut connection = FORMAT.open(&home.join(FILE))?;
        // A transaction that began as a reader could not wait its turn to write.
        connection.set_transaction_behavior(TransactionBehavior::Immediate);
        Ok(Self(connection, None))
    }

    pub fn exists(home: &Path) -> bool {
        home.join(FILE).exists()
    }

    pub fn open_existing(home: &Path) -> Result<Option<Self>> {
        Self::exists(home).then(|| Self::open(home)).transpose()
    }

    pub fn check_pages(&self) -> Result<()> {
        store::check_pages(&self.0)
    }

    /// Names the registry in an error that came from it.
    pub fn explain(error: anyhow::Error, home: &Path) -> anyhow::Error {
        if error.is::<rusqlite::Error>() { FORMAT.explain(error, &home.join(FILE)) } else { error }
    }
}

/// The error for a name that is none of those that `select` lists, with the nearest of them.
fn unknown(connection: &Connection, what: &str, typed: &Name, select: &str) -> anyhow::Error {
    let names =
        connection.prepare(select).and_then(|mut names| names.query_map([], |row| row.get(0))?.collect());
    let names: Vec<String> = match names {
        Ok(names) => names,
        Err(error) => return error.into(),
    };
    let lower = typed.as_str().to_lowercase();
    let likeness = |name: &String| strsim::jaro_winkler(&name.to_lowercase(), &lower);
    match names.iter().map(|name| (likeness(name), name)).max_by(|one, other| one.0.total_cmp(&other.0)) {
        Some((likeness, nearest)) if likeness > 0.6 => {
            anyhow!("there is no {what} \"{typed}\"; did you mean \"{nearest}\"?")
        }
        _ => anyhow!("there is no {what} \"{typed}\"; see `beckon {what} list`"),
    }
}
