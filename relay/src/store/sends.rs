//! Sends: which messages belong together, and how many of them are in each state.

use beckon_proto::{Qos, SendId, Timestamp};
use beckon_sys::store::Json;
use foldhash::HashMap;
use rusqlite::{Connection, OptionalExtension, Result, Row, params};

use super::Reader;
use super::runs::{Entry, pack, unpack};
use crate::delivery::{Accepted, Position};
use crate::inquiry::{Event, Happening, Link, MessageSearch, News, Page, Send, SendKey, Tally};

const COLUMNS: &str = "id, label, CAST(qos AS TEXT), started, updated, states";

/// What a send needs to know of a message, in case it is the first.
#[derive(Clone, Copy)]
pub(super) struct Member<'a> {
    pub send: Option<SendId>,
    pub label: Option<&'a str>,
    pub qos: Qos,
    pub position: Position,
    pub accepted: Timestamp,
}

impl<'a> From<&'a Accepted> for Member<'a> {
    fn from(&Accepted { send, ref label, qos, position, accepted, .. }: &'a Accepted) -> Self {
        Self { send, label: label.as_ref().map(|label| label.as_str()), qos, position, accepted }
    }
}

/// What one commit does to the tallies, by each send's key.
#[derive(Default)]
pub(super) struct Tallies {
    keys: HashMap<SendId, Position>,
    changes: HashMap<Position, (Tally, Position)>,
}

impl Tallies {
    /// The key of the message's send, which is begun if it is new.
    pub fn key_for(
        &mut self,
        connection: &Connection,
        message: Member<'_>,
        news: &mut News,
    ) -> Result<Option<Position>> {
        let Some(send) = message.send else { return Ok(None) };
        if let Some(&key) = self.keys.get(&send) {
            return Ok(Some(key));
        }
        let key = match span(connection, send)? {
            Some((first, _)) => first,
            None => {
                let (label, at) = (message.label, message.accepted);
                connection
                    .prepare_cached("INSERT INTO sends VALUES (?1, ?1, ?2, ?3, ?4, ?5, ?4, ?6)")?
                    .execute(params![
                        message.position,
                        send.0,
                        label,
                        at.0,
                        message.qos.level(),
                        pack(&Tally::default(), 10)
                    ])?;
                let label = label.unwrap_or(message.qos.suggested_action()).into();
                news.events.push(Event {
                    at,
                    channel: None,
                    name: None,
                    kind: Happening::Send { send, label },
                });
                message.position
            }
        };
        self.keys.insert(send, key);
        Ok(Some(key))
    }

    /// Adds `change` to the count of the entry's present state.
    pub fn count(&mut self, entry: &Entry<'_>, position: Position, change: i64) {
        if let Some(key) = entry.send(position) {
            let (tally, last) = self.changes.entry(key).or_default();
            *tally.of(entry.state, entry.is_final) += change;
            *last = position.max(*last);
        }
    }

    pub fn store(self, connection: &Connection, at: Timestamp) -> Result<()> {
        for (key, (mut tally, last)) in self.changes {
            let mut select = connection.prepare_cached("SELECT states FROM sends WHERE first = ?")?;
            let Some(earlier) =
                select.query_row([key], |row| unpack(row.get_ref(0)?.as_blob()?)).optional()?
            else {
                continue;
            };
            tally += earlier;
            connection
                .prepare_cached(
                    "UPDATE sends SET last = max(last, ?), updated = ?, states = ? WHERE first = ?",
                )?
                .execute(params![last, at.0, pack(&tally, 32), key])?;
        }
        Ok(())
    }
}

/// The positions of a send's first and last message.
pub(super) fn span(connection: &Connection, send: SendId) -> Result<Option<(Position, Position)>> {
    let mut select = connection.prepare_cached("SELECT first, last FROM sends WHERE id = ?")?;
    select.query_row([send.0], |row| row.try_into()).optional()
}

/// The id and the label of the send with this key.
pub(super) fn identify(
    connection: &Connection,
    key: Option<Position>,
) -> Result<(Option<SendId>, Option<String>)> {
    let mut select = connection.prepare_cached("SELECT id, label FROM sends WHERE first = ?")?;
    Ok(select
        .query_row([key], |row| Ok((Some(SendId(row.get(0)?)), row.get(1)?)))
        .optional()?
        .unwrap_or_default())
}

/// A label, and whether it is only a guess.
pub(super) fn label_or_guess(label: Option<String>, qos: Qos) -> (String, bool) {
    label.map_or_else(|| (qos.suggested_action().into(), true), |label| (label, false))
}

fn read(row: &Row<'_>) -> Result<Send> {
    let (id, label, Json(qos), started, updated, states): (_, _, _, _, _, Vec<u8>) = row.try_into()?;
    let (label, guessed) = label_or_guess(label, qos);
    let (started, updated) = (Timestamp(started), Timestamp(updated));
    Ok(Send {
        id: SendId(id),
        label,
        guessed,
        started,
        updated,
        states: unpack(&states)?,
        away: None,
        back: None,
    })
}

impl Reader<'_> {
    pub fn sends(&self, before: Option<SendKey>, limit: usize) -> Result<Page<Send>> {
        let SendKey(time, id) = before.unwrap_or(SendKey(Timestamp(i64::MAX), SendId([0; 8])));
        let select = format!(
            "SELECT {COLUMNS} FROM sends WHERE (started, id) < (?, ?) ORDER BY started DESC, id DESC LIMIT {limit}"
        );
        let sends =
            self.0.prepare_cached(&select)?.query_map(params![time.0, id.0], read)?.collect::<Result<_>>()?;
        Ok(Page::of(sends, limit, |send| send.key().to_cursor()))
    }

    pub fn sends_by_id(&self, ids: &[SendId], links: bool) -> Result<Page<Send>> {
        let mut select = self.0.prepare_cached(&format!("SELECT {COLUMNS} FROM sends WHERE id = ?"))?;
        let found = ids.iter().filter_map(|id| select.query_row([id.0], read).optional().transpose());
        let mut items: Vec<_> = found.collect::<Result<_>>()?;
        for send in items.iter_mut().filter(|_| links) {
            let (mut away, mut back) = (0, 0);
            self.visit_messages(
                &MessageSearch { send: Some(send.id), ..MessageSearch::default() },
                |message| {
                    away += usize::from(message.link() == Some(Link::Away));
                    back += usize::from(message.link() == Some(Link::Back));
                    true
                },
            )?;
            (send.away, send.back) = (Some(away), Some(back));
        }
        Ok(Page { items, next: None, total: None })
    }
}
