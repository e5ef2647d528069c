//! Forgetting the past, in steps short enough to run between commits.

use std::time::Duration;

use beckon_proto::{MessageId, Now, Timestamp};
use rusqlite::{OptionalExtension, Result, params};

use super::Journal;
use super::blocks::{self, BLOCK_MESSAGES};
use super::runs::Run;
use crate::delivery::{Position, position_in};

const SWEEP_EVERY: Duration = Duration::from_mins(10);
/// For displays that were not seen and invites that lapsed: their owner may be slow to ask.
const KEEP_IDLE: Duration = Duration::from_hours(365 * 24);

/// How much history is kept. Messages that are not final always are.
#[derive(Clone, Copy, Debug)]
pub struct Retention {
    pub age: Duration,
    pub bytes: u64,
    /// Kept in memory, for those who watch.
    pub events: usize,
}

impl Default for Retention {
    fn default() -> Self {
        Self { age: Duration::from_hours(7 * 24), bytes: 2 << 30, events: 1 << 16 }
    }
}

#[derive(Default)]
pub(super) struct Sweep {
    /// Where a sweep that is under way has got to.
    cursor: Option<Position>,
    next_at: Duration,
}

impl Sweep {
    pub fn begin(&mut self) {
        self.cursor.get_or_insert(0);
    }
}

impl Journal {
    /// The uptime at which [`Self::tidy`] has work.
    pub fn tidy_at(&self) -> Duration {
        if self.sweep.cursor.is_some() { Duration::ZERO } else { self.sweep.next_at }
    }

    /// Does one step. `backlog_bytes` of the file are waiting bodies, and do not count as history.
    pub fn tidy(&mut self, retention: Retention, backlog_bytes: u64, now: Now) -> Result<()> {
        if self.sweep.next_at <= now.uptime {
            self.sweep.next_at = now.uptime + retention.age.min(SWEEP_EVERY);
            self.sweep.begin();
            self.forget_idle(now.wall)?;
        }
        if let Some(cursor) = self.sweep.cursor {
            let too_large = self.used_bytes()?.saturating_sub(backlog_bytes) > retention.bytes;
            let cutoff = if too_large { Timestamp(i64::MAX) } else { now.wall - retention.age };
            self.sweep.cursor = self.sweep_block(cursor, cutoff)?;
        }
        Ok(())
    }

    fn used_bytes(&self) -> Result<u64> {
        self.connection
            .prepare_cached(
                "SELECT (page_count - freelist_count) * page_size
                 FROM pragma_page_count, pragma_freelist_count, pragma_page_size",
            )?
            .query_row([], |row| row.get(0).map(i64::unsigned_abs))
    }

    /// Deletes what became final before `cutoff` in the next block, and returns where to go on.
    fn sweep_block(&mut self, cursor: Position, cutoff: Timestamp) -> Result<Option<Position>> {
        let mut select = self
            .connection
            .prepare_cached("SELECT first, entries FROM history WHERE first >= ? ORDER BY first LIMIT 1")?;
        let Some(oldest) = select.query_row([cursor], Run::read).optional()? else { return Ok(None) };
        if oldest.entries()?.iter().all(|entry| entry.accepted >= cutoff) {
            return Ok(None);
        }
        let block = oldest.first / BLOCK_MESSAGES;
        let (first, last) = blocks::span(block).into_inner();
        let transaction = self.connection.unchecked_transaction()?;
        let delete =
            "DELETE FROM history WHERE first BETWEEN ? AND ? AND updated < ? RETURNING first, entries";
        let deleted: Vec<_> = transaction
            .prepare_cached(delete)?
            .query_map([first, last, cutoff.0], Run::read)?
            .collect::<Result<_>>()?;
        for run in deleted {
            for (position, entry) in (run.first..).zip(run.entries()?) {
                if position_in(MessageId(entry.id)) != position {
                    transaction
                        .prepare_cached("DELETE FROM ids WHERE id = ? AND position = ?")?
                        .execute(params![entry.id, position])?;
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
                "DELETE FROM blocks WHERE block = ?1 AND ?1 < ?2 - 1
                 AND NOT EXISTS (SELECT 1 FROM history WHERE first BETWEEN ?3 AND ?4)
                 AND NOT EXISTS (SELECT 1 FROM pending WHERE first BETWEEN ?3 AND ?4)",
            )?
            .execute([block, self.next_position / BLOCK_MESSAGES, first, last])?;
        transaction.commit()?;
        Ok(Some(last + 1))
    }

    fn forget_idle(&mut self, now: Timestamp) -> Result<()> {
        let idle_since = (now - KEEP_IDLE).0;
        let transaction = self.connection.transaction()?;
        transaction.execute("DELETE FROM websocket_keys WHERE expires <= ?", params![now.0])?;
        transaction.execute("DELETE FROM invites WHERE expires < ?", params![idle_since])?;
        transaction
            .execute("DELETE FROM displays WHERE updated < ? AND name IS NULL", params![idle_since])?;
        transaction.commit()
    }
}
