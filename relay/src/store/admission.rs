//! What lets a display in: a Xibo CMS's WebSocket keys, and a Beckon CMS's invites.

use std::borrow::Cow;
use std::time::Duration;

use beckon_proto::Timestamp;
use beckon_proto::api::{InviteTerms, Refusal};
use beckon_proto::invite::Join;
use beckon_sys::store::Json;
use rusqlite::{OptionalExtension, Result, params};
use sha2::{Digest, Sha256};

use super::totals::{MAX_ROWS, Totals};
use super::{Change, Store};

/// From the last time that a CMS announced it. A CMS rotates daily, and players lag by a collection.
const KEY_LIFETIME: Duration = Duration::from_hours(7 * 24);
const MAX_KEYS: u32 = 100_000;
const MAX_INVITES: u32 = 1_000_000;

fn key_hash(key: &str) -> [u8; 32] {
    Sha256::digest(key).into()
}

pub struct Admitted {
    /// By another display of the fleet.
    pub name_is_taken: bool,
    pub is_repeat: bool,
}

impl Store {
    pub fn add_key(&self, key: &str, now: Timestamp) -> Result<Result<(), Refusal>> {
        self.add_key_hash(key_hash(key), now)
    }

    pub(super) fn add_key_hash(&self, hash: [u8; 32], now: Timestamp) -> Result<Result<(), Refusal>> {
        let stored = self.connection.execute(
            "INSERT OR REPLACE INTO websocket_keys SELECT ?1, ?2
             WHERE (SELECT count(*) FROM websocket_keys) < ?3 OR ?1 IN (SELECT hash FROM websocket_keys)",
            params![hash, (now + KEY_LIFETIME).0, MAX_KEYS],
        )?;
        Ok(if stored > 0 {
            self.note(&Change::Key(hash, now));
            Ok(())
        } else {
            Err(Refusal::unavailable(format_args!("the relay holds {MAX_KEYS} keys")))
        })
    }

    pub fn knows_key(&self, key: &str, now: Timestamp) -> Result<bool> {
        self.connection
            .prepare_cached("SELECT 1 FROM websocket_keys WHERE hash = ? AND expires > ?")?
            .exists(params![key_hash(key), now.0])
    }

    pub fn add_invite(&self, terms: InviteTerms, now: Timestamp) -> Result<Result<(), Refusal>> {
        let held: u32 = self.connection.query_row("SELECT count(*) FROM invites", [], |row| row.get(0))?;
        if held >= MAX_INVITES {
            return Ok(Err(Refusal::unavailable(format_args!("the relay holds {MAX_INVITES} invites"))));
        }
        let expires = now + Duration::from_secs(terms.valid_seconds.into());
        self.connection.execute(
            "INSERT OR IGNORE INTO invites VALUES (?, ?, ?, ?)",
            params![terms.key.0, terms.uses, expires.0, terms.fleet.0],
        )?;
        self.note(&Change::Invite(terms, now));
        Ok(Ok(()))
    }

    /// Spends one use of the invite. Asking again, as after a lost reply, spends no more.
    pub fn add_join(&mut self, join: &Join, now: Timestamp) -> Result<Result<Admitted, &'static str>> {
        let (invite, channel) = (join.invite.0, join.channel());
        let transaction = self.connection.transaction()?;
        let name_is_taken = transaction
            .prepare_cached("SELECT 1 FROM displays WHERE fleet = (SELECT fleet FROM invites WHERE key = ?) AND name = ? AND channel != ?")?
            .exists(params![invite, join.name.as_str(), channel.as_str()])?;
        if transaction
            .prepare_cached("SELECT 1 FROM joins WHERE invite = ? AND channel = ?")?
            .exists(params![invite, channel.as_str()])?
        {
            return Ok(Ok(Admitted { name_is_taken, is_repeat: true }));
        }
        let terms: Option<(u32, i64)> = transaction
            .query_row("SELECT uses_left, expires FROM invites WHERE key = ?", [invite], |row| row.try_into())
            .optional()?;
        match terms {
            None => {
                return Ok(Err("this relay does not know the invite; make a new one with `beckon invite`"));
            }
            Some((0, _)) => {
                return Ok(Err("the invite is used up or revoked; make a new one with `beckon invite`"));
            }
            Some((_, expires)) if expires <= now.0 => {
                return Ok(Err("the invite has expired; make a new one with `beckon invite`"));
            }
            Some(_) => {}
        }
        let Totals { joins, displays, .. } = Totals::read(&transaction)?;
        if joins.max(displays) >= MAX_ROWS {
            return Ok(Err("the relay holds as many displays or joins as it can"));
        }
        transaction.execute("UPDATE invites SET uses_left = uses_left - 1 WHERE key = ?", [invite])?;
        // The time keeps serials rising even if the outbox is restored from a backup.
        transaction.execute(
            "INSERT INTO joins SELECT ?1, max(?2, coalesce(max(serial), 0) + 1), ?3, ?4 FROM joins WHERE invite = ?1",
            params![invite, now.0, channel.as_str(), Json(join)],
        )?;
        let name = if name_is_taken { join.other_name(Join::USUAL_DIGITS) } else { join.name.clone() };
        transaction.execute(
            "INSERT INTO displays (channel, updated, fleet, name) SELECT ?1, ?2, fleet, ?3 FROM invites WHERE key = ?4
             ON CONFLICT DO UPDATE SET name = coalesce(name, ?3), fleet = excluded.fleet",
            params![channel.as_str(), now.0, name.as_str(), invite],
        )?;
        transaction.commit()?;
        self.note(&Change::Join(Cow::Borrowed(join), now));
        Ok(Ok(Admitted { name_is_taken, is_repeat: false }))
    }
}
