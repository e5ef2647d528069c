//! Which displays' slots may differ from what the rules say.

use anyhow::Result;
use beckon_proto::Timestamp;
use beckon_proto::standing::Rule;
use beckon_sys::store::Json;
use rusqlite::params;

use super::Registry;

/// What has changed since the slots were last brought into line.
#[derive(Default)]
pub struct Unreconciled {
    /// By their rows.
    pub displays: Vec<i64>,
    pub rules: Vec<Rule>,
    /// Set if every display is to be looked at.
    review_at: Option<i64>,
    /// Each subject, with how many of its changes this holds.
    changes: Vec<(Vec<u8>, i64)>,
}

impl Unreconciled {
    pub fn is_empty(&self) -> bool {
        self.changes.is_empty() && !self.covers_every_display()
    }

    pub fn covers_every_display(&self) -> bool {
        self.review_at.is_some()
    }
}

impl Registry {
    pub fn unreconciled(&self, now: Timestamp) -> Result<Unreconciled> {
        let review = "SELECT max(review_at) FROM cms WHERE review_at <= ? AND EXISTS (SELECT 1 FROM rules)";
        let review_at = self.connection.query_row(review, [now.0], |row| row.get(0))?;
        let mut work = Unreconciled { review_at, ..Unreconciled::default() };
        let mut select = self.connection.prepare_cached(
            "SELECT subject, unreconciled, display, rule FROM shared
             LEFT JOIN displays USING (subject) LEFT JOIN rules USING (subject) WHERE unreconciled > 0",
        )?;
        for row in select.query_map([], |row| row.try_into())? {
            let (subject, changes, display, rule): (_, _, Option<i64>, Option<Json<Rule>>) = row?;
            work.changes.push((subject, changes));
            work.displays.extend(display);
            work.rules.extend(rule.map(|Json(rule)| rule));
        }
        Ok(work)
    }

    /// What has changed again meanwhile stays. `review_by` is when the first of the seals must be renewed.
    pub fn mark_reconciled(&mut self, work: &Unreconciled, review_by: Option<Timestamp>) -> Result<()> {
        let transaction = self.connection.transaction()?;
        for (subject, changes) in &work.changes {
            let update = "UPDATE shared SET unreconciled = max(unreconciled - ?, 0) WHERE subject = ?";
            transaction.prepare_cached(update)?.execute(params![changes, subject])?;
        }
        transaction.execute("UPDATE cms SET review_at = NULL WHERE review_at = ?", [work.review_at])?;
        if let Some(Timestamp(at)) = review_by {
            transaction
                .execute("UPDATE cms SET review_at = ?1 WHERE review_at IS NULL OR review_at > ?1", [at])?;
        }
        Ok(transaction.commit()?)
    }

    /// Has every display looked at. Each call gives another past time, so a review that is under way cannot cancel it.
    pub fn ask_for_review(&self) -> Result<()> {
        self.connection.execute("UPDATE cms SET review_at = min(coalesce(review_at, 0), 0) - 1", [])?;
        Ok(())
    }

    /// For a relay that may have lost slots which agents still hold.
    pub fn note_relay_loss(&self, now: Timestamp) -> Result<()> {
        self.connection
            .execute("UPDATE cms SET relay_lost_at = ? WHERE EXISTS (SELECT 1 FROM rules)", [now.0])?;
        self.ask_for_review()
    }

    pub fn relay_lost_at(&self) -> Result<Option<Timestamp>> {
        let at: Option<i64> =
            self.connection.query_row("SELECT relay_lost_at FROM cms", [], |row| row.get(0))?;
        Ok(at.map(Timestamp))
    }

    /// When each of the displays in these rows last changed, in microseconds.
    pub fn stamps_of(&self, rows: impl Iterator<Item = i64>) -> Result<Vec<i64>> {
        // Outside a transaction, each query would take the file's lock again.
        let snapshot = self.connection.unchecked_transaction()?;
        let mut select = snapshot
            .prepare_cached("SELECT stamp FROM displays JOIN shared USING (subject) WHERE display = ?")?;
        Ok(rows.map(|row| select.query_row([row], |found| found.get(0))).collect::<Result<_, _>>()?)
    }
}
