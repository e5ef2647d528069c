//! Reporting on every rule, or on one display's slots.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use beckon_proto::Timestamp;
use beckon_proto::api::ChannelSlots;
use beckon_proto::selector::Selector;
use beckon_proto::standing::{Reach, Rule, Slot, SlotValue};
use beckon_sys::wall_clock;
use serde::Serialize;

use super::reconcile::reconcile;
use super::rulebook::Rulebook;
use super::status::{SlotState, SlotStatus};
use crate::fleet::home::Home;
use crate::fleet::sync;
use crate::fleet::text::{optional_time_as_text, time_as_text};
use crate::registry::Display;

const BATCH: usize = 1000;

#[derive(Serialize)]
pub struct RuleSummary {
    pub slot: Slot,
    pub holds: String,
    /// Absent for every display.
    #[serde(rename = "where")]
    pub selector: Option<Selector>,
    #[serde(serialize_with = "time_as_text")]
    pub made: Timestamp,
    #[serde(serialize_with = "optional_time_as_text")]
    pub until: Option<Timestamp>,
    /// Whether it is only for the displays that its roll-out has admitted so far.
    pub staged: bool,
    /// Those for which it is the newest that matches.
    pub displays: usize,
    pub states: BTreeMap<SlotState, usize>,
    /// The displays where something is wrong, or that wait for a clock.
    pub problems: Vec<SlotStatus>,
}

impl RuleSummary {
    pub(super) fn new(rule: &Rule) -> Self {
        Self {
            slot: rule.slot.clone(),
            holds: rule.value.to_string(),
            selector: rule.selector.clone(),
            made: rule.made(),
            until: rule.until,
            staged: rule.reach == Reach::Admitted,
            displays: 0,
            states: BTreeMap::new(),
            problems: Vec::new(),
        }
    }

    fn add(&mut self, status: SlotStatus) {
        self.displays += 1;
        *self.states.entry(status.state).or_default() += 1;
        let has_cause = status.state != SlotState::Unknown || status.reason.is_some();
        if (status.state.is_problem() && has_cause) || status.state == SlotState::Waiting {
            self.problems.push(status);
        }
    }
}

/// By slot, and then newest first. It first mends whatever differs. A rule that holds nothing is left out once
/// its displays have followed it, unless it still hides an older one.
pub fn list(home: &mut Home) -> Result<Vec<RuleSummary>> {
    sync::catch_up(home)?;
    home.registry.ask_for_review()?;
    reconcile(home)?;
    let rulebook = Rulebook::read(home)?;
    let mut by_stamp: HashMap<_, _> =
        rulebook.rules.iter().map(|rule| (rule.stamp, RuleSummary::new(rule))).collect();
    let displays = if by_stamp.is_empty() { Vec::new() } else { home.registry.all_displays()? };
    for batch in displays.chunks(BATCH) {
        let at_relay = ask_relay(home, batch);
        for (stamp, status) in statuses(home, &rulebook, batch, at_relay.as_deref())? {
            if let Some(summary) = by_stamp.get_mut(&stamp) {
                summary.add(status);
            }
        }
    }

    let now = wall_clock();
    let mut summaries = Vec::new();
    for rules in rulebook.rules.chunk_by(|rule, next| rule.slot == next.slot) {
        for (index, rule) in rules.iter().enumerate() {
            let Some(summary) = by_stamp.remove(&rule.stamp) else { continue };
            let is_in_use = rules[index..].iter().any(|rule| rule.holds_something_at(now));
            let is_settled = home.is_cut_off || summary.states.keys().all(|&state| state == SlotState::Empty);
            if rule.reach != Reach::None && (is_in_use || !is_settled) {
                summaries.push(summary);
            }
        }
    }
    Ok(summaries)
}

/// The slots in which the display holds something, or should. `at_relay` is absent if the relay could not be asked.
pub fn slots_of(home: &Home, display: &Display, at_relay: Option<&ChannelSlots>) -> Result<Vec<SlotStatus>> {
    let rulebook = Rulebook::read(home)?;
    let found = statuses(home, &rulebook, std::slice::from_ref(display), at_relay.map(std::slice::from_ref))?;
    let nothing = SlotValue::Empty.to_string();
    let is_idle = |status: &SlotStatus| {
        status.should_hold == nothing && matches!(status.state, SlotState::Empty | SlotState::Unknown)
    };
    Ok(found.into_iter().map(|(_, status)| status).filter(|status| !is_idle(status)).collect())
}

fn ask_relay(home: &mut Home, displays: &[Display]) -> Option<Vec<ChannelSlots>> {
    if home.is_cut_off {
        return None;
    }
    let answer = home.relay.slots(displays.iter().map(|display| &display.channel));
    if let Err(error) = &answer {
        home.notice(format_args!("what the displays hold is unknown: {error}"));
        home.is_cut_off = true;
    }
    answer.ok()
}

/// Each with the stamp of the rule that wins, or 0.
fn statuses(
    home: &Home,
    rulebook: &Rulebook,
    displays: &[Display],
    at_relay: Option<&[ChannelSlots]>,
) -> Result<Vec<(i64, SlotStatus)>> {
    let now = wall_clock();
    let unknown = ChannelSlots::default();
    let known = |index: usize| at_relay.and_then(|all| all.get(index)).unwrap_or(&unknown);
    let pairs = displays.iter().enumerate().map(|(index, display)| (display, known(index)));
    let mut found = Vec::new();
    for view in rulebook.slots(home, pairs)? {
        let status = match at_relay {
            Some(_) => view.status(&rulebook.rules, now),
            None => view.status_as((SlotState::Unknown, None), now),
        };
        found.push((view.wanted.version.rule, status));
    }
    Ok(found)
}
