//! Copying the registry, and putting a copy back without repeating or undoing what has happened since.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use beckon_proto::keys::SigningKey;
use beckon_proto::rotation::Succession;
use beckon_sys::wall_clock;
use rusqlite::{Connection, params};

use super::cms::Cms;
use super::sends::{self, SendRecord, SubmitStage};
use super::sync_records::{self, SyncCursor, SyncRecord};
use super::{FILE, FORMAT, Registry, home_lock, rollouts};

/// Changes that were waiting have probably been shared since, and must not outrank those that followed them.
const TAKE_AS_SHARED: &str = "UPDATE shared SET revision = revision + 1, changes = 0 WHERE changes > 0";

#[derive(Default)]
pub struct Restored {
    /// Where the registry that was there before is kept.
    pub replaced: Option<PathBuf>,
    pub kept_newer_key: bool,
    /// The sends that the backup had not finished submitting.
    pub withheld: Vec<SendRecord>,
}

/// What can still be read of the home that is being replaced.
struct Predecessor {
    cms: Cms,
    rotation: Option<(SigningKey, Succession)>,
    records: Vec<SyncRecord>,
    has_displays: bool,
}

impl Predecessor {
    /// Damage is the usual reason for a restore, so it is no error here. The file is kept in any case.
    fn read(home: &Path) -> Option<Self> {
        if !Registry::exists(home) {
            return None;
        }
        let registry = Registry::open_unlocked(home).ok()?;
        let is_known_to_be_empty = registry.all_displays().is_ok_and(|displays| displays.is_empty());
        Some(Self {
            cms: registry.cms().ok()??,
            rotation: registry.pending_rotation().ok().flatten(),
            records: sync_records::all(&registry.connection).unwrap_or_default(),
            has_displays: !is_known_to_be_empty,
        })
    }
}

impl Registry {
    pub fn back_up(home: &Path, cms: &Cms, backup: &Path) -> Result<()> {
        // A scheduled backup of a home that was just set up again must not destroy the only copy of the key.
        if let Ok(earlier) = FORMAT.open_reader(backup)
            && let Ok(Some(held)) = Self::unlocked(earlier).cms()
        {
            ensure!(
                cms.trust().has_known(held.key.verifying_key()),
                "{} holds a CMS key that this home lacks; restore it, or choose another file",
                backup.display()
            );
        }
        FORMAT.back_up(&home.join(FILE), backup, |_| Ok(()))
    }

    /// Calls `before_waiting` if other commands are using the home.
    pub fn restore(
        home: &Path,
        backup: &Path,
        relay_is_intact: bool,
        before_waiting: impl FnOnce(),
    ) -> Result<Restored> {
        let backup = File::open(backup)?;
        let lock = home_lock(home)?;
        // A command that is under way holds rows and a key from the registry as it was.
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            before_waiting();
        }
        lock.lock().context("cannot lock the home")?;
        let predecessor = Predecessor::read(home);
        let mut restored = Restored::default();
        restored.replaced = FORMAT.restore(backup, &home.join(FILE), |connection| {
            let mut copy = Self::unlocked(std::mem::replace(connection, Connection::open_in_memory()?));
            let cms = copy.cms()?.context("it holds no fleet")?;
            copy.connection.execute(TAKE_AS_SHARED, [])?;
            if let Some(predecessor) = predecessor {
                restored.kept_newer_key = copy.inherit(cms, predecessor, home)?;
            }
            restored.withheld = copy.doubt_the_past(relay_is_intact)?;
            *connection = copy.connection;
            Ok(())
        })?;
        Ok(restored)
    }

    /// Takes whatever the predecessor knows better: agents follow only the newest key, and may have joined since.
    /// Returns whether its key was newer.
    fn inherit(&mut self, cms: Cms, predecessor: Predecessor, home: &Path) -> Result<bool> {
        let Predecessor { cms: theirs, rotation, records, has_displays } = predecessor;
        if theirs.id_secret != cms.id_secret {
            ensure!(
                !has_displays,
                "it is of another fleet than the one in {}; choose another --home",
                home.display()
            );
            return Ok(false);
        }
        let our_rotations = cms.chain.len();
        let their_rotations = theirs.chain.len();
        self.save_cms(&Cms { key: theirs.key, chain: theirs.chain, ..cms })?;
        self.connection.execute("UPDATE shared SET changes = 0", [])?;
        if let Some((key, link)) = rotation
            && their_rotations >= our_rotations
        {
            self.abandon_rotation()?;
            self.begin_rotation(&key, &link)?;
        }
        self.merge_records(records, SyncCursor::default())?;
        self.connection.execute(TAKE_AS_SHARED, [])?;
        Ok(their_rotations > our_rotations)
    }

    /// Any send may since have been submitted, cancelled or retried. Returns those that were still to be submitted.
    fn doubt_the_past(&mut self, relay_is_intact: bool) -> Result<Vec<SendRecord>> {
        let withheld = self.unfinished_sends()?;
        rollouts::abort_sends(&self.connection)?;
        sends::doubt(&self.connection, &SubmitStage::Unsent)?;
        sends::doubt(&self.connection, &SubmitStage::Offered)?;
        self.connection.execute("UPDATE sends SET spooled = 0, has_lost_past = 1", [])?;
        self.connection.execute(
            "UPDATE cms SET restored = ?, relay_was_intact = ?, must_retell = 1,
             home_id = randomblob(16), mark = 0, read_through = 0, book_born = 0",
            params![wall_clock().0, relay_is_intact],
        )?;
        Ok(withheld)
    }
}
