//! Adding up each display's month as it goes, so that its size does not depend on how often the display flaps.

use std::ops::Range;

use beckon_proto::uptime::{Month, Uptime};
use beckon_proto::{Channel, Timestamp};
use rusqlite::{Connection, OptionalExtension, Result, params};

use super::runs;

/// A connection, as far as it is known.
pub struct OnlineSpan {
    pub time: Range<Timestamp>,
    /// Whether it has ended, by no doing of the relay's.
    pub has_dropped: bool,
}

#[derive(Default)]
struct Addition {
    online_ms: i64,
    outages: i64,
    failures: i64,
}

/// It does nothing for a channel that is not on record.
fn add(connection: &Connection, channel: &str, month: Month, addition: Addition) -> Result<()> {
    let mut upsert = connection.prepare_cached(
        "INSERT INTO uptime SELECT channel, ?2, ?3, ?4, max(?5, 0) FROM displays WHERE channel = ?1
         ON CONFLICT DO UPDATE SET online_ms = online_ms + ?3, outages = outages + ?4, failures = max(failures + ?5, 0)",
    )?;
    let Addition { online_ms, outages, failures } = addition;
    upsert.execute(params![channel, month.number(), online_ms, outages, failures]).map(drop)
}

/// `count` is negative if a late result shows that it was no failure after all.
pub fn count_failures(connection: &Connection, channel: &str, accepted: Timestamp, count: i64) -> Result<()> {
    add(connection, channel, Month::of(accepted), Addition { failures: count, ..Addition::default() })
}

/// Counts what is new in `spans`, which may overlap. The display is on record.
pub fn count_online(connection: &Connection, channel: &Channel, mut spans: Vec<OnlineSpan>) -> Result<()> {
    let channel = channel.as_str();
    spans.sort_by_key(|span| span.time.start);
    let Some(first) = spans.first() else { return Ok(()) };
    let mut select = connection.prepare_cached("SELECT counted_until FROM displays WHERE channel = ?")?;
    let counted_before = Timestamp(select.query_row([channel], |row| row.get(0))?);
    let mut counted_until = counted_before;
    for (index, OnlineSpan { time, has_dropped }) in spans.iter().enumerate() {
        add_time(connection, channel, time.start.max(counted_until)..time.end)?;
        counted_until = counted_until.max(time.end);
        let is_bridged = spans.iter().enumerate().any(|(other_index, other)| {
            let goes_on = other.time.end > time.end || (other.time.end == time.end && other_index > index);
            other.time.start <= time.end && goes_on
        });
        if *has_dropped && !is_bridged && time.end >= counted_before {
            add(connection, channel, Month::of(time.end), Addition { outages: 1, ..Addition::default() })?;
        }
    }
    let mut update = connection.prepare_cached(
        "UPDATE displays SET first_seen = coalesce(first_seen, ?), counted_until = ? WHERE channel = ?",
    )?;
    update.execute(params![first.time.start.0, counted_until.0, channel]).map(drop)
}

/// Returns whether the connection that began at `since` was the display's first. If so, counting begins with the next.
pub fn pass_over_if_first(connection: &Connection, channel: &Channel, since: Timestamp) -> Result<bool> {
    let mut update = connection.prepare_cached(
        "UPDATE displays SET first_seen = NULL WHERE channel = ?1 AND coalesce(first_seen >= ?2, true)",
    )?;
    Ok(update.execute(params![channel.as_str(), since.0])? > 0)
}

fn add_time(connection: &Connection, channel: &str, time: Range<Timestamp>) -> Result<()> {
    if time.is_empty() {
        return Ok(());
    }
    let last = Month::of(time.end);
    let first = Month::of(time.start).max(last.plus(-Month::KEPT));
    for month in (0..=last.number() - first.number()).map(|step| first.plus(step)) {
        let online_ms = overlap_ms(&time, &month.span());
        add(connection, channel, month, Addition { online_ms, ..Addition::default() })?;
    }
    Ok(())
}

fn overlap_ms(one: &Range<Timestamp>, other: &Range<Timestamp>) -> i64 {
    one.end.min(other.end).ahead_of_ms(one.start.max(other.start)).max(0)
}

pub fn forget_old(connection: &Connection, now: Timestamp) -> Result<()> {
    let oldest = Month::of(now).plus(-Month::KEPT);
    connection.execute("DELETE FROM uptime WHERE month < ?", [oldest.number()]).map(drop)
}

/// Reads one month for any number of displays.
pub struct MonthReader<'a> {
    connection: &'a Connection,
    month: Month,
    /// The part of the month that has passed.
    past: Range<Timestamp>,
    runs: Vec<Range<Timestamp>>,
}

impl<'a> MonthReader<'a> {
    pub fn new(connection: &'a Connection, month: Month, now: Timestamp) -> Result<Self> {
        let Range { start, end } = month.span();
        Ok(Self { connection, month, past: start..end.min(now), runs: runs::spans(connection, start, now)? })
    }

    /// `open_until` is how far the display's last connection went, if its end is not on record.
    pub fn read(&self, channel: &Channel, open_until: Option<Timestamp>) -> Result<Uptime> {
        let mut select = self.connection.prepare_cached(
            "SELECT first_seen, counted_until, coalesce(online_ms, 0), coalesce(outages, 0), coalesce(failures, 0)
             FROM displays LEFT JOIN uptime ON uptime.channel = displays.channel AND month = ?
             WHERE displays.channel = ?",
        )?;
        let found = select.query_row(params![self.month.number(), channel.as_str()], |row| row.try_into());
        let (first_seen, counted_until, counted_ms, outages, failures): (Option<i64>, i64, i64, _, _) =
            found.optional()?.unwrap_or_default();
        let Some(first_seen) = first_seen else { return Ok(Uptime { failures, ..Uptime::default() }) };

        let watched = self.past.start.max(Timestamp(first_seen))..self.past.end;
        let watched_ms = overlap_ms(&watched, &watched);
        let known_ms = watched_ms.min(self.runs.iter().map(|run| overlap_ms(run, &watched)).sum());
        let open_ms = open_until.map_or(0, |until| overlap_ms(&(Timestamp(counted_until)..until), &watched));
        let online_ms = known_ms.min(counted_ms + open_ms);
        Ok(Uptime {
            online_ms,
            offline_ms: known_ms - online_ms,
            unknown_ms: watched_ms - known_ms,
            outages,
            failures,
        })
    }
}
