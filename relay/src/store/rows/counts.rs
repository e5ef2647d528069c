//! How many of a send's messages are in each state, as the column `sends.states` holds it.

use std::ops::AddAssign;

use beckon_proto::State;
use rusqlite::Result;

use crate::store::format::{damage, pack};

#[derive(Clone, Copy, Default)]
pub struct StateCounts([i64; 11]);

impl StateCounts {
    pub fn pack(&self) -> Vec<u8> {
        pack(&self.0, 32)
    }

    /// A row from before a state was added has no count for it.
    pub fn unpack(mut bytes: &[u8]) -> Result<Self> {
        let mut counts = Self::default();
        for count in &mut counts.0 {
            if !bytes.is_empty() {
                (*count, bytes) = postcard::take_from_bytes(bytes).map_err(damage)?;
            }
        }
        Ok(counts)
    }

    /// Only `sent` is counted apart by whether it is final.
    fn slot(state: State, is_final: bool) -> usize {
        match state {
            State::Queued => 0,
            State::Sent if !is_final => 1,
            State::Sent => 2,
            State::Received => 3,
            State::Done => 4,
            State::Failed => 5,
            State::Rejected => 6,
            State::Expired => 7,
            State::Cancelled => 8,
            State::Unconfirmed => 9,
            State::Replaced => 10,
        }
    }

    pub fn get(&self, state: State, is_final: bool) -> i64 {
        self.0[Self::slot(state, is_final)]
    }

    pub fn change(&mut self, state: State, is_final: bool, by: i64) {
        self.0[Self::slot(state, is_final)] += by;
    }
}

impl AddAssign for StateCounts {
    fn add_assign(&mut self, other: Self) {
        for (ours, theirs) in self.0.iter_mut().zip(other.0) {
            *ours += theirs;
        }
    }
}
