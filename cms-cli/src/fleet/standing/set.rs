//! Making a rule, and following it to its displays.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use beckon_proto::api::ChannelSlots;
use beckon_proto::selector::Selector;
use beckon_proto::standing::{Rule, Slot, SlotValue, TimetableEntry};
use beckon_proto::{Action, ChangeMode, Qos, Timestamp, Ttl, to_json};
use beckon_sys::wall_clock;
use serde::Serialize;

use super::list::statuses;
use super::reconcile::{Shortfall, reconcile};
use super::rulebook::Rulebook;
use super::status::{SlotState, SlotStatus};
use crate::fleet::home::Home;
use crate::fleet::observer::Task;
use crate::fleet::polling::Polling;
use crate::fleet::selection::Selection;
use crate::fleet::sends::{Completion, Wait, check_size};
use crate::fleet::text::{count, optional_time_as_text};
use crate::registry::{Display, DisplayKind, RuleDraft};

/// Well within what an envelope and a shared record can hold.
const MAX_VALUE_BYTES: usize = 16 * 1024;

pub struct RuleRequest {
    pub slot: Slot,
    /// Empty, to unset the slot.
    pub value: SlotValue,
    pub selection: Selection,
    pub until: Option<Timestamp>,
    pub qos: Option<Qos>,
}

#[derive(Serialize)]
pub struct SetReport {
    pub slot: Slot,
    pub holds: String,
    #[serde(rename = "where")]
    pub selector: Option<Selector>,
    #[serde(serialize_with = "optional_time_as_text")]
    pub until: Option<Timestamp>,
    /// In order of name.
    pub displays: Vec<SlotStatus>,
    #[serde(skip)]
    pub completion: Completion,
}

impl SetReport {
    pub fn tally(&self) -> String {
        tally(&self.displays)
    }
}

fn tally(statuses: &[SlotStatus]) -> String {
    let mut counts = BTreeMap::new();
    for status in statuses {
        *counts.entry(status.state).or_default() += 1;
    }
    SlotState::tally(&counts)
}

/// Fails as [`set`] would, and changes nothing. Returns the names of the displays that the rule would be for.
pub fn check(home: &mut Home, request: &RuleRequest) -> Result<Vec<String>> {
    let draft = draft(home, request)?;
    let groups = home.registry.group_index(&draft.selector)?;
    let candidates = home.registry.candidates(draft.selector.as_ref(), &groups)?;
    let mut names: Vec<_> = candidates.into_iter().map(|candidate| candidate.name).collect();
    names.sort_by_cached_key(|name| name.to_ascii_lowercase());
    Ok(names)
}

/// The home must have caught up with the others, without sending anything.
pub fn set(home: &mut Home, request: &RuleRequest, wait: Wait) -> Result<SetReport> {
    let draft = draft(home, request)?;
    check_relay(home)?;
    let rule = home.registry.add_rule(draft)?;
    let shortfall = reconcile(home)?;

    let rulebook = Rulebook::read(home)?;
    let mut displays = home.registry.displays_at(rulebook.rows_for(home, Some(&rule))?)?;
    displays.sort_by_cached_key(|display| display.name.as_str().to_ascii_lowercase());
    let mut found = first_statuses(home, &rulebook, &rule, &displays, &shortfall)?;
    explain_seals(home, &rule, &displays);
    let completion = if shortfall.relay_error.is_some() {
        Completion::Spooled
    } else {
        if let Some(limit) = wait.limit() {
            let polling = Polling::new(home.observer.begin(Task::Waiting, displays.len()), limit);
            follow(home, &rulebook, &rule, &displays, &mut found, polling)?;
        }
        let falls_short = |status: &SlotStatus| {
            status.state.is_problem() || (wait != Wait::No && status.state.is_under_way())
        };
        if found.iter().any(falls_short) { Completion::FellShort } else { Completion::Succeeded }
    };
    let Rule { slot, value, selector, until, .. } = rule;
    Ok(SetReport { slot, holds: value.to_string(), selector, until, displays: found, completion })
}

fn draft(home: &mut Home, request: &RuleRequest) -> Result<RuleDraft> {
    let RuleRequest { slot, value, selection, until, qos } = request;
    let value = safe_to_repeat(value)?;
    ensure!(to_json(&value).len() <= MAX_VALUE_BYTES, "what a slot holds is at most {MAX_VALUE_BYTES} bytes");
    ensure!(until.is_none_or(|until| until > wall_clock()), "--until is in the past");
    let mut selector = selection.to_selector();
    let slot_rules: Vec<_> = home.registry.rules()?.into_iter().filter(|rule| rule.slot == *slot).collect();
    if value == SlotValue::Empty {
        ensure!(!slot_rules.is_empty(), "there is no slot \"{slot}\"; see `beckon standing`");
    }
    // A rule can be unset after the displays that it was for have gone.
    let undoes_a_rule = value == SlotValue::Empty && slot_rules.iter().any(|rule| rule.selector == selector);
    if let Some(selector) = selector.as_mut().filter(|_| !undoes_a_rule) {
        if let Some(term) = selector.terms().into_iter().find(|term| term.changes_by_itself()) {
            bail!("a rule cannot use {term}, since the displays that it matches change by themselves");
        }
        home.registry.check_selector(selector)?;
        selector
            .to_string()
            .parse::<Selector>()
            .context("too many displays are named; put them into a group")?;
        let groups = home.registry.group_index([&*selector])?;
        ensure!(
            !home.registry.candidates(Some(selector), &groups)?.is_empty(),
            "no display matches {selector}"
        );
    }
    let usual_qos = if let SlotValue::Action(action) = &value { action.default_qos() } else { Qos::HIGHEST };
    Ok(RuleDraft { slot: slot.clone(), selector, value, until: *until, qos: qos.unwrap_or(usual_qos) })
}

fn safe_to_repeat(value: &SlotValue) -> Result<SlotValue> {
    let repeatable = |action: &Action| {
        ensure!(
            !action.deletes(),
            "{action} deletes, so it cannot stand: it would do so again at each start"
        );
        check_size(action)?;
        let mut action = action.clone();
        // Each repeat would otherwise add to the player's queue.
        if let Action::ChangeLayout { change_mode, .. } = &mut action {
            *change_mode = ChangeMode::Replace;
        }
        Ok(action)
    };
    Ok(match value {
        SlotValue::Empty => SlotValue::Empty,
        SlotValue::Action(action) => SlotValue::Action(repeatable(action)?),
        SlotValue::Timetable(timetable) => {
            let mut entries = Vec::new();
            for entry in timetable.entries() {
                entries.push(TimetableEntry { action: repeatable(&entry.action)?, ..*entry });
            }
            SlotValue::Timetable(entries.try_into()?)
        }
    })
}

/// A rule is kept for a relay that is down, but not for one that will never take it.
fn check_relay(home: &mut Home) -> Result<()> {
    if home.is_cut_off && home.registry.has_rules()? {
        return Ok(());
    }
    match home.relay.set_slots(Vec::new()) {
        Err(error) if !error.is_transient() => {
            Err(error).context("standing instructions need a Beckon relay of this release or later")
        }
        result => {
            home.is_cut_off |= result.is_err();
            Ok(())
        }
    }
}

fn explain_seals(home: &Home, rule: &Rule, displays: &[Display]) {
    let stock_players = displays.iter().filter(|display| display.kind() != DisplayKind::Agent).count();
    let can_stand =
        matches!(&rule.value, SlotValue::Action(action) if !matches!(action, Action::CommandAction { .. }));
    let outlasts_seal = rule.until.is_none_or(|until| until > wall_clock() + Ttl::MAX.duration());
    if stock_players > 0 && can_stand && outlasts_seal {
        let players = count(stock_players, "stock player");
        home.notice(format_args!(
            "for {players} it lasts 30 days; run `beckon flush` at least every 15 days to renew it"
        ));
    }
}

/// As far as this home knows without asking again.
fn first_statuses(
    home: &Home,
    rulebook: &Rulebook,
    rule: &Rule,
    displays: &[Display],
    shortfall: &Shortfall,
) -> Result<Vec<SlotStatus>> {
    let now = wall_clock();
    let unasked = ChannelSlots::default();
    let mut found = Vec::new();
    let views = rulebook.slots(home, displays.iter().map(|display| (display, &unasked)))?;
    for view in views.iter().filter(|view| *view.wanted.slot == rule.slot) {
        let display = view.display;
        let finding = match shortfall.displays.get(&display.row).or(shortfall.relay_error.as_ref()) {
            Some(reason) => (SlotState::Unsent, Some(reason.clone())),
            None if rule.value == SlotValue::Empty && display.kind() != DisplayKind::Agent => {
                (SlotState::Empty, None)
            }
            None => (SlotState::Queued, None),
        };
        found.push(view.status_as(finding, now));
    }
    ensure!(found.len() == displays.len(), "the rule has gone");
    Ok(found)
}

/// `found` has one status for each of the `displays`. A restart of the relay is sat out.
fn follow(
    home: &mut Home,
    rulebook: &Rulebook,
    rule: &Rule,
    displays: &[Display],
    found: &mut [SlotStatus],
    mut polling: Polling,
) -> Result<()> {
    loop {
        let open: Vec<usize> = (0..found.len()).filter(|&index| found[index].state.is_under_way()).collect();
        let asked: Vec<Display> = open.iter().map(|&index| displays[index].clone()).collect();
        match home.relay.slots(asked.iter().map(|display| &display.channel)) {
            Ok(at_relay) => {
                let all = statuses(home, rulebook, &asked, Some(&at_relay))?;
                let of_slot =
                    all.into_iter().map(|(_, status)| status).filter(|status| status.slot == rule.slot);
                for (index, status) in open.into_iter().zip(of_slot) {
                    found[index] = status;
                }
                polling.progress.describe(&tally(found));
            }
            Err(error) if error.is_transient() => polling.progress.describe("the relay is out of reach"),
            Err(error) => return Err(error).context("the rule is set, but cannot be followed"),
        }
        let finished = found.iter().filter(|status| !status.state.is_under_way()).count();
        if finished == found.len() || polling.is_over() {
            return Ok(());
        }
        if polling.is_time_to_explain() {
            home.notice("waiting for the displays; the rule stands if you stop waiting");
        }
        polling.pause(finished);
    }
}
