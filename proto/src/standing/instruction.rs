//! What is under the seal of a standing instruction.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::slot::{Slot, SlotVersion};
use super::timetable::Timetable;
use crate::store::{PushedConfig, Release};
use crate::{Action, Timestamp};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Standing {
    pub slot: Slot,
    pub version: SlotVersion,
    pub value: SlotValue,
    /// From then on, the slot is empty.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<Timestamp>,
    /// The IANA name of a timetable's zone. Absent, it is the device's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zone: Option<String>,
}

impl Standing {
    /// Whether only the version differs, so that there is nothing new to apply.
    pub fn repeats(&self, earlier: &Self) -> bool {
        self.version.rule == earlier.version.rule
            && Self { version: earlier.version, ..self.clone() } == *earlier
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SlotValue {
    Empty,
    Action(Action),
    Timetable(Timetable),
    /// Only in the slot `content`.
    Release {
        #[serde(flatten)]
        release: Release,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        is_rollback: bool,
    },
    /// Only in the slot `config`.
    Config(PushedConfig),
}

impl SlotValue {
    pub fn release(&self) -> Option<&Release> {
        if let Self::Release { release, .. } = self { Some(release) } else { None }
    }

    pub fn actions(&self) -> Vec<&Action> {
        match self {
            Self::Empty | Self::Release { .. } | Self::Config(_) => Vec::new(),
            Self::Action(action) => vec![action],
            Self::Timetable(timetable) => timetable.entries().iter().map(|entry| &entry.action).collect(),
        }
    }
}

impl fmt::Display for SlotValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Empty => f.write_str("nothing"),
            Self::Action(action) => action.fmt(f),
            Self::Timetable(timetable) => timetable.fmt(f),
            Self::Release { release, .. } => write!(f, "release {}", release.name),
            Self::Config(config) => write!(f, "{} ({:.8})", config.label, config.hash),
        }
    }
}
