//! Runs: neighbouring messages that share a row, since a row costs SQLite more than a message costs us.
//!
//! A run's `entries` are a list of [`Entry`], and its `bodies` a list of key and message, both in
//! the postcard format. A final message's body is two empty strings.

use std::ops::RangeInclusive;

use beckon_proto::api::MessageStatus;
use beckon_proto::{Channel, MessageId, Qos, State, Timestamp, Transport};
use rusqlite::{Connection, Error, OptionalExtension, Result, Row, ffi};
use serde::{Deserialize, Serialize};

use crate::delivery::{Accepted, Detail, Position, Progress, Restored, position_in};

/// A run never crosses a multiple of this.
const MAX_MESSAGES: Position = 32;
/// Changing one message rewrites its run, so large bodies get runs of their own.
const SHARED_BODY_BYTES: usize = 2048;

/// One message. The order of the fields, and of the variants of `State` and `Transport`, is part of the format.
#[derive(Serialize, Deserialize)]
pub struct Entry<'a> {
    pub id: [u8; 16],
    pub channel: &'a str,
    transport: Transport,
    qos: u8,
    harmless: bool,
    size: u32,
    pub accepted: Timestamp,
    expires_after_ms: i64,
    pub state: State,
    pub is_final: bool,
    updated_after_ms: i64,
    pub reason: Option<&'a str>,
    exit_status: Option<i32>,
    output: Option<&'a str>,
    content_version: Option<u64>,
    /// How many positions back its send's first message is.
    into_send: Option<Position>,
}

pub type Bodies<'a> = Vec<(&'a str, &'a str)>;

impl<'a> Entry<'a> {
    pub fn new(message: &'a Accepted, send: Option<Position>) -> Self {
        let mut entry = Self {
            id: message.id.0,
            channel: message.channel.as_str(),
            transport: message.transport,
            qos: message.qos.level(),
            harmless: message.harmless,
            size: message.body.size() as u32,
            accepted: message.accepted,
            expires_after_ms: message.expires.ahead_of_ms(message.accepted),
            state: State::Queued,
            is_final: false,
            updated_after_ms: 0,
            reason: None,
            exit_status: None,
            output: None,
            content_version: None,
            into_send: None,
        };
        entry.set_send(message.position, send);
        entry.advance(&message.progress, message.accepted);
        entry
    }

    pub fn advance(&mut self, progress: &'a Progress, at: Timestamp) {
        (self.state, self.is_final) = (progress.state, progress.is_final);
        self.updated_after_ms = at.ahead_of_ms(self.accepted);
        let (reason, outcome) = match &progress.detail {
            Detail::None => (None, None),
            Detail::Reason(reason) => (Some(&**reason), None),
            Detail::Reported(outcome) => (outcome.reason.as_deref(), Some(outcome)),
        };
        self.reason = reason;
        self.exit_status = outcome.and_then(|outcome| outcome.exit_status);
        self.output = outcome.and_then(|outcome| outcome.output.as_deref());
        self.content_version = outcome.and_then(|outcome| outcome.content_version);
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
        Timestamp(self.accepted.0.saturating_add(self.expires_after_ms))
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
            state: self.state,
            is_final: self.is_final,
            accepted: self.accepted,
            updated: Timestamp(self.accepted.0.saturating_add(self.updated_after_ms)),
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
            transport: self.transport,
            qos: self.qos()?,
            harmless: self.harmless,
            accepted: self.accepted,
            expires: self.expires(),
            size: self.size,
            state: self.state,
            is_withdrawn: false,
        })
    }
}

pub fn may_share_a_run(one: &Accepted, next: &Accepted) -> bool {
    next.position == one.position + 1
        && next.position % MAX_MESSAGES != 0
        && one.body.size().max(next.body.size()) <= SHARED_BODY_BYTES
}

/// The positions at which a run that holds `position` may begin.
pub fn possible_starts(position: Position) -> RangeInclusive<Position> {
    position - position.rem_euclid(MAX_MESSAGES)..=position
}

pub fn state_bits(states: impl IntoIterator<Item = State>) -> u16 {
    states.into_iter().fold(0, |bits, state| bits | 1 << state as u8)
}

pub fn pack(list: &impl Serialize, capacity: usize) -> Vec<u8> {
    postcard::to_extend(list, Vec::with_capacity(capacity)).expect("writing to memory cannot fail")
}

pub fn unpack<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T> {
    postcard::from_bytes(bytes).map_err(damage)
}

pub fn damage(cause: impl std::fmt::Display) -> Error {
    Error::SqliteFailure(
        ffi::Error::new(ffi::SQLITE_CORRUPT),
        Some(format!("a record is unreadable: {cause}")),
    )
}

/// A row of `pending` or `history`, less any bodies.
pub struct Run {
    pub first: Position,
    packed: Vec<u8>,
}

impl Run {
    /// From the columns `first` and `entries`.
    pub fn read(row: &Row<'_>) -> Result<Self> {
        Ok(Self { first: row.get(0)?, packed: row.get(1)? })
    }

    pub fn entries(&self) -> Result<Vec<Entry<'_>>> {
        unpack(&self.packed)
    }

    /// The position after its last.
    pub fn end(&self) -> Result<Position> {
        Ok(self.first + self.entries()?.len() as Position)
    }

    /// The only run that could hold `position`. It may end before it.
    pub fn near(connection: &Connection, position: Position) -> Result<Option<Self>> {
        connection
            .prepare_cached(
                "SELECT first, entries FROM pending WHERE first BETWEEN ?1 AND ?2 UNION ALL
                 SELECT first, entries FROM history WHERE first BETWEEN ?1 AND ?2 ORDER BY first DESC LIMIT 1",
            )?
            .query_row(possible_starts(position).into_inner(), Self::read)
            .optional()
    }

    /// The run that holds this id, and the index of its entry.
    pub fn with_id(connection: &Connection, id: MessageId) -> Result<Option<(Self, usize)>> {
        let mut lookup = connection.prepare_cached("SELECT position FROM ids WHERE id = ?")?;
        let position = lookup.query_row([id.0], |row| row.get(0)).optional()?.unwrap_or(position_in(id));
        let Some(run) = Self::near(connection, position)? else { return Ok(None) };
        let index = (position - run.first) as usize;
        let holds_it = run.entries()?.get(index).is_some_and(|entry| entry.id == id.0);
        Ok(holds_it.then_some((run, index)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_packed_form_is_fixed() {
        let packed = [
            &[1][..],
            &[7; 16],
            b"\x01c\x01\x08\x00\x05\x02\x04\x08\x01\x06\x01\x01r\x01\x01\x00\x00\x01\x04",
        ]
        .concat();
        let entries: Vec<Entry<'_>> = unpack(&packed).unwrap();
        let (status, restored) = (entries[0].status(0).unwrap(), entries[0].restored(0).unwrap());
        assert_eq!(
            (restored.transport, restored.size, restored.expires),
            (Transport::WebSocket, 5, Timestamp(3))
        );
        assert_eq!(
            (status.state, status.updated, status.exit_status),
            (State::Unconfirmed, Timestamp(4), Some(-1))
        );
        assert_eq!(State::ALL.map(|state| pack(&state, 0)[0]), [0, 1, 2, 3, 4, 5, 6, 7, 8]);
        assert_eq!(entries[0].send(9), Some(7));
        assert_eq!(pack(&entries, 0), packed);
    }
}
