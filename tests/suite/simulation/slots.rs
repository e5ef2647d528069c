//! What each display is seen to do with its slots, and the rules by which that is judged.

use std::collections::BTreeMap;
use std::time::Duration;

use beckon_proto::standing::{Application, Slot, SlotVersion};
use beckon_proto::{Action, Body, MessageId};

use super::rules::{Broken, Rule};
use super::standing::{Update, Wanted};
use super::world::{DISPLAYS, World};

#[derive(Default)]
pub struct SeenSlots {
    /// An agent's jobs, while they are still for what their slots hold.
    applying: BTreeMap<Slot, Action>,
    in_force: BTreeMap<Slot, Action>,
    /// The highest version that the display has taken or applied.
    newest: BTreeMap<Slot, SlotVersion>,
    /// The first rule that was broken along the way.
    broken: Option<Broken>,
}

impl SeenSlots {
    pub fn note_version(&mut self, slot: &Slot, version: SlotVersion) {
        let newest = self.newest.entry(slot.clone()).or_insert(version);
        if version < *newest {
            let detail = format!("{slot} went from {newest:?} to {version:?}");
            self.broken.get_or_insert((Rule::VersionsOnlyRise, detail));
        }
        *newest = version.max(*newest);
    }

    pub fn start(&mut self, slot: &Slot, action: Action) {
        self.applying.insert(slot.clone(), action);
    }

    pub fn finish(&mut self, slot: &Slot) {
        if let Some(action) = self.applying.remove(slot) {
            self.in_force.insert(slot.clone(), action);
        }
    }

    /// A stock player runs whatever it is sent.
    pub fn run(&mut self, update: &Update) {
        let slot = &update.request.slot;
        self.note_version(slot, update.request.version);
        self.in_force.insert(slot.clone(), update.action.clone().unwrap());
    }

    pub fn vacate(&mut self, slot: &Slot) {
        self.applying.remove(slot);
        self.in_force.remove(slot);
    }

    /// Nothing is in force after a restart, until it is applied again.
    pub fn restart(&mut self) {
        self.applying.clear();
        self.in_force.clear();
    }

    /// An agent that has lost its slots cannot tell an old version from a new one.
    pub fn forget_versions(&mut self) {
        self.newest.clear();
    }
}

impl World {
    /// The relay has set about writing this. `allowed` is how long it may have been in transit.
    pub fn note_update_written(&mut self, id: MessageId, body: &Body, allowed: Duration) {
        let Some(index) = self.rulebook.find(body) else { return };
        let Update { display, request, .. } = &self.rulebook.updates[index];
        let has_replaced_it = |later: &Update| {
            let is_of_slot = later.display == *display && later.request.slot == request.slot;
            is_of_slot && later.confirmed_at.is_some_and(|at| at + allowed <= self.now)
        };
        let was_replaced = self.rulebook.updates[index + 1..].iter().any(has_replaced_it);
        if was_replaced && !self.rulebook.replays.contains(&id) {
            let detail = format!("{} was written at {:?} with {:?}", request.slot, self.now, request.version);
            let broken = &mut self.displays[*display].slots.broken;
            broken.get_or_insert((Rule::NothingIsWrittenAfterCancel, detail));
        }
    }

    pub fn judge_slots(&self) -> Result<(), Broken> {
        for display in 0..DISPLAYS {
            let describe = |(rule, detail): Broken| (rule, format!("on display {display}, {detail}"));
            if let Some(broken) = &self.displays[display].slots.broken {
                return Err(describe(broken.clone()));
            }
            for wanted in self.wanted(display) {
                self.judge_slot(display, &wanted).map_err(describe)?;
            }
        }
        Ok(())
    }

    fn judge_slot(&self, display: usize, wanted: &Wanted) -> Result<(), Broken> {
        let display = &self.displays[display];
        let slot = &wanted.slot;
        let action = wanted.action();
        let in_force = display.slots.in_force.get(slot);
        // An `unset` runs nothing, so a stock player goes on with what it had.
        let is_excused = display.agent.is_none() && action.is_none();
        if in_force != action && !is_excused {
            return Err((Rule::SlotsAreUpToDate, format!("{slot} has {in_force:?}, not {action:?}")));
        }
        if display.agent.is_none() {
            return Ok(());
        }
        let report = self.relays.report(&display.channel).unwrap_or_default();
        let reported = report.slot(slot);
        let is_true = match reported {
            Some(reported) if action.is_some() => {
                reported.state == Application::Applied && reported.version.rule == wanted.version.rule
            }
            Some(reported) => reported.state == Application::Empty,
            None => action.is_none(),
        };
        if !is_true {
            return Err((
                Rule::StatesAreTrue,
                format!("{slot} has {in_force:?}, but the relay says {reported:?}"),
            ));
        }
        Ok(())
    }
}
