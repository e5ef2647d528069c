//! Committing the core's records.

use beckon_host::store::Json;
use beckon_proto::{State, Timestamp, Transport};
use rusqlite::{Connection, Result, params};

use super::{Journal, state_code};
use crate::delivery::{Accepted, Detail, LateResult, Position, Progress, Records, Sighting};

impl Journal {
    /// Returns once all of the records are synced to disk, or none of them is stored.
    pub fn commit(&mut self, records: &mut Records) -> Result<()> {
        let transaction = self.connection.transaction()?;
        insert_messages(&transaction, &records.accepted)?;
        update_messages(&transaction, &mut records.progress, records.at)?;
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
        transaction.commit()?;
        if let Some(last) = records.accepted.last() {
            self.next_position = last.position + 1;
        }
        Ok(())
    }
}

/// The reason, exit status and output.
fn columns(detail: &Detail) -> (Option<&str>, Option<i32>, Option<&str>) {
    match detail {
        Detail::None => (None, None, None),
        Detail::Reason(reason) => (Some(reason), None, None),
        Detail::Reported(outcome) => {
            (outcome.reason.as_deref(), outcome.exit_status, outcome.output.as_deref())
        }
    }
}

fn insert_messages(connection: &Connection, accepted: &[Accepted]) -> Result<()> {
    let mut insert_message = connection.prepare_cached(
        "INSERT INTO messages VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, 0, ?8, ?11, NULL, NULL)",
    )?;
    let mut insert_body = connection.prepare_cached("INSERT INTO bodies VALUES (?, ?, ?)")?;
    for message in accepted {
        insert_message.execute(params![
            message.position,
            message.id.0,
            message.channel.as_str(),
            message.transport == Transport::WebSocket,
            message.qos.level(),
            message.harmless,
            message.body.size() as u32,
            message.accepted.0,
            message.expires.0,
            state_code(message.progress.state),
            columns(&message.progress.detail).0,
        ])?;
        insert_body.execute(params![message.position, message.body.key, message.body.message])?;
    }
    Ok(())
}

/// Neighbours mostly move together, so each run of them takes one statement.
fn update_messages(
    connection: &Connection,
    changes: &mut [(Position, Progress)],
    at: Timestamp,
) -> Result<()> {
    let mut update = connection.prepare_cached(
        "UPDATE messages SET state = ?, final = ?, updated = ?, reason = ?, exit_status = ?, output = ?
         WHERE position BETWEEN ? AND ?",
    )?;
    let mut delete_bodies = connection.prepare_cached("DELETE FROM bodies WHERE position BETWEEN ? AND ?")?;
    changes.sort_unstable_by_key(|&(position, _)| position);
    for run in changes.chunk_by(|one, next| one.0 + 1 == next.0 && one.1 == next.1) {
        let ((first, progress), (last, _)) = (&run[0], &run[run.len() - 1]);
        let (reason, exit_status, output) = columns(&progress.detail);
        let state = state_code(progress.state);
        update.execute(params![state, progress.is_final, at.0, reason, exit_status, output, first, last])?;
        if progress.is_final {
            delete_bodies.execute([first, last])?;
        }
    }
    Ok(())
}

/// `expired` and `cancelled` are guesses too if the outbox was restored from a backup.
fn replace_guess(connection: &Connection, late: &LateResult, at: Timestamp) -> Result<()> {
    let LateResult { id, channel, outcome } = late;
    let replaced = connection
        .prepare_cached(
            "UPDATE messages SET state = ?, updated = ?, reason = ?, exit_status = ?, output = ?
             WHERE id = ? AND channel = ? AND state IN (?, ?, ?)",
        )?
        .execute(params![
            state_code(outcome.state.into()),
            at.0,
            outcome.reason,
            outcome.exit_status,
            outcome.output,
            id.0,
            channel.as_str(),
            state_code(State::Unconfirmed),
            state_code(State::Expired),
            state_code(State::Cancelled),
        ])?;
    if replaced > 0 {
        tracing::info!(id = %id.short(), channel = %channel.short(), state = %State::from(outcome.state), "late result");
    }
    Ok(())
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
