//! What an agent says of itself: on connecting, and whenever it changes.

use serde::{Deserialize, Serialize};

use super::slot::{MAX_KNOWN_SLOTS, Slot, SlotVersion};
use crate::invite::Serial;
use crate::store::HeldReleases;
use crate::text::{clip, printable};
use crate::{Code, to_json};

/// With the rest, these fit in one frame of the link.
const MAX_COMMAND_BYTES: usize = 6 * 1024;
const MAX_REASON_BYTES: usize = 200;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AgentReport {
    pub slots: Vec<SlotReport>,
    /// The codes that its configuration names.
    pub commands: Vec<Code>,
    /// Whether it has more commands than it could list.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_more_commands: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub serial: Option<Serial>,
    /// Absent unless it collects from a store.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub releases: Option<HeldReleases>,
}

impl AgentReport {
    pub fn slot(&self, slot: &Slot) -> Option<&SlotReport> {
        self.slots.iter().find(|report| report.slot == *slot)
    }

    /// The same, cut to the limits.
    pub fn clipped(mut self) -> Self {
        self.slots.truncate(MAX_KNOWN_SLOTS);
        for slot in &mut self.slots {
            slot.reason =
                slot.reason.take().map(|reason| clip(printable(&reason).to_string(), MAX_REASON_BYTES));
        }
        let mut bytes = 0;
        let fits = |code: &&Code| {
            bytes += to_json(code).len();
            bytes <= MAX_COMMAND_BYTES
        };
        let listed = self.commands.iter().take_while(fits).count();
        self.has_more_commands |= listed < self.commands.len();
        self.commands.truncate(listed);
        self
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SlotReport {
    pub slot: Slot,
    pub version: SlotVersion,
    pub state: Application,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

/// How far an agent has got with what a slot holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Application {
    Applying,
    Applied,
    /// It is tried again, unless it was undone.
    Failed,
    /// The device's configuration does not allow it.
    Rejected,
    /// For a clock that can be trusted.
    Waiting,
    /// It was unset, or its time has ended.
    Empty,
}
