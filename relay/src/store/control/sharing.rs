//! What a fleet's homes share through the relay: sealed records, each in a namespace, and displays' names.

use beckon_proto::api::{Label, MAX_PAGE, Refusal, SharedPage, SharedRecord, Tag};
use beckon_proto::to_json;
use rusqlite::{Connection, OptionalExtension, Result, params};

use super::change::ControlChange;
use super::transaction::{Control, Decision};
use crate::store::reader::Reader;
use crate::store::rows::Totals;

const MAX_RECORD_BYTES: usize = 64 * 1024;
const MAX_SHARED_BYTES: i64 = 4 << 30;
/// A page ends with the record that takes it past this.
const PAGE_BYTES: usize = 2 << 20;

impl Control<'_> {
    pub fn share(
        &mut self,
        fleet: Tag,
        namespace: Tag,
        records: &[SharedRecord],
        labels: &[Label],
    ) -> Decision {
        if records.iter().any(|record| record.sealed.len() > MAX_RECORD_BYTES) {
            return Ok(Err(Refusal::invalid(format_args!("a record is over {MAX_RECORD_BYTES} bytes"))));
        }
        let group_bytes =
            |label: &Label| label.groups.iter().flatten().map(|group| group.as_str().len()).sum::<usize>();
        if labels.iter().any(|label| group_bytes(label) > MAX_RECORD_BYTES) {
            return Ok(Err(Refusal::invalid(format_args!(
                "a display's groups are over {MAX_RECORD_BYTES} bytes"
            ))));
        }
        self.all_or_nothing(|control| {
            for label in labels {
                control.set_name(fleet, label)?;
            }
            if !records.is_empty() {
                control.replace_records(namespace, records)?;
            }
            if Totals::read(control.connection)?.shared_bytes > MAX_SHARED_BYTES {
                return Ok(Err(Refusal::unavailable("the relay holds 4 GiB of such records")));
            }
            // No record is ever deleted, so the last rowid is a quick count.
            control
                .check_room("SELECT max(displays, coalesce((SELECT max(rowid) FROM shared), 0)) FROM totals")
        })
    }

    fn set_name(&mut self, fleet: Tag, Label { channel, name, groups }: &Label) -> Result<()> {
        self.apply(ControlChange::SetName {
            channel: channel.as_str().into(),
            fleet: fleet.0,
            name: name.as_ref().map(|name| name.as_str().into()),
            groups: groups.as_ref().map(to_json),
            at: self.now.0,
        })
    }

    fn replace_records(&mut self, namespace: Tag, records: &[SharedRecord]) -> Result<()> {
        let next_serial = last_serial(self.connection, namespace)? + 1;
        // The time keeps serials rising even if the outbox is restored from a backup.
        let first_serial = next_serial.max(self.now.0.saturating_mul(1000));
        let records = records.iter().map(|record| (record.key.0, record.sealed.clone())).collect();
        self.apply(ControlChange::Share { namespace: namespace.0, first_serial, records })
    }
}

fn last_serial(connection: &Connection, namespace: Tag) -> Result<i64> {
    let mut select =
        connection.prepare_cached("SELECT coalesce(max(serial), 0) FROM shared WHERE book = ?")?;
    select.query_row([namespace.0], |row| row.get(0))
}

impl Reader<'_> {
    /// One page of the records that have changed since the serial `after`.
    pub fn shared(self, namespace: Tag, after: i64) -> Result<SharedPage> {
        let snapshot = self.0.unchecked_transaction()?;
        let born =
            snapshot.query_row("SELECT born FROM books WHERE book = ?", [namespace.0], |row| row.get(0));
        let mut page = SharedPage {
            records: Vec::new(),
            through: after,
            latest: last_serial(&snapshot, namespace)?,
            born: born.optional()?.unwrap_or(0),
        };
        let mut select = snapshot.prepare_cached(
            "SELECT serial, key, sealed FROM shared WHERE book = ? AND serial > ? ORDER BY serial LIMIT ?",
        )?;
        let mut bytes = 0;
        for row in select.query_map(params![namespace.0, after, MAX_PAGE], |row| row.try_into())? {
            let (serial, key, sealed): (_, _, String) = row?;
            bytes += sealed.len();
            page.through = serial;
            page.records.push(SharedRecord { key: Tag(key), sealed });
            if bytes > PAGE_BYTES {
                break;
            }
        }
        Ok(page)
    }
}
