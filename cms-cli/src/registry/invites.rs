//! The invites that this fleet has made.

use std::time::Duration;

use anyhow::Result;
use beckon_proto::api::{InviteTerms, JoinCursor};
use beckon_proto::keys::VerifyingKey;
use beckon_proto::{Name, Timestamp};
use beckon_sys::store::Json;
use beckon_sys::wall_clock;
use rusqlite::{Connection, Params, params};
use serde::{Deserialize, Serialize};

use super::Registry;

/// The relay forgets an invite this long after it expires, so there is no more point in asking.
const ASK_AFTER_EXPIRY: Duration = Duration::from_hours(365 * 24);

/// Uses only go down and the flags are only set, so that two homes' views of an invite always merge.
#[derive(Serialize, Deserialize)]
pub struct Invite {
    pub key: VerifyingKey,
    pub groups: Vec<Name>,
    pub uses_left: u32,
    pub expires: Timestamp,
    /// That of the last join that was picked up.
    serial: i64,
    pub is_revoked: bool,
    /// Whether the relay has said that it can bring no more joins.
    is_closed: bool,
}

impl Invite {
    /// Until it expires.
    pub fn can_be_used(&self) -> bool {
        self.uses_left > 0 && !self.is_revoked && !self.is_closed
    }
}

pub(super) fn select(connection: &Connection, filter: &str, values: impl Params) -> Result<Vec<Invite>> {
    let mut select = connection.prepare_cached(&format!("SELECT * FROM invites {filter}"))?;
    let invites = select.query_map(values, |row| {
        let (key, Json(groups), uses_left, expires, serial, is_revoked, is_closed) = row.try_into()?;
        Ok(Invite {
            key: VerifyingKey(key),
            groups,
            uses_left,
            expires: Timestamp(expires),
            serial,
            is_revoked,
            is_closed,
        })
    })?;
    Ok(invites.collect::<Result<_, _>>()?)
}

pub(super) fn merge(connection: &Connection, invite: &Invite) -> Result<()> {
    let Invite { key, groups, uses_left, expires, serial, is_revoked, is_closed } = invite;
    connection
        .prepare_cached(
            "INSERT INTO invites VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7) ON CONFLICT DO UPDATE SET
             uses_left = min(uses_left, ?3), serial = max(serial, ?5), is_revoked = is_revoked OR ?6, is_closed = is_closed OR ?7",
        )?
        .execute(params![key.0, Json(groups), uses_left, expires.0, serial, is_revoked, is_closed])?;
    Ok(())
}

impl Registry {
    pub fn invites(&self) -> Result<Vec<Invite>> {
        select(&self.connection, "ORDER BY expires", [])
    }

    pub fn mark_revoked(&self, key: VerifyingKey) -> Result<()> {
        self.connection.execute("UPDATE invites SET is_revoked = 1 WHERE key = ?", [key.0])?;
        Ok(())
    }

    pub fn add_invite(&self, terms: InviteTerms, groups: &[Name]) -> Result<()> {
        let expires = wall_clock() + Duration::from_secs(terms.valid_seconds.into());
        let values = params![terms.key.0, Json(groups), terms.uses, expires.0];
        self.connection
            .execute("INSERT INTO invites (key, groups, uses_left, expires) VALUES (?, ?, ?, ?)", values)?;
        Ok(())
    }

    pub fn open_invites(&self) -> Result<Vec<JoinCursor>> {
        let mut select = self.connection.prepare_cached(
            "SELECT key, serial FROM invites WHERE expires > ? AND NOT is_closed ORDER BY key",
        )?;
        let cursors = select.query_map([(wall_clock() - ASK_AFTER_EXPIRY).0], |row| {
            let (key, after) = row.try_into()?;
            Ok(JoinCursor { key: VerifyingKey(key), after })
        })?;
        Ok(cursors.collect::<Result<_, _>>()?)
    }
}
