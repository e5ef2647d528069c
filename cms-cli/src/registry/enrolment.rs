//! Turning joins into displays. The relay is not trusted with any of this.

use anyhow::Result;
use beckon_proto::Name;
use beckon_proto::api::JoinRecord;
use beckon_proto::keys::VerifyingKey;
use beckon_sys::store::Json;
use rusqlite::{Connection, OptionalExtension, params};

use super::names::normalised;
use super::{Registry, display_edits, displays, members};

/// What became of one join.
pub enum Enrolment {
    Added(Name),
    Known,
    Refused(&'static str),
}

impl Registry {
    /// Says what became of each join, and notes the `closed` invites.
    pub fn enrol(&mut self, joins: &[JoinRecord], closed: &[VerifyingKey]) -> Result<Vec<Enrolment>> {
        let mut enrolments = Vec::new();
        if joins.is_empty() && closed.is_empty() {
            return Ok(enrolments);
        }
        let transaction = self.connection.transaction()?;
        for record in joins {
            enrolments.push(enrol(&transaction, record)?);
        }
        for key in closed {
            transaction.execute("UPDATE invites SET is_closed = 1 WHERE key = ?", [key.0])?;
        }
        transaction.commit()?;
        Ok(enrolments)
    }
}

fn enrol(connection: &Connection, JoinRecord { serial, join }: &JoinRecord) -> Result<Enrolment> {
    let advance = "UPDATE invites SET serial = ?1 WHERE key = ?2 AND serial < ?1 RETURNING groups, uses_left";
    let invite: Option<(Json<Vec<Name>>, u32)> = connection
        .prepare_cached(advance)?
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
    let spend = "UPDATE invites SET uses_left = uses_left - 1 WHERE key = ?";
    connection.prepare_cached(spend)?.execute([join.invite.0])?;

    let channel = join.channel();
    let public_key = join.sealing_key.to_der();
    if let Some(known) = displays::with_subject(connection, &displays::subject(&channel, &public_key))? {
        members::add_to_each(connection, &groups, known.row)?;
        return Ok(Enrolment::Known);
    }
    let name = normalised(&display_edits::free_name(connection, &join.name, &join.identity.0)?);
    let row = display_edits::insert(connection, &name, &channel, &public_key)?;
    members::add_to_each(connection, &groups, row)?;
    Ok(Enrolment::Added(name))
}
