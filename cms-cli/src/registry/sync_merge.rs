//! Taking in other homes' records. The later change to a display wins.

use anyhow::Result;
use beckon_proto::{Channel, Name};
use rusqlite::{Connection, OptionalExtension, params};

use super::names::folded;
use super::sync_records::{RecordContent, SHARE_AGAIN, SyncCursor, SyncRecord};
use super::{Registry, cohorts, display_edits, displays, expected, invites, releases, rules};

/// A record that is to be applied.
struct Winner {
    record: SyncRecord,
    /// The display that it describes, if this home has it.
    row: Option<i64>,
    name: Option<Name>,
    /// This home's own changes to the subject, which the relay has yet to get.
    changes: i64,
    /// As they were before this record.
    stamp: i64,
    unreconciled: i64,
}

impl Winner {
    /// The display's folded name here, and its new one.
    fn rename(&self) -> Option<(String, Name)> {
        let RecordContent::Display { spec, .. } = &self.record.content else { return None };
        let name = self.name.as_ref().filter(|name| **name != spec.name)?;
        Some((folded(name), spec.name.clone()))
    }
}

impl Registry {
    /// Takes in other homes' changes, except to displays that this home has changed since.
    pub fn merge_records(&mut self, records: Vec<SyncRecord>, cursor: SyncCursor) -> Result<()> {
        let transaction = self.connection.transaction()?;
        let mut winners = Vec::new();
        for record in records {
            if let Some(winner) = weigh(&transaction, record)? {
                winners.push(winner);
            }
        }
        rules::follow_others_renames(&transaction, &winners.iter().filter_map(Winner::rename).collect())?;
        // Every name first, since two displays may have swapped theirs.
        for row in winners.iter().filter_map(|winner| winner.row) {
            display_edits::set_name_aside(&transaction, row)?;
        }
        for winner in winners {
            apply(&transaction, winner)?;
        }
        rules::prune(&transaction)?;
        let update = "UPDATE cms SET read_through = ?, book_born = ?";
        transaction.execute(update, [cursor.read_through, cursor.first_serial])?;
        Ok(transaction.commit()?)
    }
}

/// Returns nothing if this home's version wins, and sees to it that the relay gets that.
fn weigh(connection: &Connection, record: SyncRecord) -> Result<Option<Winner>> {
    let raise = "UPDATE shared SET revision = max(revision, ?) WHERE subject = ? RETURNING revision, changes, stamp, unreconciled";
    let known = connection
        .prepare_cached(raise)?
        .query_row(params![record.revision, record.subject], |row| row.try_into())
        .optional()?;
    let (highest_revision, changes, stamp, unreconciled) = known.unwrap_or((record.revision, 0, 0, 0));
    let ours_is_newer = changes != 0 || highest_revision != record.revision;
    let always_merges = matches!(
        record.content,
        RecordContent::Invite(_)
            | RecordContent::Rule(_)
            | RecordContent::Cohort(_)
            | RecordContent::Release(_)
    );
    if ours_is_newer && !always_merges {
        connection.prepare_cached(&format!("{SHARE_AGAIN} AND subject = ?"))?.execute([&record.subject])?;
        // The other home may have sealed slots' versions with its own stamp, and ours must outrank those.
        let outrank =
            "UPDATE shared SET stamp = ?1 + 1, unreconciled = unreconciled + EXISTS (SELECT 1 FROM rules)
                       WHERE subject = ?2 AND stamp < ?1";
        connection.prepare_cached(outrank)?.execute(params![record.stamp, record.subject])?;
        return Ok(None);
    }
    let (row, name) = displays::with_subject(connection, &record.subject)?
        .map(|display| (display.row, display.name))
        .unzip();
    Ok(Some(Winner { record, row, name, changes, stamp, unreconciled }))
}

fn apply(connection: &Connection, winner: Winner) -> Result<()> {
    let Winner { record, row, mut changes, stamp: our_stamp, mut unreconciled, .. } = winner;
    let SyncRecord { subject, revision, mut stamp, content } = record;
    let channel = match content {
        RecordContent::Display { mut spec, is_rekeying } => {
            let name = display_edits::free_name(connection, &spec.name, &subject)?;
            if name != spec.name {
                // Two homes gave one name to two displays. The other homes must hear of the new one.
                spec.name = name;
                stamp += 1;
                changes += 1;
            }
            if stamp < our_stamp {
                // As above, for slots' versions that this home may have sealed.
                stamp = our_stamp + 1;
                changes += 1;
            }
            let row = display_edits::put(connection, row, &spec)?;
            let update = "UPDATE displays SET is_rekeying = ? WHERE display = ?";
            connection.prepare_cached(update)?.execute(params![is_rekeying, row])?;
            Some(spec.channel)
        }
        RecordContent::Removed(channel) => {
            connection.execute("DELETE FROM displays WHERE display = ?", [row])?;
            Some(channel)
        }
        RecordContent::Invite(invite) => {
            invites::merge(connection, &invite)?;
            None
        }
        RecordContent::Rule(rule) => {
            let ours_is_later = rules::merge(connection, &subject, &rule)?;
            changes += i64::from(ours_is_later);
            None
        }
        RecordContent::Cohort(cohort) => {
            changes += i64::from(cohorts::merge(connection, &subject, cohort)?);
            None
        }
        RecordContent::Release(release) => {
            changes += i64::from(releases::merge(connection, &subject, &release)?);
            None
        }
        RecordContent::Expected(device) => {
            expected::put(connection, &subject, device.as_ref())?;
            None
        }
        RecordContent::Superseded => None,
    };
    let is_this_homes_own = stamp == our_stamp && stamp != 0;
    if !is_this_homes_own && connection.prepare_cached("SELECT 1 FROM rules")?.exists([])? {
        unreconciled += 1;
    }
    // The triggers have counted the writes above as this home's own changes, which this undoes.
    let upsert = "INSERT INTO shared VALUES (?1, ?2, ?3, ?4, ?5, ?6)
                  ON CONFLICT DO UPDATE SET revision = max(revision, ?3), changes = ?4, stamp = ?5, unreconciled = ?6";
    let channel = channel.as_ref().map(Channel::as_str);
    connection.prepare_cached(upsert)?.execute(params![
        subject,
        channel,
        revision,
        changes,
        stamp,
        unreconciled
    ])?;
    Ok(())
}
