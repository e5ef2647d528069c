//! Packed rows: neighbouring messages share a row, since a row costs SQLite more than a message costs us.
//!
//! A row's `entries` are a list of [`PackedMessage`], and its `bodies` a list of key and message. A final
//! message's body is two empty strings.

use std::ops::RangeInclusive;

use beckon_proto::api::MessageStatus;
use beckon_proto::{Channel, MessageId, Qos, State, Timestamp};
use rusqlite::{Connection, OptionalExtension, Result, Row};
use serde::{Deserialize, Serialize};

use super::codes::{StateCode, TransportCode};
use crate::delivery::{Accepted, Position, Progress, Restored, position_in};
use crate::store::format::{damage, unpack};

/// A row never crosses a multiple of this.
const MAX_MESSAGES: Position = 32;
/// Changing one message rewrites its row, so large bodies get rows of their own.
const SHARED_BODY_BYTES: usize = 2048;

/// One message. The order of the fields is part of the format.
#[derive(Serialize, Deserialize)]
pub struct PackedMessage<'a> {
    pub id: [u8; 16],
    pub channel: &'a str,
    transport: TransportCode,
    qos: u8,
    harmless: bool,
    size: u32,
    accepted_ms: i64,
    expires_after_ms: i64,
    state: StateCode,
    pub is_final: bool,
    updated_after_ms: i64,
    pub reason: Option<&'a str>,
    exit_status: Option<i32>,
    output: Option<&'a str>,
    content_version: Option<u64>,
    /// How many positions back its send's first message is.
    into_send: Option<Position>,
}

pub type PackedBodies<'a> = Vec<(&'a str, &'a str)>;

impl<'a> PackedMessage<'a> {
    /// Room for a full row of them, which saves growing the buffer.
    pub const ROW_CAPACITY: usize = 2560;

    pub fn new(message: &'a Accepted, send: Option<Position>) -> Self {
        let mut packed = Self {
            id: message.id.0,
            channel: message.channel.as_str(),
            transport: message.transport.into(),
            qos: message.qos.level(),
            harmless: message.harmless,
            size: message.body.size() as u32,
            accepted_ms: message.accepted.0,
            expires_after_ms: message.expires.ahead_of_ms(message.accepted),
            state: StateCode::Queued,
            is_final: false,
            updated_after_ms: 0,
            reason: None,
            exit_status: None,
            output: None,
            content_version: None,
            into_send: None,
        };
        packed.set_send(message.position, send);
        packed.advance(&message.progress, message.accepted);
        packed
    }

    pub fn advance(&mut self, progress: &'a Progress, at: Timestamp) {
        self.state = progress.state.into();
        self.is_final = progress.is_final;
        self.updated_after_ms = at.ahead_of_ms(self.accepted());
        self.reason = progress.detail.reason_text();
        let outcome = progress.detail.outcome();
        self.exit_status = outcome.and_then(|outcome| outcome.exit_status);
        self.output = outcome.and_then(|outcome| outcome.output.as_deref());
        self.content_version = outcome.and_then(|outcome| outcome.content_version);
    }

    pub fn state(&self) -> State {
        self.state.into()
    }

    pub fn accepted(&self) -> Timestamp {
        Timestamp(self.accepted_ms)
    }

    pub fn updated(&self) -> Timestamp {
        Timestamp(self.accepted_ms.saturating_add(self.updated_after_ms))
    }

    /// Whether its sender chose its id. One that the relay made holds its position.
    pub fn has_chosen_id(&self, position: Position) -> bool {
        position_in(MessageId(self.id)) != position
    }

    pub fn channel(&self) -> Result<Channel> {
        self.channel.parse().map_err(damage)
    }

    /// The key of its send.
    pub fn send(&self, position: Position) -> Option<Position> {
        self.into_send.map(|offset| position - offset)
    }

    pub fn set_send(&mut self, position: Position, send: Option<Position>) {
        self.into_send = send.map(|first| position - first);
    }

    pub fn expires(&self) -> Timestamp {
        Timestamp(self.accepted_ms.saturating_add(self.expires_after_ms))
    }

    pub fn qos(&self) -> Result<Qos> {
        i64::from(self.qos).try_into().map_err(damage)
    }

    pub fn status(&self, position: Position) -> Result<MessageStatus> {
        Ok(MessageStatus {
            id: MessageId(self.id),
            channel: None,
            send: None,
            label: None,
            position,
            qos: self.qos()?,
            state: self.state(),
            is_final: self.is_final,
            accepted: self.accepted(),
            updated: self.updated(),
            reason: self.reason.map(Into::into),
            exit_status: self.exit_status,
            output: self.output.map(Into::into),
            content_version: self.content_version,
        })
    }

    pub fn restored(&self, position: Position) -> Result<Restored> {
        Ok(Restored {
            position,
            id: MessageId(self.id),
            channel: self.channel()?,
            transport: self.transport.into(),
            qos: self.qos()?,
            harmless: self.harmless,
            accepted: self.accepted(),
            expires: self.expires(),
            size: self.size,
            state: self.state(),
            is_withdrawn: false,
        })
    }
}

pub fn may_share_a_row(one: &Accepted, next: &Accepted) -> bool {
    next.position == one.position + 1
        && next.position % MAX_MESSAGES != 0
        && one.body.size().max(next.body.size()) <= SHARED_BODY_BYTES
}

/// The positions at which a row that holds `position` may begin.
pub fn possible_starts(position: Position) -> RangeInclusive<Position> {
    position - position.rem_euclid(MAX_MESSAGES)..=position
}

/// A row of `pending` or `history`, less any bodies.
pub struct PackedRow {
    pub first: Position,
    packed: Vec<u8>,
}

impl PackedRow {
    /// From the columns `first` and `entries`.
    pub fn read(columns: &Row<'_>) -> Result<Self> {
        Ok(Self { first: columns.get(0)?, packed: columns.get(1)? })
    }

    pub fn messages(&self) -> Result<Vec<PackedMessage<'_>>> {
        unpack(&self.packed)
    }

    /// The position after its last.
    pub fn end(&self) -> Result<Position> {
        Ok(self.first + self.messages()?.len() as Position)
    }

    /// The only row that could hold `position`. It may end before it.
    pub fn near(connection: &Connection, position: Position) -> Result<Option<Self>> {
        connection
            .prepare_cached(
                "SELECT first, entries FROM pending WHERE first BETWEEN ?1 AND ?2 UNION ALL
                 SELECT first, entries FROM history WHERE first BETWEEN ?1 AND ?2 ORDER BY first DESC LIMIT 1",
            )?
            .query_row(possible_starts(position).into_inner(), Self::read)
            .optional()
    }

    /// The row that holds this id, and the index of its message.
    pub fn with_id(connection: &Connection, id: MessageId) -> Result<Option<(Self, usize)>> {
        let mut lookup = connection.prepare_cached("SELECT position FROM ids WHERE id = ?")?;
        let position = lookup.query_row([id.0], |found| found.get(0)).optional()?;
        let position = position.unwrap_or(position_in(id));
        let Some(row) = Self::near(connection, position)? else { return Ok(None) };
        let index = (position - row.first) as usize;
        let holds_it = row.messages()?.get(index).is_some_and(|packed| packed.id == id.0);
        Ok(holds_it.then_some((row, index)))
    }
}

#[cfg(test)]
mod tests {
    use beckon_proto::Transport;

    use super::*;
    use crate::store::format::pack;

    #[test]
    fn the_packed_form_is_fixed() {
        let packed = [
            &[1][..],
            &[7; 16],
            b"\x01c\x01\x08\x00\x05\x02\x04\x08\x01\x06\x01\x01r\x01\x01\x00\x00\x01\x04",
        ]
        .concat();
        let messages: Vec<PackedMessage<'_>> = unpack(&packed).unwrap();
        let (status, restored) = (messages[0].status(0).unwrap(), messages[0].restored(0).unwrap());
        assert_eq!(
            (restored.transport, restored.size, restored.expires),
            (Transport::WebSocket, 5, Timestamp(3))
        );
        assert_eq!(
            (status.state, status.updated, status.exit_status),
            (State::Unconfirmed, Timestamp(4), Some(-1))
        );
        assert_eq!(messages[0].send(9), Some(7));
        assert_eq!(pack(&messages, 0), packed);
    }
}
