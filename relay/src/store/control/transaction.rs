//! The control tables' part of a commit.

use beckon_proto::Timestamp;
use beckon_proto::api::Refusal;
use rusqlite::{Connection, Result};

use super::change::ControlChange;
use crate::store::effects::CommitEffects;
use crate::store::reader::Reader;
use crate::store::rows::MAX_ROWS;

/// The outer error fails the whole commit. The inner one refuses one request, which then has changed nothing.
pub type Decision<T = ()> = Result<Result<T, Refusal>>;

/// It exists only inside a transaction, and reads what that has written so far.
pub struct Control<'a> {
    pub(super) connection: &'a Connection,
    pub(super) now: Timestamp,
    pub(super) effects: &'a mut CommitEffects,
    running_time: i64,
    changes: Vec<ControlChange>,
}

impl<'a> Control<'a> {
    pub(in crate::store) fn new(
        connection: &'a Connection,
        now: Timestamp,
        running_time: i64,
        effects: &'a mut CommitEffects,
    ) -> Self {
        Self { connection, now, effects, running_time, changes: Vec::new() }
    }

    pub(in crate::store) fn into_changes(self) -> Vec<ControlChange> {
        self.changes
    }

    pub fn reader(&self) -> Reader<'a> {
        Reader(self.connection)
    }

    /// Writes something, to show that writing works.
    pub fn probe(&mut self) -> Decision {
        self.apply(ControlChange::Probe).map(Ok)
    }

    pub(in crate::store) fn apply(&mut self, change: ControlChange) -> Result<()> {
        change.apply(self.connection, self.running_time)?;
        self.changes.push(change);
        Ok(())
    }

    /// For a request that can be refused only after some of it has been written.
    pub(super) fn all_or_nothing(&mut self, write: impl FnOnce(&mut Self) -> Decision) -> Decision {
        let earlier_changes = self.changes.len();
        self.connection.execute_batch("SAVEPOINT request")?;
        let decision = write(self)?;
        if decision.is_err() {
            self.connection.execute_batch("ROLLBACK TO request")?;
            self.changes.truncate(earlier_changes);
        }
        self.connection.execute_batch("RELEASE request")?;
        Ok(decision)
    }

    /// Refuses if the query `count` gives more rows than a table may have.
    pub(super) fn check_room(&self, count: &str) -> Decision {
        let rows: Option<i64> = self.connection.query_row(count, [], |row| row.get(0))?;
        if rows > Some(MAX_ROWS) {
            return Ok(Err(Refusal::unavailable(format_args!("the relay holds {MAX_ROWS} such records"))));
        }
        Ok(Ok(()))
    }
}
