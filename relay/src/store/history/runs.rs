//! Runs: each time that a relay has had this store.
//!
//! A relay that crashes records the end of no connection. Ending them all at the next start would delay it, so a
//! connection of an earlier run stays on record as open, and is read as having ended with that run.

use std::ops::Range;

use beckon_proto::Timestamp;
use rusqlite::{Connection, OptionalExtension, Result};

const RUNS_KEPT: i64 = 100_000;

pub fn current(connection: &Connection) -> Result<i64> {
    connection.prepare_cached("SELECT max(number) FROM runs")?.query_row([], |row| row.get(0))
}

pub fn begin(connection: &Connection) -> Result<()> {
    let number = current(connection)? + 1;
    connection.execute("INSERT INTO runs VALUES (?, 0, NULL)", [number])?;
    connection.execute("DELETE FROM runs WHERE number < ?", [number - RUNS_KEPT])?;
    Ok(())
}

pub fn note_commit(connection: &Connection, at: Timestamp) -> Result<()> {
    // Some lines of a log of format 1 have no time.
    let mut update = connection.prepare_cached(
        "UPDATE runs SET last_commit = ?1, first_commit = coalesce(first_commit, ?1)
         WHERE number = (SELECT max(number) FROM runs) AND ?1 > 0",
    )?;
    update.execute([at.0]).map(drop)
}

/// Nothing, if the run has been forgotten.
pub fn last_commit(connection: &Connection, run: i64) -> Result<Option<Timestamp>> {
    let mut select = connection.prepare_cached("SELECT last_commit FROM runs WHERE number = ?")?;
    select.query_row([run], |row| row.get(0).map(Timestamp)).optional()
}

/// When the present run began.
pub fn first_commit(connection: &Connection) -> Result<Option<Timestamp>> {
    let mut select =
        connection.prepare_cached("SELECT first_commit FROM runs ORDER BY number DESC LIMIT 1")?;
    select.query_row([], |row| Ok(row.get::<_, Option<_>>(0)?.map(Timestamp)))
}

/// The times at which a relay was running, from `start` on. The present run lasts until `now`.
pub fn spans(connection: &Connection, start: Timestamp, now: Timestamp) -> Result<Vec<Range<Timestamp>>> {
    let mut select = connection.prepare_cached(
        "SELECT first_commit, iif(number = (SELECT max(number) FROM runs), ?2, last_commit) AS until FROM runs
         WHERE first_commit NOT NULL AND until > ?1",
    )?;
    select.query_map([start.0, now.0], |row| Ok(Timestamp(row.get(0)?)..Timestamp(row.get(1)?)))?.collect()
}
