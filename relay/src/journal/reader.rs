//! Answering questions from the records.

use beckon_host::store::Json;
use beckon_proto::api::{JoinCursor, JoinRecord, MAX_PAGE, MessageStatus, Presence, Reply};
use beckon_proto::{Channel, MessageId, Timestamp};
use rusqlite::{Connection, OptionalExtension, Result, Row, params};

use super::{qos_at, state_at};

pub struct Reader<'a>(pub &'a Connection);

pub(super) const SELECT_STATUS: &str = "SELECT position, id, qos, state, final, accepted, updated, reason, exit_status, output, channel FROM messages";

pub(super) fn status_of(row: &Row<'_>) -> Result<MessageStatus> {
    Ok(MessageStatus {
        position: row.get(0)?,
        id: MessageId(row.get(1)?),
        channel: None,
        qos: qos_at(row, 2)?,
        state: state_at(row, 3)?,
        is_final: row.get(4)?,
        accepted: Timestamp(row.get(5)?),
        updated: Timestamp(row.get(6)?),
        reason: row.get(7)?,
        exit_status: row.get(8)?,
        output: row.get(9)?,
    })
}

impl Reader<'_> {
    pub fn status(&self, ids: &[MessageId]) -> Result<Vec<MessageStatus>> {
        let snapshot = self.0.unchecked_transaction()?;
        let mut select = snapshot.prepare_cached(&format!("{SELECT_STATUS} WHERE id = ?"))?;
        ids.iter().filter_map(|id| select.query_row([id.0], status_of).optional().transpose()).collect()
    }

    /// Completes `online`, the core's view of each channel, with what is on record.
    pub fn presence(
        &self,
        channels: &[Channel],
        online: Vec<Option<Presence>>,
    ) -> Result<Vec<Option<Presence>>> {
        let snapshot = self.0.unchecked_transaction()?;
        let mut select = snapshot.prepare_cached(
            "SELECT presence, last_end FROM displays WHERE channel = ? AND presence NOT NULL",
        )?;
        let complete = |(channel, online): (&Channel, Option<Presence>)| {
            let recorded: Option<(Json<Presence>, Option<String>)> =
                select.query_row([channel.as_str()], |row| row.try_into()).optional()?;
            Ok(match (online, recorded) {
                (Some(online), Some((_, last_end))) => Some(Presence { last_end, ..online }),
                (None, Some((Json(stale), _))) if stale.online => {
                    let last_end = Some("the relay stopped without warning".into());
                    Some(Presence { online: false, last_end, ..stale })
                }
                (None, Some((Json(offline), _))) => Some(offline),
                (online, None) => online,
            })
        };
        channels.iter().zip(online).map(complete).collect()
    }

    /// One page of the joins after each cursor.
    pub fn joins(&self, cursors: &[JoinCursor], now: Timestamp) -> Result<Reply> {
        let snapshot = self.0.unchecked_transaction()?;
        let mut select = snapshot.prepare_cached(
            "SELECT serial, request FROM joins WHERE invite = ? AND serial > ? ORDER BY serial LIMIT ?",
        )?;
        let mut is_closed = snapshot
            .prepare_cached("SELECT 1 FROM invites WHERE key = ? AND (uses_left = 0 OR expires <= ?)")?;
        let (mut joins, mut closed) = (Vec::new(), Vec::new());
        for cursor in cursors {
            let room = MAX_PAGE - joins.len() as u32;
            let read =
                |row: &Row<'_>| Ok(JoinRecord { serial: row.get(0)?, join: row.get::<_, Json<_>>(1)?.0 });
            for record in select.query_map(params![cursor.key.0, cursor.after, room], read)? {
                joins.push(record?);
            }
            if joins.len() == MAX_PAGE as usize {
                break;
            }
            if is_closed.exists(params![cursor.key.0, now.0])? {
                closed.push(cursor.key);
            }
        }
        Ok(Reply::Joins { joins, closed })
    }
}
