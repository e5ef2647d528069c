//! Reading back the messages that are not final.

use beckon_proto::Body;
use foldhash::HashSet;
use rusqlite::Result;

use crate::delivery::{Position, Restored};
use crate::store::format::{damage, unpack};
use crate::store::reader::Reader;
use crate::store::rows::{PackedBodies, PackedRow};

impl Reader<'_> {
    /// Oldest first.
    pub fn visit_unfinished(self, mut visit: impl FnMut(Restored)) -> Result<()> {
        let withdrawn = self.withdrawn()?;
        let mut select = self.0.prepare("SELECT first, entries FROM pending ORDER BY first")?;
        for row in select.query_map([], PackedRow::read)? {
            let row = row?;
            for (position, message) in (row.first..).zip(row.messages()?) {
                if !message.is_final {
                    let is_withdrawn = withdrawn.contains(&position);
                    visit(Restored { is_withdrawn, ..message.restored(position)? });
                }
            }
        }
        Ok(())
    }

    pub(in crate::store) fn withdrawn(self) -> Result<HashSet<Position>> {
        self.0.prepare("SELECT position FROM withdrawn")?.query_map([], |row| row.get(0))?.collect()
    }

    pub fn body(self, position: Position) -> Result<Body> {
        let select = "SELECT first, bodies FROM pending WHERE first <= ? ORDER BY first DESC LIMIT 1";
        self.0.prepare_cached(select)?.query_row([position], |row| {
            let first: Position = row.get(0)?;
            let bodies: PackedBodies<'_> = unpack(row.get_ref(1)?.as_blob()?)?;
            let body = bodies.get((position - first) as usize);
            let &(key, message) = body.ok_or_else(|| damage("a body is missing"))?;
            Ok(Body { key: key.into(), message: message.into() })
        })
    }
}
