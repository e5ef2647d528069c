//! Answering questions from the records.

use beckon_proto::api::{JoinCursor, JoinRecord, MAX_PAGE, MessageStatus, Presence, Reply};
use beckon_proto::{Channel, MessageId, Timestamp};
use beckon_sys::store::Json;
use rusqlite::{Connection, OptionalExtension, Result, Row, params};

use super::runs::Run;
use crate::delivery::Position;

pub struct Reader<'a>(pub &'a Connection);

impl Reader<'_> {
    pub fn status(&self, ids: &[MessageId]) -> Result<Vec<MessageStatus>> {
        let snapshot = self.0.unchecked_transaction()?;
        let status = |(run, index): (Run, usize)| run.entries()?[index].status(run.first + index as Position);
        ids.iter()
            .filter_map(|&id| Run::with_id(&snapshot, id).transpose())
            .map(|found| status(found?))
            .collect()
    }

    /// Completes `known`, the core's view of each channel, with what is on record.
    pub fn presence(
        &self,
        channels: &[Channel],
        known: Vec<Option<Presence>>,
    ) -> Result<Vec<Option<Presence>>> {
        let snapshot = self.0.unchecked_transaction()?;
        channels
            .iter()
            .zip(known)
            .map(|(channel, known)| Reader(&snapshot).presence_of(channel, known))
            .collect()
    }

    pub(super) fn presence_of(&self, channel: &Channel, known: Option<Presence>) -> Result<Option<Presence>> {
        let mut select =
            self.0.prepare_cached("SELECT presence, last_end, name FROM displays WHERE channel = ?")?;
        let (recorded, last_end, name): (Option<Json<Presence>>, Option<String>, _) =
            select.query_row([channel.as_str()], |row| row.try_into()).optional()?.unwrap_or_default();
        let presence = match (known, recorded) {
            (Some(known), _) => Presence { last_end: known.last_end.clone().or(last_end), ..known },
            (None, Some(Json(stale))) if stale.online => Presence {
                online: false,
                last_end: Some("the relay stopped without warning".into()),
                ..stale
            },
            (None, Some(Json(offline))) => offline,
            (None, None) => return Ok(None),
        };
        Ok(Some(Presence { name, ..presence }))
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
