//! Forgetting the past, in steps short enough to run between commits.

use std::time::Duration;

use beckon_proto::{Now, Timestamp};
use beckon_sys::space;
use rusqlite::{OptionalExtension, Result, params};

use super::Store;
use super::blocks::{self, BLOCK_MESSAGES};
use super::runs::Run;
use super::totals::Totals;
use crate::delivery::Position;

const SWEEP_EVERY: Duration = Duration::from_mins(10);
/// For ids whose time is over, and for free pages.
const TRIM_EVERY: Duration = Duration::from_secs(5);
/// For displays that were not seen and invites that lapsed: their owner may be slow to ask.
const KEEP_IDLE: Duration = Duration::from_hours(365 * 24);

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

#[derive(Default)]
pub(super) struct Sweep {
    /// Where a sweep that is under way has got to.
    cursor: Option<Position>,
    next_at: Duration,
    trim_at: Duration,
}

impl Sweep {
    pub fn begin(&mut self) {
        self.cursor.get_or_insert(0);
    }
}

impl Store {
    /// The uptime at which [`Self::tidy`] has work.
    pub fn tidy_at(&self) -> Duration {
        if self.sweep.cursor.is_some() { Duration::ZERO } else { self.sweep.next_at.min(self.sweep.trim_at) }
    }

    /// Does one step.
    pub fn tidy(&mut self, retention: Retention, now: Now) -> Result<()> {
        if self.sweep.next_at <= now.uptime {
            self.sweep.next_at = now.uptime + retention.age.min(SWEEP_EVERY);
            self.sweep.begin();
            self.forget_idle(now.wall)?;
        }
        if let Some(cursor) = self.sweep.cursor {
            let too_large = self.history_bytes()? > retention.bytes;
            let cutoff = if too_large { Timestamp(i64::MAX) } else { now.wall - retention.age };
            self.sweep.cursor = self.sweep_block(cursor, cutoff)?;
        }
        if self.sweep.trim_at <= now.uptime {
            let has_more = self.forget_timed_out_ids()? || space::give_back(&self.connection)?;
            self.sweep.trim_at = if has_more { now.uptime } else { now.uptime + TRIM_EVERY };
        }
        Ok(())
    }

    /// Has the next steps hold the history against its limits.
    pub fn sweep_now(&mut self) {
        self.sweep.begin();
    }

    pub fn history_bytes(&self) -> Result<u64> {
        Ok(Totals::read(&self.connection)?.history_bytes.unsigned_abs())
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
        if !deleted.is_empty() {
            transaction
                .prepare_cached("UPDATE totals SET next_position = ?")?
                .execute([self.next_position])?;
        }
        for run in deleted {
            for (position, entry) in (run.first..).zip(run.entries()?) {
                if entry.has_chosen_id(position) {
                    self.retire_id(&entry, position)?;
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
            .execute([block, self.next_position / BLOCK_MESSAGES, BLOCK_MESSAGES])?;
        transaction.commit()?;
        Ok(Some(last + 1))
    }

    fn forget_idle(&mut self, now: Timestamp) -> Result<()> {
        let idle_since = (now - KEEP_IDLE).0;
        let transaction = self.connection.unchecked_transaction()?;
        self.store_running_time()?;
        transaction.execute("DELETE FROM websocket_keys WHERE expires <= ?", params![now.0])?;
        transaction.execute("DELETE FROM invites WHERE expires < ?", params![idle_since])?;
        transaction
            .execute("DELETE FROM displays WHERE updated < ? AND name IS NULL", params![idle_since])?;
        transaction.commit()
    }
}
