//! How much a shard may hold, and how fast it sends.

use super::memory;
use crate::config::Settings;
use crate::delivery::{Limits, Pace};
use crate::store::Retention;

/// What a running shard of a cluster takes in memory beside its messages.
const SHARD_BYTES: usize = 4 << 20;
const LEAST_SHARD_MEMORY: usize = 1 << 20;
const LEAST_BYTES_IN_FLIGHT: u32 = 256 * 1024;

#[derive(Clone)]
pub struct ShardConfig {
    pub limits: Limits,
    pub retention: Retention,
    /// How many events are kept in memory, for those who watch.
    pub max_events: usize,
    /// Whether the first message of a send makes an event. A cluster's send spans shards, and is announced once.
    pub announces_sends: bool,
}

impl Default for ShardConfig {
    fn default() -> Self {
        Self {
            limits: Limits::default(),
            retention: Retention::default(),
            max_events: 1 << 16,
            announces_sends: true,
        }
    }
}

impl ShardConfig {
    /// For a shard that has the whole relay to itself.
    pub fn new(settings: &Settings) -> Self {
        let limits = Limits {
            pace: Pace { base: settings.pace, ceiling: settings.pace_ceiling },
            max_messages: settings.outbox_max_messages as usize,
            max_memory: memory::for_outbox(),
            forward_zeromq: settings.forward_zmq.is_some(),
            forward_websocket: settings.forward_http.is_some(),
            ..Limits::default()
        };
        let retention = Retention {
            age: settings.history_age,
            bytes: u64::from(settings.history_megabytes) << 20,
            ids: settings.max_remembered_ids.into(),
        };
        Self { limits, retention, ..Self::default() }
    }

    /// For all the files that agents have returned.
    pub fn max_file_bytes(&self) -> u64 {
        self.retention.bytes / 4
    }

    /// One shard's part of the relay's limits. Any relay may come to run all `shards`.
    pub fn divided_by(&self, shards: u8) -> Self {
        let memory = (self.limits.max_memory / usize::from(shards)).saturating_sub(SHARD_BYTES);
        let bytes_in_flight = self.limits.max_bytes_in_flight / u32::from(shards);
        let limits = Limits {
            max_messages: self.limits.max_messages.div_ceil(shards.into()),
            max_bytes: self.limits.max_bytes / u64::from(shards),
            max_memory: memory.max(LEAST_SHARD_MEMORY),
            max_bytes_in_flight: bytes_in_flight.max(LEAST_BYTES_IN_FLIGHT),
            ..self.limits.clone()
        };
        let retention = Retention {
            age: self.retention.age,
            bytes: self.retention.bytes / u64::from(shards),
            ids: (self.retention.ids / i64::from(shards)).max(1),
        };
        Self { limits, retention, max_events: self.max_events / usize::from(shards), announces_sends: false }
    }
}
