//! Invites, and the displays that they bring. The relay is not trusted with any of this.

use std::time::Duration;

use anyhow::Result;
use beckon_host::store::Json;
use beckon_host::wall_clock;
use beckon_proto::Name;
use beckon_proto::api::{InviteTerms, JoinCursor, JoinRecord};
use beckon_proto::keys::VerifyingKey;
use beckon_proto::text::MAX_SHORT_CHARS;
use rusqlite::{Connection, OptionalExtension, params};

use super::{Registry, displays, groups};

/// The relay forgets an invite this long after it expires, so there is no more point in asking.
const ASK_AFTER_EXPIRY: Duration = Duration::from_hours(365 * 24);

pub enum Enrolment {
    Added(Name),
    Known,
    Refused(&'static str),
}

impl Registry {
    pub fn add_invite(&self, terms: InviteTerms, groups: &[Name]) -> Result<()> {
        let expires = wall_clock() + Duration::from_secs(terms.valid_seconds.into());
        let values = params![terms.key.0, Json(groups), terms.uses, expires.0];
        self.0.execute("INSERT INTO invites VALUES (?, ?, ?, ?, 0)", values)?;
        Ok(())
    }

    pub fn open_invites(&self) -> Result<Vec<JoinCursor>> {
        let mut select =
            self.0.prepare_cached("SELECT key, serial FROM invites WHERE expires > ? ORDER BY key")?;
        let cursors = select.query_map([(wall_clock() - ASK_AFTER_EXPIRY).0], |row| {
            row.try_into().map(|(key, after)| JoinCursor { key: VerifyingKey(key), after })
        })?;
        Ok(cursors.collect::<Result<_, _>>()?)
    }

    /// Says what became of each join, and forgets the `closed` invites.
    pub fn enrol(&mut self, joins: &[JoinRecord], closed: &[VerifyingKey]) -> Result<Vec<Enrolment>> {
        if joins.is_empty() && closed.is_empty() {
            return Ok(Vec::new());
        }
        let transaction = self.0.transaction()?;
        let enrolments = joins.iter().map(|record| enrol(&transaction, record)).collect::<Result<_>>()?;
        for key in closed {
            transaction.execute("DELETE FROM invites WHERE key = ?", [key.0])?;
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
            let name = free_name(connection, &join.name, &join.identity)?;
            (displays::insert(connection, &name, &channel, &public_key)?, Enrolment::Added(name))
        }
    };
    groups.iter().try_for_each(|group| groups::add_member(connection, group, row))?;
    Ok(enrolment)
}

/// The name asked for or, if a display has it, that name with as much of the newcomer's key as it takes.
fn free_name(connection: &Connection, wanted: &Name, identity: &VerifyingKey) -> Result<Name> {
    let key = identity.to_string();
    let stem: String = wanted.as_str().chars().take(MAX_SHORT_CHARS - 1 - key.len()).collect();
    let mut name = wanted.clone();
    for digits in 4..=key.len() {
        if displays::find(connection, &name)?.is_none() {
            break;
        }
        name = format!("{stem}-{}", &key[..digits]).parse()?;
    }
    Ok(name)
}
