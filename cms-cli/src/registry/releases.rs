//! The fleet's releases. A name stays on record after its files are pruned, so that it never means anything else.

use std::cmp::Reverse;
use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use beckon_proto::selector::Selector;
use beckon_proto::standing::{Reach, Rule, SlotValue};
use beckon_proto::store::Release;
use beckon_proto::{Name, Timestamp};
use beckon_sys::store::Json;
use beckon_sys::wall_clock;
use rusqlite::{Connection, OptionalExtension, params};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::Registry;
use super::names::folded;
use super::suggestions::unknown_name;

/// Homes share it as JSON, so the names are fixed.
#[derive(Clone, Serialize, Deserialize)]
pub struct ReleaseRecord {
    pub release: Release,
    pub files: usize,
    pub bytes: u64,
    pub added: Timestamp,
    /// When its files were last put into the store. Absent once they are pruned.
    pub stored: Option<Timestamp>,
    /// A roll-out counts only once it is done.
    pub last_assignment: Option<LastAssignment>,
    /// It rises with each change.
    changed: Timestamp,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct LastAssignment {
    pub made: Timestamp,
    pub selector: Option<Selector>,
}

impl ReleaseRecord {
    /// Of two homes that gave one name to two contents, the first wins.
    fn rank(&self) -> impl Ord {
        (Reverse(self.added), self.release.hash, self.changed)
    }

    pub fn check_stored(&self) -> Result<()> {
        let name = &self.release.name;
        ensure!(self.stored.is_some(), "the release {name} has been pruned; add its folder again");
        Ok(())
    }

    pub fn check_is(&self, release: &Release) -> Result<()> {
        let name = &self.release.name;
        ensure!(
            self.release.hash == release.hash,
            "the release {name} has other files, and a name means one content for ever; choose a new name"
        );
        Ok(())
    }
}

fn subject(name: &Name) -> Vec<u8> {
    Sha256::digest(format!("release\0{}", folded(name)))[..16].to_vec()
}

pub(super) fn with_subject(connection: &Connection, subject: &[u8]) -> Result<Option<ReleaseRecord>> {
    let mut select = connection.prepare_cached("SELECT record FROM releases WHERE subject = ?")?;
    Ok(select.query_row([subject], |row| row.get(0)).optional()?.map(|Json(record)| record))
}

pub(super) fn named(connection: &Connection, name: &Name) -> Result<ReleaseRecord> {
    let names = "SELECT record ->> '$.release.name' FROM releases";
    with_subject(connection, &subject(name))?.ok_or_else(|| unknown_name(connection, "release", name, names))
}

/// Takes in another home's record. Returns whether this home has a later one.
pub(super) fn merge(connection: &Connection, subject: &[u8], theirs: &ReleaseRecord) -> Result<bool> {
    let ours = with_subject(connection, subject)?;
    let ours = ours.as_ref().map(ReleaseRecord::rank);
    if ours < Some(theirs.rank()) {
        put(connection, theirs)?;
    }
    Ok(ours > Some(theirs.rank()))
}

fn put(connection: &Connection, record: &ReleaseRecord) -> Result<()> {
    let upsert = "INSERT INTO releases VALUES (?1, ?2) ON CONFLICT DO UPDATE SET record = ?2";
    connection.prepare_cached(upsert)?.execute(params![subject(&record.release.name), Json(record)])?;
    Ok(())
}

fn update(connection: &Connection, mut record: ReleaseRecord) -> Result<()> {
    record.changed = wall_clock().max(Timestamp(record.changed.0 + 1));
    put(connection, &record)
}

/// Fails if the rule is for a release whose files are gone.
pub(super) fn note_rule(connection: &Connection, rule: &Rule) -> Result<()> {
    let SlotValue::Release { release, is_rollback } = &rule.value else { return Ok(()) };
    let mut record = named(connection, &release.name)?;
    record.check_stored()?;
    if *is_rollback || rule.reach != Reach::All {
        return Ok(());
    }
    record.last_assignment = Some(LastAssignment { made: rule.made(), selector: rule.selector.clone() });
    update(connection, record)
}

impl Registry {
    pub fn release(&self, name: &Name) -> Result<ReleaseRecord> {
        named(&self.connection, name)
    }

    pub fn find_release(&self, name: &Name) -> Result<Option<ReleaseRecord>> {
        with_subject(&self.connection, &subject(name))
    }

    /// Oldest first.
    pub fn releases(&self) -> Result<Vec<ReleaseRecord>> {
        let mut select =
            self.connection.prepare("SELECT record FROM releases ORDER BY record ->> 'added'")?;
        Ok(select.query_map([], |row| row.get(0).map(|Json(record)| record))?.collect::<Result<_, _>>()?)
    }

    /// For a release whose files are all in the store.
    pub fn add_release(&mut self, release: Release, files: usize, bytes: u64) -> Result<()> {
        let transaction = self.connection.transaction()?;
        let now = wall_clock();
        match with_subject(&transaction, &subject(&release.name))? {
            Some(known) if known.stored.is_some() => known.check_is(&release)?,
            Some(pruned) => {
                pruned.check_is(&release)?;
                update(&transaction, ReleaseRecord { stored: Some(now), ..pruned })?;
            }
            None => {
                let stored = Some(now);
                let record = ReleaseRecord {
                    release,
                    files,
                    bytes,
                    added: now,
                    stored,
                    last_assignment: None,
                    changed: now,
                };
                put(&transaction, &record)?;
            }
        }
        Ok(transaction.commit()?)
    }

    pub fn mark_pruned(&mut self, names: &[Name]) -> Result<()> {
        let transaction = self.connection.transaction()?;
        for name in names {
            update(&transaction, ReleaseRecord { stored: None, ..named(&transaction, name)? })?;
        }
        Ok(transaction.commit()?)
    }

    /// The store's folder on this machine, as it was last given.
    pub fn store_folder(&self) -> Result<Option<PathBuf>> {
        let bytes: Option<Vec<u8>> =
            self.connection.query_row("SELECT store FROM cms", [], |row| row.get(0))?;
        Ok(bytes.map(|bytes| OsString::from_vec(bytes).into()))
    }

    pub fn set_store_folder(&self, folder: &Path) -> Result<()> {
        let update = "UPDATE cms SET store = ?1 WHERE store IS NOT ?1";
        self.connection.execute(update, [folder.as_os_str().as_bytes()])?;
        Ok(())
    }
}
