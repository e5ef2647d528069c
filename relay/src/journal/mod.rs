//! The relay's records, in SQLite.

mod admission;
mod blocks;
mod history;
mod reader;
mod retention;
mod write;

use std::path::{Path, PathBuf};

use beckon_host::store::{self, Format, Parsed};
use beckon_proto::{Body, Channel, MessageId, Qos, State, Timestamp, Transport};
use rusqlite::{Connection, Error, OptionalExtension, Result, Row};

pub use reader::Reader;
pub use retention::Retention;

use crate::delivery::{Position, Restored};

pub const FORMAT: Format = Format {
    name: "the relay's outbox",
    application_id: 0x4243_4b52,
    migrations: &[include_str!("v1.sql")],
    // Beyond this the check would delay a restart, and damage is found where it is read.
    checked_bytes: 64 << 20,
};

pub fn path_in(data_dir: &Path) -> PathBuf {
    data_dir.join("outbox.db")
}

/// The one connection that writes.
pub struct Journal {
    connection: Connection,
    /// The first block that has no summary yet.
    next_block: i64,
    /// Above every position that was ever stored.
    next_position: Position,
    sweep: retention::Sweep,
}

impl Journal {
    pub fn new(connection: Connection) -> Result<Self> {
        connection.set_prepared_statement_cache_capacity(64);
        // A damaged file must be left as it is. A clean stop switches this off again.
        store::keep_log_on_close(&connection, true)?;
        let (last_block, last_position): (Option<i64>, Option<Position>) = connection.query_row(
            "SELECT (SELECT max(block) FROM blocks), (SELECT max(position) FROM messages)",
            [],
            |row| row.try_into(),
        )?;
        let next_block = last_block.map_or(0, |block| block + 1);
        let next_position = (last_position.unwrap_or(0) + 1).max(*blocks::span(next_block).start());
        Ok(Self { connection, next_block, next_position, sweep: retention::Sweep::default() })
    }

    /// After a clean stop, the main file alone holds everything.
    pub fn close(self) -> Result<()> {
        store::keep_log_on_close(&self.connection, false)?;
        self.connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")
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
        let mut statement = self.connection.prepare(
            "SELECT position, id, channel, websocket, qos, harmless, accepted, expires, size, state
             FROM bodies CROSS JOIN messages USING (position) ORDER BY bodies.position",
        )?;
        let mut rows = statement.query([])?;
        while let Some(row) = rows.next()? {
            visit(Restored {
                position: row.get(0)?,
                id: MessageId(row.get(1)?),
                channel: row.get::<_, Parsed<_>>(2)?.0,
                transport: if row.get(3)? { Transport::WebSocket } else { Transport::ZeroMq },
                qos: qos_at(row, 4)?,
                harmless: row.get(5)?,
                accepted: Timestamp(row.get(6)?),
                expires: Timestamp(row.get(7)?),
                size: row.get(8)?,
                state: state_at(row, 9)?,
            });
        }
        Ok(())
    }

    pub fn body(&self, position: Position) -> Result<Body> {
        self.connection
            .prepare_cached("SELECT key, message FROM bodies WHERE position = ?")?
            .query_row([position], |row| Ok(Body { key: row.get(0)?, message: row.get(1)? }))
    }

    /// For each id, the channel of the message that has it.
    pub fn channels_of(&self, ids: impl Iterator<Item = Option<MessageId>>) -> Result<Vec<Option<Channel>>> {
        // One transaction, so that the lookups share one lock. It takes none until the first.
        let transaction = self.connection.unchecked_transaction()?;
        let mut lookup = transaction.prepare_cached("SELECT channel FROM messages WHERE id = ?")?;
        ids.map(|id| match id {
            Some(id) => lookup.query_row([id.0], |row| Ok(row.get::<_, Parsed<_>>(0)?.0)).optional(),
            None => Ok(None),
        })
        .collect()
    }

    /// When the relay last gave up on a message for this agent.
    pub fn missed(&self, channel: &Channel) -> Result<Option<Timestamp>> {
        self.connection
            .prepare_cached("SELECT missed FROM displays WHERE channel = ? AND missed IS NOT NULL")?
            .query_row([channel.as_str()], |row| row.get(0).map(Timestamp))
            .optional()
    }
}

/// The number under which a state is stored. These are part of the format.
fn state_code(state: State) -> u8 {
    match state {
        State::Queued => 0,
        State::Sent => 1,
        State::Received => 2,
        State::Done => 3,
        State::Failed => 4,
        State::Rejected => 5,
        State::Expired => 6,
        State::Cancelled => 7,
        State::Unconfirmed => 8,
    }
}

fn state_at(row: &Row<'_>, column: usize) -> Result<State> {
    let code: u8 = row.get(column)?;
    let state = State::ALL.into_iter().find(|&state| state_code(state) == code);
    state.ok_or(Error::IntegralValueOutOfRange(column, code.into()))
}

fn qos_at(row: &Row<'_>, column: usize) -> Result<Qos> {
    let level: i64 = row.get(column)?;
    level.try_into().map_err(|_| Error::IntegralValueOutOfRange(column, level))
}
