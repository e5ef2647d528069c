//! The relay's records, in SQLite.

mod admission;
mod blocks;
mod changes;
mod displays;
mod fleet;
mod history;
mod ids;
mod reader;
mod retention;
mod runs;
mod sends;
mod split;
mod totals;
mod write;

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::time::Duration;

use beckon_proto::Body;
use beckon_sys::store::{self, Format};
use foldhash::HashSet;
use rusqlite::{Connection, Result};

pub use reader::Reader;
pub use retention::Retention;

use crate::delivery::{Position, Restored};
use changes::Change;
use runs::{Bodies, Run};
use totals::Totals;

pub const FORMAT: Format = Format {
    name: "the relay's outbox",
    application_id: 0x4243_4b52,
    migrations: &[include_str!("v1.sql"), include_str!("v2.sql")],
    // Beyond this the check would delay a restart, and damage is found where it is read.
    checked_bytes: 64 << 20,
};

pub fn path_in(data_dir: &Path) -> PathBuf {
    data_dir.join("outbox.db")
}

/// The one connection that writes.
pub struct Store {
    connection: Connection,
    /// Above every position that was ever stored.
    next_position: Position,
    /// The running time at which it was opened.
    opened_at: i64,
    uptime: Duration,
    sweep: retention::Sweep,
    changes: RefCell<Option<Vec<u8>>>,
}

impl Store {
    pub fn new(connection: Connection) -> Result<Self> {
        connection.set_prepared_statement_cache_capacity(64);
        // Under load most bodies are gone before a checkpoint would copy them, or the cache drop them.
        connection.execute_batch("PRAGMA cache_size = -24000; PRAGMA wal_autocheckpoint = 6000")?;
        // A damaged file must be left as it is. A clean stop switches this off again.
        store::keep_log_on_close(&connection, true)?;
        let (next_block, last_run) = connection.query_row(
            "SELECT (SELECT coalesce(max(block) + 1, 0) FROM blocks),
                    max(coalesce((SELECT max(first) FROM pending), 0), coalesce((SELECT max(first) FROM history), 0))",
            [],
            |row| row.try_into(),
        )?;
        let after_last = Run::near(&connection, last_run)?.map_or(Ok(1), |run| run.end())?;
        let totals = Totals::read(&connection)?;
        let next_position = after_last.max(*blocks::span(next_block).start()).max(totals.next_position);
        Ok(Self {
            opened_at: totals.running_time,
            uptime: Duration::ZERO,
            connection,
            next_position,
            sweep: retention::Sweep::default(),
            changes: RefCell::default(),
        })
    }

    /// After a clean stop, the main file alone holds everything.
    pub fn close(&self) -> Result<()> {
        // A full disk must not spoil a clean stop.
        drop(self.store_running_time());
        store::keep_log_on_close(&self.connection, false)?;
        self.connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")
    }

    /// Commits as much as a few dozen messages would.
    pub fn probe(&self) -> Result<()> {
        self.connection.execute("INSERT OR REPLACE INTO probe VALUES (1, randomblob(16384))", [])?;
        self.note(&Change::Probe);
        Ok(())
    }

    pub fn into_connection(self) -> Connection {
        self.connection
    }

    pub fn next_position(&self) -> Position {
        self.next_position
    }

    /// For reads on the writer's own thread.
    pub fn reader(&self) -> Reader<'_> {
        Reader(&self.connection)
    }

    /// Visits every message that is not final, oldest first.
    pub fn unfinished(&self, mut visit: impl FnMut(Restored)) -> Result<()> {
        let withdrawn = self.withdrawn()?;
        for run in self
            .connection
            .prepare("SELECT first, entries FROM pending ORDER BY first")?
            .query_map([], Run::read)?
        {
            let run = run?;
            for (position, entry) in (run.first..).zip(run.entries()?).filter(|(_, entry)| !entry.is_final) {
                visit(Restored { is_withdrawn: withdrawn.contains(&position), ..entry.restored(position)? });
            }
        }
        Ok(())
    }

    fn withdrawn(&self) -> Result<HashSet<Position>> {
        self.connection.prepare("SELECT position FROM withdrawn")?.query_map([], |row| row.get(0))?.collect()
    }

    pub fn body(&self, position: Position) -> Result<Body> {
        let select = "SELECT first, bodies FROM pending WHERE first <= ? ORDER BY first DESC LIMIT 1";
        self.connection.prepare_cached(select)?.query_row([position], |row| {
            let bodies: Bodies<'_> = runs::unpack(row.get_ref(1)?.as_blob()?)?;
            let body = bodies.get((position - row.get::<_, Position>(0)?) as usize);
            body.map(|&(key, message)| Body { key: key.into(), message: message.into() })
                .ok_or_else(|| runs::damage("a body is missing"))
        })
    }
}
