//! The fleet's rules. A slot has at most one rule for each selector, and none older than one for every display.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Result, ensure};
use beckon_proto::selector::{Selector, Term};
use beckon_proto::standing::{MAX_HELD_SLOTS, Rule, Slot, SlotValue};
use beckon_proto::{Name, Qos, Timestamp};
use beckon_sys::store::Json;
use beckon_sys::wall_clock;
use rusqlite::{Connection, OptionalExtension, params};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::Registry;
use super::names::folded;

const MAX_RULES: usize = 1000;

/// A rule before it has its place among the others.
pub struct RuleDraft {
    pub slot: Slot,
    pub selector: Option<Selector>,
    pub value: SlotValue,
    pub until: Option<Timestamp>,
    pub qos: Qos,
}

/// A rule as homes share it. Of two with one subject, the higher stamp wins, and then the more `revised`.
#[derive(Serialize, Deserialize)]
pub struct SharedRule {
    rule: Rule,
    revised: i64,
}

fn subject(slot: &Slot, selector: Option<&Selector>) -> Vec<u8> {
    let selector = selector.map(ToString::to_string).unwrap_or_default();
    Sha256::digest(format!("rule\0{slot}\0{selector}"))[..16].to_vec()
}

pub(super) fn with_subject(connection: &Connection, subject: &[u8]) -> Result<Option<SharedRule>> {
    let mut select = connection.prepare_cached("SELECT rule, revised FROM rules WHERE subject = ?")?;
    let found = select.query_row([subject], |row| row.try_into()).optional()?;
    Ok(found.map(|(Json(rule), revised)| SharedRule { rule, revised }))
}

/// Takes in another home's rule. Returns whether this home has a later one with the same subject.
pub(super) fn merge(connection: &Connection, subject: &[u8], theirs: &SharedRule) -> Result<bool> {
    let rank = |shared: &SharedRule| (shared.rule.stamp, shared.revised);
    let ours = with_subject(connection, subject)?.as_ref().map(rank);
    if ours < Some(rank(theirs)) {
        put(connection, subject, theirs)?;
    }
    Ok(ours > Some(rank(theirs)))
}

fn put(connection: &Connection, subject: &[u8], SharedRule { rule, revised }: &SharedRule) -> Result<()> {
    let upsert = "INSERT INTO rules VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT DO UPDATE SET stamp = ?3, revised = ?4, rule = ?5";
    connection.prepare_cached(upsert)?.execute(params![
        subject,
        rule.slot.as_str(),
        rule.stamp,
        revised,
        Json(rule)
    ])?;
    Ok(())
}

/// Deletes the rules that can never win again.
pub(super) fn prune(connection: &Connection) -> Result<()> {
    let delete = "DELETE FROM rules WHERE stamp < (
        SELECT stamp FROM rules AS newer WHERE newer.slot = rules.slot AND newer.rule ->> 'selector' IS NULL
    )";
    connection.execute(delete, [])?;
    Ok(())
}

/// A rule that names a display goes on meaning that display. `new_names` is by the folded old name.
pub(super) fn follow_renames(connection: &Connection, new_names: &HashMap<String, Name>) -> Result<()> {
    rename_in(connection, "SELECT subject, rule, revised FROM rules", new_names)
}

/// For another home's renames. That home has seen to all the rules that it could know of.
pub(super) fn follow_others_renames(
    connection: &Connection,
    new_names: &HashMap<String, Name>,
) -> Result<()> {
    let unshared = "SELECT subject, rule, revised FROM rules JOIN shared USING (subject) WHERE changes != 0";
    rename_in(connection, unshared, new_names)
}

fn rename_in(connection: &Connection, select: &str, new_names: &HashMap<String, Name>) -> Result<()> {
    let mut select = connection.prepare_cached(select)?;
    let rows: Vec<(Vec<u8>, Json<Rule>, i64)> =
        select.query_map([], |row| row.try_into())?.collect::<Result<_, _>>()?;
    for (subject, Json(mut rule), revised) in rows {
        let mut has_changed = false;
        for term in rule.selector.iter_mut().flat_map(Selector::terms_mut) {
            if let Term::Display(name) = term
                && let Some(new_name) = new_names.get(&folded(name))
            {
                *name = new_name.clone();
                has_changed = true;
            }
        }
        if has_changed {
            put(connection, &subject, &SharedRule { rule, revised: revised + 1 })?;
        }
    }
    Ok(())
}

fn all(connection: &Connection) -> Result<Vec<Rule>> {
    let mut select = connection.prepare_cached("SELECT rule FROM rules ORDER BY slot, stamp DESC")?;
    Ok(select.query_map([], |row| row.get(0).map(|Json(rule)| rule))?.collect::<Result<_, _>>()?)
}

/// `unset SLOT --all` is the way back under either limit, so it does not count.
fn check_limits(rules: &[Rule], now: Timestamp) -> Result<()> {
    let counts = |rule: &&Rule| rule.selector.is_some() || rule.holds_something_at(now);
    let advice = "`beckon unset SLOT --all` removes all of one slot's rules";
    ensure!(
        rules.iter().filter(counts).count() <= MAX_RULES,
        "a fleet has at most {MAX_RULES} rules; {advice}"
    );
    let held: BTreeSet<_> =
        rules.iter().filter(|rule| rule.holds_something_at(now)).map(|rule| &rule.slot).collect();
    ensure!(held.len() <= MAX_HELD_SLOTS, "a fleet uses at most {MAX_HELD_SLOTS} slots at once; {advice}");
    Ok(())
}

impl Registry {
    /// By slot, and then newest first.
    pub fn rules(&self) -> Result<Vec<Rule>> {
        all(&self.connection)
    }

    pub fn has_rules(&self) -> Result<bool> {
        Ok(self.connection.prepare_cached("SELECT 1 FROM rules")?.exists([])?)
    }

    pub fn add_rule(&mut self, RuleDraft { slot, selector, value, until, qos }: RuleDraft) -> Result<Rule> {
        let transaction = self.connection.transaction()?;
        let now = wall_clock();
        let newest: Option<i64> =
            transaction.query_row("SELECT max(stamp) FROM rules", [], |row| row.get(0))?;
        // The random part keeps two homes' rules of one millisecond apart.
        let stamp = (now.0 * 1000).max(newest.unwrap_or(0) + 1) + rand::random_range(0..1000);
        let mut subject = subject(&slot, selector.as_ref());
        // A rule that has followed a rename is for other displays than its subject says.
        while with_subject(&transaction, &subject)?.is_some_and(|other| other.rule.selector != selector) {
            subject = Sha256::digest(&subject)[..16].to_vec();
        }
        let only_removes = value == SlotValue::Empty
            && (selector.is_none() || with_subject(&transaction, &subject)?.is_some());
        let shared = SharedRule { rule: Rule { slot, stamp, selector, value, until, qos }, revised: 0 };
        put(&transaction, &subject, &shared)?;
        prune(&transaction)?;
        if !only_removes {
            check_limits(&all(&transaction)?, now)?;
        }
        transaction.commit()?;
        Ok(shared.rule)
    }
}
