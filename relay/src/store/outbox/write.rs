//! Writing what the core has decided about messages.

use beckon_proto::{MessageId, State, Timestamp};
use rusqlite::{Connection, Result, params};

use crate::delivery::{Accepted, LateResult, Position, Progress, Records, position_in};
use crate::store::effects::{CommitEffects, FinishedMessage};
use crate::store::format::{damage, pack, unpack};
use crate::store::history::sends::SendUpdates;
use crate::store::history::{finished, ids, uptime};
use crate::store::rows::{PackedBodies, PackedMessage, PackedRow, may_share_a_row};

/// What the lengths of a body's two strings may take when packed.
const LENGTH_BYTES: usize = 8;

/// Call it within a transaction.
pub fn write(
    connection: &Connection,
    records: &mut Records,
    running_time: i64,
    effects: &mut CommitEffects,
) -> Result<()> {
    effects.accepted = records.accepted.len() as u64;
    records.progress.sort_unstable_by_key(|&(position, _)| position);
    let mut writer = MessageWriter { connection, at: records.at, sends: SendUpdates::default(), effects };
    for neighbours in records.accepted.chunk_by(may_share_a_row) {
        writer.insert(neighbours)?;
    }
    for message in &records.accepted {
        if position_in(message.id) != message.position {
            ids::insert(connection, message.id, message.position, running_time)?;
        }
    }
    let mut progress = records.progress.as_slice();
    while !progress.is_empty() {
        progress = writer.update_row(progress)?;
    }
    for result in &records.late_results {
        writer.replace_guess(result)?;
    }
    writer.sends.write(connection, records.at)
}

pub fn insert_row(
    connection: &Connection,
    first: Position,
    messages: &[PackedMessage<'_>],
    bodies: &PackedBodies<'_>,
) -> Result<()> {
    let body_bytes = bodies.iter().map(|(key, message)| key.len() + message.len() + LENGTH_BYTES).sum();
    let mut insert = connection.prepare_cached("INSERT INTO pending VALUES (?, ?, ?)")?;
    insert.execute(params![first, pack(&messages, PackedMessage::ROW_CAPACITY), pack(bodies, body_bytes)])?;
    Ok(())
}

struct MessageWriter<'a> {
    connection: &'a Connection,
    at: Timestamp,
    sends: SendUpdates,
    effects: &'a mut CommitEffects,
}

impl MessageWriter<'_> {
    fn insert(&mut self, neighbours: &[Accepted]) -> Result<()> {
        let mut messages = Vec::with_capacity(neighbours.len());
        let mut bodies = PackedBodies::with_capacity(neighbours.len());
        for accepted in neighbours {
            let send = self.sends.key_for(self.connection, accepted.into(), self.effects)?;
            let message = PackedMessage::new(accepted, send);
            self.sends.count(&message, accepted.position, 1);
            self.note_if_finished(&message)?;
            messages.push(message);
            bodies.push((&accepted.body.key, &accepted.body.message));
        }
        let first = neighbours[0].position;
        if messages.iter().all(|message| message.is_final) {
            return finished::write(self.connection, first, &messages, self.at);
        }
        insert_row(self.connection, first, &messages, &bodies)
    }

    /// Applies the changes that belong to the same row as the first, and returns the rest.
    fn update_row<'c>(&mut self, changes: &'c [(Position, Progress)]) -> Result<&'c [(Position, Progress)]> {
        let select = "SELECT first, entries FROM pending WHERE first <= ? ORDER BY first DESC LIMIT 1";
        let row = self.connection.prepare_cached(select)?.query_row([changes[0].0], PackedRow::read)?;
        let mut messages = row.messages()?;
        let end = row.first + messages.len() as Position;
        let (ours, rest) = changes.split_at(changes.partition_point(|&(position, _)| position < end));
        if ours.is_empty() {
            return Err(damage("a waiting message is missing"));
        }
        for (position, progress) in ours {
            self.advance(&mut messages[(position - row.first) as usize], *position, progress)?;
        }
        self.write_row(row.first, &messages)?;
        Ok(rest)
    }

    fn advance<'m>(
        &mut self,
        message: &mut PackedMessage<'m>,
        position: Position,
        progress: &'m Progress,
    ) -> Result<()> {
        let was_confirmed = is_confirmed(message);
        self.sends.count(message, position, -1);
        message.advance(progress, self.at);
        self.sends.count(message, position, 1);
        if is_confirmed(message) && !was_confirmed {
            self.effects.delays_ms.push(self.at.since(message.accepted()).as_millis() as u32);
        }
        if progress.is_withdrawn {
            let statement = if progress.is_final {
                "DELETE FROM withdrawn WHERE position = ?"
            } else {
                "INSERT OR IGNORE INTO withdrawn VALUES (?)"
            };
            self.connection.prepare_cached(statement)?.execute([position])?;
        }
        self.note_if_finished(message)
    }

    fn note_if_finished(&mut self, message: &PackedMessage<'_>) -> Result<()> {
        if message.is_final && message.state().is_problem() {
            uptime::count_failures(self.connection, message.channel, message.accepted(), 1)?;
        }
        if message.is_final {
            self.effects.finished.push(FinishedMessage {
                id: MessageId(message.id),
                channel: message.channel()?,
                state: message.state(),
                reason: message.reason.map(Into::into),
            });
        }
        Ok(())
    }

    /// `expired` and `cancelled` are guesses too if the outbox was restored from a backup.
    fn replace_guess(&mut self, LateResult { id, channel, progress }: &LateResult) -> Result<()> {
        let Some((row, index)) = PackedRow::with_id(self.connection, *id)? else { return Ok(()) };
        let mut messages = row.messages()?;
        let message = &mut messages[index];
        let is_guess = matches!(message.state(), State::Unconfirmed | State::Expired | State::Cancelled);
        let is_repeat = message.state() == progress.state && message.reason == progress.detail.reason_text();
        if message.channel != channel.as_str() || !is_guess || is_repeat {
            return Ok(());
        }
        if message.state().is_problem() {
            uptime::count_failures(self.connection, message.channel, message.accepted(), -1)?;
        }
        tracing::info!(id = %id.short(), channel = %channel.short(), state = %progress.state, "late result");
        self.advance(message, row.first + index as Position, progress)?;
        self.write_row(row.first, &messages)
    }

    fn write_row(&self, first: Position, messages: &[PackedMessage<'_>]) -> Result<()> {
        if messages.iter().all(|message| message.is_final) {
            self.connection.prepare_cached("DELETE FROM pending WHERE first = ?")?.execute([first])?;
            return finished::write(self.connection, first, messages, self.at);
        }
        let mut select = self.connection.prepare_cached("SELECT bodies FROM pending WHERE first = ?")?;
        let bodies =
            select.query_row([first], |row| without_finished(row.get_ref(0)?.as_blob()?, messages))?;
        let mut update =
            self.connection.prepare_cached("UPDATE pending SET entries = ?, bodies = ? WHERE first = ?")?;
        update.execute(params![pack(&messages, PackedMessage::ROW_CAPACITY), bodies, first])?;
        Ok(())
    }
}

/// Whether the display is known to have got it.
fn is_confirmed(message: &PackedMessage<'_>) -> bool {
    match message.state() {
        State::Sent => message.is_final,
        State::Received | State::Done | State::Failed | State::Rejected => true,
        State::Queued | State::Expired | State::Cancelled | State::Unconfirmed | State::Replaced => false,
    }
}

/// A row's packed bodies, with those of its final messages emptied.
fn without_finished(packed: &[u8], messages: &[PackedMessage<'_>]) -> Result<Vec<u8>> {
    let mut bodies: PackedBodies<'_> = unpack(packed)?;
    for (body, message) in bodies.iter_mut().zip(messages) {
        if message.is_final {
            *body = ("", "");
        }
    }
    Ok(pack(&bodies, packed.len()))
}
