//! Giving each display the release that it had before.
//!
//! A rollback is made of ordinary rules. They are as broad as they can be, so that a display that joins later
//! gets what its neighbours went back to.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Result, ensure};
use beckon_proto::selector::{Selector, Term};
use beckon_proto::standing::{Reach, Slot, SlotValue};
use beckon_proto::store::HeldReleases;
use beckon_proto::{Name, Qos};

use super::usage;
use crate::fleet::home::Home;
use crate::fleet::selection::Selection;
use crate::fleet::sends::Wait;
use crate::fleet::standing::{self, Rulebook, SetReport};
use crate::fleet::text::count;
use crate::registry::{Display, DisplayKind, ReleaseRecord, RuleDraft};

/// Even the longest names then fit in one selector.
const NAMES_IN_RULE: usize = 30;
const SHORT_NAMES_IN_RULE: usize = 300;
const SHORT_NAME_BYTES: usize = 36;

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
    /// It has had no other release, so it goes with its neighbours.
    Any,
}

impl Destination {
    /// The outer option says whether it matters.
    fn release(&self) -> Option<Option<&Name>> {
        match self {
            Self::Back(name) => Some(Some(name)),
            Self::Stay(name) => Some(name.as_ref()),
            Self::Any => None,
        }
    }
}

fn destination(rulebook: &Rulebook, display: &Display, held: HeldReleases) -> Destination {
    let slot = Slot::content();
    let winner = rulebook.winner(&slot, display);
    let Some(SlotValue::Release { release, is_rollback }) = winner.map(|rule| &rule.value) else {
        return Destination::Stay(None);
    };
    // What is being undone is a roll-out that never reached this display.
    let newest = rulebook.matching(&slot, display).into_iter().find(|rule| rule.reach != Reach::None);
    if *is_rollback || newest != winner {
        return Destination::Stay(Some(release.name.clone()));
    }
    // One that undid the release by itself, or never got it, has the earlier one still.
    let earlier = [held.current, held.previous].into_iter().flatten().find(|name| *name != release.name);
    earlier.map_or(Destination::Any, Destination::Back)
}

/// It changes nothing.
pub fn plan_rollback(home: &mut Home, selection: &Selection) -> Result<Rollback> {
    let mut displays = selection.resolve(home)?;
    displays.retain(|display| display.kind() == DisplayKind::Agent);
    let held = usage::held_by(home, &displays)?;
    let rulebook = Rulebook::read(home)?;
    let destinations: Vec<_> =
        displays.iter().zip(held).map(|(display, held)| destination(&rulebook, display, held)).collect();

    let mut moves = Vec::new();
    let mut targets = HashMap::new();
    for (display, destination) in displays.iter().zip(&destinations) {
        let Destination::Back(name) = destination else { continue };
        moves.push((display.name.clone(), name.clone()));
        if !targets.contains_key(name) {
            let record = home.registry.release(name)?;
            record.check_stored()?;
            targets.insert(name.clone(), record);
        }
    }
    ensure!(
        !moves.is_empty(),
        "none of these displays has a release to go back to, or each has gone back already; \
         `beckon release assign` gives them any release"
    );
    let new_displays = destinations.iter().filter(|destination| **destination == Destination::Any).count();
    if new_displays > 0 {
        let displays = count(new_displays, "display");
        home.notice(format_args!("{displays} had no earlier release, and will go with the others"));
    }

    let mut selector = selection.to_selector();
    if let Some(selector) = &mut selector {
        home.registry.check_selector(selector)?;
    }
    let mut drafts = broad_rules(selector.as_ref(), &destinations, targets.into_values().collect());
    drafts.extend(exceptions(home, &rulebook, &drafts, &displays, &destinations)?);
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
fn broad_rules(
    chosen: Option<&Selector>,
    destinations: &[Destination],
    mut targets: Vec<ReleaseRecord>,
) -> Vec<RuleDraft> {
    if chosen.is_some_and(|chosen| chosen.terms().iter().any(|term| term.changes_by_itself())) {
        return Vec::new();
    }
    let first = &targets[0].release.name;
    if destinations.iter().filter_map(Destination::release).all(|release| release == Some(first)) {
        return vec![draft(chosen.cloned(), targets.first())];
    }
    targets.sort_by_key(|record| record.last_assignment.as_ref().map(|last| last.made));
    let mut drafts = Vec::new();
    for record in &targets {
        let Some(last) = &record.last_assignment else { continue };
        let selector = match (chosen, &last.selector) {
            (Some(chosen), Some(earlier)) if chosen != earlier => {
                Some(Selector::And(vec![chosen.clone(), earlier.clone()]))
            }
            (chosen, earlier) => chosen.or(earlier.as_ref()).cloned(),
        };
        if selector.as_ref().is_none_or(|selector| selector.to_string().parse::<Selector>().is_ok()) {
            drafts.push(draft(selector, Some(record)));
        }
    }
    drafts
}

/// Rules that name the displays which the `broad` ones would leave in the wrong place.
fn exceptions(
    home: &Home,
    rulebook: &Rulebook,
    broad: &[RuleDraft],
    displays: &[Display],
    destinations: &[Destination],
) -> Result<Vec<RuleDraft>> {
    let groups = home.registry.group_index(broad.iter().filter_map(|draft| draft.selector.as_ref()))?;
    let mut misplaced: BTreeMap<Option<&Name>, Vec<&Name>> = BTreeMap::new();
    for (display, destination) in displays.iter().zip(destinations) {
        let Some(wanted) = destination.release() else { continue };
        let newest = groups.judge(display.row, display.name.as_str(), display.channel.as_str(), |facts| {
            let matches = |draft: &&RuleDraft| {
                draft.selector.as_ref().is_none_or(|selector| selector.matches(&facts) == Some(true))
            };
            broad.iter().rfind(matches).map(|draft| &draft.value)
        });
        let value = newest.or(rulebook.winner(&Slot::content(), display).map(|rule| &rule.value));
        if value.and_then(SlotValue::release).map(|release| &release.name) != wanted {
            misplaced.entry(wanted).or_default().push(&display.name);
        }
    }
    let mut drafts = Vec::new();
    for (release, names) in misplaced {
        let record = release.map(|name| home.registry.release(name)).transpose()?;
        let are_short = names.iter().all(|name| name.as_str().len() <= SHORT_NAME_BYTES);
        for names in names.chunks(if are_short { SHORT_NAMES_IN_RULE } else { NAMES_IN_RULE }) {
            let mut terms: Vec<_> =
                names.iter().map(|&name| Selector::Term(Term::Display(name.clone()))).collect();
            let selector = if terms.len() == 1 { terms.remove(0) } else { Selector::Or(terms) };
            drafts.push(draft(Some(selector), record.as_ref()));
        }
    }
    Ok(drafts)
}

pub fn roll_back(home: &mut Home, rollback: Rollback, wait: Wait) -> Result<SetReport> {
    let Rollback { moves, selector, displays, drafts } = rollback;
    let (_, first) = &moves[0];
    let is_one_release = moves.iter().all(|(_, release)| release == first);
    let holds =
        if is_one_release { format!("release {first}") } else { "each display's earlier release".into() };
    standing::set_several(home, drafts, &displays, wait, holds, selector)
}
