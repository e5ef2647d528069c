//! Displays' connections: recording them, and reading them back.

use std::ops::Range;
use std::time::Duration;

use beckon_proto::api::{Presence, Tag};
use beckon_proto::uptime::{Month, Uptime};
use beckon_proto::{Channel, Name, Timestamp};
use beckon_sys::store::{Json, Parsed};
use rusqlite::{Connection, OptionalExtension, Result, Row, params};

use super::runs;
use super::uptime::{self, MonthReader, OnlineSpan};
use crate::delivery::{EndedSession, PresenceUpdate, Records, relay_faults};
use crate::store::effects::{CommitEffects, PresenceEvent};
use crate::store::format::damage;
use crate::store::reader::Reader;
use crate::store::rows::{MAX_ROWS, PresenceRecord, Totals};

const ENDED_SESSIONS_KEPT: u32 = 50;
const LONGEST_JOIN: Duration = Duration::from_mins(1);

/// Each channel comes with its message's timeout. If it never connects, its age counts from the last of those.
pub fn add(connection: &Connection, channels: &[(String, i64)]) -> Result<()> {
    let mut upsert = connection.prepare_cached(
        "INSERT INTO displays (channel, updated) VALUES (?1, ?2)
         ON CONFLICT DO UPDATE SET updated = ?2 WHERE updated < ?2 AND coalesce(presence, fleet) IS NULL",
    )?;
    for (channel, expires) in channels {
        upsert.execute(params![channel, expires])?;
    }
    Ok(())
}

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
        if !is_end_on_record(connection, channel, ended)? {
            announce(ended.until, PresenceEvent::WentOffline(ended.reason.as_str().into()));
        }
    }
    if *has_arrived && presence.online {
        announce(presence.since, PresenceEvent::CameOnline(presence.address));
    }

    let mut last_end = presence.last_end.as_deref();
    let unended = Reader(connection).unended_session(channel)?;
    let spans = online_spans(update, unended.as_ref(), runs::first_commit(connection)?.unwrap_or(at)..at);
    // The update is about to overwrite all that is known of a connection that a crash ended.
    if let Some(Unended::Lost(lost)) = unended
        && lost.since != presence.since
    {
        record_ended_sessions(connection, channel, &[lost])?;
        last_end.get_or_insert(relay_faults::CRASHED);
    }
    let statement = if *vouched_for && has_room {
        "INSERT INTO displays (channel, updated, presence, last_end, run) VALUES (?1, ?2, ?3, ?4, ?5)
         ON CONFLICT DO UPDATE SET updated = ?2, presence = ?3, last_end = coalesce(?4, last_end), run = ?5"
    } else {
        "UPDATE displays SET updated = ?2, presence = ?3, last_end = coalesce(?4, last_end), run = ?5
         WHERE channel = ?1"
    };
    let record = Json(PresenceRecord::from(presence));
    let values = params![channel.as_str(), at.0, record, last_end, runs::current(connection)?];
    let is_on_record = connection.prepare_cached(statement)?.execute(values)? > 0;
    if !is_on_record {
        return Ok(());
    }
    record_ended_sessions(connection, channel, ended_sessions)?;
    match possible_join(update) {
        Some(since) if uptime::pass_over_if_first(connection, channel, since)? => {}
        _ => uptime::count_online(connection, channel, spans)?,
    }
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

/// When the connection began, if it may have been that of `beckon-agent join`, which is brief and gives no health.
fn possible_join(update: &PresenceUpdate) -> Option<Timestamp> {
    let [ended] = &update.ended_sessions[..] else { return None };
    let is_silent = update.presence.agent.as_ref().is_some_and(|agent| agent.health.is_none());
    (is_silent && !update.presence.online && ended.until.since(ended.since) < LONGEST_JOIN)
        .then_some(ended.since)
}

/// All the connections that the update and the record tell of. In a cluster, one may be older than this `run`.
fn online_spans(
    update: &PresenceUpdate,
    unended: Option<&Unended>,
    run: Range<Timestamp>,
) -> Vec<OnlineSpan> {
    let open = |since: Timestamp| OnlineSpan { time: since.max(run.start)..run.end, has_dropped: false };
    let mut spans = Vec::new();
    for ended in &update.ended_sessions {
        let has_dropped = !relay_faults::includes(&ended.reason);
        spans.push(OnlineSpan { time: ended.since.max(run.start)..ended.until, has_dropped });
    }
    let has_ended = |since| update.ended_sessions.iter().any(|ended| ended.since == since);
    match unended {
        Some(Unended::Lost(lost)) => {
            spans.push(OnlineSpan { time: lost.since..lost.until, has_dropped: false })
        }
        // A second listener has come.
        Some(&Unended::Open { since }) if update.presence.online && !has_ended(since) => {
            spans.push(open(since))
        }
        _ => {}
    }
    if update.presence.online {
        spans.push(open(update.presence.since));
    }
    spans
}

/// An end is told a second time if a better reason for it turns up.
fn is_end_on_record(connection: &Connection, channel: &Channel, ended: &EndedSession) -> Result<bool> {
    let mut select = connection.prepare_cached(
        "SELECT 1 FROM departures WHERE channel = ? AND since = ? AND until = ? AND address = ?",
    )?;
    select.exists(params![channel.as_str(), ended.since.0, ended.until.0, ended.address.to_string()])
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
    pub group_list: Option<&'a str>,
    presence: Option<&'a str>,
    run: i64,
}

impl<'a> ListedDisplay<'a> {
    /// One that is connected, and of which nothing is on record.
    pub fn unrecorded(channel: &'a str) -> Self {
        Self { channel, name: None, group_list: None, presence: None, run: 0 }
    }

    pub fn groups(&self) -> Result<Vec<String>> {
        self.group_list.map_or(Ok(Vec::new()), |json| serde_json::from_str(json).map_err(damage))
    }

    /// For a display that is not connected now.
    pub fn last_presence(&self, reader: Reader<'_>) -> Result<Option<Presence>> {
        let Some(json) = self.presence else { return Ok(None) };
        let record: PresenceRecord = serde_json::from_str(json).map_err(damage)?;
        reader.absence(record, self.run).map(Some)
    }
}

/// A connection whose end is not on record.
pub(super) enum Unended {
    Open {
        since: Timestamp,
    },
    /// Its relay crashed.
    Lost(EndedSession),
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
        let mut select = self.0.prepare_cached(
            "SELECT presence, run, last_end, name, report ->> '$.releases.current' FROM displays WHERE channel = ?",
        )?;
        let (recorded, run, last_end, name, release): (
            Option<Json<PresenceRecord>>,
            i64,
            Option<String>,
            _,
            _,
        ) = select.query_row([channel.as_str()], |row| row.try_into()).optional()?.unwrap_or_default();
        let presence = match (known, recorded) {
            (Some(known), _) => Presence { last_end: known.last_end.clone().or(last_end), ..known },
            (None, Some(Json(record))) => self.absence(record, run)?,
            (None, None) => return Ok(None),
        };
        Ok(Some(Presence { name, release, ..presence }))
    }

    pub fn visit_displays(self, mut visit: impl FnMut(ListedDisplay<'_>) -> Result<()>) -> Result<()> {
        let mut select = self.0.prepare_cached(
            "SELECT channel, name, groups, presence, run FROM displays WHERE name NOT NULL OR fleet IS NULL",
        )?;
        let mut rows = select.query([])?;
        while let Some(row) = rows.next()? {
            visit(ListedDisplay {
                channel: row.get_ref(0)?.as_str()?,
                name: row.get_ref(1)?.as_str_or_null()?,
                group_list: row.get_ref(2)?.as_str_or_null()?,
                presence: row.get_ref(3)?.as_str_or_null()?,
                run: row.get(4)?,
            })?;
        }
        Ok(())
    }

    /// Whether a CMS has ever named it or sent to it, as far as the records reach.
    pub fn knows_display(self, channel: &Channel) -> Result<bool> {
        self.0.prepare_cached("SELECT 1 FROM displays WHERE channel = ?")?.exists([channel.as_str()])
    }

    pub fn groups_of(self, channel: &str) -> Result<Vec<String>> {
        let mut select =
            self.0.prepare_cached("SELECT groups FROM displays WHERE channel = ? AND groups NOT NULL")?;
        let groups = select.query_row([channel], |row| row.get(0)).optional()?;
        Ok(groups.map(|Json(groups)| groups).unwrap_or_default())
    }

    /// Newest first.
    pub fn ended_sessions(self, channel: &Channel) -> Result<Vec<EndedSession>> {
        let mut ended = self.departures(channel, Timestamp(i64::MIN))?;
        if let Some(Unended::Lost(lost)) = self.unended_session(channel)? {
            ended.insert(ended.partition_point(|other| other.since > lost.since), lost);
        }
        Ok(ended)
    }

    /// Nothing, unless a connection is on record as open.
    pub fn online_since(self, channel: &Channel) -> Result<Option<Timestamp>> {
        Ok(match self.unended_session(channel)? {
            Some(Unended::Open { since }) => Some(since),
            Some(Unended::Lost(_)) | None => None,
        })
    }

    /// In the order asked.
    pub fn uptime(self, channels: &[Channel], month: Month, now: Timestamp) -> Result<Vec<Uptime>> {
        let reader = MonthReader::new(self.0, month, now)?;
        let read = |channel| {
            let open_until = self.unended_session(channel)?.map(|unended| match unended {
                Unended::Open { .. } => now,
                Unended::Lost(lost) => lost.until,
            });
            reader.read(channel, open_until)
        };
        channels.iter().map(read).collect()
    }

    /// The connections whose end is on record, and not before `from`. Newest first.
    pub(super) fn departures(self, channel: &Channel, from: Timestamp) -> Result<Vec<EndedSession>> {
        let read = |row: &Row<'_>| {
            let (since, until, Parsed(address), reason) = row.try_into()?;
            Ok(EndedSession { since: Timestamp(since), until: Timestamp(until), address, reason })
        };
        let mut select = self.0.prepare_cached(
            "SELECT since, until, address, reason FROM departures WHERE channel = ? AND until >= ? ORDER BY since DESC",
        )?;
        select.query_map(params![channel.as_str(), from.0], read)?.collect()
    }

    /// The connection that is on record as open, and whether it still is.
    pub(super) fn unended_session(self, channel: &Channel) -> Result<Option<Unended>> {
        let mut select = self.0.prepare_cached(
            "SELECT presence, run, run < (SELECT max(number) FROM runs) FROM displays
             WHERE channel = ? AND presence ->> 'online'",
        )?;
        let found: Option<(Json<PresenceRecord>, i64, bool)> =
            select.query_row([channel.as_str()], |row| row.try_into()).optional()?;
        let Some((Json(record), run, is_run_over)) = found else { return Ok(None) };
        let presence = Presence::from(record);
        if !is_run_over {
            return Ok(Some(Unended::Open { since: presence.since }));
        }
        Ok(Some(Unended::Lost(EndedSession {
            since: presence.since,
            until: self.end_of_run(run, &presence)?,
            address: presence.address,
            reason: relay_faults::CRASHED.into(),
        })))
    }

    /// The recorded presence of a display that is known not to be connected.
    fn absence(self, record: PresenceRecord, run: i64) -> Result<Presence> {
        let presence = Presence::from(record);
        if !presence.online {
            return Ok(presence);
        }
        let since = self.end_of_run(run, &presence)?;
        Ok(Presence { online: false, since, last_end: Some(relay_faults::CRASHED.into()), ..presence })
    }

    fn end_of_run(self, run: i64, presence: &Presence) -> Result<Timestamp> {
        Ok(runs::last_commit(self.0, run)?.unwrap_or_default().max(presence.last_seen))
    }
}
