//! What an import would do to the fleet. It never removes a display.

use std::collections::{BTreeSet, HashMap, HashSet};

use rayon::prelude::*;
use serde::{Serialize, Serializer};

use super::row::{CmsVersion, Field, SourceRow};
use crate::names::normalised;
use crate::registry::{Display, DisplayChange, DisplaySpec};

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

pub struct Plan {
    pub lines: Vec<PlanLine>,
    pub changes: Vec<DisplayChange>,
}

/// A good row, and the display that it describes if the fleet has it.
struct MatchedRow<'a> {
    line: usize,
    entry: DisplaySpec,
    known: Option<&'a Display>,
}

fn folded(name: &beckon_proto::Name) -> String {
    normalised(name).as_str().to_ascii_lowercase()
}

impl Plan {
    pub fn make(
        rows: &[SourceRow],
        version: Option<CmsVersion>,
        fleet: Vec<Display>,
        memberships: HashMap<i64, Vec<String>>,
    ) -> Self {
        let line = |row: &SourceRow| PlanLine {
            verb: Verb::Same,
            place: row.place.clone(),
            name: row.get(Field::Name).into(),
            detail: String::new(),
        };
        let mut plan = Self { lines: rows.iter().map(line).collect(), changes: Vec::new() };
        let mut matches = plan.read(rows, version);
        find_known(&mut matches, &fleet);
        let lacks_key =
            |found: &mut MatchedRow<'_>| found.entry.channel.is_agent() && found.entry.public_key.is_empty();
        for stranger in matches.extract_if(.., lacks_key) {
            plan.say(
                stranger.line,
                Verb::Bad,
                "this agent has not joined the fleet, so it needs its public key".into(),
            );
        }
        plan.refuse_taken_names(&mut matches, &fleet);
        for MatchedRow { line, entry, known } in matches {
            let groups = known.and_then(|known| memberships.get(&known.row)).map_or(&[][..], Vec::as_slice);
            match known.map(|known| differences(known, groups, &entry)) {
                Some(differences) if differences.is_empty() => continue,
                Some(differences) => plan.say(line, Verb::Change, differences.join("; ")),
                None => plan.say(line, Verb::Add, describe(&entry)),
            }
            plan.changes.push((known.map(|known| known.row), entry));
        }
        plan
    }

    fn say(&mut self, line: usize, verb: Verb, detail: String) {
        (self.lines[line].verb, self.lines[line].detail) = (verb, detail);
    }

    fn read<'a>(&mut self, rows: &[SourceRow], version: Option<CmsVersion>) -> Vec<MatchedRow<'a>> {
        let (mut matches, mut names, mut subjects) = (Vec::new(), HashMap::new(), HashMap::new());
        for (line, entry) in
            rows.par_iter().map(|row| row.entry(version)).collect::<Vec<_>>().into_iter().enumerate()
        {
            match entry {
                Err(error) => self.say(line, Verb::Bad, format!("{error:#}")),
                Ok(None) => self.say(line, Verb::Skip, "it is not authorised".into()),
                Ok(Some(entry)) => {
                    match (names.get(&folded(&entry.name)).copied(), subjects.get(&entry.subject()).copied())
                    {
                        (None, None) => {
                            names.insert(folded(&entry.name), line);
                            subjects.insert(entry.subject(), line);
                            matches.push(MatchedRow { line, entry, known: None });
                        }
                        (Some(first), _) => {
                            self.say(line, Verb::Bad, format!("{} has the same name", rows[first].place))
                        }
                        (_, Some(first)) => {
                            self.say(line, Verb::Bad, format!("{} is the same display", rows[first].place))
                        }
                    }
                }
            }
        }
        matches
    }

    /// A name is free only if its holder is given another. Refusing one row can take a name from the next.
    fn refuse_taken_names(&mut self, matches: &mut Vec<MatchedRow<'_>>, fleet: &[Display]) {
        loop {
            let described: HashSet<_> = matches.iter().filter_map(|found| Some(found.known?.row)).collect();
            let taken: HashSet<_> = fleet
                .iter()
                .filter(|display| !described.contains(&display.row))
                .map(|display| folded(&display.name))
                .collect();
            let refused: Vec<_> =
                matches.extract_if(.., |found| taken.contains(&folded(&found.entry.name))).collect();
            if refused.is_empty() {
                return;
            }
            refused.iter().for_each(|found| {
                self.say(found.line, Verb::Bad, "another display in the fleet has this name".into())
            });
        }
    }
}

/// By channel and key; or else, for a stock player that was set up afresh, by name.
fn find_known<'a>(matches: &mut [MatchedRow<'a>], fleet: &'a [Display]) {
    let mut by_subject: HashMap<_, _> = fleet.iter().map(|display| (display.subject(), display)).collect();
    matches.iter_mut().for_each(|found| found.known = by_subject.remove(&found.entry.subject()));
    let stock = by_subject.into_values().filter(|display| !display.channel.is_agent());
    let mut by_name: HashMap<_, _> = stock.map(|display| (folded(&display.name), display)).collect();
    for found in matches.iter_mut().filter(|found| !found.entry.channel.is_agent()) {
        found.known = found.known.or_else(|| by_name.remove(&folded(&found.entry.name)));
    }
    // An agent's key comes from the agent, and the one in an old export may have been replaced since.
    for MatchedRow { entry, known, .. } in matches {
        if let Some(agent) = known.filter(|known| known.channel.is_agent()) {
            entry.public_key.clone_from(&agent.public_key);
        }
    }
}

fn describe(entry: &DisplaySpec) -> String {
    let groups: Vec<_> = entry.groups.iter().flatten().map(|group| group.as_str()).collect();
    format!(
        "{} on {}{}{}",
        entry.kind().as_str(),
        entry.channel.short(),
        if groups.is_empty() { "" } else { ", in " },
        groups.join(", ")
    )
}

fn differences(known: &Display, known_groups: &[String], entry: &DisplaySpec) -> Vec<String> {
    let mut differences = Vec::new();
    differences.extend((known.name != entry.name).then(|| format!("was {}", known.name)));
    differences.extend((known.channel != entry.channel).then(|| "new channel".into()));
    differences.extend((known.public_key != entry.public_key).then(|| match known.kind() == entry.kind() {
        true => "new key".into(),
        false => format!("now {}", entry.kind().as_str()),
    }));
    if let Some(groups) = &entry.groups {
        let old: BTreeSet<_> =
            known_groups.iter().filter_map(|group| Some(folded(&group.parse().ok()?))).collect();
        let new: BTreeSet<_> = groups.iter().map(folded).collect();
        differences.extend(new.difference(&old).map(|group| format!("joins {group}")));
        differences.extend(old.difference(&new).map(|group| format!("leaves {group}")));
    }
    differences
}
