//! What an import would do to the fleet. It never removes a display.

use std::collections::{BTreeSet, HashMap, HashSet};

use rayon::prelude::*;
use serde::{Serialize, Serializer};

use super::cms_version::CmsVersion;
use super::inventory::{Described, Inventory};
use super::row::{Field, SourceRow};
use crate::registry::names::folded;
use crate::registry::{Display, DisplayChange, DisplaySpec, ExpectedDevice, folded_serial};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    Add,
    Change,
    Same,
    Skip,
    Bad,
}

impl Verb {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Add => "add",
            Self::Change => "change",
            Self::Same => "same",
            Self::Skip => "skip",
            Self::Bad => "bad",
        }
    }
}

impl Serialize for Verb {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

#[derive(Serialize)]
pub struct PlanLine {
    pub verb: Verb,
    pub place: String,
    pub name: String,
    pub detail: String,
}

/// After `changes`, every display still has a name and a subject of its own.
pub struct Plan {
    /// One for each row of the source.
    pub lines: Vec<PlanLine>,
    pub changes: Vec<DisplayChange>,
    pub expected: Vec<ExpectedDevice>,
}

/// A good row, and the display that it describes if the fleet has it.
struct MatchedRow<'a> {
    line: usize,
    spec: DisplaySpec,
    known: Option<&'a Display>,
}

impl Plan {
    pub fn make(
        rows: &[SourceRow],
        version: Option<CmsVersion>,
        fleet: &[Display],
        memberships: &HashMap<i64, Vec<String>>,
        inventory: &Inventory<'_>,
    ) -> Self {
        let unchanged = |row: &SourceRow| PlanLine {
            verb: Verb::Same,
            place: row.place.clone(),
            name: row.get(Field::Name).into(),
            detail: String::new(),
        };
        let mut plan =
            Self { lines: rows.iter().map(unchanged).collect(), changes: Vec::new(), expected: Vec::new() };
        let mut matches = plan.read(rows, version, inventory);
        find_known(&mut matches, fleet);
        plan.refuse_agents_without_keys(&mut matches);
        plan.refuse_taken_names(&mut matches, fleet);
        for matched in matches {
            plan.add_change(matched, memberships);
        }
        plan
    }

    fn set_line(&mut self, line: usize, verb: Verb, detail: impl Into<String>) {
        self.lines[line].verb = verb;
        self.lines[line].detail = detail.into();
    }

    /// Returns the good rows that are for displays. Of two with one name, subject or serial number, the first is good.
    fn read<'a>(
        &mut self,
        rows: &[SourceRow],
        version: Option<CmsVersion>,
        inventory: &Inventory<'_>,
    ) -> Vec<MatchedRow<'a>> {
        let all: Vec<_> = rows.par_iter().map(|row| row.describe(version, inventory)).collect();
        let mut matches = Vec::new();
        let mut places_by_name = HashMap::new();
        let mut places_by_identity = HashMap::new();
        for (line, described) in all.into_iter().enumerate() {
            let described = match described {
                Ok(Some(described)) => described,
                Ok(None) => {
                    self.set_line(line, Verb::Skip, "it is not authorised");
                    continue;
                }
                Err(error) => {
                    self.set_line(line, Verb::Bad, format!("{error:#}"));
                    continue;
                }
            };
            let (name, identity) = match &described {
                Described::Display(spec) => (folded(&spec.name), spec.subject().to_vec()),
                Described::Expected(device) => {
                    (folded(&device.name), folded_serial(device.serial.as_str()).into_bytes())
                }
            };
            if let Some(first) = places_by_name.get(&name) {
                self.set_line(line, Verb::Bad, format!("{first} has the same name"));
                continue;
            }
            if let Some(first) = places_by_identity.get(&identity) {
                self.set_line(line, Verb::Bad, format!("{first} is the same display"));
                continue;
            }
            places_by_name.insert(name, &rows[line].place);
            places_by_identity.insert(identity, &rows[line].place);
            match described {
                Described::Display(spec) => matches.push(MatchedRow { line, spec, known: None }),
                Described::Expected(device) => self.expect(line, device, inventory),
            }
        }
        matches
    }

    fn expect(&mut self, line: usize, device: ExpectedDevice, inventory: &Inventory<'_>) {
        let verb = match inventory.expected(&device.serial) {
            Some(earlier) if *earlier == device => return,
            Some(_) => Verb::Change,
            None => Verb::Add,
        };
        self.set_line(line, verb, format!("expected, with the serial number {}", device.serial));
        self.expected.push(device);
    }

    fn refuse_agents_without_keys(&mut self, matches: &mut Vec<MatchedRow<'_>>) {
        let lacks_key = |matched: &mut MatchedRow<'_>| {
            matched.spec.channel.is_agent() && matched.spec.public_key.is_empty()
        };
        for refused in matches.extract_if(.., lacks_key) {
            let reason = "this agent has not joined the fleet, so it needs its public key";
            self.set_line(refused.line, Verb::Bad, reason);
        }
    }

    /// A name is free only if its holder is given another. Refusing one row can take a name from the next.
    fn refuse_taken_names(&mut self, matches: &mut Vec<MatchedRow<'_>>, fleet: &[Display]) {
        loop {
            let described: HashSet<_> =
                matches.iter().filter_map(|matched| Some(matched.known?.row)).collect();
            let untouched = fleet.iter().filter(|display| !described.contains(&display.row));
            let taken: HashSet<_> = untouched.map(|display| folded(&display.name)).collect();
            let before = matches.len();
            for refused in matches.extract_if(.., |matched| taken.contains(&folded(&matched.spec.name))) {
                self.set_line(refused.line, Verb::Bad, "another display in the fleet has this name");
            }
            if matches.len() == before {
                return;
            }
        }
    }

    fn add_change(&mut self, matched: MatchedRow<'_>, memberships: &HashMap<i64, Vec<String>>) {
        let MatchedRow { line, spec, known } = matched;
        let Some(known) = known else {
            self.set_line(line, Verb::Add, describe(&spec));
            self.changes.push(DisplayChange { row: None, spec });
            return;
        };
        let known_groups = memberships.get(&known.row).map(Vec::as_slice).unwrap_or_default();
        let differences = differences(known, known_groups, &spec);
        if !differences.is_empty() {
            self.set_line(line, Verb::Change, differences.join("; "));
            self.changes.push(DisplayChange { row: Some(known.row), spec });
        }
    }
}

/// By channel and key; or else, for a stock player that was set up afresh, by name.
fn find_known<'a>(matches: &mut [MatchedRow<'a>], fleet: &'a [Display]) {
    let mut by_subject: HashMap<_, _> = fleet.iter().map(|display| (display.subject(), display)).collect();
    for matched in matches.iter_mut() {
        matched.known = by_subject.remove(&matched.spec.subject());
    }
    let unmatched_stock = by_subject.into_values().filter(|display| !display.channel.is_agent());
    let mut by_name: HashMap<_, _> =
        unmatched_stock.map(|display| (folded(&display.name), display)).collect();
    for MatchedRow { spec, known, .. } in matches {
        if known.is_none() && !spec.channel.is_agent() {
            *known = by_name.remove(&folded(&spec.name));
        }
        // An agent's key comes from the agent, and the one in an old export may have been replaced since.
        if let Some(agent) = known
            && agent.channel.is_agent()
        {
            spec.public_key.clone_from(&agent.public_key);
        }
    }
}

fn describe(spec: &DisplaySpec) -> String {
    let mut text = format!("{} on {}", spec.kind().as_str(), spec.channel.short());
    let groups: Vec<_> = spec.groups.iter().flatten().map(|group| group.as_str()).collect();
    if !groups.is_empty() {
        text += &format!(", in {}", groups.join(", "));
    }
    text
}

fn differences(known: &Display, known_groups: &[String], spec: &DisplaySpec) -> Vec<String> {
    let mut differences = Vec::new();
    if known.name != spec.name {
        differences.push(format!("was {}", known.name));
    }
    if known.channel != spec.channel {
        differences.push("new channel".into());
    }
    if known.public_key != spec.public_key {
        if known.kind() == spec.kind() {
            differences.push("new key".into());
        } else {
            differences.push(format!("now {}", spec.kind().as_str()));
        }
    }
    if let Some(zone) = spec.zone.as_ref().filter(|zone| **zone != known.zone) {
        differences.push(format!("in the zone {zone}"));
    }
    if let Some(serial) = spec.serial.as_ref().filter(|serial| **serial != known.serial) {
        differences.push(format!("has the serial number {serial}"));
    }
    if let Some(groups) = &spec.groups {
        let old: BTreeSet<_> =
            known_groups.iter().filter_map(|group| Some(folded(&group.parse().ok()?))).collect();
        let new: BTreeSet<_> = groups.iter().map(folded).collect();
        differences.extend(new.difference(&old).map(|group| format!("joins {group}")));
        differences.extend(old.difference(&new).map(|group| format!("leaves {group}")));
    }
    differences
}
