//! Following one slot of some displays, until each has applied what it holds.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use beckon_proto::standing::Slot;
use beckon_sys::wall_clock;

use super::rulebook::Rulebook;
use super::status::{SlotState, SlotStatus};
use crate::client::RelayError;
use crate::fleet::home::Home;
use crate::fleet::observer::Task;
use crate::fleet::polling::Polling;
use crate::fleet::sends::{Completion, Wait};
use crate::registry::Display;

/// For each of the `displays`: the stamp of the rule that wins, or 0, and how the slot stands. It must have a rule.
pub fn read_slot(
    home: &mut Home,
    rulebook: &Rulebook,
    slot: &Slot,
    displays: &[Display],
) -> Result<Vec<(i64, SlotStatus)>> {
    let at_relay = home.relay.slots(displays.iter().map(|display| &display.channel))?;
    let now = wall_clock();
    let views = rulebook.slots(home, displays.iter().zip(&at_relay))?;
    let of_slot = views.iter().filter(|view| view.wanted.slot == slot);
    Ok(of_slot.map(|view| (view.wanted.version.rule, view.status(&rulebook.rules, now))).collect())
}

pub fn tally(statuses: &[SlotStatus]) -> String {
    let mut counts = BTreeMap::new();
    for status in statuses {
        *counts.entry(status.state).or_default() += 1;
    }
    SlotState::tally(&counts)
}

/// `found` has one status for each of the displays in `rows`. A restart of the relay is sat out.
pub fn follow(
    home: &mut Home,
    slot: &Slot,
    rows: &[i64],
    found: &mut [SlotStatus],
    wait: Wait,
) -> Result<Completion> {
    if let Some(limit) = wait.limit() {
        let mut polling = Polling::new(home.observer.begin(Task::Waiting, rows.len()), limit);
        loop {
            match update(home, slot, rows, found) {
                Ok(()) => polling.progress.describe(&tally(found)),
                Err(error) if error.downcast_ref().is_some_and(RelayError::is_transient) => {
                    polling.progress.describe("the relay is out of reach")
                }
                Err(error) => return Err(error).context("the rule is set, but cannot be followed"),
            }
            let finished = found.iter().filter(|status| !status.state.is_under_way()).count();
            if finished == found.len() || polling.is_over() {
                break;
            }
            if polling.is_time_to_explain() {
                home.notice("waiting for the displays; the rule stands if you stop waiting");
            }
            polling.pause(finished);
        }
    }
    let falls_short =
        |status: &SlotStatus| status.state.is_problem() || (wait != Wait::No && status.state.is_under_way());
    Ok(if found.iter().any(falls_short) { Completion::FellShort } else { Completion::Succeeded })
}

/// Asks about those that are under way. The rules are read afresh, since another command may have added one.
fn update(home: &mut Home, slot: &Slot, rows: &[i64], found: &mut [SlotStatus]) -> Result<()> {
    let mut open: BTreeMap<_, _> =
        rows.iter().copied().zip(found).filter(|(_, status)| status.state.is_under_way()).collect();
    let displays = home.registry.displays_at(open.keys().copied())?;
    let statuses = read_slot(home, &Rulebook::read(home)?, slot, &displays)?;
    for (display, (_, latest)) in displays.iter().zip(statuses) {
        if let Some(status) = open.remove(&display.row) {
            *status = latest;
        }
    }
    for status in open.into_values() {
        status.state = SlotState::Unknown;
        status.reason = Some("the display was removed".into());
    }
    Ok(())
}
