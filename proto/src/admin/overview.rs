//! The fleet and the outbox at a glance.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Timestamp;

/// The upper bound of each count in [`Bucket::delays`] but the last.
pub const DELAY_BOUNDS_MS: [u32; 15] =
    [5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10_000, 30_000, 60_000, 120_000, 600_000];

#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct Overview {
    /// The relay's clock.
    pub now: Timestamp,
    pub online: usize,
    /// Displays that a CMS has named or sent to, and that are not connected.
    pub offline: usize,
    pub outbox: Backlog,
    /// The last hour, oldest first, without the periods in which nothing happened.
    pub periods: Vec<Bucket>,
    /// When the counting of periods began. Nothing is known of the time before, as after a restart.
    pub counted_since: Timestamp,
}

/// The messages that are not final. Those in no other count wait for their display.
#[derive(Clone, Copy, Default, Serialize, Deserialize, ToSchema)]
pub struct Backlog {
    pub messages: usize,
    /// Bulk messages that wait only for their turn.
    pub paced: usize,
    pub on_their_way: usize,
    /// With an agent that has not reported yet.
    pub running: usize,
    /// How long the paced ones will take.
    pub drain_seconds: f64,
}

impl Backlog {
    /// Takes in another shard's. Shards drain side by side.
    pub fn add(&mut self, other: Self) {
        self.messages += other.messages;
        self.paced += other.paced;
        self.on_their_way += other.on_their_way;
        self.running += other.running;
        self.drain_seconds = self.drain_seconds.max(other.drain_seconds);
    }
}

/// Ten seconds. The one that holds `now` is unfinished.
#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
#[schema(as = Period)]
pub struct Bucket {
    pub start: Timestamp,
    pub accepted: u64,
    pub succeeded: u64,
    pub unsuccessful: u64,
    /// How many messages a display confirmed within 5, 10, 25, 50, 100, 250 and 500 ms, within 1, 2.5, 5, 10,
    /// 30, 60, 120 and 600 s, and later. Each counts once.
    pub delays: [u32; 16],
}

impl Bucket {
    pub fn add(&mut self, other: &Self) {
        self.accepted += other.accepted;
        self.succeeded += other.succeeded;
        self.unsuccessful += other.unsuccessful;
        for (ours, theirs) in self.delays.iter_mut().zip(other.delays) {
            *ours += theirs;
        }
    }
}
