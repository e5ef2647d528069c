//! The displays that a roll-out has admitted to its rule. Homes share them, so that all give a display the same.

use std::collections::{BTreeSet, HashMap, HashSet};

use anyhow::Result;
use beckon_sys::store::Json;
use rusqlite::{Connection, OptionalExtension, params};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::Registry;
use super::displays::Display;

/// With these, it fits in one shared record.
const MAX_DISPLAYS: usize = 1500;

/// The start of a display's subject, which is the same in every home.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct DisplayId(#[serde(with = "hex")] [u8; 8]);

impl DisplayId {
    pub fn of(subject: &[u8; 16]) -> Self {
        Self(std::array::from_fn(|index| subject[index]))
    }
}

/// Homes share it as JSON, so the names are fixed.
#[derive(Serialize, Deserialize)]
pub struct Cohort {
    /// The stamp of its rule.
    rule: i64,
    displays: BTreeSet<DisplayId>,
}

pub(super) fn with_subject(connection: &Connection, subject: &[u8]) -> Result<Option<Cohort>> {
    let mut select = connection.prepare_cached("SELECT rule, displays FROM cohorts WHERE subject = ?")?;
    let found = select.query_row([subject], |row| row.try_into()).optional()?;
    Ok(found.map(|(rule, Json(displays))| Cohort { rule, displays }))
}

/// Takes in another home's cohort. Returns whether this home knows more.
pub(super) fn merge(connection: &Connection, subject: &[u8], mut theirs: Cohort) -> Result<bool> {
    let count = theirs.displays.len();
    match with_subject(connection, subject)? {
        Some(ours) if ours.rule > theirs.rule => return Ok(true),
        // A home that was restored may have filled the same place again.
        Some(ours) if ours.rule == theirs.rule => theirs.displays.extend(ours.displays),
        _ => {}
    }
    put(connection, subject, &theirs)?;
    Ok(theirs.displays.len() > count)
}

fn put(connection: &Connection, subject: &[u8], Cohort { rule, displays }: &Cohort) -> Result<()> {
    let upsert = "INSERT INTO cohorts VALUES (?1, ?2, ?3)
                  ON CONFLICT DO UPDATE SET rule = ?2, displays = ?3 WHERE rule != ?2 OR displays != ?3";
    connection.prepare_cached(upsert)?.execute(params![subject, rule, Json(displays)])?;
    Ok(())
}

/// A cohort's subject comes from its rule's, so later roll-outs take the places of earlier ones.
pub(super) fn admit(connection: &Connection, rule: i64, displays: &[Display]) -> Result<()> {
    let select =
        "SELECT subject, (SELECT count(*) FROM cohorts WHERE rule = stamp) FROM rules WHERE stamp = ?";
    let (rule_subject, earlier): (Vec<u8>, i64) =
        connection.query_row(select, [rule], |row| row.try_into())?;
    for (place, displays) in (earlier..).zip(displays.chunks(MAX_DISPLAYS)) {
        let subject =
            Sha256::new_with_prefix("cohort\0").chain_update(&rule_subject).chain_update(place.to_be_bytes());
        let displays = displays.iter().map(|display| DisplayId::of(&display.subject())).collect();
        put(connection, &subject.finalize()[..16], &Cohort { rule, displays })?;
    }
    Ok(())
}

impl Registry {
    /// By the stamp of each rule that is being rolled out.
    pub fn admitted(&self) -> Result<HashMap<i64, HashSet<DisplayId>>> {
        let mut select = self.connection.prepare_cached(
            "SELECT rule, displays FROM cohorts WHERE rule IN (SELECT stamp FROM rules WHERE reach = 'admitted')",
        )?;
        let mut admitted: HashMap<_, HashSet<_>> = HashMap::new();
        for row in select.query_map([], |row| row.try_into())? {
            let (rule, Json(displays)): (i64, Json<Vec<DisplayId>>) = row?;
            admitted.entry(rule).or_default().extend(displays);
        }
        Ok(admitted)
    }
}
