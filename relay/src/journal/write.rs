//! Committing the core's records.

use beckon_host::store::Json;
use beckon_proto::api::MessageStatus;
use beckon_proto::{Channel, MessageId, State, Timestamp};
use rusqlite::{Connection, Result, params};

use super::Journal;
use super::blocks::{self, BLOCK_MESSAGES};
use super::runs::{self, Bodies, Entry, Run, pack};
use crate::delivery::{Accepted, LateResult, Position, Progress, Records, Sighting, position_in};

impl Journal {
    /// Returns once all of the records are synced to disk, or none of them is stored.
    pub fn commit(&mut self, records: &mut Records) -> Result<()> {
        let transaction = self.connection.transaction()?;
        insert_messages(&transaction, &records.accepted)?;
        let failures = update_messages(&transaction, &mut records.progress, records.at)?;
        for result in &records.late_results {
            replace_guess(&transaction, result, records.at)?;
        }
        for sighting in &records.sightings {
            update_presence(&transaction, sighting, records.at)?;
        }
        for channel in &records.missed {
            transaction
                .prepare_cached(
                    "INSERT INTO displays (channel, updated, missed) VALUES (?1, ?2, ?2)
                     ON CONFLICT DO UPDATE SET updated = ?2, missed = ?2",
                )?
                .execute(params![channel.as_str(), records.at.0])?;
        }
        let next_position = records.accepted.last().map_or(self.next_position, |last| last.position + 1);
        let filled = self.next_position / BLOCK_MESSAGES..next_position / BLOCK_MESSAGES;
        filled.clone().try_for_each(|block| blocks::summarise(&transaction, block))?;
        transaction.commit()?;
        self.next_position = next_position;
        failures.into_iter().for_each(|(channel, status)| log_failure(&self.connection, &channel, status));
        if !filled.is_empty() {
            self.sweep.begin();
        }
        Ok(())
    }
}

/// Room for a run's entries, which saves growing the buffer.
const ENTRIES_BYTES: usize = 2560;

fn insert_messages(connection: &Connection, accepted: &[Accepted]) -> Result<()> {
    for run in accepted.chunk_by(runs::may_share_a_run) {
        let entries: Vec<_> = run.iter().map(Entry::new).collect();
        let bodies: Bodies<'_> =
            run.iter().map(|message| (&*message.body.key, &*message.body.message)).collect();
        let body_bytes = run.iter().map(|message| message.body.size() + 8).sum();
        connection.prepare_cached("INSERT INTO pending VALUES (?, ?, ?)")?.execute(params![
            run[0].position,
            pack(&entries, ENTRIES_BYTES),
            pack(&bodies, body_bytes)
        ])?;
    }
    for message in accepted.iter().filter(|message| position_in(message.id) != message.position) {
        connection
            .prepare_cached("INSERT INTO ids VALUES (?, ?)")?
            .execute(params![message.id.0, message.position])?;
    }
    Ok(())
}

/// Returns the messages that did not succeed.
fn update_messages(
    connection: &Connection,
    changes: &mut [(Position, Progress)],
    at: Timestamp,
) -> Result<Vec<(Channel, MessageStatus)>> {
    let mut failures = Vec::new();
    changes.sort_unstable_by_key(|&(position, _)| position);
    let mut changes = &*changes;
    while let Some(&(position, _)) = changes.first() {
        let run = connection
            .prepare_cached(
                "SELECT first, entries FROM pending WHERE first <= ? ORDER BY first DESC LIMIT 1",
            )?
            .query_row([position], Run::read)?;
        let mut entries = run.entries()?;
        let end = run.first + entries.len() as Position;
        let ours;
        (ours, changes) = changes.split_at(changes.partition_point(|&(position, _)| position < end));
        if ours.is_empty() {
            return Err(runs::damage("a waiting message is missing"));
        }
        for (position, progress) in ours {
            let entry = &mut entries[(position - run.first) as usize];
            entry.advance(progress, at);
            if progress.state.is_unsuccessful() {
                failures.push((entry.channel()?, entry.status(*position)?));
            }
        }
        if entries.iter().all(|entry| entry.is_final) {
            connection.prepare_cached("DELETE FROM pending WHERE first = ?")?.execute([run.first])?;
            write_history(connection, run.first, &entries, at)?;
        } else {
            write_pending(connection, run.first, &entries)?;
        }
    }
    Ok(failures)
}

/// Logged here and not in the core, since only the journal knows displays' names.
fn log_failure(
    connection: &Connection,
    channel: &Channel,
    MessageStatus { id, state, reason, .. }: MessageStatus,
) {
    let select = connection.prepare_cached("SELECT name FROM displays WHERE channel = ?");
    let name: Option<String> =
        select.and_then(|mut select| select.query_row([channel.as_str()], |row| row.get(0))).ok();
    tracing::info!(id = %id.short(), channel = %channel.short(), name, %state, reason, "did not succeed");
}

fn write_history(
    connection: &Connection,
    first: Position,
    entries: &[Entry<'_>],
    at: Timestamp,
) -> Result<()> {
    // A sender may submit again until the timeout, and its id must still be known then.
    let chosen =
        (first..).zip(entries).filter(|(position, entry)| position_in(MessageId(entry.id)) != *position);
    let at = chosen.map(|(_, entry)| entry.expires()).fold(at, Timestamp::max);
    let states = runs::state_bits(entries.iter().map(|entry| entry.state));
    connection
        .prepare_cached("INSERT OR REPLACE INTO history VALUES (?, ?, ?, ?)")?
        .execute(params![first, at.0, states, pack(&entries, ENTRIES_BYTES)])
        .map(drop)
}

/// Keeps the bodies of only the messages that are not final.
fn write_pending(connection: &Connection, first: Position, entries: &[Entry<'_>]) -> Result<()> {
    let kept = connection.prepare_cached("SELECT bodies FROM pending WHERE first = ?")?.query_row(
        [first],
        |row| {
            let packed = row.get_ref(0)?.as_blob()?;
            let keep = |(body, entry): (_, &Entry<'_>)| if entry.is_final { ("", "") } else { body };
            let kept: Bodies<'_> =
                runs::unpack::<Bodies<'_>>(packed)?.into_iter().zip(entries).map(keep).collect();
            Ok(pack(&kept, packed.len()))
        },
    )?;
    connection
        .prepare_cached("UPDATE pending SET entries = ?, bodies = ? WHERE first = ?")?
        .execute(params![pack(&entries, ENTRIES_BYTES), kept, first])
        .map(drop)
}

/// `expired` and `cancelled` are guesses too if the outbox was restored from a backup.
fn replace_guess(connection: &Connection, late: &LateResult, at: Timestamp) -> Result<()> {
    let LateResult { id, channel, progress } = late;
    let Some((run, index)) = Run::with_id(connection, *id)? else { return Ok(()) };
    let mut entries = run.entries()?;
    let entry = &mut entries[index];
    if entry.channel != channel.as_str()
        || !matches!(entry.state, State::Unconfirmed | State::Expired | State::Cancelled)
    {
        return Ok(());
    }
    tracing::info!(id = %id.short(), channel = %channel.short(), state = %progress.state, "late result");
    entry.advance(progress, at);
    match entries.iter().all(|entry| entry.is_final) {
        true => write_history(connection, run.first, &entries, at),
        false => write_pending(connection, run.first, &entries),
    }
}

fn update_presence(connection: &Connection, sighting: &Sighting, at: Timestamp) -> Result<()> {
    let statement = if sighting.vouched_for {
        "INSERT INTO displays (channel, updated, presence, last_end) VALUES (?1, ?2, ?3, ?4)
         ON CONFLICT DO UPDATE SET updated = ?2, presence = ?3, last_end = coalesce(?4, last_end)"
    } else {
        "UPDATE displays SET updated = ?2, presence = ?3, last_end = coalesce(?4, last_end) WHERE channel = ?1"
    };
    let Sighting { channel, presence, .. } = sighting;
    connection.prepare_cached(statement)?.execute(params![
        channel.as_str(),
        at.0,
        Json(presence),
        presence.last_end
    ])?;
    Ok(())
}
