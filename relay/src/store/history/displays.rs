//! Reading what is on record of displays and their connections.

use beckon_proto::admin::DisplaySummary;
use beckon_proto::api::{Presence, Tag};
use beckon_proto::uptime::{Month, Uptime};
use beckon_proto::{Channel, Name, Timestamp};
use beckon_sys::store::{Json, Parsed};
use rusqlite::{OptionalExtension, Result, Row, params};

use super::runs;
use super::uptime::MonthReader;
use crate::delivery::{EndedSession, relay_faults};
use crate::store::format::damage;
use crate::store::reader::Reader;
use crate::store::rows::PresenceRecord;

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

    /// `known` is the core's view of the channel.
    pub fn summary_of(self, channel: Channel, known: Option<Presence>) -> Result<DisplaySummary> {
        let presence = self.presence(&channel, known)?.map(|presence| Presence { name: None, ..presence });
        let name = self.name_of(channel.as_str())?;
        Ok(DisplaySummary { name, groups: self.groups_of(channel.as_str())?, channel, presence })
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
