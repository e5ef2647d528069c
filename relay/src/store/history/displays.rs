//! Displays' connections: recording them, and reading them back.

use std::time::Duration;

use beckon_proto::api::{MessageStatus, Presence, Tag};
use beckon_proto::{Channel, Name, Timestamp};
use beckon_sys::store::{Json, Parsed};
use rusqlite::{Connection, OptionalExtension, Result, Row, params};

use crate::delivery::{EndedSession, PresenceUpdate, Records};
use crate::store::effects::{CommitEffects, PresenceEvent};
use crate::store::format::damage;
use crate::store::reader::Reader;
use crate::store::rows::{MAX_ROWS, PresenceRecord, Totals};

const ENDED_SESSIONS_KEPT: u32 = 50;
/// A connection that ends later than this after a message is not put down to it.
const AFTERMATH: Duration = Duration::from_mins(10);
/// The relay may hear that a message arrived only as the connection ends.
const LATE_ACKNOWLEDGEMENT: Duration = Duration::from_secs(1);

/// Once the table is full, only the displays that are in it are kept up to date.
pub fn record(connection: &Connection, records: &Records, effects: &mut CommitEffects) -> Result<()> {
    if records.presence_updates.is_empty() && records.missed.is_empty() {
        return Ok(());
    }
    let has_room = Totals::read(connection)?.displays < MAX_ROWS;
    for update in &records.presence_updates {
        record_presence(connection, update, has_room, records.at, effects)?;
    }
    let statement = if has_room {
        "INSERT INTO displays (channel, updated, missed) VALUES (?1, ?2, ?2)
         ON CONFLICT DO UPDATE SET updated = ?2, missed = ?2"
    } else {
        "UPDATE displays SET updated = ?2, missed = ?2 WHERE channel = ?1"
    };
    for channel in &records.missed {
        connection.prepare_cached(statement)?.execute(params![channel.as_str(), records.at.0])?;
    }
    Ok(())
}

fn record_presence(
    connection: &Connection,
    update: &PresenceUpdate,
    has_room: bool,
    at: Timestamp,
    effects: &mut CommitEffects,
) -> Result<()> {
    let PresenceUpdate { channel, presence, vouched_for, has_arrived, ended_sessions } = update;
    let mut announce = |at, event| effects.presence.push((channel.clone(), at, event));
    for ended in ended_sessions {
        announce(ended.until, PresenceEvent::WentOffline(ended.reason.as_str().into()));
    }
    if *has_arrived && presence.online {
        announce(presence.since, PresenceEvent::CameOnline(presence.address));
    }

    let statement = if *vouched_for && has_room {
        "INSERT INTO displays (channel, updated, presence, last_end) VALUES (?1, ?2, ?3, ?4)
         ON CONFLICT DO UPDATE SET updated = ?2, presence = ?3, last_end = coalesce(?4, last_end)"
    } else {
        "UPDATE displays SET updated = ?2, presence = ?3, last_end = coalesce(?4, last_end) WHERE channel = ?1"
    };
    let record = Json(PresenceRecord::from(presence));
    let values = params![channel.as_str(), at.0, record, presence.last_end];
    let is_on_record = connection.prepare_cached(statement)?.execute(values)? > 0;
    if !is_on_record {
        return Ok(());
    }
    record_ended_sessions(connection, channel, ended_sessions)?;
    if presence.online && !has_arrived {
        // In a cluster, a connection that was given up for lost may turn out to have lasted.
        let mut forget_end =
            connection.prepare_cached("DELETE FROM departures WHERE channel = ? AND since = ?")?;
        if forget_end.execute(params![channel.as_str(), presence.since.0])? > 0 {
            announce(at, PresenceEvent::CameOnline(presence.address));
        }
    }
    Ok(())
}

fn record_ended_sessions(connection: &Connection, channel: &Channel, ended: &[EndedSession]) -> Result<()> {
    if ended.is_empty() {
        return Ok(());
    }
    let mut insert = connection.prepare_cached("INSERT OR REPLACE INTO departures VALUES (?, ?, ?, ?, ?)")?;
    for EndedSession { since, until, address, reason } in ended {
        insert.execute(params![channel.as_str(), since.0, until.0, address.to_string(), reason])?;
    }
    let mut delete_oldest = connection.prepare_cached(
        "DELETE FROM departures WHERE channel = ?1 AND since <=
         (SELECT since FROM departures WHERE channel = ?1 ORDER BY since DESC LIMIT 1 OFFSET ?2)",
    )?;
    delete_oldest.execute(params![channel.as_str(), ENDED_SESSIONS_KEPT])?;
    Ok(())
}

/// A display that a CMS has named or sent to, and that has not left its fleet.
#[derive(Clone, Copy)]
pub struct ListedDisplay<'a> {
    pub channel: &'a str,
    pub name: Option<&'a str>,
    /// As JSON.
    groups: Option<&'a str>,
    presence: Option<&'a str>,
}

impl<'a> ListedDisplay<'a> {
    /// One that is connected, and of which nothing is on record.
    pub fn unrecorded(channel: &'a str) -> Self {
        Self { channel, name: None, groups: None, presence: None }
    }

    pub fn groups(&self) -> Result<Vec<String>> {
        self.groups.map_or(Ok(Vec::new()), |json| serde_json::from_str(json).map_err(damage))
    }

    /// For a display that is not connected now.
    pub fn last_presence(&self) -> Result<Option<Presence>> {
        let Some(json) = self.presence else { return Ok(None) };
        let record: PresenceRecord = serde_json::from_str(json).map_err(damage)?;
        Ok(Some(Presence { online: false, ..record.into() }))
    }
}

/// What a display's connection did after a message.
#[derive(Clone, Copy, Default)]
pub struct Reconnection {
    pub dropped_off: Option<Timestamp>,
    pub came_back: Option<Timestamp>,
}

impl Reader<'_> {
    pub fn name_of(self, channel: &str) -> Result<Option<String>> {
        let mut select = self.0.prepare_cached("SELECT name FROM displays WHERE channel = ?")?;
        Ok(select.query_row([channel], |row| row.get(0)).optional()?.flatten())
    }

    /// The display's fleet, and what it is called there.
    pub fn label_of(self, channel: &Channel) -> Result<Option<(Tag, Name)>> {
        let mut select =
            self.0.prepare_cached("SELECT fleet, name FROM displays WHERE channel = ? AND name NOT NULL")?;
        let read = |row: &Row<'_>| Ok((Tag(row.get(0)?), row.get::<_, Parsed<_>>(1)?.0));
        select.query_row([channel.as_str()], read).optional()
    }

    /// Completes `known`, which is the core's view of the channel, with what is on record.
    pub fn presence(self, channel: &Channel, known: Option<Presence>) -> Result<Option<Presence>> {
        let mut select =
            self.0.prepare_cached(
            "SELECT presence, last_end, name, report ->> '$.releases.current' FROM displays WHERE channel = ?",
)?;
        let (recorded, last_end, name, release): (Option<Json<PresenceRecord>>, Option<String>, _, _) =
            select.query_row([channel.as_str()], |row| row.try_into()).optional()?.unwrap_or_default();
        let recorded = recorded.map(|Json(record)| Presence::from(record));
        let presence = match (known, recorded) {
            (Some(known), _) => Presence { last_end: known.last_end.clone().or(last_end), ..known },
            (None, Some(stale)) if stale.online => {
                let last_end = Some("the relay stopped without warning".into());
                Presence { online: false, last_end, ..stale }
            }
            (None, Some(offline)) => offline,
            (None, None) => return Ok(None),
        };
        Ok(Some(Presence { name, release, ..presence }))
    }

    pub fn visit_displays(self, mut visit: impl FnMut(ListedDisplay<'_>) -> Result<()>) -> Result<()> {
        let mut select = self.0.prepare_cached(
            "SELECT channel, name, groups, presence FROM displays WHERE name NOT NULL OR fleet IS NULL",
        )?;
        let mut rows = select.query([])?;
        while let Some(row) = rows.next()? {
            visit(ListedDisplay {
                channel: row.get_ref(0)?.as_str()?,
                name: row.get_ref(1)?.as_str_or_null()?,
                groups: row.get_ref(2)?.as_str_or_null()?,
                presence: row.get_ref(3)?.as_str_or_null()?,
            })?;
        }
        Ok(())
    }

    pub fn groups_of(self, channel: &Channel) -> Result<Vec<String>> {
        let mut select =
            self.0.prepare_cached("SELECT groups FROM displays WHERE channel = ? AND groups NOT NULL")?;
        let groups = select.query_row([channel.as_str()], |row| row.get(0)).optional()?;
        Ok(groups.map(|Json(groups)| groups).unwrap_or_default())
    }

    /// Newest first.
    pub fn ended_sessions(self, channel: &Channel) -> Result<Vec<EndedSession>> {
        let read = |row: &Row<'_>| {
            let (since, until, Parsed(address), reason) = row.try_into()?;
            Ok(EndedSession { since: Timestamp(since), until: Timestamp(until), address, reason })
        };
        let mut select = self.0.prepare_cached(
            "SELECT since, until, address, reason FROM departures WHERE channel = ? ORDER BY since DESC",
        )?;
        select.query_map([channel.as_str()], read)?.collect()
    }

    pub(super) fn reconnection_after(
        self,
        channel: &Channel,
        status: &MessageStatus,
    ) -> Result<Reconnection> {
        // An agent reports on a reboot only afterwards.
        let earliest = if channel.is_agent() {
            status.accepted
        } else {
            status.accepted.max(status.updated - LATE_ACKNOWLEDGEMENT)
        };
        let latest = status.updated + AFTERMATH;
        let mut select_ended = self.0.prepare_cached(
            "SELECT since, until FROM departures WHERE channel = ? AND since <= ? AND until BETWEEN ? AND ?
             ORDER BY since LIMIT 1",
        )?;
        let bounds = params![channel.as_str(), status.updated.0, earliest.0, latest.0];
        let ended: Option<(i64, i64)> = select_ended.query_row(bounds, |row| row.try_into()).optional()?;
        let (began, ended) = ended.unzip();

        let mut select_next = self.0.prepare_cached(
            "SELECT min(since) FROM (
                 SELECT since FROM departures WHERE channel = ?1 UNION ALL
                 SELECT presence ->> 'since' FROM displays WHERE channel = ?1 AND presence ->> 'online'
             ) WHERE since > ?2",
        )?;
        let after = began.unwrap_or(status.updated.0);
        let came_back: Option<i64> =
            select_next.query_row(params![channel.as_str(), after], |row| row.get(0))?;

        // A player that loses power closes nothing, so its return may be the first sign that it was gone.
        let first_sign = [ended, came_back].into_iter().flatten().min();
        Ok(match first_sign {
            Some(at) if at <= latest.0 => {
                Reconnection { dropped_off: Some(Timestamp(at)), came_back: came_back.map(Timestamp) }
            }
            _ => Reconnection::default(),
        })
    }
}
