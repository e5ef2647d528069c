//! The ids that senders choose. Each is known until its message's timeout, whatever becomes of the history.
//!
//! That time is judged by running time, which counts only while a relay has the outbox open. It can be
//! slow, and so keep an id too long, but no step of the wall clock can make it fast.

use std::time::Duration;

use beckon_proto::api::{KeyClaim, Refusal, Reply};
use beckon_proto::{Envelope, MessageId, SendId};
use rusqlite::{Connection, OptionalExtension, Result, params};

use super::Store;
use super::runs::{Entry, Run};
use super::totals::Totals;
use crate::delivery::{IdStatus, Position};

const MAX_KEY_CLAIMS: i64 = 1_000_000;
const FORGOTTEN_IN_A_STEP: usize = 4096;

fn channel_crc(channel: &str) -> u32 {
    crc32fast::hash(channel.as_bytes())
}

impl Store {
    /// Call it before each commit, and before tidying.
    pub fn set_uptime(&mut self, uptime: Duration) {
        self.uptime = uptime;
    }

    pub(super) fn running_time(&self) -> i64 {
        self.opened_at + self.uptime.as_millis() as i64
    }

    /// One for each envelope.
    pub fn id_statuses(&self, envelopes: &[Envelope], max_remembered: i64) -> Result<Vec<IdStatus>> {
        // One transaction, so that the lookups share one lock.
        let snapshot = self.connection.unchecked_transaction()?;
        let remembered = Totals::read(&snapshot)?.remembered_ids;
        let status = |envelope: &Envelope| {
            let Some(id) = envelope.id else { return Ok(IdStatus::New) };
            let channel = envelope.channel.as_str();
            let is_same_channel = match Run::with_id(&snapshot, id)? {
                Some((run, index)) => Some(run.entries()?[index].channel == channel),
                None if remembered == 0 => None,
                None => remembered_channel(&snapshot, id)?.map(|crc| crc == channel_crc(channel)),
            };
            Ok(match is_same_channel {
                Some(true) => IdStatus::Repeat,
                Some(false) => IdStatus::OfAnotherChannel,
                None if remembered >= max_remembered => IdStatus::NoRoom,
                None => IdStatus::New,
            })
        };
        envelopes.iter().map(status).collect()
    }

    /// For a message that is leaving the history.
    pub(super) fn retire_id(&self, entry: &Entry<'_>, position: Position) -> Result<()> {
        let accepted: Option<i64> = (self.connection)
            .prepare_cached("DELETE FROM ids WHERE id = ? AND position = ? RETURNING accepted")?
            .query_row(params![entry.id, position], |row| row.get(0))
            .optional()?;
        let Some(accepted) = accepted else { return Ok(()) };
        let until = accepted + entry.expires().ahead_of_ms(entry.accepted);
        if until > self.running_time() {
            (self.connection)
                .prepare_cached(
                    "INSERT INTO remembered_ids VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET channel_crc = ?2, until = ?3",
                )?
                .execute(params![entry.id, channel_crc(entry.channel), until])?;
        }
        Ok(())
    }

    /// Forgets some of the ids and claims whose time is over, and returns whether there may be more.
    pub(super) fn forget_timed_out_ids(&self) -> Result<bool> {
        let mut has_more = false;
        for (table, key) in [("remembered_ids", "id"), ("key_claims", "send")] {
            let delete = format!(
                "DELETE FROM {table} WHERE {key} IN (SELECT {key} FROM {table} WHERE until <= ? LIMIT {FORGOTTEN_IN_A_STEP})"
            );
            has_more |= self.connection.prepare_cached(&delete)?.execute([self.running_time()])?
                == FORGOTTEN_IN_A_STEP;
        }
        Ok(has_more)
    }

    /// What is not stored is counted again after a restart, which only keeps ids for longer.
    pub(super) fn store_running_time(&self) -> Result<()> {
        let update = "UPDATE totals SET running_time = ?1 WHERE running_time < ?1";
        self.connection.execute(update, [self.running_time()]).map(drop)
    }

    pub(super) fn claim_key(&self, claim: &KeyClaim) -> Result<Reply> {
        let earlier: Option<([u8; 16], String)> = (self.connection)
            .prepare_cached("SELECT digest, label FROM key_claims WHERE send = ?")?
            .query_row([claim.send.0], |row| row.try_into())
            .optional()?;
        match earlier {
            Some((digest, _)) if digest == claim.digest.0 => return Ok(Reply::ACCEPTED),
            Some((_, label)) => return Ok(Reply::Refused(claim.conflict(&label))),
            None => {}
        }
        if Totals::read(&self.connection)?.key_claims >= MAX_KEY_CLAIMS {
            let reason = format!("the relay holds {MAX_KEY_CLAIMS} keys of sends");
            return Ok(Reply::Refused(Refusal::unavailable(reason)));
        }
        let until = self.running_time() + (claim.ttl.duration() + SendId::REMEMBERED).as_millis() as i64;
        (self.connection).prepare_cached("INSERT INTO key_claims VALUES (?, ?, ?, ?)")?.execute(params![
            claim.send.0,
            claim.digest.0,
            claim.label.as_str(),
            until
        ])?;
        Ok(Reply::ACCEPTED)
    }
}

fn remembered_channel(connection: &Connection, id: MessageId) -> Result<Option<u32>> {
    let mut select = connection.prepare_cached("SELECT channel_crc FROM remembered_ids WHERE id = ?")?;
    select.query_row([id.0], |row| row.get(0)).optional()
}
