//! The records through which a fleet's homes stay alike, and which of them the relay has yet to get.

use anyhow::Result;
use beckon_proto::Channel;
use beckon_sys::store::Parsed;
use rusqlite::{Connection, TransactionBehavior, params};
use serde::{Deserialize, Serialize};

use super::cohorts::{self, Cohort};
use super::displays::{self, DisplaySpec};
use super::expected::{self, ExpectedDevice};
use super::invites::{self, Invite};
use super::releases::{self, ReleaseRecord};
use super::rules::{self, SharedRule};
use super::{Registry, members};

/// At the revision that it has now, so that it outranks nothing newer.
pub(super) const SHARE_AGAIN: &str =
    "UPDATE shared SET revision = revision - 1, changes = 1 WHERE changes = 0";

/// All that is known of one subject. Homes of other releases read its JSON, so the names are fixed.
#[derive(Serialize, Deserialize)]
pub struct SyncRecord {
    #[serde(with = "hex")]
    pub subject: Vec<u8>,
    /// It only rises. A relay that served an old record would otherwise undo a change.
    pub revision: i64,
    /// When the subject last changed, in microseconds. A release that keeps no rules gives none.
    #[serde(default)]
    pub stamp: i64,
    pub content: RecordContent,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RecordContent {
    Display {
        #[serde(rename = "entry")]
        spec: DisplaySpec,
        is_rekeying: bool,
    },
    Removed(Channel),
    Invite(Invite),
    Rule(SharedRule),
    Cohort(Cohort),
    Release(ReleaseRecord),
    /// Absent once it has joined or been removed.
    Expected(Option<ExpectedDevice>),
    /// The key that this sync namespace belongs to has been replaced.
    Superseded,
}

/// A record that the relay does not have yet.
pub struct PendingRecord {
    pub record: SyncRecord,
    /// How many changes it holds.
    changes: i64,
}

/// How far this home has read in the sync namespace. The default is not at all.
#[derive(Clone, Copy, Default)]
pub struct SyncCursor {
    /// The serial of the last record read.
    pub read_through: i64,
    /// The namespace's first serial ever. A relay that begins the namespace again gives it another.
    pub first_serial: i64,
}

impl Registry {
    pub fn sync_cursor(&self) -> Result<SyncCursor> {
        let select = "SELECT read_through, book_born FROM cms";
        let (read_through, first_serial) = self.connection.query_row(select, [], |row| row.try_into())?;
        Ok(SyncCursor { read_through, first_serial })
    }

    /// For a relay that has lost its records, and whose namespace now begins at `first_serial`.
    pub fn share_everything_again(&self, first_serial: i64) -> Result<()> {
        self.connection.execute(SHARE_AGAIN, [])?;
        let rewind =
            "UPDATE cms SET read_through = 0, book_born = ?1 WHERE read_through != 0 OR book_born != ?1";
        self.connection.execute(rewind, [first_serial])?;
        Ok(())
    }

    /// Displays before invites, so that no home passes over a join whose display it has yet to get.
    pub fn pending_records(&mut self, limit: usize) -> Result<Vec<PendingRecord>> {
        let snapshot = self.connection.transaction_with_behavior(TransactionBehavior::Deferred)?;
        let displays = format!("WHERE changes > 0 AND channel NOT NULL LIMIT {limit}");
        let mut pending = select(&snapshot, &displays)?;
        let invites = format!("WHERE changes > 0 AND channel IS NULL LIMIT {}", limit - pending.len());
        pending.extend(select(&snapshot, &invites)?);
        Ok(pending)
    }

    /// What has changed again meanwhile stays to be shared.
    pub fn mark_shared(&mut self, shared: &[PendingRecord]) -> Result<()> {
        let transaction = self.connection.transaction()?;
        let update =
            "UPDATE shared SET revision = max(revision, ?), changes = max(changes - ?, 0) WHERE subject = ?";
        for PendingRecord { record, changes } in shared {
            transaction.prepare_cached(update)?.execute(params![record.revision, changes, record.subject])?;
        }
        Ok(transaction.commit()?)
    }
}

/// Every record, as the relay has it or is about to.
pub(super) fn all(connection: &Connection) -> Result<Vec<SyncRecord>> {
    Ok(select(connection, "")?.into_iter().map(|pending| pending.record).collect())
}

fn select(connection: &Connection, filter: &str) -> Result<Vec<PendingRecord>> {
    let mut select = connection
        .prepare(&format!("SELECT subject, channel, revision, changes, stamp FROM shared {filter}"))?;
    let mut records = Vec::new();
    for row in select.query_map([], |row| row.try_into())? {
        let (subject, channel, stored_revision, changes, stamp): (
            Vec<u8>,
            Option<Parsed<Channel>>,
            i64,
            i64,
            i64,
        ) = row?;
        let content = match channel {
            Some(Parsed(channel)) => display_content(connection, &subject, channel)?,
            None => other_content(connection, &subject)?,
        };
        let revision = if changes > 0 { stored_revision + 1 } else { stored_revision };
        records.push(PendingRecord { record: SyncRecord { subject, revision, stamp, content }, changes });
    }
    Ok(records)
}

fn other_content(connection: &Connection, subject: &[u8]) -> Result<RecordContent> {
    if let Some(rule) = rules::with_subject(connection, subject)? {
        return Ok(RecordContent::Rule(rule));
    }
    if let Some(cohort) = cohorts::with_subject(connection, subject)? {
        return Ok(RecordContent::Cohort(cohort));
    }
    if let Some(release) = releases::with_subject(connection, subject)? {
        return Ok(RecordContent::Release(release));
    }
    if let Some(device) = expected::with_subject(connection, subject)? {
        return Ok(RecordContent::Expected(device));
    }
    Ok(RecordContent::Invite(invites::select(connection, "WHERE key = ?", [subject])?.remove(0)))
}

fn display_content(connection: &Connection, subject: &[u8], channel: Channel) -> Result<RecordContent> {
    let Some(display) = displays::with_subject(connection, subject)? else {
        return Ok(RecordContent::Removed(channel));
    };
    let groups = Some(members::groups_of(connection, display.row)?);
    let spec = DisplaySpec {
        name: display.name,
        channel,
        public_key: display.public_key,
        groups,
        zone: Some(display.zone),
        serial: Some(display.serial),
    };
    Ok(RecordContent::Display { spec, is_rekeying: display.is_rekeying })
}
