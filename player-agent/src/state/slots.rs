//! The standing instruction in each slot. Its version does for a slot what the ledger does for other instructions.

use beckon_proto::standing::{Application, MAX_KNOWN_SLOTS, Slot, Standing};
use beckon_proto::{MessageId, Outcome, Verdict};
use beckon_sys::store::Json;
use rusqlite::{Connection, Result, params};
use sha2::{Digest, Sha256};

use super::Store;
use super::ledger::owe_report;

pub struct StoredSlot {
    pub standing: Standing,
    pub state: Application,
    pub reason: Option<String>,
    pub is_undone: bool,
}

pub enum SlotAdmission {
    New,
    /// The slot holds the same already, so there is nothing new to apply.
    Repeat,
    Refused(Outcome),
}

/// Stands for the slot where a report names a ledger's entry.
fn entry_of(slot: &Slot) -> MessageId {
    let hash = Sha256::digest(slot.as_str());
    MessageId(std::array::from_fn(|index| hash[index]))
}

impl Store {
    /// In the order in which their rules were made.
    pub fn slots(&self) -> Result<Vec<StoredSlot>> {
        read_slots(&self.connection)
    }

    /// Stores a genuine instruction, unless it is out of date. `report_as` is the relay's id for it. Its result is
    /// the next outcome that [`Self::note_application`] is given.
    pub fn admit_standing(
        &mut self,
        standing: &Standing,
        report_as: Option<MessageId>,
    ) -> Result<SlotAdmission> {
        let transaction = self.connection.transaction()?;
        let admission = put(&transaction, standing)?;
        if let Some(relay_id) = report_as {
            match &admission {
                SlotAdmission::Refused(outcome) => owe_report(&transaction, relay_id, None, Some(outcome))?,
                _ => owe_report(&transaction, relay_id, Some(entry_of(&standing.slot)), None)?,
            }
        }
        transaction.commit()?;
        Ok(admission)
    }

    /// Writes only what has changed, which spares a memory card.
    pub fn note_application(
        &mut self,
        slot: &Slot,
        state: Application,
        reason: Option<&str>,
        outcome: Option<&Outcome>,
        is_undone: bool,
    ) -> Result<()> {
        let transaction = self.connection.transaction()?;
        let update = "UPDATE slots SET state = ?1, reason = ?2, is_undone = ?4 WHERE slot = ?3 AND (state != ?1 OR reason IS NOT ?2)";
        transaction.prepare_cached(update)?.execute(params![
            Json(state),
            reason,
            slot.as_str(),
            is_undone
        ])?;
        if let Some(outcome) = outcome {
            settle_reports(&transaction, slot, outcome)?;
        }
        transaction.commit()
    }

    /// For when the key that signed them is revoked. Its thief could have set any version.
    pub fn forget_slots(&mut self) -> Result<()> {
        let transaction = self.connection.transaction()?;
        let outcome =
            Outcome::because(Verdict::Rejected, "revoked: the key that signed it is no longer honoured");
        for stored in read_slots(&transaction)? {
            settle_reports(&transaction, &stored.standing.slot, &outcome)?;
        }
        transaction.execute_batch("DELETE FROM slots; UPDATE agent SET slot_floor = 0")?;
        transaction.commit()
    }
}

fn read_slots(connection: &Connection) -> Result<Vec<StoredSlot>> {
    let mut select = connection.prepare_cached("SELECT standing, state, reason, is_undone FROM slots")?;
    let mut slots = Vec::new();
    for row in select.query_map([], |row| row.try_into())? {
        let (Json(standing), Json(state), reason, is_undone) = row?;
        slots.push(StoredSlot { standing, state, reason, is_undone });
    }
    slots.sort_by_key(|stored| stored.standing.version.rule);
    Ok(slots)
}

fn put(connection: &Connection, standing: &Standing) -> Result<SlotAdmission> {
    let slot = &standing.slot;
    let refused = |reason: String| Ok(SlotAdmission::Refused(Outcome::because(Verdict::Rejected, reason)));
    let slots = read_slots(connection)?;
    if let Some(held) = slots.iter().map(|stored| &stored.standing).find(|held| held.slot == *slot) {
        if standing.version < held.version {
            return refused(format!("replayed: the slot {slot} holds a later version"));
        }
        if standing.repeats(held) {
            let update = "UPDATE slots SET standing = ?1 WHERE slot = ?2 AND standing != ?1";
            connection.execute(update, params![Json(standing), slot.as_str()])?;
            return Ok(SlotAdmission::Repeat);
        }
        if standing.version == held.version {
            // Two homes may seal one version on either side of its end. Either will do.
            return Ok(SlotAdmission::Repeat);
        }
        let outcome = Outcome::because(Verdict::Replaced, "its slot changed before it was applied");
        settle_reports(connection, slot, &outcome)?;
    } else {
        let floor: i64 = connection.query_row("SELECT slot_floor FROM agent", [], |row| row.get(0))?;
        if standing.version.latest_stamp() <= floor {
            return refused(
                "replayed, or too old to tell: it is no later than a slot that was forgotten".into(),
            );
        }
        if slots.len() >= MAX_KNOWN_SLOTS && !forget_oldest_empty(connection, &slots)? {
            return refused(format!("overloaded: the display has {MAX_KNOWN_SLOTS} slots"));
        }
    }
    let values = params![slot.as_str(), Json(standing), Json(Application::Applying)];
    connection.execute("INSERT OR REPLACE INTO slots VALUES (?, ?, ?, NULL, 0)", values)?;
    Ok(SlotAdmission::New)
}

/// Returns whether there was one.
fn forget_oldest_empty(connection: &Connection, slots: &[StoredSlot]) -> Result<bool> {
    let empty =
        slots.iter().filter(|stored| stored.state == Application::Empty).map(|stored| &stored.standing);
    let Some(oldest) = empty.min_by_key(|standing| standing.version.latest_stamp()) else { return Ok(false) };
    connection.execute("DELETE FROM slots WHERE slot = ?", [oldest.slot.as_str()])?;
    connection
        .execute("UPDATE agent SET slot_floor = max(slot_floor, ?)", [oldest.version.latest_stamp()])?;
    Ok(true)
}

fn settle_reports(connection: &Connection, slot: &Slot, outcome: &Outcome) -> Result<()> {
    let mut update =
        connection.prepare_cached("UPDATE reports SET outcome = ? WHERE entry = ? AND outcome IS NULL")?;
    update.execute(params![Json(outcome), entry_of(slot).0])?;
    Ok(())
}
