//! Adding a send, and forgetting old ones so that the registry stays within its bound.

use anyhow::{Context, Result, ensure};
use beckon_proto::{Instruction, SendId, Timestamp};
use beckon_sys::space;
use beckon_sys::store::Json;
use rusqlite::{Connection, params};

use super::Registry;
use super::sends::{MessageRecord, SendRecord, SubmitStage, delete_messages, delete_send, select_sends};

#[derive(Clone, Copy)]
struct Bound {
    messages: i64,
    sends: i64,
}

const BOUND: Bound = Bound { messages: 2_000_000, sends: 500_000 };
/// A registry that is far over its bound comes down by this many messages with each send.
const MAX_CATCH_UP: i64 = 200_000;

impl Registry {
    /// Stores a new send, and marks the messages that it `retries`. Returns false if its id is taken.
    pub fn add_send(
        &mut self,
        send: &SendRecord,
        messages: &[MessageRecord],
        retries: &[MessageRecord],
    ) -> Result<bool> {
        let Instruction { action, created, ttl, act_at, .. } = &send.instruction;
        let transaction = self.connection.transaction()?;
        let remembered = "WHERE id = ? AND created + 1000 * ttl >= ?";
        let since = *created - SendId::REMEMBERED;
        if !select_sends(&transaction, remembered, params![send.id.0, since.0])?.is_empty() {
            return Ok(false);
        }
        delete_send(&transaction, send.id)?;
        for message in retries {
            let marked = transaction
                .prepare_cached("UPDATE messages SET retry = ? WHERE id = ? AND retry IS ?")?
                .execute(params![send.id.0, message.id.0, message.retry.map(|earlier| earlier.0)])?;
            ensure!(marked > 0, "another process has just retried {}", message.name);
        }
        make_room(&transaction, BOUND, messages.len(), *created)?;
        transaction.execute(
            "INSERT INTO sends (id, action, created, ttl, qos, spooled, act_at, has_lost_past, is_keyed, message_count)
             VALUES (?, ?, ?, ?, ?, 0, ?, ?, ?, ?)",
            params![
                send.id.0,
                Json(action),
                created.0,
                ttl.seconds(),
                send.qos.level(),
                act_at.map(|at| at.0),
                send.has_lost_past,
                send.is_keyed,
                messages.len() as i64,
            ],
        )?;
        for message in messages {
            let values = params![message.id.0, message.display, message.name.as_str(), Json(&message.stage)];
            transaction.prepare_cached("INSERT INTO messages VALUES (?, ?, ?, ?, NULL)")?.execute(values)?;
        }
        transaction.commit()?;
        // The send is stored, so a fault here must not fail it.
        while space::give_back(&self.connection).unwrap_or(false) {}
        Ok(true)
    }
}

/// Makes room for a send of this many messages.
fn make_room(connection: &Connection, bound: Bound, messages: usize, now: Timestamp) -> Result<()> {
    let total = || connection.query_row("SELECT messages FROM totals", [], |row| row.get::<_, i64>(0));
    let incoming = messages as i64;
    let floor = total()? - incoming - MAX_CATCH_UP;
    let outlived = "WHERE created < ?1 AND created + 1000 * ttl < ?1";
    let crowded_out =
        "WHERE sequence <= (SELECT max(sequence) FROM sends) - ?1 AND created + 1000 * ttl < ?2";
    let mut old_sends = select_sends(connection, outlived, [(now - SendId::REMEMBERED).0])?;
    old_sends.extend(select_sends(connection, crowded_out, [bound.sends, now.0])?);
    for old in old_sends {
        delete_send(connection, old.id)?;
        if total()? < floor {
            break;
        }
    }
    let target = (bound.messages - incoming).max(floor).max(0);
    while total()? > target {
        let least_needed = least_needed(connection, now)?.with_context(|| {
            format!("{} messages wait to be submitted; run `beckon flush`, or cancel some", bound.messages)
        })?;
        forget_messages(connection, &least_needed)?;
    }
    Ok(())
}

/// The oldest send that has timed out, or else the oldest that the relay has all of.
fn least_needed(connection: &Connection, now: Timestamp) -> Result<Option<SendRecord>> {
    let timed_out = "WHERE message_count > 0 AND created + 1000 * ttl < ? ORDER BY sequence LIMIT 1";
    if let Some(send) = select_sends(connection, timed_out, [now.0])?.pop() {
        return Ok(Some(send));
    }
    let submitted = "WHERE message_count > 0 AND NOT spooled AND NOT EXISTS (
            SELECT 1 FROM messages WHERE stage IN (?, ?)
            AND messages.id BETWEEN sends.id AND CAST(sends.id || x'ffffffffffffffff' AS BLOB)
        ) ORDER BY sequence LIMIT 1";
    Ok(select_sends(connection, submitted, params![Json(SubmitStage::Unsent), Json(SubmitStage::Offered)])?
        .pop())
}

/// A key stays, so that using it again still sends nothing.
fn forget_messages(connection: &Connection, send: &SendRecord) -> Result<()> {
    if !send.is_keyed {
        return delete_send(connection, send.id);
    }
    delete_messages(connection, send.id)?;
    connection.execute("UPDATE sends SET message_count = 0, spooled = 0 WHERE id = ?", [send.id.0])?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use beckon_proto::{Action, MessageId, Qos, Ttl};

    use super::*;

    const START: Timestamp = Timestamp(1_800_000_000_000);

    fn add(registry: &mut Registry, number: u8, ttl: u64, is_keyed: bool, stage: &SubmitStage, count: u32) {
        let id = SendId([number; 8]);
        let ttl = Ttl::try_from(ttl).unwrap();
        let instruction = Instruction::new(Action::COLLECT_NOW, START, ttl);
        let send =
            SendRecord { id, instruction, qos: Qos::HIGHEST, spooled: false, has_lost_past: false, is_keyed };
        let message = |index: u32| MessageRecord {
            id: MessageId((u128::from(u64::from_be_bytes(id.0)) << 64 | u128::from(index)).to_be_bytes()),
            display: index.into(),
            name: "a-display-with-a-name-as-long-as-this".parse().unwrap(),
            stage: stage.clone(),
            retry: None,
        };
        assert!(registry.add_send(&send, &(0..count).map(message).collect::<Vec<_>>(), &[]).unwrap());
    }

    #[test]
    fn the_bound_takes_what_is_least_needed_and_keeps_keys_and_unsent_messages() {
        let home = tempfile::tempdir().unwrap();
        let mut registry = Registry::open(home.path()).unwrap();
        add(&mut registry, 1, 3600, false, &SubmitStage::Unsent, 10);
        add(&mut registry, 2, 3600, false, &SubmitStage::Accepted, 10);
        add(&mut registry, 3, 1, true, &SubmitStage::Accepted, 10);
        let make_room = |messages| {
            make_room(
                &registry.connection,
                Bound { messages: 30, sends: 9 },
                messages,
                START + Duration::from_mins(1),
            )
        };
        let left = || [1, 2, 3].map(|number| registry.messages(SendId([number; 8])).unwrap().len());

        make_room(5).unwrap();
        assert_eq!(left(), [10, 10, 0]);
        make_room(15).unwrap();
        assert_eq!(left(), [10, 0, 0]);
        assert!(registry.send(SendId([2; 8])).unwrap().is_none());
        assert!(registry.send(SendId([3; 8])).unwrap().is_some());
        assert!(make_room(25).unwrap_err().to_string().contains("beckon flush"));
        assert_eq!(left(), [10, 0, 0]);
    }

    #[test]
    fn the_file_shrinks_when_old_sends_go() {
        let home = tempfile::tempdir().unwrap();
        let size = || std::fs::metadata(home.path().join(crate::registry::FILE)).unwrap().len();
        add(&mut Registry::open(home.path()).unwrap(), 1, 1, false, &SubmitStage::Accepted, 190_000);
        let before = size();

        let mut registry = Registry::open(home.path()).unwrap();
        registry.connection.execute("UPDATE sends SET created = 0", []).unwrap();
        add(&mut registry, 2, 1, false, &SubmitStage::Accepted, 1);
        drop(registry);
        assert!(before > 12 << 20 && size() < 9 << 20, "{before} -> {}", size());
    }
}
