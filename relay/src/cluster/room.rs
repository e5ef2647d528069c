//! What this relay knows of the room that is left in JetStream.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::Semaphore;

use crate::shard::lock;

pub const FULL: &str = "JetStream is full; the relay takes nothing new until messages have ended and it has made \
    room. Raise NATS's max_file_store";

/// How long a relay that starts waits for the reserve, before it takes JetStream for full.
const SETTLING: Duration = Duration::from_secs(5);

/// A write that JetStream had no room for.
#[derive(Debug, thiserror::Error)]
#[error("JetStream is full")]
pub struct Full;

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Unknown {
        since: Instant,
    },
    Enough,
    /// A write has failed, and the other relays have not been told.
    Full {
        since: Instant,
    },
    Short {
        since: Instant,
    },
}

pub struct Room {
    state: Mutex<State>,
    was_short: Mutex<bool>,
    /// Until an old snapshot is purged it takes room beside the new one, so this relay makes one at a time.
    pub snapshot_turn: Arc<Semaphore>,
}

impl Default for Room {
    fn default() -> Self {
        let state = Mutex::new(State::Unknown { since: Instant::now() });
        Self { state, was_short: Mutex::new(false), snapshot_turn: Arc::new(Semaphore::new(1)) }
    }
}

impl Room {
    fn state(&self) -> State {
        *lock(&self.state)
    }

    fn change(&self, next: impl FnOnce(State) -> State) {
        let was_short = self.short_since().is_some();
        let mut state = lock(&self.state);
        *state = next(*state);
        drop(state);
        match (was_short, self.short_since().is_some()) {
            (false, true) => tracing::error!("{FULL}"),
            (true, false) => tracing::info!("JetStream has room again"),
            _ => {}
        }
        *lock(&self.was_short) |= was_short;
    }

    pub fn is_known(&self) -> bool {
        !matches!(self.state(), State::Unknown { .. })
    }

    /// While it is set, nothing new is accepted.
    pub fn short_since(&self) -> Option<Instant> {
        match self.state() {
            State::Full { since } | State::Short { since } => Some(since),
            State::Unknown { .. } | State::Enough => None,
        }
    }

    pub fn is_tight(&self) -> bool {
        *lock(&self.was_short) || self.short_since().is_some()
    }

    pub fn has_untold_failure(&self) -> bool {
        matches!(self.state(), State::Full { .. })
    }

    pub fn note_failed_write(&self) {
        self.change(|state| match state {
            State::Unknown { .. } | State::Enough => State::Full { since: Instant::now() },
            short => short,
        });
    }

    pub fn note_reserve_whole(&self) {
        self.change(|state| if let State::Full { .. } = state { state } else { State::Enough });
    }

    pub fn note_reserve_missing(&self) {
        self.change(|state| match state {
            State::Unknown { since } if since.elapsed() < SETTLING => state,
            State::Unknown { .. } | State::Enough => State::Short { since: Instant::now() },
            State::Full { since } | State::Short { since } => State::Short { since },
        });
    }
}
