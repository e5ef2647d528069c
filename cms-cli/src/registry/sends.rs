//! Sends and their messages: what was meant for whom, and how far each got towards the relay.

use std::collections::HashSet;

use anyhow::Result;
use beckon_proto::{Instruction, MessageId, Name, Qos, SendId, State, Timestamp};
use beckon_sys::store::{Json, Parsed};
use rusqlite::{Connection, OptionalExtension, Params, Row, params};
use serde::{Deserialize, Serialize};

use super::Registry;

pub const LOST_IN_RESTORE: &str =
    "a restore lost the record of whether it has gone; `beckon retry --force` sends it";

/// One instruction to some displays. It is stored, with its messages, before any of them leaves this machine.
#[derive(Clone)]
pub struct SendRecord {
    pub id: SendId,
    pub instruction: Instruction,
    pub qos: Qos,
    pub spooled: bool,
    /// Whether a restore may have lost the record of a retry.
    pub has_lost_past: bool,
    /// Whether its id comes from a key that the sender chose.
    pub is_keyed: bool,
}

/// A send's message to one display. Its id begins with the send's, and is the same at each attempt.
#[derive(Clone)]
pub struct MessageRecord {
    pub id: MessageId,
    pub display: i64,
    pub name: Name,
    pub stage: SubmitStage,
    /// The send that tried this display again.
    pub retry: Option<SendId>,
}

/// How far a message has got towards the relay. `Offered` is on disk before the message leaves, so one that
/// is `Unsent` has certainly not left. It is stored as JSON, so the names are fixed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SubmitStage {
    Unsent,
    /// It went to the relay, and no answer is on record.
    Offered,
    Accepted,
    /// It may have gone, and must not go again. The reason stands unless the relay knows better.
    Doubtful(String),
    /// As the relay last reported it, for when its history no longer reaches so far.
    Finished(State),
    /// The relay has no part in its outcome: it never got there, or went to a stock XMR.
    Settled(State, String),
}

impl SubmitStage {
    pub fn is_pending(&self) -> bool {
        matches!(self, Self::Unsent | Self::Offered)
    }
}

/// The first and last id that a message of this send can have.
fn id_range(send: SendId) -> [Vec<u8>; 2] {
    [0, 0xFF].map(|filler| [send.0, [filler; 8]].concat())
}

pub(super) fn select_sends(
    connection: &Connection,
    filter: &str,
    values: impl Params,
) -> Result<Vec<SendRecord>> {
    let read = |row: &Row<'_>| {
        let (id, Json(action), created, Json(ttl), Json(qos), spooled, act_at, has_lost_past, is_keyed) =
            row.try_into()?;
        Ok(SendRecord {
            id: SendId(id),
            instruction: Instruction {
                action,
                created: Timestamp(created),
                ttl,
                act_at: Option::map(act_at, Timestamp),
                file_key: None,
            },
            qos,
            spooled,
            has_lost_past,
            is_keyed,
        })
    };
    let select = format!(
        "SELECT id, action, created, CAST(ttl AS TEXT), CAST(qos AS TEXT), spooled, act_at, has_lost_past, is_keyed
         FROM sends {filter}"
    );
    Ok(connection.prepare_cached(&select)?.query_map(values, read)?.collect::<Result<_, _>>()?)
}

pub(super) fn delete_messages(connection: &Connection, send: SendId) -> Result<()> {
    connection.execute("DELETE FROM messages WHERE id BETWEEN ? AND ?", id_range(send))?;
    Ok(())
}

pub(super) fn delete_send(connection: &Connection, send: SendId) -> Result<()> {
    delete_messages(connection, send)?;
    connection.execute("DELETE FROM sends WHERE id = ?", [send.0])?;
    Ok(())
}

/// Whether any of a send's messages may have left this machine.
fn has_left(connection: &Connection, send: SendId) -> Result<bool> {
    let [first, last] = id_range(send);
    let mut select = connection.prepare("SELECT 1 FROM messages WHERE id BETWEEN ? AND ? AND stage != ?")?;
    Ok(select.exists(params![first, last, Json(SubmitStage::Unsent)])?)
}

/// Keeps every message at this stage from being submitted.
pub(super) fn doubt(connection: &Connection, stage: &SubmitStage) -> Result<()> {
    let doubtful = SubmitStage::Doubtful(LOST_IN_RESTORE.into());
    connection.execute("UPDATE messages SET stage = ? WHERE stage = ?", [Json(&doubtful), Json(stage)])?;
    Ok(())
}

impl Registry {
    /// Takes back a send of which nothing has left this machine. Returns false if something may have.
    pub fn withdraw_send(&mut self, send: SendId) -> Result<bool> {
        let transaction = self.connection.transaction()?;
        let has_left = has_left(&transaction, send)?;
        if !has_left {
            delete_send(&transaction, send)?;
            transaction.execute("UPDATE messages SET retry = NULL WHERE retry = ?", [send.0])?;
        }
        transaction.commit()?;
        Ok(!has_left)
    }

    /// Moves a spooled send to the end of the spool. If none of it has left, it lasts at least as long as `later`.
    pub fn renew_send(&mut self, send: SendId, later: &Instruction) -> Result<()> {
        let transaction = self.connection.transaction()?;
        let last = "UPDATE sends SET sequence = (SELECT max(sequence) + 1 FROM sends) WHERE id = ?";
        transaction.execute(last, [send.0])?;
        if !has_left(&transaction, send)? {
            let lengthen = "UPDATE sends SET created = ?1, ttl = ?2 WHERE id = ?3 AND created + 1000 * ttl < ?1 + 1000 * ?2";
            transaction.execute(lengthen, params![later.created.0, later.ttl.seconds(), send.0])?;
        }
        Ok(transaction.commit()?)
    }

    pub fn has_left(&self, send: SendId) -> Result<bool> {
        has_left(&self.connection, send)
    }

    pub fn has_messages(&self, send: SendId) -> Result<bool> {
        Ok(self
            .connection
            .prepare_cached("SELECT 1 FROM sends WHERE id = ? AND message_count > 0")?
            .exists([send.0])?)
    }

    pub fn send(&self, id: SendId) -> Result<Option<SendRecord>> {
        Ok(select_sends(&self.connection, "WHERE id = ?", [id.0])?.pop())
    }

    pub fn latest_send(&self) -> Result<Option<SendRecord>> {
        Ok(select_sends(&self.connection, "ORDER BY sequence DESC LIMIT 1", [])?.pop())
    }

    /// At most two of the sends whose ids hold these digits.
    pub fn sends_holding(&self, digits: &str) -> Result<Vec<SendRecord>> {
        select_sends(&self.connection, "WHERE instr(hex(id), upper(?)) LIMIT 2", [digits])
    }

    pub fn spool_length(&self) -> Result<usize> {
        let count = "SELECT count(*) FROM sends WHERE spooled";
        let length: u32 = self.connection.query_row(count, [], |row| row.get(0))?;
        Ok(length as usize)
    }

    /// Oldest first.
    pub fn spooled_sends(&self) -> Result<Vec<SendRecord>> {
        select_sends(&self.connection, "WHERE spooled ORDER BY sequence", [])
    }

    /// Those with a message that the relay is not known to have, oldest first.
    pub fn unfinished_sends(&self) -> Result<Vec<SendRecord>> {
        let filter =
            "WHERE id IN (SELECT substr(id, 1, 8) FROM messages WHERE stage IN (?, ?)) ORDER BY sequence";
        select_sends(&self.connection, filter, [Json(SubmitStage::Unsent), Json(SubmitStage::Offered)])
    }

    pub fn set_spooled(&self, send: SendId, spooled: bool) -> Result<()> {
        self.connection.execute(
            "UPDATE sends SET spooled = ?1 WHERE id = ?2 AND spooled != ?1",
            params![spooled, send.0],
        )?;
        Ok(())
    }

    /// In order of id.
    pub fn messages(&self, send: SendId) -> Result<Vec<MessageRecord>> {
        let [first, last] = id_range(send);
        let mut select =
            self.connection.prepare_cached("SELECT * FROM messages WHERE id BETWEEN ? AND ? ORDER BY id")?;
        let messages = select.query_map([first, last], |row| {
            let (id, display, Parsed(name), Json(stage), retry): (_, _, _, _, Option<_>) = row.try_into()?;
            Ok(MessageRecord { id: MessageId(id), display, name, stage, retry: retry.map(SendId) })
        })?;
        Ok(messages.collect::<Result<_, _>>()?)
    }

    /// The rows of the displays that a send is for.
    pub fn recipients(&self, send: SendId) -> Result<HashSet<i64>> {
        let mut select =
            self.connection.prepare_cached("SELECT display FROM messages WHERE id BETWEEN ? AND ?")?;
        Ok(select.query_map(id_range(send), |row| row.get(0))?.collect::<Result<_, _>>()?)
    }

    pub fn name_of_message(&self, id: MessageId) -> Result<Option<String>> {
        let mut select = self.connection.prepare_cached(
            "SELECT coalesce(displays.name, messages.name) FROM messages LEFT JOIN displays USING (display) WHERE id = ?",
        )?;
        Ok(select.query_row([id.0], |row| row.get(0)).optional()?)
    }

    pub fn is_for_removed_display(&self, id: MessageId) -> Result<bool> {
        let select = "SELECT 1 FROM messages WHERE id = ? AND display NOT IN (SELECT display FROM displays)";
        Ok(self.connection.prepare_cached(select)?.exists([id.0])?)
    }

    pub fn set_stage(&mut self, message: MessageId, stage: &SubmitStage) -> Result<()> {
        self.set_stages([(message, stage)])
    }

    pub fn set_stages<'a>(
        &mut self,
        stages: impl IntoIterator<Item = (MessageId, &'a SubmitStage)>,
    ) -> Result<()> {
        let transaction = self.connection.transaction()?;
        for (id, stage) in stages {
            transaction
                .prepare_cached("UPDATE messages SET stage = ? WHERE id = ?")?
                .execute(params![Json(stage), id.0])?;
        }
        Ok(transaction.commit()?)
    }
}
