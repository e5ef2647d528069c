//! Sends: which messages belong together, and how many of them are in each state.

use beckon_proto::{Qos, SendId, Timestamp};
use foldhash::{HashMap, HashSet};
use rusqlite::{Connection, OptionalExtension, Result, Row, params};

use crate::delivery::{Accepted, Position};
use crate::store::effects::{CommitEffects, NewSend};
use crate::store::format::damage;
use crate::store::reader::Reader;
use crate::store::rows::{PackedMessage, StateCounts};

const COLUMNS: &str =
    "id, label, qos, started, updated, states, (SELECT act_at FROM act_times WHERE send = id)";

pub struct SendRecord {
    pub id: SendId,
    pub label: Option<String>,
    pub qos: Qos,
    pub started: Timestamp,
    pub updated: Timestamp,
    pub counts: StateCounts,
    pub act_at: Option<Timestamp>,
}

/// What a send needs to know of a message, in case it is the first.
#[derive(Clone, Copy)]
pub struct SendMember<'a> {
    pub send: Option<SendId>,
    pub label: Option<&'a str>,
    pub qos: Qos,
    pub position: Position,
    pub accepted: Timestamp,
}

impl<'a> From<&'a Accepted> for SendMember<'a> {
    fn from(&Accepted { send, ref label, qos, position, accepted, .. }: &'a Accepted) -> Self {
        Self { send, label: label.as_ref().map(|label| label.as_str()), qos, position, accepted }
    }
}

/// What one commit does to sends, gathered so that each send's row is written once. A send's key is the
/// position of its first message.
#[derive(Default)]
pub struct SendUpdates {
    keys: HashMap<SendId, Position>,
    by_key: HashMap<Position, SendUpdate>,
    labelled: HashSet<SendId>,
}

#[derive(Default)]
struct SendUpdate {
    counts: StateCounts,
    last: Position,
}

impl SendUpdates {
    /// The key of the message's send, which is begun if it is new.
    pub fn key_for(
        &mut self,
        connection: &Connection,
        message: SendMember<'_>,
        effects: &mut CommitEffects,
    ) -> Result<Option<Position>> {
        let Some(send) = message.send else { return Ok(None) };
        // A burst may have begun with sealed messages, which have no label.
        if let Some(label) = message.label
            && self.labelled.insert(send)
        {
            let mut update =
                connection.prepare_cached("UPDATE sends SET label = ? WHERE id = ? AND label IS NULL")?;
            update.execute(params![label, send.0])?;
        }
        if let Some(&key) = self.keys.get(&send) {
            return Ok(Some(key));
        }
        let key = match span(connection, send)? {
            Some((first, _)) => first,
            None => {
                effects.new_sends.push(begin(connection, send, message)?);
                message.position
            }
        };
        self.keys.insert(send, key);
        Ok(Some(key))
    }

    /// Changes the count of the message's present state.
    pub fn count(&mut self, message: &PackedMessage<'_>, position: Position, by: i64) {
        let Some(key) = message.send(position) else { return };
        let update = self.by_key.entry(key).or_default();
        update.counts.change(message.state(), message.is_final, by);
        update.last = update.last.max(position);
    }

    pub fn write(self, connection: &Connection, at: Timestamp) -> Result<()> {
        for (key, SendUpdate { mut counts, last }) in self.by_key {
            let mut select = connection.prepare_cached("SELECT states FROM sends WHERE first = ?")?;
            let stored =
                select.query_row([key], |row| StateCounts::unpack(row.get_ref(0)?.as_blob()?)).optional()?;
            let Some(stored) = stored else { continue };
            counts += stored;
            let mut update = connection.prepare_cached(
                "UPDATE sends SET last = max(last, ?), updated = ?, states = ? WHERE first = ?",
            )?;
            update.execute(params![last, at.0, counts.pack(), key])?;
        }
        Ok(())
    }
}

fn begin(connection: &Connection, id: SendId, first: SendMember<'_>) -> Result<NewSend> {
    let counts = StateCounts::default().pack();
    let mut insert =
        connection.prepare_cached("INSERT INTO sends VALUES (?1, ?1, ?2, ?3, ?4, ?5, ?4, ?6)")?;
    insert.execute(params![
        first.position,
        id.0,
        first.label,
        first.accepted.0,
        first.qos.level(),
        counts
    ])?;
    let label = first.label.unwrap_or(first.qos.suggested_action());
    Ok(NewSend { id, label: label.into(), at: first.accepted })
}

/// The positions of a send's first and last message.
pub fn span(connection: &Connection, send: SendId) -> Result<Option<(Position, Position)>> {
    let mut select = connection.prepare_cached("SELECT first, last FROM sends WHERE id = ?")?;
    select.query_row([send.0], |row| row.try_into()).optional()
}

/// The id and the label of the send with this key.
pub fn identify(connection: &Connection, key: Option<Position>) -> Result<(Option<SendId>, Option<String>)> {
    let mut select = connection.prepare_cached("SELECT id, label FROM sends WHERE first = ?")?;
    let found = select.query_row([key], |row| Ok((Some(SendId(row.get(0)?)), row.get(1)?))).optional()?;
    Ok(found.unwrap_or_default())
}

/// When the send with this key is to run, if it has a set time.
pub fn act_time(connection: &Connection, key: Option<Position>) -> Result<Option<Timestamp>> {
    let mut select =
        connection.prepare_cached("SELECT act_at FROM sends JOIN act_times ON send = id WHERE first = ?")?;
    select.query_row([key], |row| row.get(0).map(Timestamp)).optional()
}

fn read(row: &Row<'_>) -> Result<SendRecord> {
    Ok(SendRecord {
        id: SendId(row.get(0)?),
        label: row.get(1)?,
        qos: row.get::<_, i64>(2)?.try_into().map_err(damage)?,
        started: Timestamp(row.get(3)?),
        updated: Timestamp(row.get(4)?),
        counts: StateCounts::unpack(row.get_ref(5)?.as_blob()?)?,
        act_at: row.get::<_, Option<i64>>(6)?.map(Timestamp),
    })
}

impl Reader<'_> {
    /// Newest first, from those that sort below `before` by their start and their id, down to `since`.
    pub fn sends(
        self,
        before: Option<(Timestamp, SendId)>,
        since: Option<Timestamp>,
        is_wanted: impl Fn(&SendRecord) -> bool,
        limit: usize,
    ) -> Result<Vec<SendRecord>> {
        let (time, id) = before.unwrap_or((Timestamp(i64::MAX), SendId([0; 8])));
        let mut select = self.0.prepare_cached(&format!(
            "SELECT {COLUMNS} FROM sends WHERE (started, id) < (?, ?) AND started >= ? ORDER BY started DESC, id DESC"
        ))?;
        let found = select.query_map(params![time.0, id.0, since.map_or(i64::MIN, |since| since.0)], read)?;
        found.filter(|send| send.as_ref().map_or(true, &is_wanted)).take(limit).collect()
    }

    pub fn send(self, id: SendId) -> Result<Option<SendRecord>> {
        let mut select = self.0.prepare_cached(&format!("SELECT {COLUMNS} FROM sends WHERE id = ?"))?;
        select.query_row([id.0], read).optional()
    }
}
