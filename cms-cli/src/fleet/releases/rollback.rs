//! Giving each display the release that it had before.
//!
//! A rollback is made of ordinary rules. They are as broad as they can be, so that a display that joins later
//! gets what its neighbours went back to.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::{Result, ensure};
use beckon_proto::selector::{self, Selector, Term};
use beckon_proto::standing::{Reach, Slot, SlotValue};
use beckon_proto::store::HeldReleases;
use beckon_proto::{Name, Qos, Timestamp};

use super::usage;
use crate::fleet::home::Home;
use crate::fleet::selection::Selection;
use crate::fleet::sends::Wait;
use crate::fleet::standing::{self, Rulebook, SetReport};
use crate::registry::{Display, DisplayKind, GroupIndex, ReleaseRecord, RuleDraft};

type Releases = HashMap<Name, ReleaseRecord>;

pub struct Rollback {
    /// Each display that goes back, with its release.
    pub moves: Vec<(Name, Name)>,
    selector: Option<Selector>,
    displays: Vec<Display>,
    drafts: Vec<RuleDraft>,
}

/// Where the rollback should leave one display.
#[derive(PartialEq)]
enum Destination {
    Back(Name),
    /// With the release that it is assigned, if any.
    Stay(Option<Name>),
    /// It has had no other release, so it goes wherever the rules for its neighbours take it.
    Follow,
}

impl Destination {
    fn release(&self) -> Option<&Name> {
        match self {
            Self::Back(name) | Self::Stay(Some(name)) => Some(name),
            Self::Stay(None) | Self::Follow => None,
        }
    }
}

fn assigned<'a>(rulebook: &'a Rulebook, display: &Display) -> Option<&'a Name> {
    Some(&rulebook.winner(&Slot::content(), display)?.value.release()?.name)
}

/// `known` has the releases that a display may go back to.
fn destination(rulebook: &Rulebook, known: &Releases, display: &Display, held: HeldReleases) -> Destination {
    let slot = Slot::content();
    let winner = rulebook.winner(&slot, display);
    let Some(SlotValue::Release { release, is_rollback }) = winner.map(|rule| &rule.value) else {
        return Destination::Stay(None);
    };
    // If the newest does not win, what is being undone is a roll-out that never reached this display.
    let newest = rulebook.matching(&slot, display).into_iter().find(|rule| rule.reach != Reach::None);
    if *is_rollback || newest != winner {
        return Destination::Stay(Some(release.name.clone()));
    }
    // One that undid the release by itself, or never got it, has the earlier one still.
    let mut held = [held.current, held.previous].into_iter().flatten();
    held.find(|name| *name != release.name && known.contains_key(name))
        .map_or(Destination::Follow, Destination::Back)
}

fn destinations(
    home: &mut Home,
    rulebook: &Rulebook,
    known: &Releases,
    displays: &[Display],
) -> Result<Vec<Destination>> {
    let held = displays.iter().zip(usage::held_by(home, displays)?);
    let mut destinations: Vec<_> =
        held.map(|(display, held)| destination(rulebook, known, display, held)).collect();
    let going_back = displays
        .iter()
        .zip(&destinations)
        .filter(|(_, destination)| matches!(destination, Destination::Back(_)));
    let undone: HashSet<_> = going_back.map(|(display, _)| assigned(rulebook, display)).collect();
    // One whose release no other display leaves has no neighbours to follow.
    for (display, destination) in displays.iter().zip(&mut destinations) {
        let release = assigned(rulebook, display);
        if *destination == Destination::Follow && !undone.contains(&release) {
            *destination = Destination::Stay(release.cloned());
        }
    }
    Ok(destinations)
}

/// It changes nothing.
pub fn plan_rollback(home: &mut Home, selection: &Selection) -> Result<Rollback> {
    let mut displays = selection.resolve(home)?;
    displays.retain(|display| display.kind() == DisplayKind::Agent);
    let rulebook = Rulebook::read(home)?;
    let all: Releases =
        home.registry.releases()?.into_iter().map(|record| (record.release.name.clone(), record)).collect();
    let mut known = all.clone();
    // No display goes back to a release whose roll-out never finished.
    known.retain(|_, record| record.last_assignment.is_some() && record.stored.is_some());
    let destinations = destinations(home, &rulebook, &known, &displays)?;
    ensure!(
        destinations.iter().any(|destination| matches!(destination, Destination::Back(_))),
        "none of these displays has a release to go back to, or each has gone back already; \
         `beckon release assign` gives them any release"
    );

    let mut selector = selection.to_selector();
    if let Some(selector) = &mut selector {
        home.registry.check_selector(selector)?;
    }
    let mut drafts = Vec::new();
    if selector.iter().flat_map(Selector::terms).any(Term::changes_by_itself) {
        home.notice(
            "this choice of displays cannot be a rule, so a display that joins later will not follow them",
        );
    } else {
        drafts = broad_rules(selector.as_ref(), &destinations, &known);
    }
    let groups = home.registry.group_index(drafts.iter().filter_map(|draft| draft.selector.as_ref()))?;
    let mut moves = Vec::new();
    let mut misplaced: BTreeMap<Option<&Name>, Vec<&Name>> = BTreeMap::new();
    for (display, destination) in displays.iter().zip(&destinations) {
        let before = assigned(&rulebook, display);
        let by_broad_rules = newest_for(&drafts, &groups, display).or(before);
        let after = if *destination == Destination::Follow { by_broad_rules } else { destination.release() };
        if after != by_broad_rules {
            misplaced.entry(after).or_default().push(&display.name);
        }
        if let Some(release) = after.filter(|_| after != before) {
            moves.push((display.name.clone(), release.clone()));
        }
    }
    let by_name = misplaced
        .into_iter()
        .flat_map(|(release, names)| rules_by_name(release.and_then(|name| all.get(name)), &names));
    let by_name: Vec<_> = by_name.collect();
    drafts.extend(by_name);
    Ok(Rollback { moves, selector, displays, drafts })
}

fn draft(selector: Option<Selector>, record: Option<&ReleaseRecord>) -> RuleDraft {
    let value =
        |record: &ReleaseRecord| SlotValue::Release { release: record.release.clone(), is_rollback: true };
    RuleDraft {
        slot: Slot::content(),
        selector,
        value: record.map_or(SlotValue::Empty, value),
        until: None,
        qos: Qos::HIGHEST,
    }
}

/// One rule if all go to one release. Otherwise each release goes back to the displays that it was last for.
fn broad_rules(chosen: Option<&Selector>, destinations: &[Destination], known: &Releases) -> Vec<RuleDraft> {
    let mut counts: HashMap<&Name, usize> = HashMap::new();
    for destination in destinations {
        if let Destination::Back(name) = destination {
            *counts.entry(name).or_default() += 1;
        }
    }
    let mut targets: Vec<_> = counts.keys().map(|&name| &known[name]).collect();
    let decided = destinations.iter().filter(|destination| **destination != Destination::Follow);
    if decided.map(Destination::release).all(|release| release == Some(&targets[0].release.name)) {
        return vec![draft(chosen.cloned(), Some(targets[0]))];
    }
    // Of releases that were for the same displays, the one that most go back to.
    targets.sort_by_key(|record| (Reverse(counts[&record.release.name]), record.added));
    let mut rules: Vec<(Timestamp, RuleDraft)> = Vec::new();
    for record in targets {
        let Some(last) = &record.last_assignment else { continue };
        let selector = match (chosen, &last.selector) {
            (Some(chosen), Some(earlier)) if chosen != earlier => {
                Some(Selector::And(vec![chosen.clone(), earlier.clone()]))
            }
            (chosen, earlier) => chosen.or(earlier.as_ref()).cloned(),
        };
        let fits = selector.as_ref().is_none_or(|selector| selector.to_string().parse::<Selector>().is_ok());
        if fits && rules.iter().all(|(_, rule)| rule.selector != selector) {
            rules.push((last.made, draft(selector, Some(record))));
        }
    }
    rules.sort_by_key(|(made, _)| *made);
    rules.into_iter().map(|(_, rule)| rule).collect()
}

/// The release that these rules would give the display.
fn newest_for<'a>(drafts: &'a [RuleDraft], groups: &GroupIndex, display: &Display) -> Option<&'a Name> {
    let newest = groups.judge(display.row, display.name.as_str(), display.channel.as_str(), |facts| {
        drafts.iter().rfind(|draft| {
            draft.selector.as_ref().is_none_or(|selector| selector.matches(&facts) == Some(true))
        })
    });
    Some(&newest?.value.release()?.name)
}

fn rules_by_name(record: Option<&ReleaseRecord>, names: &[&Name]) -> Vec<RuleDraft> {
    let longest = names.iter().map(|name| name.as_str().len()).max().unwrap_or(0);
    // Each character may need a backslash.
    let term_bytes = 2 * longest + " or display:\"\"".len();
    let rule = |names: &[&Name]| {
        let mut terms: Vec<_> =
            names.iter().map(|&name| Selector::Term(Term::Display(name.clone()))).collect();
        let selector = if terms.len() == 1 { terms.remove(0) } else { Selector::Or(terms) };
        draft(Some(selector), record)
    };
    names.chunks(selector::MAX_BYTES / term_bytes).map(rule).collect()
}

pub fn roll_back(home: &mut Home, rollback: Rollback, wait: Wait) -> Result<SetReport> {
    let Rollback { moves, selector, displays, drafts } = rollback;
    let (_, first) = &moves[0];
    let is_one_release = moves.iter().all(|(_, release)| release == first);
    let holds =
        if is_one_release { format!("release {first}") } else { "each display's earlier release".into() };
    standing::set_several(home, drafts, &displays, wait, holds, selector)
}
