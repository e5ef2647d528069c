//! Displays' conditions, and the occurrences that they and messages' outcomes make.

use beckon_proto::api::Tag;
use beckon_proto::{Channel, MessageId, SendId, State, Timestamp};
use beckon_sys::store::Parsed;
use rusqlite::{Connection, OptionalExtension, Result, Row, params};
use serde::{Deserialize, Serialize};

use crate::store::effects::FinishedMessage;
use crate::store::format::damage;
use crate::store::history::sends;
use crate::store::reader::Reader;
use crate::store::rows::PackedRow;

/// Only if outcomes come faster than they can be gathered.
const MAX_OCCURRENCES: i64 = 1_000_000;
const ONLINE: &str = "online";

/// Which outcomes make occurrences. The order is part of the format.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum OutcomeScope {
    None = 0,
    Problems = 1,
    All = 2,
}

/// Something that is wrong with a display for a time. The order and the names are part of the format.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Condition {
    Offline,
    DiskFull,
    Fault,
}

impl Condition {
    fn name(self) -> &'static str {
        match self {
            Self::Offline => "offline",
            Self::DiskFull => "disk_full",
            Self::Fault => "fault",
        }
    }

    fn named(name: &str) -> Option<Self> {
        [Self::Offline, Self::DiskFull, Self::Fault].into_iter().find(|condition| condition.name() == name)
    }
}

/// Part of the format of a cluster's log.
#[derive(Clone, Serialize, Deserialize)]
pub enum OccurrenceChange {
    SetScope(OutcomeScope),
    /// It makes an occurrence, unless the condition is on record.
    Begin {
        channel: String,
        webhook: [u8; 16],
        condition: Condition,
        since: i64,
        reason: Option<String>,
    },
    /// With `online_at`, it makes an occurrence if the condition was on record.
    End {
        channel: String,
        webhook: [u8; 16],
        condition: Condition,
        online_at: Option<i64>,
    },
    Forget {
        through: i64,
    },
}

impl OccurrenceChange {
    pub fn apply(&self, connection: &Connection) -> Result<()> {
        let run = |statement, values: &[_]| connection.prepare_cached(statement)?.execute(values);
        let notify =
            "INSERT INTO occurrences (channel, webhook, kind, at, since, reason) VALUES (?, ?, ?, ?, ?, ?)";
        match self {
            Self::SetScope(scope) => _ = run("UPDATE totals SET outcome_scope = ?", params![*scope as u8])?,
            Self::Begin { channel, webhook, condition, since, reason } => {
                let name = condition.name();
                if run(
                    "INSERT OR IGNORE INTO conditions VALUES (?, ?, ?, ?)",
                    params![channel, webhook, name, since],
                )? > 0
                {
                    run(notify, params![channel, webhook, name, since, None::<i64>, reason])?;
                }
            }
            Self::End { channel, webhook, condition, online_at } => {
                let mut delete = connection.prepare_cached(
                    "DELETE FROM conditions WHERE channel = ? AND webhook = ? AND condition = ? RETURNING since",
                )?;
                let deleted =
                    delete.query_row(params![channel, webhook, condition.name()], |row| row.get::<_, i64>(0));
                if let Some((since, at)) = deleted.optional()?.zip(*online_at) {
                    run(notify, params![channel, webhook, ONLINE, at, since, None::<&str>])?;
                }
            }
            Self::Forget { through } => {
                _ = run("DELETE FROM occurrences WHERE number <= ?", params![through])?
            }
        }
        Ok(())
    }
}

/// Call it in the commit that finishes these messages.
pub fn note_outcomes(connection: &Connection, finished: &[FinishedMessage], at: Timestamp) -> Result<()> {
    if finished.is_empty() {
        return Ok(());
    }
    let scope = Reader(connection).outcome_scope()?;
    if scope == OutcomeScope::None {
        return Ok(());
    }
    let mut insert = connection.prepare_cached(
        "INSERT INTO occurrences (channel, message, kind, at, reason) VALUES (?, ?, ?, ?, ?)",
    )?;
    let mut newest = 0;
    for FinishedMessage { id, channel, state, reason } in finished {
        if scope == OutcomeScope::All || state.is_problem() {
            newest = insert.insert(params![channel.as_str(), id.0, state.as_str(), at.0, reason])?;
        }
    }
    if newest > MAX_OCCURRENCES {
        OccurrenceChange::Forget { through: newest - MAX_OCCURRENCES }.apply(connection)?;
    }
    Ok(())
}

pub struct StoredOccurrence {
    /// They rise by one.
    pub number: i64,
    pub channel: Channel,
    pub kind: OccurrenceKind,
    pub at: Timestamp,
    pub reason: Option<String>,
}

#[derive(Clone, Copy)]
pub enum OccurrenceKind {
    Began { webhook: Tag, condition: Condition },
    Online { webhook: Tag, offline_since: Timestamp },
    Outcome { message: MessageId, state: State },
}

fn read_occurrence(row: &Row<'_>) -> Result<StoredOccurrence> {
    let kind = match row.get_ref("kind")?.as_str()? {
        ONLINE => OccurrenceKind::Online {
            webhook: Tag(row.get("webhook")?),
            offline_since: Timestamp(row.get("since")?),
        },
        name => match Condition::named(name) {
            Some(condition) => OccurrenceKind::Began { webhook: Tag(row.get("webhook")?), condition },
            None => OccurrenceKind::Outcome {
                message: MessageId(row.get("message")?),
                state: name.parse().map_err(damage)?,
            },
        },
    };
    let Parsed(channel) = row.get("channel")?;
    Ok(StoredOccurrence {
        number: row.get("number")?,
        channel,
        kind,
        at: Timestamp(row.get("at")?),
        reason: row.get("reason")?,
    })
}

impl Reader<'_> {
    pub fn outcome_scope(self) -> Result<OutcomeScope> {
        let code: u8 =
            self.0.prepare_cached("SELECT outcome_scope FROM totals")?.query_row([], |row| row.get(0))?;
        Ok(match code {
            0 => OutcomeScope::None,
            1 => OutcomeScope::Problems,
            _ => OutcomeScope::All,
        })
    }

    pub fn occurrences(self, after: i64, limit: u32) -> Result<Vec<StoredOccurrence>> {
        let mut select =
            self.0.prepare_cached("SELECT * FROM occurrences WHERE number > ? ORDER BY number LIMIT ?")?;
        select.query_map(params![after, limit], read_occurrence)?.collect()
    }

    /// Each with its channel and its webhook.
    pub fn conditions(self) -> Result<Vec<(String, Tag, Condition)>> {
        let read = |row: &Row<'_>| {
            let condition =
                Condition::named(row.get_ref(2)?.as_str()?).ok_or_else(|| damage("a condition"))?;
            Ok((row.get(0)?, Tag(row.get(1)?), condition))
        };
        let mut select = self.0.prepare_cached("SELECT channel, webhook, condition FROM conditions")?;
        select.query_map([], read)?.collect()
    }

    pub fn is_reported_offline(self, channel: &Channel, webhook: Tag) -> Result<bool> {
        let mut select = self
            .0
            .prepare_cached("SELECT 1 FROM conditions WHERE channel = ? AND webhook = ? AND condition = ?")?;
        select.exists(params![channel.as_str(), webhook.0, Condition::Offline.name()])
    }

    /// The message's send, and what its sender called that.
    pub fn send_of(self, message: MessageId) -> Result<(Option<SendId>, Option<String>)> {
        let Some((row, index)) = PackedRow::with_id(self.0, message)? else { return Ok((None, None)) };
        sends::identify(self.0, row.messages()?[index].send(row.first + index as i64))
    }
}
