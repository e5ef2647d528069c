//! Making a rule, and following it to its displays.

use anyhow::{Context, Result, bail, ensure};
use beckon_proto::selector::Selector;
use beckon_proto::standing::{Slot, SlotValue, TimetableEntry};
use beckon_proto::{Action, ChangeMode, Qos, Timestamp, Ttl, to_json};
use beckon_sys::wall_clock;
use serde::Serialize;

use super::follow::{follow, tally};
use super::reconcile::{Shortfall, reconcile};
use super::rulebook::{Rulebook, why_unsupported};
use super::status::{SlotState, SlotStatus};
use crate::fleet::home::Home;
use crate::fleet::locks;
use crate::fleet::selection::Selection;
use crate::fleet::sends::{Completion, Wait, check_size};
use crate::fleet::text::{count, optional_time_as_text};
use crate::registry::{Candidate, Display, RuleDraft};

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

/// Fails as [`set`] would, and changes nothing. Returns the names of the displays that the rule would be for.
pub fn check(home: &mut Home, request: &RuleRequest) -> Result<Vec<String>> {
    let draft = draft(home, request)?;
    Ok(candidates(home, &draft)?.into_iter().map(|candidate| candidate.name).collect())
}

/// In order of name.
pub fn candidates(home: &Home, draft: &RuleDraft) -> Result<Vec<Candidate>> {
    let groups = home.registry.group_index(&draft.selector)?;
    let mut candidates = home.registry.candidates(draft.selector.as_ref(), &groups)?;
    candidates.sort_by_cached_key(|candidate| candidate.name.to_ascii_lowercase());
    Ok(candidates)
}

pub fn can_hold(candidate: &Candidate, value: &SlotValue) -> bool {
    why_unsupported(value, candidate.is_agent).is_none()
}

pub fn is_newest_in_its_slot(home: &Home, stamp: i64) -> Result<bool> {
    let rules = home.registry.rules()?;
    Ok(rules.chunk_by(|rule, next| rule.slot == next.slot).any(|rules| rules[0].stamp == stamp))
}

/// The home must have caught up with the others, without sending anything.
pub fn set(home: &mut Home, request: &RuleRequest, wait: Wait) -> Result<SetReport> {
    let draft = draft(home, request)?;
    let candidates = candidates(home, &draft)?;
    let shortfall = add_rules(home, vec![draft.clone()])?;
    explain_seals(home, &draft, &candidates);

    let RuleDraft { slot, selector, value, until, .. } = draft;
    let holds = value.to_string();
    let rows: Vec<_> = candidates.iter().map(|candidate| candidate.row).collect();
    let mut displays = Vec::new();
    for Candidate { row, name, is_agent, .. } in candidates {
        let (state, reason) = first_state(&value, row, is_agent, &shortfall);
        displays.push(SlotStatus::first(name.try_into()?, &slot, holds.clone(), state, reason));
    }
    let completion = complete(home, &slot, &rows, &mut displays, &shortfall, wait)?;
    Ok(SetReport { slot, holds, selector, until, displays, completion })
}

/// For several rules of one slot, which are for these agents. `holds` and `selector` are for the report.
pub fn set_several(
    home: &mut Home,
    drafts: Vec<RuleDraft>,
    agents: &[Display],
    wait: Wait,
    holds: String,
    selector: Option<Selector>,
) -> Result<SetReport> {
    let slot = drafts[0].slot.clone();
    let shortfall = add_rules(home, drafts)?;
    let rulebook = Rulebook::read(home)?;
    let mut displays = Vec::new();
    for agent in agents {
        let value = rulebook.winner(&slot, agent).map_or(&SlotValue::Empty, |rule| &rule.value);
        let (state, reason) = first_state(value, agent.row, true, &shortfall);
        displays.push(SlotStatus::first(agent.name.clone(), &slot, value.to_string(), state, reason));
    }
    let rows: Vec<_> = agents.iter().map(|agent| agent.row).collect();
    let completion = complete(home, &slot, &rows, &mut displays, &shortfall, wait)?;
    Ok(SetReport { slot, holds, selector, until: None, displays, completion })
}

fn add_rules(home: &mut Home, drafts: Vec<RuleDraft>) -> Result<Shortfall> {
    check_relay(home)?;
    let lock = locks::rules(home)?;
    home.registry.add_rules(drafts)?;
    drop(lock);
    reconcile(home)
}

fn complete(
    home: &mut Home,
    slot: &Slot,
    rows: &[i64],
    found: &mut [SlotStatus],
    shortfall: &Shortfall,
    wait: Wait,
) -> Result<Completion> {
    if shortfall.relay_error.is_some() {
        return Ok(Completion::Spooled);
    }
    follow(home, slot, rows, found, wait)
}

/// Checks the request.
pub fn draft(home: &mut Home, request: &RuleRequest) -> Result<RuleDraft> {
    let RuleRequest { slot, value, selection, until, qos } = request;
    check_slot(slot, value)?;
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

fn check_slot(slot: &Slot, value: &SlotValue) -> Result<()> {
    if matches!(value, SlotValue::Action(_) | SlotValue::Timetable(_)) {
        ensure!(
            *slot != Slot::content(),
            "the slot content is for `beckon release assign`; choose another name"
        );
        ensure!(*slot != Slot::config(), "the slot config is for `beckon config push`; choose another name");
    }
    Ok(())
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
        SlotValue::Empty | SlotValue::Release { .. } | SlotValue::Config(_) => value.clone(),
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

fn explain_seals(home: &Home, rule: &RuleDraft, candidates: &[Candidate]) {
    let stock_players = candidates.iter().filter(|candidate| !candidate.is_agent).count();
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
fn first_state(
    value: &SlotValue,
    row: i64,
    is_agent: bool,
    shortfall: &Shortfall,
) -> (SlotState, Option<String>) {
    if let Some(why) = why_unsupported(value, is_agent) {
        return (SlotState::Unsupported, Some(why.into()));
    }
    match shortfall.displays.get(&row).or(shortfall.relay_error.as_ref()) {
        Some(reason) => (SlotState::Unsent, Some(reason.clone())),
        None if *value == SlotValue::Empty && !is_agent => (SlotState::Empty, None),
        None => (SlotState::Queued, None),
    }
}
