//! The registry's side of keeping several homes alike. The later change to a display wins.

use anyhow::Result;
use beckon_proto::Channel;
use beckon_proto::text::{MAX_SHORT_CHARS, clip};
use beckon_sys::store::Parsed;
use rusqlite::{Connection, OptionalExtension, params};
use serde::{Deserialize, Serialize};

use super::{DisplaySpec, Invite, Registry, displays, invites};

/// At the revision that it has now, so that it outranks nothing newer.
const SHARE_AGAIN: &str = "UPDATE shared SET revision = revision - 1, changes = 1 WHERE changes = 0";

#[derive(Serialize, Deserialize)]
pub struct SyncRecord {
    #[serde(with = "hex")]
    pub subject: Vec<u8>,
    /// A relay that served an old record would otherwise undo a change.
    pub revision: i64,
    pub content: RecordContent,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RecordContent {
    Display {
        entry: DisplaySpec,
        is_rekeying: bool,
    },
    Removed(Channel),
    Invite(Invite),
    /// The key that this book belongs to has been replaced.
    Superseded,
}

/// A record that the relay does not have yet.
pub struct PendingRecord {
    pub record: SyncRecord,
    changes: i64,
}

impl Registry {
    /// The serial of the last record read, and when the book that it was in was begun.
    pub fn bookmark(&self) -> Result<(i64, i64)> {
        Ok(self.0.query_row("SELECT read_through, book_born FROM cms", [], |row| row.try_into())?)
    }

    /// For a relay that has lost its records.
    pub fn share_everything_again(&self, born: i64) -> Result<()> {
        self.0.execute(SHARE_AGAIN, [])?;
        self.0.execute(
            "UPDATE cms SET read_through = 0, book_born = ?1 WHERE read_through != 0 OR book_born != ?1",
            [born],
        )?;
        Ok(())
    }

    /// Displays before invites, so that no home passes over a join whose display it has yet to get.
    pub fn unshared(&mut self, limit: u32) -> Result<Vec<PendingRecord>> {
        let snapshot = self.0.transaction_with_behavior(rusqlite::TransactionBehavior::Deferred)?;
        let mut unshared = Vec::new();
        for kind in ["NOT NULL", "IS NULL"] {
            let room = limit as usize - unshared.len();
            unshared
                .extend(select(&snapshot, &format!("WHERE changes > 0 AND channel {kind} LIMIT {room}"))?);
        }
        Ok(unshared)
    }

    /// Every display and invite, as the relay has it or is about to.
    pub(super) fn records(&self) -> Result<Vec<SyncRecord>> {
        Ok(select(&self.0, "")?.into_iter().map(|unshared| unshared.record).collect())
    }

    /// What has changed again meanwhile stays to be shared.
    pub fn mark_shared(&mut self, shared: &[PendingRecord]) -> Result<()> {
        let transaction = self.0.transaction()?;
        for PendingRecord { record, changes } in shared {
            transaction
                .prepare_cached("UPDATE shared SET revision = max(revision, ?), changes = max(changes - ?, 0) WHERE subject = ?")?
                .execute(params![record.revision, changes, record.subject])?;
        }
        Ok(transaction.commit()?)
    }

    /// Takes in other homes' changes, except to displays that this home has changed since.
    pub fn take_shared(&mut self, records: Vec<SyncRecord>, through: i64, born: i64) -> Result<()> {
        let transaction = self.0.transaction()?;
        let mut taken = Vec::new();
        for record in records {
            let select =
                "UPDATE shared SET revision = max(revision, ?) WHERE subject = ? RETURNING revision, changes";
            let known = transaction
                .prepare_cached(select)?
                .query_row(params![record.revision, record.subject], |row| row.try_into())
                .optional()?;
            let (revision, changes): (i64, i64) = known.unwrap_or((record.revision, 0));
            if matches!(record.content, RecordContent::Invite(_))
                || (changes == 0 && revision == record.revision)
            {
                let row = displays::with_subject(&transaction, &record.subject)?.map(|display| display.row);
                row.map_or(Ok(()), |row| displays::set_name_aside(&transaction, row))?;
                taken.push((row, record, changes));
            } else {
                // The relay's is older than ours.
                transaction
                    .prepare_cached(&format!("{SHARE_AGAIN} AND subject = ?"))?
                    .execute([&record.subject])?;
            }
        }
        for (row, SyncRecord { subject, revision, content }, changes) in taken {
            let (channel, is_altered) = take(&transaction, row, &subject, content)?;
            transaction
                .prepare_cached("INSERT INTO shared VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO UPDATE SET revision = max(revision, ?3), changes = ?4")?
                .execute(params![subject, channel.as_ref().map(Channel::as_str), revision, changes + i64::from(is_altered)])?;
        }
        transaction.execute("UPDATE cms SET read_through = ?, book_born = ?", [through, born])?;
        Ok(transaction.commit()?)
    }
}

fn select(connection: &Connection, filter: &str) -> Result<Vec<PendingRecord>> {
    let mut select = connection.prepare(&format!("SELECT * FROM shared {filter}"))?;
    let read = |row: rusqlite::Result<_>| {
        let (subject, channel, revision, changes): (Vec<u8>, Option<Parsed<Channel>>, i64, i64) = row?;
        let content = content_of(connection, &subject, channel.map(|channel| channel.0))?;
        Ok(PendingRecord {
            record: SyncRecord { subject, revision: revision + i64::from(changes > 0), content },
            changes,
        })
    };
    select.query_map([], |row| row.try_into())?.map(read).collect()
}

fn content_of(connection: &Connection, subject: &[u8], channel: Option<Channel>) -> Result<RecordContent> {
    let Some(channel) = channel else {
        return Ok(RecordContent::Invite(invites::select(connection, "WHERE key = ?", [subject])?.remove(0)));
    };
    let Some(display) = displays::with_subject(connection, subject)? else {
        return Ok(RecordContent::Removed(channel));
    };
    let mut select = connection.prepare_cached("SELECT group_name FROM members WHERE display = ?")?;
    let groups = select
        .query_map([display.row], |row| Ok(row.get::<_, Parsed<_>>(0)?.0))?
        .collect::<Result<_, _>>()?;
    let entry =
        DisplaySpec { name: display.name, channel, public_key: display.public_key, groups: Some(groups) };
    Ok(RecordContent::Display { entry, is_rekeying: display.is_rekeying })
}

/// Returns the record's channel, and whether it had to be altered to fit.
fn take(
    connection: &Connection,
    row: Option<i64>,
    subject: &[u8],
    content: RecordContent,
) -> Result<(Option<Channel>, bool)> {
    Ok(match content {
        RecordContent::Display { mut entry, is_rekeying } => {
            // Two homes gave one name to two displays.
            let clashes = displays::find(connection, &entry.name)?.is_some();
            if clashes {
                entry.name = format!(
                    "{}-{}",
                    clip(entry.name.to_string(), MAX_SHORT_CHARS - 9),
                    hex::encode(&subject[..4])
                )
                .parse()?;
            }
            let row = displays::put(connection, row, &entry)?;
            connection
                .prepare_cached("UPDATE displays SET is_rekeying = ? WHERE display = ?")?
                .execute(params![is_rekeying, row])?;
            (Some(entry.channel), clashes)
        }
        RecordContent::Removed(channel) => connection
            .execute("DELETE FROM displays WHERE display = ?", [row])
            .map(|_| (Some(channel), false))?,
        RecordContent::Invite(invite) => invites::merge(connection, &invite).map(|()| (None, false))?,
        RecordContent::Superseded => (None, false),
    })
}
