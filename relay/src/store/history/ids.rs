//! The ids that senders choose. Each is known until its message's timeout, whatever becomes of the history.
//!
//! That time is judged by running time, which counts only while a relay has the outbox open. It can be
//! slow, and so keep an id too long, but no step of the wall clock can make it fast.

use beckon_proto::{Channel, MessageId};
use rusqlite::{Connection, OptionalExtension, Result, params};

use crate::delivery::{IdStatus, Position};
use crate::store::reader::Reader;
use crate::store::rows::{PackedMessage, PackedRow, Totals};

const FORGOTTEN_IN_A_STEP: usize = 4096;

fn channel_crc(channel: &str) -> u32 {
    crc32fast::hash(channel.as_bytes())
}

impl Reader<'_> {
    /// One for each message, of which `ids` has any id and the channel.
    pub fn id_statuses<'m>(
        self,
        ids: impl ExactSizeIterator<Item = (Option<MessageId>, &'m Channel)> + Clone,
        max_remembered: i64,
    ) -> Result<Vec<IdStatus>> {
        if ids.clone().all(|(id, _)| id.is_none()) {
            return Ok(vec![IdStatus::New; ids.len()]);
        }
        let snapshot = self.0.unchecked_transaction()?;
        let remembered = Totals::read(&snapshot)?.remembered_ids;
        let status = |(id, channel): (Option<MessageId>, &Channel)| {
            let Some(id) = id else { return Ok(IdStatus::New) };
            let channel = channel.as_str();
            let is_same_channel = match PackedRow::with_id(&snapshot, id)? {
                Some((row, index)) => Some(row.messages()?[index].channel == channel),
                None if remembered == 0 => None,
                None => remembered_channel(&snapshot, id)?.map(|crc| crc == channel_crc(channel)),
            };
            Ok(match is_same_channel {
                Some(true) => IdStatus::Repeat,
                Some(false) => IdStatus::OfAnotherChannel,
                None if remembered >= max_remembered => IdStatus::NoRoom,
                None => IdStatus::New,
            })
        };
        ids.map(status).collect()
    }
}

fn remembered_channel(connection: &Connection, id: MessageId) -> Result<Option<u32>> {
    let mut select = connection.prepare_cached("SELECT channel_crc FROM remembered_ids WHERE id = ?")?;
    select.query_row([id.0], |row| row.get(0)).optional()
}

pub fn insert(connection: &Connection, id: MessageId, position: Position, running_time: i64) -> Result<()> {
    // A copy that replays a cluster's log may remember an id that its original had forgotten.
    let mut insert = connection.prepare_cached("INSERT OR REPLACE INTO ids VALUES (?, ?, ?)")?;
    insert.execute(params![id.0, position, running_time])?;
    Ok(())
}

/// For a message that is leaving the history. Its id is remembered if its timeout has not passed.
pub fn retire(
    connection: &Connection,
    message: &PackedMessage<'_>,
    position: Position,
    running_time: i64,
) -> Result<()> {
    let mut delete =
        connection.prepare_cached("DELETE FROM ids WHERE id = ? AND position = ? RETURNING accepted")?;
    let accepted: Option<i64> =
        delete.query_row(params![message.id, position], |row| row.get(0)).optional()?;
    let Some(accepted) = accepted else { return Ok(()) };
    let until = accepted + message.expires().ahead_of_ms(message.accepted());
    if until > running_time {
        let mut upsert = connection.prepare_cached(
            "INSERT INTO remembered_ids VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET channel_crc = ?2, until = ?3",
        )?;
        upsert.execute(params![message.id, channel_crc(message.channel), until])?;
    }
    Ok(())
}

/// Forgets some of the ids and claims whose time is over, and returns whether there may be more.
pub fn forget_timed_out(connection: &Connection, running_time: i64) -> Result<bool> {
    let mut has_more = false;
    for (table, key) in [("remembered_ids", "id"), ("key_claims", "send")] {
        let delete = format!(
            "DELETE FROM {table} WHERE {key} IN (SELECT {key} FROM {table} WHERE until <= ? LIMIT {FORGOTTEN_IN_A_STEP})"
        );
        let deleted = connection.prepare_cached(&delete)?.execute([running_time])?;
        has_more |= deleted == FORGOTTEN_IN_A_STEP;
    }
    Ok(has_more)
}

/// What is not stored is counted again after a restart, which only keeps ids for longer.
pub fn store_running_time(connection: &Connection, running_time: i64) -> Result<()> {
    connection.execute("UPDATE totals SET running_time = ?1 WHERE running_time < ?1", [running_time])?;
    Ok(())
}
