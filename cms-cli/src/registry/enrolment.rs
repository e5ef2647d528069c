//! Turning joins into displays. The relay is not trusted with any of this.

use anyhow::Result;
use beckon_proto::api::JoinRecord;
use beckon_proto::keys::VerifyingKey;
use beckon_proto::{Code, Name};
use beckon_sys::store::Json;
use rusqlite::{Connection, OptionalExtension, params};

use super::names::normalised;
use super::{Registry, display_edits, displays, expected, members};

/// What became of one join.
pub enum Enrolment {
    Added(Name),
    /// An import had described it, by its serial number.
    Expected,
    /// It is new, and has the serial number of the display `earlier`.
    SameDevice {
        name: Name,
        earlier: Name,
    },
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
    let serial = join.serial.as_ref().and_then(|serial| serial.of(&channel));
    let device = serial.map(|serial| expected::take(connection, serial)).transpose()?.flatten();
    let wanted = device.as_ref().map_or(&join.name, |device| &device.name);
    let name = normalised(&display_edits::free_name(connection, wanted, &join.identity.0)?);
    let earlier = displays::select(
        connection,
        "WHERE serial = ? AND serial != '' LIMIT 1",
        [serial.map(Code::as_str)],
    )?
    .pop();
    let row = display_edits::insert(connection, &name, &channel, &public_key)?;
    let zone = device.as_ref().map(|device| device.zone.as_str());
    display_edits::set_details(connection, row, zone, serial.map(Code::as_str))?;
    members::add_to_each(connection, &groups, row)?;
    Ok(match (device, earlier) {
        (Some(device), _) => {
            members::add_to_each(connection, &device.groups, row)?;
            Enrolment::Expected
        }
        (None, Some(earlier)) => Enrolment::SameDevice { name, earlier: earlier.name },
        (None, None) => Enrolment::Added(name),
    })
}
