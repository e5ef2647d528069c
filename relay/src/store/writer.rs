//! The one connection that writes.

use std::time::Duration;

use beckon_proto::Now;
use beckon_sys::store::keep_log_on_close;
use rusqlite::{Connection, Result};

use super::control::{Control, ControlChange};
use super::effects::CommitEffects;
use super::history::skip_index::{self, BLOCK_MESSAGES};
use super::history::{Retention, Upkeep, ids, presence, runs};
use super::log::{v1, v2};
use super::outbox;
use super::reader::Reader;
use super::rows::{PackedRow, Totals};
use super::webhooks::note_outcomes;
use crate::delivery::{Position, Records};

/// How long a stop waits for queries before it leaves the write-ahead log as it is.
const READERS_GRACE: Duration = Duration::from_millis(200);

/// Every write but upkeep goes through [`Self::commit`], which waits for the disk. So a store belongs to a
/// thread that serves no socket.
pub struct Store {
    pub(super) connection: Connection,
    /// Above every position that was ever stored.
    pub(super) next_position: Position,
    /// The running time at which it was opened.
    pub(super) opened_at: i64,
    uptime: Duration,
    upkeep: Upkeep,
    keeps_log: bool,
}

impl Store {
    pub fn new(connection: Connection) -> Result<Self> {
        connection.set_prepared_statement_cache_capacity(80);
        // Under load most bodies are gone before a checkpoint would copy them, or the cache drop them.
        connection.execute_batch("PRAGMA cache_size = -24000; PRAGMA wal_autocheckpoint = 6000")?;
        // A damaged file must be left as it is. A clean stop switches this off again.
        keep_log_on_close(&connection, true)?;
        let totals = Totals::read(&connection)?;
        let next_position =
            end_of_rows(&connection)?.max(skip_index::end(&connection)?).max(totals.next_position);
        Ok(Self {
            connection,
            next_position,
            opened_at: totals.running_time,
            uptime: Duration::ZERO,
            upkeep: Upkeep::default(),
            keeps_log: false,
        })
    }

    /// Has an empty store number its messages from `first`, which is the start of a block.
    pub fn begin_at(&mut self, first: Position) -> Result<()> {
        if self.next_position < first {
            skip_index::summarise(&self.connection, first / BLOCK_MESSAGES - 1)?;
            self.next_position = first;
        }
        Ok(())
    }

    /// From now on, each commit's effects have its entry for a cluster's log.
    pub fn keep_log(&mut self) {
        self.keeps_log = true;
    }

    pub fn next_position(&self) -> Position {
        self.next_position
    }

    /// For reads on the writer's own thread.
    pub fn reader(&self) -> Reader<'_> {
        Reader(&self.connection)
    }

    /// Call it before each commit, and before upkeep.
    pub fn set_uptime(&mut self, uptime: Duration) {
        self.uptime = uptime;
    }

    /// The milliseconds for which relays have had this outbox open.
    pub(super) fn running_time(&self) -> i64 {
        self.opened_at + self.uptime.as_millis() as i64
    }

    /// Returns once the records and all that `write_control` does are synced to disk, or none of it is stored.
    pub fn commit(
        &mut self,
        records: &mut Records,
        write_control: impl FnOnce(&mut Control<'_>) -> Result<()>,
    ) -> Result<CommitEffects> {
        let running_time = self.running_time();
        let mut effects = CommitEffects::default();
        let transaction = self.connection.transaction()?;

        let mut control = Control::new(&transaction, records.at, running_time, &mut effects);
        write_control(&mut control)?;
        let control_changes = control.into_changes();
        runs::note_commit(&transaction, records.at)?;
        outbox::write(&transaction, records, running_time, &mut effects)?;
        presence::record(&transaction, records, &mut effects)?;
        note_outcomes(&transaction, &effects.finished, records.at)?;
        let next_position = records.accepted.last().map_or(self.next_position, |last| last.position + 1);
        let filled_blocks = self.next_position / BLOCK_MESSAGES..next_position / BLOCK_MESSAGES;
        for block in filled_blocks.clone() {
            skip_index::summarise(&transaction, block)?;
        }
        if let Err(error) = transaction.commit() {
            // On a disk that is failing, this fails too, but its write is all that is needed.
            drop(self.overwrite_failed_commit());
            return Err(error);
        }

        self.next_position = next_position;
        if !filled_blocks.is_empty() {
            self.upkeep.begin_sweep();
        }
        if self.keeps_log {
            effects.log_entry = v2::encode(records, control_changes);
        }
        Ok(effects)
    }

    /// A commit whose sync failed is still whole in the write-ahead log, and SQLite would recover it after a crash,
    /// although its senders were refused. The next commit is written in its place, so this makes an empty one.
    fn overwrite_failed_commit(&self) -> Result<()> {
        let version: i64 = self.connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
        self.connection.pragma_update(None, "user_version", version)
    }

    /// Makes the commit that another store logged.
    pub fn replay(&mut self, entry: &[u8]) -> Result<()> {
        if let [v2::VERSION, packed @ ..] = entry {
            let (mut records, mut changes) = v2::decode(packed)?;
            changes.retain(|change| !matches!(change, ControlChange::Probe));
            self.commit(&mut records, |control| {
                changes.into_iter().try_for_each(|change| control.apply(change))
            })?;
            return Ok(());
        }
        for mut line in v1::decode(entry)? {
            self.commit(&mut line.take_records(), |control| line.write_control(control))?;
        }
        Ok(())
    }

    /// The uptime at which [`Self::do_upkeep`] has work.
    pub fn upkeep_due_at(&self) -> Duration {
        self.upkeep.due_at()
    }

    /// Does one step of forgetting. It is no part of a commit, since it must work when the disk is too full for one.
    pub fn do_upkeep(&mut self, retention: Retention, now: Now) -> Result<()> {
        let running_time = self.running_time();
        self.upkeep.step(&self.connection, retention, now, running_time, self.next_position)
    }

    /// Has the next steps of upkeep hold the history against its limits.
    pub fn begin_sweep(&mut self) {
        self.upkeep.begin_sweep();
    }

    /// After a clean stop, the main file alone holds everything, unless a long query is still reading the log.
    pub fn close(&self) -> Result<()> {
        // A full disk must not spoil a clean stop.
        drop(ids::store_running_time(&self.connection, self.running_time()));
        keep_log_on_close(&self.connection, false)?;
        self.connection.busy_timeout(READERS_GRACE)?;
        self.connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")
    }

    pub fn into_connection(self) -> Connection {
        self.connection
    }
}

/// The position after the last message that has a row.
fn end_of_rows(connection: &Connection) -> Result<Position> {
    let select = "SELECT max(coalesce((SELECT max(first) FROM pending), 0), coalesce((SELECT max(first) FROM history), 0))";
    let last_row = connection.query_row(select, [], |row| row.get(0))?;
    PackedRow::near(connection, last_row)?.map_or(Ok(1), |row| row.end())
}

#[cfg(test)]
mod tests {
    use beckon_proto::Timestamp;
    use beckon_proto::api::{Label, SharedRecord, Tag};
    use serde_json::json;

    use super::*;
    use crate::store::format::FORMAT;

    fn empty_store() -> Store {
        Store::new(FORMAT.open_in_memory().unwrap()).unwrap()
    }

    #[test]
    fn a_refused_request_leaves_nothing_in_the_store_or_in_its_log() {
        let (mut original, mut copy) = (empty_store(), empty_store());
        original.keep_log();
        let label = |channel: &str| {
            [Label { channel: channel.parse().unwrap(), name: channel.parse().ok(), groups: None }]
        };
        let record = [SharedRecord { key: Tag([2; 16]), sealed: "sealed".into() }];
        let (fleet, namespace) = (Tag([0; 16]), Tag([1; 16]));
        let effects = original.commit(&mut Records::default(), |control| {
            control.share(fleet, namespace, &record, &label("kept"))?.unwrap();
            control.reader().0.execute_batch("UPDATE totals SET shared_bytes = 1 << 40")?;
            control.share(fleet, namespace, &[], &label("refused"))?.unwrap_err();
            Ok(())
        });
        copy.replay(&effects.unwrap().log_entry).unwrap();
        for store in [original, copy] {
            assert_eq!(store.reader().name_of("kept").unwrap().unwrap(), "kept");
            assert_eq!(store.reader().name_of("refused").unwrap(), None);
            assert_eq!(store.reader().shared(namespace, 0).unwrap().records, record);
        }
    }

    #[test]
    fn control_requests_in_a_log_of_format_one_are_replayed() {
        use sha2::Digest;
        let (fleet, invite) = ("01".repeat(16), "02".repeat(32));
        let share = json!({"type": "share", "fleet": fleet, "book": fleet, "labels": [{"channel": "c", "name": "lobby"}],
            "records": [{"key": fleet, "sealed": "s"}]});
        let lines = [
            json!({"Key": [hex::encode(sha2::Sha256::digest("key")), 5]}),
            json!({"Invite": [{"key": invite, "fleet": fleet, "uses": 3, "valid_seconds": 60}, 5]}),
            json!("Probe"),
            json!({"Fleet": [share, 5]}),
            json!({"Fleet": [{"type": "revoke", "key": invite}, 6]}),
        ];
        let mut store = empty_store();
        store.replay(lines.map(|line| format!("{line}\n")).concat().as_bytes()).unwrap();

        let reader = store.reader();
        assert!(reader.knows_key("key", Timestamp(6)).unwrap());
        assert_eq!(reader.name_of("c").unwrap().unwrap(), "lobby");
        assert_eq!(reader.shared(Tag([1; 16]), 0).unwrap().born, 5000);
        let terms = reader.0.query_row("SELECT uses_left, expires FROM invites", [], |row| row.try_into());
        assert_eq!(terms, Ok((0, 60_005)));
    }
}
