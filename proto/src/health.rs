//! What an agent says of its device with each heartbeat.

use serde::{Deserialize, Serialize};

use crate::text::clip;

pub const MAX_FAULT_BYTES: usize = 200;
const MAX_FAULTS: usize = 4;
const GIBIBYTE: u64 = 1 << 30;

/// A figure is absent if the device does not give it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[serde(default)]
pub struct Health {
    /// Since the device started.
    pub uptime_seconds: Option<u64>,
    /// Of the agent's state or of its library, whichever has less free.
    pub disk: Option<Capacity>,
    pub memory: Option<Capacity>,
    /// Of the hottest sensor.
    pub temperature_celsius: Option<i16>,
    /// What the agent knows to be wrong, in its own words.
    pub faults: Vec<String>,
}

impl Health {
    /// The same, cut to the limits.
    pub fn clipped(self) -> Self {
        let faults = self.faults.into_iter().take(MAX_FAULTS).map(|fault| clip(fault, MAX_FAULT_BYTES));
        Self { faults: faults.collect(), ..self }
    }

    /// Says so, if the disk is nearly full.
    pub fn disk_problem(&self) -> Option<String> {
        let disk = self.disk.filter(|disk| disk.free_bytes < disk.low_mark())?;
        Some(format!("its disk is nearly full, with {} MB free", disk.free_bytes / 1_000_000))
    }

    /// Whether the disk is so far from full that it will not be nearly full again in a moment.
    pub fn has_disk_to_spare(&self) -> bool {
        self.disk.is_some_and(|disk| disk.free_bytes >= disk.low_mark() / 2 * 3)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
pub struct Capacity {
    pub free_bytes: u64,
    pub total_bytes: u64,
}

impl Capacity {
    fn low_mark(self) -> u64 {
        GIBIBYTE.min(self.total_bytes / 10)
    }
}
