//! Committing the core's records.

use std::borrow::Cow;

use beckon_proto::{MessageId, State, Timestamp};
use rusqlite::{Connection, Result, params};

use super::blocks::{self, BLOCK_MESSAGES};
use super::runs::{self, Bodies, Entry, Run, pack};
use super::sends::Tallies;
use super::{Change, Store, displays};
use crate::delivery::{Accepted, LateResult, Position, Progress, Records, position_in};
use crate::inquiry::{Event, Happening, News};

/// Room for a run's entries, which saves growing the buffer.
const ENTRIES_BYTES: usize = 2560;
/// What a finished message may take outside its run: in `blocks`, in `ids`, and in `sends` if it began one.
const SUMMARY_BYTES: u32 = 3;
const ID_BYTES: u32 = 44;
const SEND_BYTES: u32 = 140;

impl Store {
    /// Returns once all of the records are synced to disk, or none of them is stored.
    pub fn commit(&mut self, records: &mut Records) -> Result<News> {
        let running_time = self.running_time();
        let transaction = self.connection.transaction()?;
        let (tallies, news) = Default::default();
        let mut writer = Writer { connection: &transaction, at: records.at, tallies, news };
        writer.insert_messages(&records.accepted, running_time)?;
        writer.update_messages(&mut records.progress)?;
        records.late_results.iter().try_for_each(|result| writer.replace_guess(result))?;
        let Writer { tallies, mut news, .. } = writer;
        tallies.store(&transaction, records.at)?;
        displays::record(&transaction, records, &mut news)?;
        let next_position = records.accepted.last().map_or(self.next_position, |last| last.position + 1);
        let filled = self.next_position / BLOCK_MESSAGES..next_position / BLOCK_MESSAGES;
        filled.clone().try_for_each(|block| blocks::summarise(&transaction, block))?;
        transaction.commit()?;
        self.next_position = next_position;
        if !filled.is_empty() {
            self.sweep.begin();
        }
        self.note(&Change::Commit(Cow::Borrowed(records)));
        Ok(news)
    }
}

struct Writer<'a> {
    connection: &'a Connection,
    at: Timestamp,
    tallies: Tallies,
    news: News,
}

impl Writer<'_> {
    fn insert_messages(&mut self, accepted: &[Accepted], running_time: i64) -> Result<()> {
        self.news.accepted = accepted.len() as u64;
        for run in accepted.chunk_by(runs::may_share_a_run) {
            let mut entries = Vec::with_capacity(run.len());
            for message in run {
                let entry = Entry::new(
                    message,
                    self.tallies.key_for(self.connection, message.into(), &mut self.news)?,
                );
                self.tallies.count(&entry, message.position, 1);
                entries.push(entry);
            }
            let bodies: Bodies<'_> =
                run.iter().map(|message| (&*message.body.key, &*message.body.message)).collect();
            let body_bytes = run.iter().map(|message| message.body.size() + 8).sum();
            self.connection.prepare_cached("INSERT INTO pending VALUES (?, ?, ?)")?.execute(params![
                run[0].position,
                pack(&entries, ENTRIES_BYTES),
                pack(&bodies, body_bytes)
            ])?;
        }
        for message in accepted.iter().filter(|message| position_in(message.id) != message.position) {
            // A copy that replays a cluster's log may remember an id that its original had forgotten.
            self.connection
                .prepare_cached("INSERT OR REPLACE INTO ids VALUES (?, ?, ?)")?
                .execute(params![message.id.0, message.position, running_time])?;
        }
        Ok(())
    }

    fn update_messages(&mut self, changes: &mut [(Position, Progress)]) -> Result<()> {
        changes.sort_unstable_by_key(|&(position, _)| position);
        let mut changes = &*changes;
        while let Some(&(position, _)) = changes.first() {
            let run = (self.connection)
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
                self.advance(&mut entries[(position - run.first) as usize], *position, progress)?;
            }
            self.write_run(run.first, &entries)?;
        }
        Ok(())
    }

    fn advance<'a>(
        &mut self,
        entry: &mut Entry<'a>,
        position: Position,
        progress: &'a Progress,
    ) -> Result<()> {
        let has_arrived = |entry: &Entry<'_>| match entry.state {
            State::Sent => entry.is_final,
            state => matches!(state, State::Received | State::Done | State::Failed | State::Rejected),
        };
        let had_arrived = has_arrived(entry);
        self.tallies.count(entry, position, -1);
        entry.advance(progress, self.at);
        self.tallies.count(entry, position, 1);
        if has_arrived(entry) && !had_arrived {
            self.news.delays_ms.push(self.at.since(entry.accepted).as_millis() as u32);
        }
        if progress.is_withdrawn {
            let statement = match progress.is_final {
                true => "DELETE FROM withdrawn WHERE position = ?",
                false => "INSERT OR IGNORE INTO withdrawn VALUES (?)",
            };
            self.connection.prepare_cached(statement)?.execute([position])?;
        }
        if entry.is_final {
            let kind = Happening::Outcome {
                id: MessageId(entry.id),
                state: entry.state,
                reason: entry.reason.map(Into::into),
            };
            self.news.events.push(Event { at: self.at, channel: Some(entry.channel()?), name: None, kind });
        }
        Ok(())
    }

    /// `expired` and `cancelled` are guesses too if the outbox was restored from a backup.
    fn replace_guess(&mut self, LateResult { id, channel, progress }: &LateResult) -> Result<()> {
        let Some((run, index)) = Run::with_id(self.connection, *id)? else { return Ok(()) };
        let mut entries = run.entries()?;
        let entry = &mut entries[index];
        if entry.channel != channel.as_str()
            || !matches!(entry.state, State::Unconfirmed | State::Expired | State::Cancelled)
        {
            return Ok(());
        }
        tracing::info!(id = %id.short(), channel = %channel.short(), state = %progress.state, "late result");
        self.advance(entry, run.first + index as Position, progress)?;
        self.write_run(run.first, &entries)
    }

    fn write_run(&self, first: Position, entries: &[Entry<'_>]) -> Result<()> {
        if entries.iter().all(|entry| entry.is_final) {
            self.connection.prepare_cached("DELETE FROM pending WHERE first = ?")?.execute([first])?;
            write_history(self.connection, first, entries, self.at)
        } else {
            write_pending(self.connection, first, entries)
        }
    }
}

pub(super) fn write_history(
    connection: &Connection,
    first: Position,
    entries: &[Entry<'_>],
    at: Timestamp,
) -> Result<()> {
    let (mut updated, mut index_bytes) = (at, 0);
    for (position, entry) in (first..).zip(entries) {
        index_bytes += SUMMARY_BYTES;
        if entry.send(position) == Some(position) {
            index_bytes += SEND_BYTES;
        }
        if entry.has_chosen_id(position) {
            index_bytes += ID_BYTES;
            // A sender that submits again at the timeout can then still read the outcome.
            updated = updated.max(entry.expires());
        }
    }
    let states = runs::state_bits(entries.iter().map(|entry| entry.state));
    connection
        .prepare_cached(
            "INSERT INTO history VALUES (?1, ?2, ?3, ?4, ?5)
             ON CONFLICT DO UPDATE SET updated = ?2, states = ?3, entries = ?4, index_bytes = ?5",
        )?
        .execute(params![first, updated.0, states, pack(&entries, ENTRIES_BYTES), index_bytes])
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
