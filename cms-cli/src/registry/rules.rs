//! The fleet's rules. A rule that reaches all of its displays deletes the older ones that it hides for good.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Result, ensure};
use beckon_proto::selector::{Selector, Term};
use beckon_proto::standing::{MAX_HELD_SLOTS, Reach, Rule, Slot, SlotValue};
use beckon_proto::{Name, Qos, Timestamp};
use beckon_sys::store::Json;
use beckon_sys::wall_clock;
use rusqlite::{Connection, OptionalExtension, params};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::names::folded;
use super::{Registry, releases};

const MAX_RULES: usize = 1000;

/// A rule before it has its place among the others.
#[derive(Clone)]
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
    let rank = |shared: &SharedRule| (shared.rule.stamp, shared.rule.reach == Reach::All, shared.revised);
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
    let delete = "DELETE FROM rules WHERE EXISTS (
        SELECT 1 FROM rules AS newer WHERE newer.slot = rules.slot AND newer.stamp > rules.stamp
        AND (rules.reach = 'none' OR (newer.reach = 'all' AND coalesce(newer.selector = rules.selector, newer.selector IS NULL)))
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

fn next_stamp(connection: &Connection) -> Result<i64> {
    let newest: Option<i64> = connection.query_row("SELECT max(stamp) FROM rules", [], |row| row.get(0))?;
    // The random part keeps two homes' rules of one millisecond apart.
    Ok((wall_clock().0 * 1000).max(newest.unwrap_or(0) + 1) + rand::random_range(0..1000))
}

struct Added {
    rule: Rule,
    only_removes: bool,
}

fn add(connection: &Connection, draft: RuleDraft, reach: Reach) -> Result<Added> {
    let RuleDraft { slot, selector, value, until, qos } = draft;
    // A staged rule leaves the earlier one in its place. One that has followed a rename is for other displays
    // than its subject says.
    let must_stay = |other: SharedRule| reach != Reach::All || other.rule.selector != selector;
    let mut subject = subject(&slot, selector.as_ref());
    while with_subject(connection, &subject)?.is_some_and(must_stay) {
        subject = Sha256::digest(&subject)[..16].to_vec();
    }
    let mut same = connection.prepare_cached("SELECT 1 FROM rules WHERE slot = ? AND selector = ?")?;
    let replaces_one = same.exists(params![slot.as_str(), selector.as_ref().map(ToString::to_string)])?;
    let only_removes = value == SlotValue::Empty && (selector.is_none() || replaces_one);
    let rule = Rule { slot, stamp: next_stamp(connection)?, selector, value, until, qos, reach };
    releases::note_rule(connection, &rule)?;
    put(connection, &subject, &SharedRule { rule: rule.clone(), revised: 0 })?;
    Ok(Added { rule, only_removes })
}

/// It reaches no display until a cohort admits some.
pub(super) fn add_staged(connection: &Connection, draft: RuleDraft) -> Result<Rule> {
    let added = add(connection, draft, Reach::Admitted)?;
    prune(connection)?;
    check_limits(&all(connection)?, wall_clock())?;
    Ok(added.rule)
}

fn staged(connection: &Connection, stamp: i64) -> Result<Option<(Vec<u8>, SharedRule)>> {
    let select = "SELECT subject, rule, revised FROM rules WHERE stamp = ? AND reach = 'admitted'";
    let found = connection.query_row(select, [stamp], |row| row.try_into()).optional()?;
    Ok(found.map(|(subject, Json(rule), revised)| (subject, SharedRule { rule, revised })))
}

/// Has a staged rule reach all of its displays. Its stamp stays, so none applies it twice.
pub(super) fn open(connection: &Connection, stamp: i64) -> Result<()> {
    let Some((subject, mut shared)) = staged(connection, stamp)? else { return Ok(()) };
    shared.rule.reach = Reach::All;
    releases::note_rule(connection, &shared.rule)?;
    put(connection, &subject, &shared)?;
    prune(connection)
}

/// Takes a staged rule back. Its new stamp raises the version of what its displays had before.
pub(super) fn withdraw(connection: &Connection, stamp: i64) -> Result<()> {
    let Some((subject, SharedRule { rule, revised })) = staged(connection, stamp)? else { return Ok(()) };
    let rule = Rule { stamp: next_stamp(connection)?, value: SlotValue::Empty, reach: Reach::None, ..rule };
    put(connection, &subject, &SharedRule { rule, revised })?;
    prune(connection)
}

impl Registry {
    /// By slot, and then newest first.
    pub fn rules(&self) -> Result<Vec<Rule>> {
        all(&self.connection)
    }

    pub fn has_rules(&self) -> Result<bool> {
        Ok(self.connection.prepare_cached("SELECT 1 FROM rules")?.exists([])?)
    }

    /// All or none. The last is the newest.
    pub fn add_rules(&mut self, drafts: Vec<RuleDraft>) -> Result<()> {
        let transaction = self.connection.transaction()?;
        let mut only_removes = true;
        for draft in drafts {
            only_removes &= add(&transaction, draft, Reach::All)?.only_removes;
        }
        prune(&transaction)?;
        if !only_removes {
            check_limits(&all(&transaction)?, wall_clock())?;
        }
        Ok(transaction.commit()?)
    }
}
