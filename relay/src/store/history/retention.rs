//! Forgetting the past, in steps short enough to run between commits.

use std::time::Duration;

use beckon_proto::{Now, Timestamp};
use beckon_sys::space;
use rusqlite::{Connection, OptionalExtension, Result};

use super::ids;
use super::skip_index::{self, BLOCK_MESSAGES};
use crate::delivery::Position;
use crate::store::reader::Reader;
use crate::store::rows::{PackedRow, Totals};

const SWEEP_EVERY: Duration = Duration::from_mins(10);
/// For ids and files whose time is over, and for free pages.
const TRIM_EVERY: Duration = Duration::from_secs(5);
/// For displays that were not seen and invites that lapsed: their owner may be slow to ask.
const KEEP_IDLE: Duration = Duration::from_hours(365 * 24);
/// This is also what ends the backlog of a webhook that is no longer configured.
const KEEP_WEBHOOK_MESSAGES: Duration = Duration::from_hours(30 * 24);

/// How much history is kept. Messages that are not final always are.
#[derive(Clone, Copy, Debug)]
pub struct Retention {
    pub age: Duration,
    pub bytes: u64,
    /// How many senders' ids may outlast their history before new ones are refused.
    pub ids: i64,
}

impl Default for Retention {
    fn default() -> Self {
        Self { age: Duration::from_hours(7 * 24), bytes: 2 << 30, ids: 10_000_000 }
    }
}

/// When each kind of forgetting is next due, in uptime.
#[derive(Default)]
pub struct Upkeep {
    /// Where a sweep of the history has got to, while one is under way.
    sweep_cursor: Option<Position>,
    sweep_at: Duration,
    trim_at: Duration,
}

impl Upkeep {
    pub fn begin_sweep(&mut self) {
        self.sweep_cursor.get_or_insert(0);
    }

    pub fn due_at(&self) -> Duration {
        if self.sweep_cursor.is_some() { Duration::ZERO } else { self.sweep_at.min(self.trim_at) }
    }

    pub fn step(
        &mut self,
        connection: &Connection,
        retention: Retention,
        now: Now,
        running_time: i64,
        next_position: Position,
    ) -> Result<()> {
        if self.sweep_at <= now.uptime {
            self.sweep_at = now.uptime + retention.age.min(SWEEP_EVERY);
            self.begin_sweep();
            forget_idle(connection, retention, now.wall, running_time)?;
        }
        if let Some(cursor) = self.sweep_cursor {
            let is_too_large = Reader(connection).history_bytes()? > retention.bytes;
            let cutoff = if is_too_large { Timestamp(i64::MAX) } else { now.wall - retention.age };
            let block = block_to_sweep(connection, cursor, cutoff)?;
            if let Some(block) = block {
                sweep_block(connection, block, cutoff, running_time, next_position)?;
            }
            self.sweep_cursor = block.map(|block| *skip_index::span(block + 1).start());
        }
        if self.trim_at <= now.uptime {
            let has_more = ids::forget_timed_out(connection, running_time)?
                || forget_a_file(connection, now.wall - retention.age)?
                || space::give_back(connection)?;
            self.trim_at = if has_more { now.uptime } else { now.uptime + TRIM_EVERY };
        }
        Ok(())
    }
}

impl Reader<'_> {
    pub fn history_bytes(self) -> Result<u64> {
        Ok(Totals::read(self.0)?.history_bytes.unsigned_abs())
    }
}

/// The block of the first row from `cursor` on, if that row has a message from before `cutoff`.
fn block_to_sweep(connection: &Connection, cursor: Position, cutoff: Timestamp) -> Result<Option<i64>> {
    let mut select = connection
        .prepare_cached("SELECT first, entries FROM history WHERE first >= ? ORDER BY first LIMIT 1")?;
    let Some(oldest) = select.query_row([cursor], PackedRow::read).optional()? else { return Ok(None) };
    let is_old = oldest.messages()?.iter().any(|message| message.accepted() < cutoff);
    Ok(is_old.then_some(oldest.first / BLOCK_MESSAGES))
}

/// Deletes what became final before `cutoff` in this block, and what only that kept alive.
fn sweep_block(
    connection: &Connection,
    block: i64,
    cutoff: Timestamp,
    running_time: i64,
    next_position: Position,
) -> Result<()> {
    let (first, last) = skip_index::span(block).into_inner();
    let transaction = connection.unchecked_transaction()?;
    let deleted: Vec<_> = transaction
        .prepare_cached(
            "DELETE FROM history WHERE first BETWEEN ? AND ? AND updated < ? RETURNING first, entries",
        )?
        .query_map([first, last, cutoff.0], PackedRow::read)?
        .collect::<Result<_>>()?;
    if !deleted.is_empty() {
        transaction.prepare_cached("UPDATE totals SET next_position = ?")?.execute([next_position])?;
    }
    for row in deleted {
        for (position, message) in (row.first..).zip(row.messages()?) {
            if message.has_chosen_id(position) {
                ids::retire(&transaction, &message, position, running_time)?;
            }
        }
    }
    transaction
        .prepare_cached(
            "DELETE FROM sends WHERE first <= ?1 AND last <= ?1 AND updated < ?2
             AND NOT EXISTS (SELECT 1 FROM pending WHERE first BETWEEN sends.first - 31 AND last)
             AND NOT EXISTS (SELECT 1 FROM history WHERE first BETWEEN sends.first AND last)",
        )?
        .execute([last, cutoff.0])?;
    // The newest summary stays: it shows how far positions have got.
    transaction
        .prepare_cached(
            "DELETE FROM blocks WHERE block <= ?1 AND block < ?2 - 1
             AND NOT EXISTS (SELECT 1 FROM history WHERE first BETWEEN block * ?3 AND (block + 1) * ?3 - 1)
             AND NOT EXISTS (SELECT 1 FROM pending WHERE first BETWEEN block * ?3 AND (block + 1) * ?3 - 1)",
        )?
        .execute([block, next_position / BLOCK_MESSAGES, BLOCK_MESSAGES])?;
    transaction.commit()
}

/// Returns whether there was one from before `cutoff`.
fn forget_a_file(connection: &Connection, cutoff: Timestamp) -> Result<bool> {
    let mut oldest = connection.prepare_cached("SELECT rowid FROM files WHERE updated < ? LIMIT 1")?;
    let Some(row) = oldest.query_row([cutoff.0], |row| row.get::<_, i64>(0)).optional()? else {
        return Ok(false);
    };
    connection.execute("DELETE FROM files WHERE rowid = ?", [row])?;
    Ok(true)
}

fn forget_idle(
    connection: &Connection,
    retention: Retention,
    now: Timestamp,
    running_time: i64,
) -> Result<()> {
    let idle_since = now - KEEP_IDLE;
    let transaction = connection.unchecked_transaction()?;
    ids::store_running_time(&transaction, running_time)?;
    transaction.execute("DELETE FROM websocket_keys WHERE expires <= ?", [now.0])?;
    super::uptime::forget_old(&transaction, now)?;
    let too_old = [(now - KEEP_WEBHOOK_MESSAGES).0];
    transaction.execute(
        "UPDATE webhooks SET dropped = dropped + (SELECT count(*) FROM webhook_messages AS old
            WHERE old.webhook = webhooks.webhook AND made < ?)",
        too_old,
    )?;
    transaction.execute("DELETE FROM webhook_messages WHERE made < ?", too_old)?;
    transaction.execute("DELETE FROM invites WHERE expires < ?", [idle_since.0])?;
    // A channel that was only ever sent to goes with its messages.
    transaction.execute(
        "DELETE FROM displays WHERE name IS NULL AND updated < iif(coalesce(presence, fleet, missed) IS NULL, ?, ?)",
        [(now - retention.age).0, idle_since.0],
    )?;
    transaction
        .execute("DELETE FROM act_times WHERE NOT EXISTS (SELECT 1 FROM sends WHERE id = send)", [])?;
    transaction.commit()
}
