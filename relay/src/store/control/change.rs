//! Every write to the control tables, as a value.

use rusqlite::{Connection, Result, ToSql, params};
use serde::{Deserialize, Serialize};

use crate::store::history::{presence, runs};
use crate::store::webhooks::{BacklogChange, OccurrenceChange};

/// Part of the format of a cluster's log, so a new variant goes at the end. Times are milliseconds since 1970.
/// A signed message is kept as the JSON that was signed for.
#[derive(Serialize, Deserialize)]
pub enum ControlChange {
    Probe,
    AddKey {
        hash: [u8; 32],
        expires: i64,
    },
    AddInvite {
        key: [u8; 32],
        uses: u32,
        expires: i64,
        fleet: [u8; 16],
    },
    RevokeInvite {
        key: [u8; 32],
    },
    AddJoin {
        invite: [u8; 32],
        serial: i64,
        channel: String,
        name: String,
        join: String,
        at: i64,
    },
    SetName {
        channel: String,
        fleet: [u8; 16],
        name: Option<String>,
        groups: Option<String>,
        at: i64,
    },
    Share {
        namespace: [u8; 16],
        first_serial: i64,
        records: Vec<([u8; 16], String)>,
    },
    ClaimKey {
        send: [u8; 8],
        digest: [u8; 16],
        label: String,
        lifetime_ms: i64,
    },
    AddSuccession {
        old: [u8; 32],
        succession: String,
    },
    OrderRekey {
        channel: String,
        order: String,
    },
    AnswerRekey {
        channel: String,
        retired: String,
        answer: String,
    },
    SetSlot {
        channel: String,
        display: [u8; 16],
        slot: String,
        record: Vec<u8>,
        message: Option<[u8; 16]>,
        at: i64,
    },
    OfferSlot {
        channel: String,
        display: [u8; 16],
        slot: String,
        message: [u8; 16],
        at: i64,
    },
    DeleteSlot {
        channel: String,
        display: [u8; 16],
        slot: String,
    },
    SetReport {
        channel: String,
        report: String,
    },
    BeginRun,
    /// Each channel with the time until which its message waits.
    AddDisplays {
        channels: Vec<(String, i64)>,
    },
    SetActTime {
        send: [u8; 8],
        act_at: i64,
    },
    AddFilePart {
        channel: String,
        message: [u8; 16],
        size: u32,
        offset: u32,
        data: Vec<u8>,
        at: i64,
    },
    DeleteFile {
        message: [u8; 16],
    },
    Occurrences(OccurrenceChange),
    Backlog(BacklogChange),
}

impl ControlChange {
    pub fn apply(&self, connection: &Connection, running_time: i64) -> Result<()> {
        let run = |statement, values: &[&dyn ToSql]| {
            connection.prepare_cached(statement)?.execute(values).map(drop)
        };
        match self {
            // It takes as many pages as a few dozen messages would.
            Self::Probe => run("INSERT OR REPLACE INTO probe VALUES (1, randomblob(16384))", params![]),
            Self::AddKey { hash, expires } => {
                run("INSERT OR REPLACE INTO websocket_keys VALUES (?, ?)", params![hash, expires])
            }
            Self::AddInvite { key, uses, expires, fleet } => {
                run("INSERT OR IGNORE INTO invites VALUES (?, ?, ?, ?)", params![key, uses, expires, fleet])
            }
            Self::RevokeInvite { key } => run("UPDATE invites SET uses_left = 0 WHERE key = ?", params![key]),
            Self::AddJoin { invite, serial, channel, name, join, at } => {
                run("UPDATE invites SET uses_left = uses_left - 1 WHERE key = ?", params![invite])?;
                run("INSERT INTO joins VALUES (?, ?, ?, ?)", params![invite, serial, channel, join])?;
                run(
                    "INSERT INTO displays (channel, updated, fleet, name) SELECT ?1, ?2, fleet, ?3 FROM invites WHERE key = ?4
                     ON CONFLICT DO UPDATE SET name = coalesce(name, ?3), fleet = excluded.fleet",
                    params![channel, at, name, invite],
                )
            }
            Self::SetName { channel, fleet, name, groups, at } => run(
                "INSERT INTO displays (channel, updated, fleet, name, groups) VALUES (?1, ?2, ?3, ?4, ?5)
                 ON CONFLICT DO UPDATE SET updated = ?2, fleet = ?3, name = ?4, groups = coalesce(?5, groups)",
                params![channel, at, fleet, name, groups],
            ),
            Self::Share { namespace, first_serial, records } => {
                run("INSERT OR IGNORE INTO books VALUES (?, ?)", params![namespace, first_serial])?;
                let upsert = "INSERT INTO shared VALUES (?1, ?2, ?3, ?4)
                              ON CONFLICT (book, key) DO UPDATE SET serial = ?3, sealed = ?4";
                for (serial, (key, sealed)) in (*first_serial..).zip(records) {
                    connection.prepare_cached(upsert)?.execute(params![namespace, key, serial, sealed])?;
                }
                Ok(())
            }
            // A copy that replays a cluster's log may still hold a claim that its original had forgotten.
            Self::ClaimKey { send, digest, label, lifetime_ms } => run(
                "INSERT INTO key_claims VALUES (?1, ?2, ?3, ?4)
                 ON CONFLICT DO UPDATE SET digest = ?2, label = ?3, until = ?4",
                params![send, digest, label, running_time + lifetime_ms],
            ),
            Self::AddSuccession { old, succession } => {
                run("INSERT INTO successions VALUES (?, ?)", params![old, succession])
            }
            Self::OrderRekey { channel, order } => run(
                "INSERT INTO rekeys VALUES (?1, ?2, NULL)
                 ON CONFLICT DO UPDATE SET request = ?2, answer = NULL WHERE request != ?2",
                params![channel, order],
            ),
            Self::AnswerRekey { channel, retired, answer } => run(
                "UPDATE rekeys SET answer = ? WHERE channel = ? AND answer IS NULL AND request ->> 'retire' = ?",
                params![answer, channel, retired],
            ),
            Self::SetSlot { channel, display, slot, record, message, at } => run(
                "INSERT INTO slots VALUES (?1, ?2, ?3, ?4, ?5, ?6)
                 ON CONFLICT DO UPDATE SET record = ?4, message = ?5, offered = ?6",
                params![channel, display, slot, record, message, at],
            ),
            Self::OfferSlot { channel, display, slot, message, at } => run(
                "UPDATE slots SET message = ?4, offered = ?5 WHERE channel = ?1 AND display = ?2 AND slot = ?3",
                params![channel, display, slot, message, at],
            ),
            Self::DeleteSlot { channel, display, slot } => {
                run("DELETE FROM slots WHERE channel = ? AND display = ? AND slot = ?", params![channel, display, slot])
            }
            Self::SetReport { channel, report } => {
                run("UPDATE displays SET report = ? WHERE channel = ?", params![report, channel])
            }
            Self::AddFilePart { channel, message, size, offset, data, at } => {
                let stored = offset + data.len() as u32;
                run(
                    "INSERT INTO files VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT DO UPDATE SET stored = ?4, updated = ?5",
                    params![channel, message, size, stored, at],
                )?;
                run("INSERT OR REPLACE INTO file_parts VALUES (?, ?, ?, ?)", params![channel, message, offset, data])
            }
            Self::DeleteFile { message } => run("DELETE FROM files WHERE message = ?", params![message]),
            Self::Occurrences(change) => change.apply(connection),
            Self::Backlog(change) => change.apply(connection),
            Self::BeginRun => runs::begin(connection),
            Self::AddDisplays { channels } => presence::add_displays(connection, channels),
            Self::SetActTime { send, act_at } => {
                run("INSERT OR IGNORE INTO act_times VALUES (?, ?)", params![send, act_at])
            }
        }
    }
}
