//! The files that agents return.

use std::time::Duration;

use beckon_proto::returned_file::FilePart;
use beckon_proto::{Channel, MessageId};
use rusqlite::{OptionalExtension, Result, params};

use super::change::ControlChange;
use super::transaction::Control;
use crate::store::reader::Reader;
use crate::store::rows::PackedRow;

/// A file makes way for a newer one only once its sender has had this long to fetch it.
const LEAST_KEPT: Duration = Duration::from_mins(10);
const PARTS_PER_READ: u32 = 32;

impl Control<'_> {
    /// Returns how many bytes of the file are stored, or why it is refused. All files together stay within
    /// `max_bytes`.
    pub fn add_file_part(
        &mut self,
        channel: &Channel,
        part: FilePart,
        max_bytes: u64,
    ) -> Result<Result<u32, &'static str>> {
        let FilePart { id, size, offset, data } = part;
        if offset == 0 {
            if !self.reader().is_addressed_to(id, channel)? {
                return Ok(Err("the relay has no record of the message"));
            }
            self.apply(ControlChange::DeleteFile { message: id.0 })?;
            if u64::from(size) > max_bytes || !self.make_room_for_file(max_bytes - u64::from(size))? {
                return Ok(Err("the relay has no room for more files"));
            }
        } else {
            let (known_size, stored) = self.reader().file_progress(channel, id)?.unwrap_or_default();
            if (known_size, stored) != (size, offset) {
                return Ok(Ok(stored));
            }
        }
        let stored = offset + data.len() as u32;
        let channel = channel.as_str().into();
        self.apply(ControlChange::AddFilePart {
            channel,
            message: id.0,
            size,
            offset,
            data,
            at: self.now.0,
        })?;
        Ok(Ok(stored))
    }

    /// Returns whether the others now take no more than `max_bytes`.
    fn make_room_for_file(&mut self, max_bytes: u64) -> Result<bool> {
        let connection = self.connection;
        let mut total = connection.prepare_cached("SELECT file_bytes FROM totals")?;
        let mut oldest = connection
            .prepare_cached("SELECT message FROM files WHERE updated < ? ORDER BY updated LIMIT 1")?;
        while total.query_row([], |row| row.get(0).map(i64::unsigned_abs))? > max_bytes {
            let found = oldest.query_row([(self.now - LEAST_KEPT).0], |row| row.get(0)).optional()?;
            let Some(message) = found else { return Ok(false) };
            self.apply(ControlChange::DeleteFile { message })?;
        }
        Ok(true)
    }
}

impl Reader<'_> {
    fn is_addressed_to(self, id: MessageId, channel: &Channel) -> Result<bool> {
        let Some((row, index)) = PackedRow::with_id(self.0, id)? else { return Ok(false) };
        Ok(row.messages()?[index].channel == channel.as_str())
    }

    /// Its size, and how much of it is stored.
    fn file_progress(self, channel: &Channel, id: MessageId) -> Result<Option<(u32, u32)>> {
        let mut select =
            self.0.prepare_cached("SELECT size, stored FROM files WHERE message = ? AND channel = ?")?;
        select.query_row(params![id.0, channel.as_str()], |row| row.try_into()).optional()
    }

    /// Nothing, unless the whole file is stored. `offset` is 0, or where an earlier read ended.
    pub fn file_part(self, channel: &Channel, id: MessageId, offset: u32) -> Result<Option<FilePart>> {
        let whole = self.file_progress(channel, id)?.filter(|(size, stored)| size == stored);
        let Some((size, _)) = whole else { return Ok(None) };
        let mut select = self.0.prepare_cached(
            "SELECT data FROM file_parts WHERE message = ? AND start >= ? ORDER BY start LIMIT ?",
        )?;
        let parts = select.query_map(params![id.0, offset, PARTS_PER_READ], |row| row.get(0))?;
        let data = parts.collect::<Result<Vec<Vec<u8>>>>()?.concat();
        Ok(Some(FilePart { id, size, offset, data }))
    }
}
