//! Invites, and the displays that they bring. The relay is not trusted with any of this.

use std::time::Duration;

use anyhow::Result;
use beckon_proto::api::{InviteTerms, JoinCursor, JoinRecord};
use beckon_proto::invite::Join;
use beckon_proto::keys::VerifyingKey;
use beckon_proto::{Name, Timestamp};
use beckon_sys::store::Json;
use beckon_sys::wall_clock;
use rusqlite::{Connection, OptionalExtension, Params, params};
use serde::{Deserialize, Serialize};

use super::{Registry, displays, groups};
use crate::names::normalised;

/// The relay forgets an invite this long after it expires, so there is no more point in asking.
const ASK_AFTER_EXPIRY: Duration = Duration::from_hours(365 * 24);

pub enum Enrolment {
    Added(Name),
    Known,
    Refused(&'static str),
}

#[derive(Serialize, Deserialize)]
pub struct Invite {
    pub key: VerifyingKey,
    pub groups: Vec<Name>,
    pub uses_left: u32,
    pub expires: Timestamp,
    serial: i64,
    pub is_revoked: bool,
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

/// An invite only ever moves one way, so two homes' views of it always merge.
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
        select(&self.0, "ORDER BY expires", [])
    }

    pub fn mark_revoked(&self, key: VerifyingKey) -> Result<()> {
        self.0.execute("UPDATE invites SET is_revoked = 1 WHERE key = ?", [key.0])?;
        Ok(())
    }

    pub fn add_invite(&self, terms: InviteTerms, groups: &[Name]) -> Result<()> {
        let expires = wall_clock() + Duration::from_secs(terms.valid_seconds.into());
        let values = params![terms.key.0, Json(groups), terms.uses, expires.0];
        self.0
            .execute("INSERT INTO invites (key, groups, uses_left, expires) VALUES (?, ?, ?, ?)", values)?;
        Ok(())
    }

    pub fn open_invites(&self) -> Result<Vec<JoinCursor>> {
        let mut select = self.0.prepare_cached(
            "SELECT key, serial FROM invites WHERE expires > ? AND NOT is_closed ORDER BY key",
        )?;
        let cursors = select.query_map([(wall_clock() - ASK_AFTER_EXPIRY).0], |row| {
            row.try_into().map(|(key, after)| JoinCursor { key: VerifyingKey(key), after })
        })?;
        Ok(cursors.collect::<Result<_, _>>()?)
    }

    /// Says what became of each join, and notes the `closed` invites.
    pub fn enrol(&mut self, joins: &[JoinRecord], closed: &[VerifyingKey]) -> Result<Vec<Enrolment>> {
        if joins.is_empty() && closed.is_empty() {
            return Ok(Vec::new());
        }
        let transaction = self.0.transaction()?;
        let enrolments = joins.iter().map(|record| enrol(&transaction, record)).collect::<Result<_>>()?;
        for key in closed {
            transaction.execute("UPDATE invites SET is_closed = 1 WHERE key = ?", [key.0])?;
        }
        transaction.commit()?;
        Ok(enrolments)
    }
}

fn enrol(connection: &Connection, JoinRecord { serial, join }: &JoinRecord) -> Result<Enrolment> {
    let invite: Option<(Json<Vec<Name>>, u32)> = connection
        .prepare_cached(
            "UPDATE invites SET serial = ?1 WHERE key = ?2 AND serial < ?1 RETURNING groups, uses_left",
        )?
        .query_row(params![serial, join.invite.0], |row| row.try_into())
        .optional()?;
    // Another process may have picked it up first.
    let Some((Json(groups), uses_left)) = invite else { return Ok(Enrolment::Known) };
    if !join.is_genuine() {
        return Ok(Enrolment::Refused("it is not signed with the invite's secret"));
    }
    if uses_left == 0 {
        return Ok(Enrolment::Refused("its invite was used up"));
    }
    connection
        .prepare_cached("UPDATE invites SET uses_left = uses_left - 1 WHERE key = ?")?
        .execute([join.invite.0])?;
    let (channel, public_key) = (join.channel(), join.sealing_key.to_der());
    let (row, enrolment) = match displays::twin(connection, &channel, &public_key)? {
        Some(known) => (known.row, Enrolment::Known),
        None => {
            let name = free_name(connection, join)?;
            (displays::insert(connection, &name, &channel, &public_key)?, Enrolment::Added(name))
        }
    };
    groups.iter().try_for_each(|group| groups::add_member(connection, group, row))?;
    Ok(enrolment)
}

/// The name asked for or, if a display has it, that name with as much of the newcomer's key as it takes.
fn free_name(connection: &Connection, join: &Join) -> Result<Name> {
    for name in
        [join.name.clone()].into_iter().chain((Join::USUAL_DIGITS..64).map(|digits| join.other_name(digits)))
    {
        if displays::find(connection, &name)?.is_none() {
            return Ok(normalised(&name));
        }
    }
    Ok(join.other_name(64))
}
