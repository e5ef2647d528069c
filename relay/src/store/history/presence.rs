//! Recording displays' connections.

use std::ops::Range;
use std::time::Duration;

use beckon_proto::{Channel, Timestamp};
use beckon_sys::store::Json;
use rusqlite::{Connection, Result, params};

use super::displays::Unended;
use super::runs;
use super::uptime::{self, OnlineSpan};
use crate::delivery::{EndedSession, PresenceUpdate, Records, relay_faults};
use crate::store::effects::{CommitEffects, PresenceEvent};
use crate::store::reader::Reader;
use crate::store::rows::{MAX_ROWS, PresenceRecord, Totals};

const ENDED_SESSIONS_KEPT: u32 = 50;
const LONGEST_JOIN: Duration = Duration::from_mins(1);

/// Each channel comes with its message's timeout. If it never connects, its age counts from the last of those.
pub fn add_displays(connection: &Connection, channels: &[(String, i64)]) -> Result<()> {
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
