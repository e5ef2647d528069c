//! Which releases there are, and which displays are assigned each or have it.

use std::collections::HashMap;

use anyhow::{Context, Result};
use beckon_proto::manifest::Sha256;
use beckon_proto::standing::{Slot, SlotValue};
use beckon_proto::store::HeldReleases;
use beckon_proto::{Name, Timestamp};
use serde::Serialize;

use crate::fleet::home::Home;
use crate::fleet::standing::Rulebook;
use crate::fleet::text::time_as_text;
use crate::registry::names::folded;
use crate::registry::{Display, DisplayKind};

#[derive(Serialize)]
pub struct ReleaseSummary {
    pub name: Name,
    pub hash: Sha256,
    pub files: usize,
    pub bytes: u64,
    #[serde(serialize_with = "time_as_text")]
    pub added: Timestamp,
    /// How many displays should have it.
    pub assigned: usize,
    /// How many have said that they have it. This and `previous` are absent if the relay could not be asked.
    pub current: Option<usize>,
    /// How many would go back to it.
    pub previous: Option<usize>,
}

/// What a rule holds in order to assign this release.
pub fn assignment(home: &Home, name: &Name) -> Result<SlotValue> {
    let record = home.registry.release(name)?;
    record.check_stored()?;
    Ok(SlotValue::Release { release: record.release, is_rollback: false })
}

/// For each of the `displays`, what its agent last said.
pub(super) fn held_by(home: &mut Home, displays: &[Display]) -> Result<Vec<HeldReleases>> {
    let at_relay = home.relay.slot_versions(displays.iter().map(|display| &display.channel));
    let at_relay = at_relay.context("only the relay knows which releases the displays have")?;
    let held = at_relay.into_iter().map(|slots| slots.report.and_then(|report| report.releases));
    Ok(held.map(Option::unwrap_or_default).collect())
}

pub(super) fn agents(home: &Home) -> Result<Vec<Display>> {
    let mut displays = home.registry.all_displays()?;
    displays.retain(|display| display.kind() == DisplayKind::Agent);
    Ok(displays)
}

fn count_names<'a>(names: impl Iterator<Item = &'a Name>) -> HashMap<String, usize> {
    let mut counts = HashMap::new();
    for name in names {
        *counts.entry(folded(name)).or_default() += 1;
    }
    counts
}

/// Those that have not been pruned, oldest first. It works without the relay, with a notice.
pub fn list(home: &mut Home) -> Result<Vec<ReleaseSummary>> {
    let displays = agents(home)?;
    let held = held_by(home, &displays).inspect_err(|error| home.notice(format_args!("{error:#}"))).ok();
    let rulebook = Rulebook::read(home)?;
    let rules = displays.iter().filter_map(|display| rulebook.winner(&Slot::content(), display));
    let assigned = count_names(rules.filter_map(|rule| Some(&rule.value.release()?.name)));
    let current = held.as_ref().map(|held| count_names(held.iter().flat_map(|held| &held.current)));
    let previous = held.as_ref().map(|held| count_names(held.iter().flat_map(|held| &held.previous)));

    let mut summaries = Vec::new();
    for record in home.registry.releases()?.into_iter().filter(|record| record.stored.is_some()) {
        let count_in =
            |counts: &HashMap<_, _>| counts.get(&folded(&record.release.name)).copied().unwrap_or(0);
        summaries.push(ReleaseSummary {
            name: record.release.name.clone(),
            hash: record.release.hash,
            files: record.files,
            bytes: record.bytes,
            added: record.added,
            assigned: count_in(&assigned),
            current: current.as_ref().map(count_in),
            previous: previous.as_ref().map(count_in),
        });
    }
    Ok(summaries)
}
