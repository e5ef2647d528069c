//! What lets a display in: a Xibo CMS's WebSocket keys, and a Beckon CMS's invites.

use std::time::Duration;

use beckon_proto::api::{InviteTerms, JoinCursor, JoinRecord, MAX_PAGE, Refusal};
use beckon_proto::invite::Join;
use beckon_proto::keys::VerifyingKey;
use beckon_proto::{Timestamp, to_json};
use beckon_sys::store::Json;
use rusqlite::{OptionalExtension, Result, Row, params};
use sha2::{Digest, Sha256};

use super::change::ControlChange;
use super::transaction::{Control, Decision};
use crate::store::reader::Reader;
use crate::store::rows::{MAX_ROWS, Totals};

/// From the last time that a CMS announced it. A CMS rotates daily, and players lag by a collection.
const KEY_LIFETIME: Duration = Duration::from_hours(7 * 24);
const MAX_KEYS: u32 = 100_000;
const MAX_INVITES: u32 = 1_000_000;

fn key_hash(key: &str) -> [u8; 32] {
    Sha256::digest(key).into()
}

pub struct Admission {
    /// By another display of the fleet.
    pub name_is_taken: bool,
    pub is_repeat: bool,
}

#[derive(Default)]
pub struct JoinPage {
    pub joins: Vec<JoinRecord>,
    /// The invites that can bring no further joins.
    pub closed: Vec<VerifyingKey>,
}

impl Control<'_> {
    pub fn add_key(&mut self, key: &str) -> Decision {
        self.add_key_hash(key_hash(key))
    }

    pub(in crate::store) fn add_key_hash(&mut self, hash: [u8; 32]) -> Decision {
        let select = "SELECT count(*) FROM websocket_keys WHERE hash != ?";
        let others: u32 = self.connection.query_row(select, [hash], |row| row.get(0))?;
        if others >= MAX_KEYS {
            return Ok(Err(Refusal::unavailable(format_args!("the relay holds {MAX_KEYS} keys"))));
        }
        let expires = self.now + KEY_LIFETIME;
        self.apply(ControlChange::AddKey { hash, expires: expires.0 }).map(Ok)
    }

    pub fn add_invite(&mut self, InviteTerms { key, fleet, uses, valid_seconds }: InviteTerms) -> Decision {
        let held: u32 = self.connection.query_row("SELECT count(*) FROM invites", [], |row| row.get(0))?;
        if held >= MAX_INVITES {
            return Ok(Err(Refusal::unavailable(format_args!("the relay holds {MAX_INVITES} invites"))));
        }
        let expires = self.now + Duration::from_secs(valid_seconds.into());
        self.apply(ControlChange::AddInvite { key: key.0, uses, expires: expires.0, fleet: fleet.0 }).map(Ok)
    }

    pub fn revoke_invite(&mut self, key: VerifyingKey) -> Decision {
        self.apply(ControlChange::RevokeInvite { key: key.0 }).map(Ok)
    }

    /// Spends one use of the invite. Asking again, as after a lost reply, spends no more.
    pub fn add_join(&mut self, join: &Join) -> Decision<Admission> {
        let (invite, channel) = (join.invite.0, join.channel());
        let name_is_taken = self
            .connection
            .prepare_cached(
                "SELECT 1 FROM displays WHERE fleet = (SELECT fleet FROM invites WHERE key = ?) AND name = ? AND channel != ?",
            )?
            .exists(params![invite, join.name.as_str(), channel.as_str()])?;
        let is_repeat = self
            .connection
            .prepare_cached("SELECT 1 FROM joins WHERE invite = ? AND channel = ?")?
            .exists(params![invite, channel.as_str()])?;
        if is_repeat {
            return Ok(Ok(Admission { name_is_taken, is_repeat }));
        }
        if let Some(obstacle) = self.obstacle_to_joining(join.invite)? {
            return Ok(Err(Refusal::invalid(obstacle)));
        }
        let last_serial: i64 = self
            .connection
            .prepare_cached("SELECT coalesce(max(serial), 0) FROM joins WHERE invite = ?")?
            .query_row([invite], |row| row.get(0))?;
        let name = if name_is_taken { join.other_name(Join::USUAL_DIGITS) } else { join.name.clone() };
        self.apply(ControlChange::AddJoin {
            invite,
            // The time keeps serials rising even if the outbox is restored from a backup.
            serial: self.now.0.max(last_serial + 1),
            channel: channel.as_str().into(),
            name: name.as_str().into(),
            join: to_json(join),
            at: self.now.0,
        })?;
        Ok(Ok(Admission { name_is_taken, is_repeat }))
    }

    fn obstacle_to_joining(&self, invite: VerifyingKey) -> Result<Option<&'static str>> {
        let mut select =
            self.connection.prepare_cached("SELECT uses_left, expires FROM invites WHERE key = ?")?;
        let terms: Option<(u32, i64)> = select.query_row([invite.0], |row| row.try_into()).optional()?;
        let Totals { joins, displays, .. } = Totals::read(self.connection)?;
        Ok(match terms {
            None => Some("this relay does not know the invite; make a new one with `beckon invite`"),
            Some((0, _)) => Some("the invite is used up or revoked; make a new one with `beckon invite`"),
            Some((_, expires)) if expires <= self.now.0 => {
                Some("the invite has expired; make a new one with `beckon invite`")
            }
            Some(_) if joins.max(displays) >= MAX_ROWS => {
                Some("the relay holds as many displays or joins as it can")
            }
            Some(_) => None,
        })
    }
}

impl Reader<'_> {
    pub fn knows_key(self, key: &str, now: Timestamp) -> Result<bool> {
        let mut select =
            self.0.prepare_cached("SELECT 1 FROM websocket_keys WHERE hash = ? AND expires > ?")?;
        select.exists(params![key_hash(key), now.0])
    }

    /// One page of the joins after each cursor.
    pub fn joins(self, cursors: &[JoinCursor], now: Timestamp) -> Result<JoinPage> {
        let snapshot = self.0.unchecked_transaction()?;
        let mut select = snapshot.prepare_cached(
            "SELECT serial, request FROM joins WHERE invite = ? AND serial > ? ORDER BY serial LIMIT ?",
        )?;
        let mut select_closed = snapshot
            .prepare_cached("SELECT 1 FROM invites WHERE key = ? AND (uses_left = 0 OR expires <= ?)")?;
        let read = |row: &Row<'_>| Ok(JoinRecord { serial: row.get(0)?, join: row.get::<_, Json<_>>(1)?.0 });
        let mut page = JoinPage::default();
        for cursor in cursors {
            let room = MAX_PAGE - page.joins.len() as u32;
            for record in select.query_map(params![cursor.key.0, cursor.after, room], read)? {
                page.joins.push(record?);
            }
            if page.joins.len() == MAX_PAGE as usize {
                break;
            }
            if select_closed.exists(params![cursor.key.0, now.0])? {
                page.closed.push(cursor.key);
            }
        }
        Ok(page)
    }
}
