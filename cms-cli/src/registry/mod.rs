//! A home's own records, in SQLite. Several processes may use them at once.
//!
//! Each file adds the queries of one subject to [`Registry`].

#![deny(clippy::print_stdout, clippy::print_stderr)]

pub mod names;

mod backup;
mod cms;
mod cms_table;
mod cohorts;
mod display_edits;
mod displays;
mod enrolment;
mod expected;
mod groups;
mod invites;
mod matching;
mod members;
mod reconciliation;
mod recovery;
mod rekeying;
mod releases;
mod retention;
mod rollouts;
mod rules;
mod sends;
mod suggestions;
mod sync_merge;
mod sync_records;

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result};
use beckon_sys::files;
use beckon_sys::store::{self, Format};
use rusqlite::{Connection, TransactionBehavior};

pub use backup::Restored;
pub use cms::Cms;
pub use cohorts::DisplayId;
pub use display_edits::DisplayChange;
pub use displays::{Display, DisplayKind, DisplaySpec};
pub use enrolment::Enrolment;
pub use expected::{ExpectedDevice, folded_serial};
pub use invites::Invite;
pub use matching::{Candidate, GroupIndex};
pub use reconciliation::Unreconciled;
pub use releases::ReleaseRecord;
pub use rollouts::{Batch, Change, Member, MemberState, Rollout, RolloutLimits, RolloutState};
pub use rules::RuleDraft;
pub use sends::{LOST_IN_RESTORE, MessageRecord, SendRecord, SubmitStage};
pub use suggestions::nearest;
pub use sync_records::{PendingRecord, RecordContent, SyncCursor, SyncRecord};

const FORMAT: Format = Format {
    name: "the fleet's registry",
    application_id: 0x4243_4b43,
    migrations: &[include_str!("v1.sql"), include_str!("v2.sql")],
    // Checking would slow every command. Damage is found where it is read.
    checked_bytes: 0,
};
const FILE: &str = "registry.db";

/// A method that writes leaves the registry consistent even if the process dies in it. Another process may
/// write between any two calls, but cannot restore the home while this is open.
pub struct Registry {
    connection: Connection,
    _home_lock: Option<File>,
}

/// Shared by every command, and taken whole by a restore.
fn home_lock(home: &Path) -> Result<File> {
    files::open_private(&home.join("locks/home"))
}

impl Registry {
    pub fn open(home: &Path) -> Result<Self> {
        let lock = home_lock(home)?;
        lock.lock_shared().context("cannot lock the home")?;
        let connection = Self::open_unlocked(home)?.connection;
        Ok(Self { connection, _home_lock: Some(lock) })
    }

    fn open_unlocked(home: &Path) -> Result<Self> {
        let mut connection = FORMAT.open(&home.join(FILE))?;
        // A transaction that began as a reader could not wait its turn to write.
        connection.set_transaction_behavior(TransactionBehavior::Immediate);
        Ok(Self::unlocked(connection))
    }

    fn unlocked(connection: Connection) -> Self {
        Self { connection, _home_lock: None }
    }

    pub fn exists(home: &Path) -> bool {
        home.join(FILE).exists()
    }

    pub fn open_existing(home: &Path) -> Result<Option<Self>> {
        if !Self::exists(home) {
            return Ok(None);
        }
        Ok(Some(Self::open(home)?))
    }

    pub fn check_pages(&self) -> Result<()> {
        store::check_pages(&self.connection)
    }

    /// Names the registry in an error that came from it.
    pub fn explain(error: anyhow::Error, home: &Path) -> anyhow::Error {
        if error.is::<rusqlite::Error>() { FORMAT.explain(error, &home.join(FILE)) } else { error }
    }
}
