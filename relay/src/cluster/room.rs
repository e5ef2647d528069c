//! What this relay knows of the room that is left in JetStream.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use beckon_sys::lock;
use tokio::sync::Semaphore;
use tokio::time::Instant;

pub const FULL: &str = "JetStream is full; the relay takes nothing new until messages have ended and it has made \
    room. Raise NATS's max_file_store";

/// How long a relay that starts waits for the reserve, before it takes JetStream for full.
const SETTLING: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq)]
enum RoomState {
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

impl RoomState {
    fn short_since(self) -> Option<Instant> {
        match self {
            Self::Full { since } | Self::Short { since } => Some(since),
            Self::Unknown { .. } | Self::Enough => None,
        }
    }
}

pub struct Room {
    state: Mutex<RoomState>,
    was_ever_short: AtomicBool,
    /// Until an old snapshot is purged it takes room beside the new one, so this relay makes one at a time.
    pub snapshot_turn: Arc<Semaphore>,
}

impl Default for Room {
    fn default() -> Self {
        let state = Mutex::new(RoomState::Unknown { since: Instant::now() });
        Self { state, was_ever_short: AtomicBool::new(false), snapshot_turn: Arc::new(Semaphore::new(1)) }
    }
}

impl Room {
    fn state(&self) -> RoomState {
        *lock(&self.state)
    }

    fn change(&self, next: impl FnOnce(RoomState) -> RoomState) {
        let mut state = lock(&self.state);
        let was_short = state.short_since().is_some();
        *state = next(*state);
        let is_short = state.short_since().is_some();
        self.was_ever_short.fetch_or(is_short, Ordering::Relaxed);
        if is_short && !was_short {
            tracing::error!("{FULL}");
        } else if was_short && !is_short {
            tracing::info!("JetStream has room again");
        }
    }

    pub fn is_known(&self) -> bool {
        !matches!(self.state(), RoomState::Unknown { .. })
    }

    /// While it is set, nothing new is accepted.
    pub fn short_since(&self) -> Option<Instant> {
        self.state().short_since()
    }

    pub fn was_ever_short(&self) -> bool {
        self.was_ever_short.load(Ordering::Relaxed)
    }

    pub fn has_untold_failure(&self) -> bool {
        matches!(self.state(), RoomState::Full { .. })
    }

    pub fn note_failed_write(&self) {
        self.change(|state| match state {
            RoomState::Unknown { .. } | RoomState::Enough => RoomState::Full { since: Instant::now() },
            short => short,
        });
    }

    pub fn note_reserve_whole(&self) {
        self.change(|state| if let RoomState::Full { .. } = state { state } else { RoomState::Enough });
    }

    pub fn note_reserve_missing(&self) {
        self.change(|state| match state {
            RoomState::Unknown { since } if since.elapsed() < SETTLING => state,
            RoomState::Unknown { .. } | RoomState::Enough => RoomState::Short { since: Instant::now() },
            RoomState::Full { since } | RoomState::Short { since } => RoomState::Short { since },
        });
    }
}
