//! Displays' comings and goings: recording them, and listing them for an operator.

use std::collections::BTreeMap;
use std::time::Duration;

use beckon_proto::api::{MessageStatus, Presence, Tag};
use beckon_proto::{Channel, Name, Timestamp};
use beckon_sys::store::{Json, Parsed};
use foldhash::{HashMap, HashSet};
use rusqlite::{Connection, OptionalExtension, Result, Row, params};

use super::Reader;
use super::runs::damage;
use super::totals::{MAX_ROWS, Totals};
use crate::delivery::{EndedSession, PresenceUpdate, Records};
use crate::inquiry::{Display, DisplaySearch, Event, Happening, News, Page, Timeline};

const DEPARTURES_KEPT: u32 = 50;
/// A connection that ends later than this after a message is not put down to it.
const AFTERMATH: Duration = Duration::from_mins(10);
/// The relay may hear that a message arrived only as the connection ends.
const LATE_ACKNOWLEDGEMENT: Duration = Duration::from_secs(1);
/// Leaves out the displays that have left their fleet.
const LISTED: &str = "name NOT NULL OR fleet IS NULL";

/// Once the table is full, only the displays that are in it are kept up to date.
pub(super) fn record(connection: &Connection, records: &Records, news: &mut News) -> Result<()> {
    if records.presence_updates.is_empty() && records.missed.is_empty() {
        return Ok(());
    }
    let has_room = Totals::read(connection)?.displays < MAX_ROWS;
    for update in &records.presence_updates {
        record_sighting(connection, update, has_room, records.at, news)?;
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

fn record_sighting(
    connection: &Connection,
    update: &PresenceUpdate,
    has_room: bool,
    at: Timestamp,
    news: &mut News,
) -> Result<()> {
    let PresenceUpdate { channel, presence, vouched_for, has_arrived, ended_sessions } = update;
    let event = |at, kind| Event { at, channel: Some(channel.clone()), name: None, kind };
    news.events.extend(ended_sessions.iter().map(|EndedSession { until, reason, .. }| {
        event(*until, Happening::Offline { reason: reason.as_str().into() })
    }));
    if *has_arrived && presence.online {
        news.events.push(event(presence.since, Happening::Online { address: presence.address }));
    }

    let statement = if *vouched_for && has_room {
        "INSERT INTO displays (channel, updated, presence, last_end) VALUES (?1, ?2, ?3, ?4)
         ON CONFLICT DO UPDATE SET updated = ?2, presence = ?3, last_end = coalesce(?4, last_end)"
    } else {
        "UPDATE displays SET updated = ?2, presence = ?3, last_end = coalesce(?4, last_end) WHERE channel = ?1"
    };
    let channel = channel.as_str();
    if connection.prepare_cached(statement)?.execute(params![
        channel,
        at.0,
        Json(presence),
        presence.last_end
    ])? == 0
    {
        return Ok(());
    }
    for EndedSession { since, until, address, reason } in ended_sessions {
        connection
            .prepare_cached("INSERT OR REPLACE INTO departures VALUES (?, ?, ?, ?, ?)")?
            .execute(params![channel, since.0, until.0, address.to_string(), reason])?;
    }
    if !ended_sessions.is_empty() {
        connection
            .prepare_cached(
                "DELETE FROM departures WHERE channel = ?1 AND since <=
                 (SELECT since FROM departures WHERE channel = ?1 ORDER BY since DESC LIMIT 1 OFFSET ?2)",
            )?
            .execute(params![channel, DEPARTURES_KEPT])?;
    }
    // In a cluster, a connection that was given up for lost may turn out to have lasted.
    let forget = "DELETE FROM departures WHERE channel = ? AND since = ?";
    if presence.online
        && !has_arrived
        && connection.prepare_cached(forget)?.execute(params![channel, presence.since.0])? > 0
    {
        news.events.push(event(at, Happening::Online { address: presence.address }));
    }
    Ok(())
}

impl Reader<'_> {
    pub fn name_of(&self, channel: &str) -> Result<Option<String>> {
        let mut select = self.0.prepare_cached("SELECT name FROM displays WHERE channel = ?")?;
        Ok(select.query_row([channel], |row| row.get(0)).optional()?.flatten())
    }

    /// The display's fleet, and what it is called there.
    pub fn label_of(&self, channel: &Channel) -> Result<Option<(Tag, Name)>> {
        let mut select =
            self.0.prepare_cached("SELECT fleet, name FROM displays WHERE channel = ? AND name NOT NULL")?;
        select
            .query_row([channel.as_str()], |row| Ok((Tag(row.get(0)?), row.get::<_, Parsed<_>>(1)?.0)))
            .optional()
    }

    /// How many displays are online, and how many offline.
    pub fn count_displays(&self, online: &[Channel]) -> Result<(usize, usize)> {
        let online: HashSet<_> = online.iter().map(Channel::as_str).collect();
        let mut select = self.0.prepare_cached(&format!("SELECT channel FROM displays WHERE {LISTED}"))?;
        let is_offline = |row: &Row<'_>| Ok(usize::from(!online.contains(row.get_ref(0)?.as_str()?)));
        Ok((online.len(), select.query_map([], is_offline)?.sum::<Result<_>>()?))
    }

    pub fn displays(&self, search: &DisplaySearch, online: &[(Channel, Presence)]) -> Result<Page<Display>> {
        let online: HashMap<_, _> =
            online.iter().map(|(channel, presence)| (channel.as_str(), presence)).collect();
        let (mut page, mut total) = (BTreeMap::new(), 0);
        let mut consider = |channel: &str, name: Option<&str>, last_address: Option<&str>| {
            let holds_text = |text: &str| text.to_lowercase().contains(&search.text);
            let presence = online.get(channel);
            let is_match = search.online.is_none_or(|wanted| wanted == presence.is_some())
                && (search.text.is_empty()
                    || [Some(channel), name].into_iter().flatten().any(holds_text)
                    || presence.map_or(last_address.is_some_and(holds_text), |now| {
                        holds_text(&now.address.to_string())
                    }));
            total += usize::from(is_match);
            let key = is_match.then(|| Display::sort_key(name, channel));
            if let Some(key) = key.filter(|key| search.after.as_ref().is_none_or(|after| key > after)) {
                page.insert(key, channel.to_owned());
                if page.len() > search.limit {
                    page.pop_last();
                }
            }
        };
        let mut unrecorded: HashSet<_> = online.keys().copied().collect();
        let mut select = self.0.prepare_cached(&format!(
            "SELECT channel, name, iif(?, NULL, presence ->> 'address') FROM displays WHERE {LISTED}"
        ))?;
        let mut rows = select.query([search.text.is_empty()])?;
        while let Some(row) = rows.next()? {
            let channel = row.get_ref(0)?.as_str()?;
            unrecorded.remove(channel);
            consider(channel, row.get_ref(1)?.as_str_or_null()?, row.get_ref(2)?.as_str_or_null()?);
        }
        unrecorded.into_iter().for_each(|channel| consider(channel, None, None));

        let display = |channel: String| {
            let known = online.get(channel.as_str()).copied().cloned();
            self.display(channel.parse().map_err(damage)?, known)
        };
        let items = page.into_values().map(display).collect::<Result<_>>()?;
        Ok(Page { total: Some(total), ..Page::of(items, search.limit, Display::cursor) })
    }

    fn display(&self, channel: Channel, known: Option<Presence>) -> Result<Display> {
        let presence = self.presence_of(&channel, known)?.map(|presence| Presence { name: None, ..presence });
        Ok(Display { name: self.name_of(channel.as_str())?, channel, presence })
    }

    pub fn timeline(&self, channel: Channel, known: Option<Presence>) -> Result<Option<Timeline>> {
        let read = |row: &Row<'_>| {
            let (since, until, Parsed(address), reason) = row.try_into()?;
            Ok(EndedSession { since: Timestamp(since), until: Timestamp(until), address, reason })
        };
        let ended_sessions = (self.0)
            .prepare_cached(
                "SELECT since, until, address, reason FROM departures WHERE channel = ? ORDER BY since DESC",
            )?
            .query_map([channel.as_str()], read)?
            .collect::<Result<_>>()?;
        let display = self.display(channel, known)?;
        Ok((display.name.is_some() || display.presence.is_some())
            .then_some(Timeline { display, ended_sessions }))
    }

    /// When the display dropped off after getting this message, and when it came back.
    pub(super) fn aftermath(
        &self,
        channel: &Channel,
        status: &MessageStatus,
    ) -> Result<[Option<Timestamp>; 2]> {
        // An agent reports on a reboot only afterwards.
        let earliest = if channel.is_agent() {
            status.accepted
        } else {
            status.accepted.max(status.updated - LATE_ACKNOWLEDGEMENT)
        };
        let latest = status.updated + AFTERMATH;
        let ended: Option<(i64, i64)> = (self.0)
            .prepare_cached(
                "SELECT since, until FROM departures WHERE channel = ? AND since <= ? AND until BETWEEN ? AND ?
                 ORDER BY since LIMIT 1",
            )?
            .query_row(params![channel.as_str(), status.updated.0, earliest.0, latest.0], |row| row.try_into())
            .optional()?;
        let back: Option<i64> = (self.0)
            .prepare_cached(
                "SELECT min(since) FROM (
                     SELECT since FROM departures WHERE channel = ?1 UNION ALL
                     SELECT presence ->> 'since' FROM displays WHERE channel = ?1 AND presence ->> 'online'
                 ) WHERE since > ?2",
            )?
            .query_row(
                params![channel.as_str(), ended.map_or(status.updated.0, |(since, _)| since)],
                |row| row.get(0),
            )?;
        // A player that loses power closes nothing, so its return may be the first sign that it was gone.
        let dropped =
            ended.map(|(_, until)| until).into_iter().chain(back).min().filter(|&at| at <= latest.0);
        Ok([dropped, dropped.and(back)].map(|time| time.map(Timestamp)))
    }
}
