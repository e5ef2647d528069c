//! The replay ledger, which is also the queue of work, and the results that wait for the relay.
//!
//! The ledger does not trust the clock. It forgets only when full, earliest expiry first, and then
//! refuses anything that expires no later than what it forgot.

use beckon_agent_config::Config;
use beckon_proto::{Action, Instruction, MessageId, Outcome, SendId, Timestamp, Verdict};
use beckon_sys::store::Json;
use rusqlite::{Connection, OptionalExtension, Result, Row, params};

use super::Store;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Each lane runs one program at a time, so that a long collection delays no command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    Collect = 0,
    Command = 1,
    Hook = 2,
}

impl Lane {
    pub const ALL: [Self; 3] = [Self::Collect, Self::Command, Self::Hook];

    pub fn of(action: &Action, config: &Config) -> Self {
        match action {
            _ if config.collects_for(action) => Self::Collect,
            Action::CommandAction { .. } => Self::Command,
            _ => Self::Hook,
        }
    }
}

/// What the guard made of a message.
pub enum Admission {
    /// Genuine and new: to be run, or turned down for good.
    New { id: MessageId, expires: Timestamp, verdict: Result<Instruction, Outcome> },
    /// The relay has sent again what is already in the ledger.
    Repeat(MessageId),
    /// Turned down with no entry in the ledger, which a stranger must not be able to fill.
    Refused(Outcome),
}

/// An instruction that has no outcome yet.
pub struct LedgerEntry {
    pub id: MessageId,
    pub expires: Timestamp,
    pub instruction: Instruction,
    /// The boot in which it was started, if it was.
    pub boot_id: Option<String>,
    /// Whether it was started by an agent of another version.
    pub is_from_other_version: bool,
}

pub struct Report {
    pub id: MessageId,
    pub outcome: Outcome,
}

impl Store {
    /// `created` is when the instruction that now bears this id was made. A send's key may be used again once it is
    /// forgotten, and brings the same id. The earlier instruction had long timed out by then, so this is no replay.
    pub fn remembers(&self, id: MessageId, created: Timestamp) -> Result<bool> {
        (self.connection)
            .prepare_cached("SELECT 1 FROM ledger WHERE id = ? AND (expires >= ? OR outcome IS NULL)")?
            .exists(params![id.0, (created - SendId::REMEMBERED).0])
    }

    /// Whether an instruction with this expiry could have been evicted.
    pub fn may_have_forgotten(&self, expires: Timestamp) -> Result<bool> {
        self.connection.prepare_cached("SELECT 1 FROM agent WHERE floor >= ?")?.exists([expires.0])
    }

    pub fn owes_report(&self, id: MessageId) -> Result<bool> {
        self.connection.prepare_cached("SELECT 1 FROM reports WHERE id = ?")?.exists([id.0])
    }

    pub fn unfinished(&self) -> Result<u32> {
        self.count("SELECT count(*) FROM ledger WHERE outcome IS NULL")
    }

    pub fn unfinished_in(&self, lane: Lane) -> Result<u32> {
        let mut select = self
            .connection
            .prepare_cached("SELECT count(*) FROM ledger WHERE outcome IS NULL AND lane = ?")?;
        select.query_row([lane as u8], |row| row.get(0))
    }

    /// Gives this outcome to each entry that has not started and expires by `time`.
    pub fn drop_expired(&mut self, time: Timestamp, outcome: &Outcome) -> Result<()> {
        let transaction = self.connection.transaction()?;
        let select = "SELECT id FROM ledger WHERE outcome IS NULL AND boot_id IS NULL AND expires <= ?";
        let ids: Vec<_> =
            transaction.prepare(select)?.query_map([time.0], |row| row.get(0))?.collect::<Result<_>>()?;
        for id in ids {
            set_outcome(&transaction, MessageId(id), outcome)?;
        }
        transaction.commit()
    }

    pub fn unreported(&self) -> Result<u32> {
        self.count("SELECT count(*) FROM reports")
    }

    fn count(&self, select: &str) -> Result<u32> {
        self.connection.prepare_cached(select)?.query_row([], |row| row.get(0))
    }

    /// Stores a message durably. `report_as` is the relay's id for it, if the relay takes results.
    pub fn admit(
        &mut self,
        admission: &Admission,
        report_as: Option<MessageId>,
        config: &Config,
    ) -> Result<()> {
        let transaction = self.connection.transaction()?;
        if let Admission::New { id, expires, verdict } = admission {
            make_room(&transaction, self.capacity)?;
            let instruction = verdict.as_ref().ok();
            let outcome = verdict.as_ref().err();
            // A command has not succeeded until it has, and a rejected message may have been one.
            if instruction
                .is_none_or(|instruction| matches!(instruction.action, Action::CommandAction { .. }))
            {
                transaction.execute(
                    "UPDATE agent SET last_command_succeeded = 0 WHERE last_command_succeeded",
                    [],
                )?;
            }
            let act_at = instruction.and_then(|instruction| instruction.act_at).map(|at| at.0);
            let lane = instruction.map(|instruction| Lane::of(&instruction.action, config) as u8);
            transaction
                .prepare_cached(
                    "INSERT OR REPLACE INTO ledger (id, expires, lane, instruction, outcome, act_at) VALUES (?, ?, ?, ?, ?, ?)",
                )?
                .execute(params![id.0, expires.0, lane, instruction.map(Json), outcome.map(Json), act_at])?;
        }
        if let Some(report_as) = report_as {
            match admission {
                Admission::New { id, .. } | Admission::Repeat(id) => {
                    owe_report(&transaction, report_as, Some(*id), None)?
                }
                Admission::Refused(outcome) => owe_report(&transaction, report_as, None, Some(outcome))?,
            }
        }
        transaction.commit()
    }

    /// The first `limit` unfinished entries of a lane that are due by `time`: timed ones, then the oldest.
    pub fn entries(&self, lane: Lane, time: Timestamp, limit: u32) -> Result<Vec<LedgerEntry>> {
        let entry = |row: &Row<'_>| {
            let (id, expires, Json(instruction), boot_id, is_from_other_version) = row.try_into()?;
            Ok(LedgerEntry {
                id: MessageId(id),
                expires: Timestamp(expires),
                instruction,
                boot_id,
                is_from_other_version,
            })
        };
        self.connection
            .prepare_cached(
                "SELECT id, expires, instruction, boot_id, boot_id NOT NULL AND agent_version IS NOT ? FROM ledger
                 WHERE outcome IS NULL AND lane = ? AND (act_at IS NULL OR act_at <= ?)
                 ORDER BY act_at IS NULL, act_at, arrival LIMIT ?",
            )?
            .query_map(params![VERSION, lane as u8, time.0, limit], entry)?
            .collect()
    }

    /// The first time after `time` at which something is to be done.
    pub fn next_act(&self, time: Timestamp) -> Result<Option<Timestamp>> {
        let mut select = self
            .connection
            .prepare_cached("SELECT min(act_at) FROM ledger WHERE outcome IS NULL AND act_at > ?")?;
        select.query_row([time.0], |row| Ok(row.get::<_, Option<i64>>(0)?.map(Timestamp)))
    }

    pub fn mark_started(&mut self, entries: &[LedgerEntry], boot_id: &str) -> Result<()> {
        let transaction = self.connection.transaction()?;
        for entry in entries {
            transaction
                .prepare_cached("UPDATE ledger SET boot_id = ?, agent_version = ? WHERE id = ?")?
                .execute(params![boot_id, VERSION, entry.id.0])?;
        }
        transaction.commit()
    }

    /// Drops those of the relay's messages that have not started, and returns them. Every one gets a report.
    pub fn withdraw(&mut self, relay_ids: &[MessageId]) -> Result<Vec<MessageId>> {
        let transaction = self.connection.transaction()?;
        let mut dropped = Vec::new();
        for &relay_id in relay_ids {
            let entry: Option<([u8; 16], bool)> = transaction
                .prepare_cached(
                    "SELECT id, boot_id IS NULL AND outcome IS NULL FROM ledger
                     WHERE id = coalesce((SELECT entry FROM reports WHERE id = ?1), ?1)",
                )?
                .query_row([relay_id.0], |row| row.try_into())
                .optional()?;
            let Some((id, is_waiting)) = entry else {
                let outcome = Outcome::because(Verdict::Cancelled, "it never arrived");
                owe_report(&transaction, relay_id, None, Some(&outcome))?;
                continue;
            };
            owe_report(&transaction, relay_id, Some(MessageId(id)), None)?;
            if is_waiting {
                let outcome =
                    Outcome::because(Verdict::Cancelled, "the display dropped it before it started");
                set_outcome(&transaction, MessageId(id), &outcome)?;
                dropped.push(MessageId(id));
            }
        }
        transaction.commit()?;
        Ok(dropped)
    }

    pub fn finish(&mut self, lane: Lane, ids: &[MessageId], outcome: &Outcome) -> Result<()> {
        let transaction = self.connection.transaction()?;
        if let Some(version) = outcome.content_version {
            transaction.execute(
                "UPDATE agent SET content_version = ?1 WHERE content_version IS NOT ?1",
                [version.cast_signed()],
            )?;
        }
        if lane == Lane::Command {
            transaction
                .execute("UPDATE agent SET last_command_succeeded = ?", [outcome.state == Verdict::Done])?;
        }
        for &id in ids {
            set_outcome(&transaction, id, outcome)?;
        }
        transaction.commit()
    }

    /// The oldest results that the relay has not confirmed.
    pub fn reports(&self, limit: u32) -> Result<Vec<Report>> {
        self.connection
            .prepare_cached("SELECT id, outcome FROM reports WHERE outcome NOT NULL ORDER BY rowid LIMIT ?")?
            .query_map([limit], |row| {
                row.try_into().map(|(id, Json(outcome))| Report { id: MessageId(id), outcome })
            })?
            .collect()
    }

    pub fn forget_report(&self, id: MessageId) -> Result<()> {
        self.connection
            .prepare_cached("DELETE FROM reports WHERE id = ? AND outcome NOT NULL")?
            .execute([id.0])
            .map(drop)
    }

    /// Notes the relay's notice of a missed message, and returns whether it is a new one.
    pub fn note_missed(&self, at: Timestamp) -> Result<bool> {
        Ok(self.connection.execute("UPDATE agent SET missed = ?1 WHERE missed IS NOT ?1", [at.0])? > 0)
    }
}

/// Unless one is owed already. With no `outcome`, it is the entry's, now or when it has one.
pub(super) fn owe_report(
    connection: &Connection,
    relay_id: MessageId,
    entry: Option<MessageId>,
    outcome: Option<&Outcome>,
) -> Result<()> {
    connection
        .prepare_cached(
            "INSERT OR IGNORE INTO reports VALUES (?1, ?2, coalesce(?3, (SELECT outcome FROM ledger WHERE id = ?2)))",
        )?
        .execute(params![relay_id.0, entry.map(|id| id.0), outcome.map(Json)])
        .map(drop)
}

/// A program's output is kept only until the relay has it.
fn set_outcome(connection: &Connection, id: MessageId, outcome: &Outcome) -> Result<()> {
    let without_output = Outcome { output: None, ..outcome.clone() };
    connection
        .prepare_cached("UPDATE ledger SET outcome = ?, lane = NULL, instruction = NULL WHERE id = ?")?
        .execute(params![Json(without_output), id.0])?;
    connection
        .prepare_cached("UPDATE reports SET outcome = ? WHERE entry = ?")?
        .execute(params![Json(outcome), id.0])
        .map(drop)
}

fn make_room(connection: &Connection, capacity: u32) -> Result<()> {
    // Counting is slow, and cannot find the ledger full before this many have arrived.
    let mut is_full = connection.prepare_cached(
        "SELECT CASE WHEN (SELECT max(arrival) FROM ledger) >= ?1 THEN (SELECT count(*) FROM ledger) >= ?1 ELSE 0 END",
    )?;
    if !is_full.query_row([capacity], |row| row.get(0))? {
        return Ok(());
    }
    let evicted: Option<i64> = connection
        .prepare_cached(
            "DELETE FROM ledger
             WHERE arrival = (SELECT arrival FROM ledger WHERE outcome NOT NULL ORDER BY expires LIMIT 1)
             RETURNING expires",
        )?
        .query_row([], |row| row.get(0))
        .optional()?;
    connection.execute("UPDATE agent SET floor = ?1 WHERE ?1 > floor OR floor IS NULL", [evicted]).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::{FORMAT, Identity};

    #[test]
    fn a_full_ledger_forgets_the_earliest_expiry_and_then_refuses_anything_as_old() {
        let mut store =
            Store::new(FORMAT.open_in_memory().unwrap(), 3, || Identity::generate(&mut rand::rng())).unwrap();
        let id = |expires: u8| MessageId([expires; 16]);
        for expires in [30, 10, 20, 40] {
            assert!(!store.may_have_forgotten(Timestamp(0)).unwrap());
            let admission = Admission::New {
                id: id(expires),
                expires: Timestamp(expires.into()),
                verdict: Err(Outcome::DONE),
            };
            store.admit(&admission, None, &Config::default()).unwrap();
        }
        assert_eq!(
            [10, 20, 30, 40].map(|expires| store.remembers(id(expires), Timestamp(0)).unwrap()),
            [false, true, true, true]
        );
        assert_eq!(
            [10, 11].map(|expires| store.may_have_forgotten(Timestamp(expires)).unwrap()),
            [true, false]
        );
    }
}
