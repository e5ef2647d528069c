//! Copying the registry, and putting a copy back without repeating or undoing what has happened since.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use beckon_proto::keys::SigningKey;
use beckon_proto::rotation::Succession;
use beckon_sys::wall_clock;
use rusqlite::{Connection, params};

use super::{Cms, FILE, FORMAT, Registry, SendRecord, SubmitStage, SyncRecord, home_lock, sends};
use crate::print::note;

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
        let registry = Registry::exists(home).then(|| Registry::open_unlocked(home))?.ok()?;
        Some(Self {
            cms: registry.cms().ok()??,
            rotation: registry.pending_rotation().ok().flatten(),
            records: registry.records().unwrap_or_default(),
            has_displays: !registry.select(&[], &[]).is_ok_and(|displays| displays.is_empty()),
        })
    }
}

impl Registry {
    pub fn back_up(home: &Path, cms: &Cms, backup: &Path) -> Result<()> {
        // A scheduled backup of a home that was just set up again must not destroy the only copy of the key.
        if let Ok(Some(held)) = FORMAT.open_reader(backup).and_then(|earlier| Self(earlier, None).cms()) {
            ensure!(
                cms.trust().has_known(held.key.verifying_key()),
                "{} holds a CMS key that this home lacks; restore it, or choose another file",
                backup.display()
            );
        }
        FORMAT.back_up(&home.join(FILE), backup, |_| Ok(()))
    }

    pub fn restore(home: &Path, backup: &Path, relay_is_intact: bool) -> Result<Restored> {
        let (backup, lock) = (File::open(backup)?, home_lock(home)?);
        // A command that is under way holds rows and a key from the registry as it was.
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            note("waiting for the other beckon commands in this home to end");
        }
        lock.lock().context("cannot lock the home")?;
        let (predecessor, mut restored) = (Predecessor::read(home), Restored::default());
        restored.replaced = FORMAT.restore(backup, &home.join(FILE), |connection| {
            let mut copy = Self(std::mem::replace(connection, Connection::open_in_memory()?), None);
            let cms = copy.cms()?.context("it holds no fleet")?;
            copy.0.execute(TAKE_AS_SHARED, [])?;
            if let Some(predecessor) = predecessor {
                restored.kept_newer_key = copy.inherit(cms, predecessor, home)?;
            }
            restored.withheld = copy.doubt_the_past(relay_is_intact)?;
            *connection = copy.0;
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
        let (ours_length, theirs_length) = (cms.chain.len(), theirs.chain.len());
        self.save_cms(&Cms { key: theirs.key, chain: theirs.chain, ..cms })?;
        self.0.execute("UPDATE shared SET changes = 0", [])?;
        if let Some((key, link)) = rotation.filter(|_| theirs_length >= ours_length) {
            self.abandon_rotation()?;
            self.begin_rotation(&key, &link)?;
        }
        self.take_shared(records, 0, 0)?;
        self.0.execute(TAKE_AS_SHARED, [])?;
        Ok(theirs_length > ours_length)
    }

    /// Any send may since have been submitted, cancelled or retried. Returns those that were still to be submitted.
    fn doubt_the_past(&mut self, relay_is_intact: bool) -> Result<Vec<SendRecord>> {
        let withheld = self.unfinished_sends()?;
        [SubmitStage::Unsent, SubmitStage::Offered]
            .iter()
            .try_for_each(|stage| sends::doubt(&self.0, stage))?;
        self.0.execute("UPDATE sends SET spooled = 0, has_lost_past = 1", [])?;
        self.0.execute(
            "UPDATE cms SET restored = ?, relay_was_intact = ?, must_retell = 1,
             home_id = randomblob(16), mark = 0, read_through = 0, book_born = 0",
            params![wall_clock().0, relay_is_intact],
        )?;
        Ok(withheld)
    }
}
