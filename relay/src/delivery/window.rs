//! How much may be on its way to displays at once. The rest waits on disk.
//!
//! Each display has a few kilobytes of its own, and borrows the rest from a budget that all share. A display
//! that already has something on its way may borrow only from the first half, so that a few stalled
//! readers cannot hold up the others.

/// The most messages on their way to one display and not yet acknowledged.
pub const WINDOW: u32 = 128;
const MAX_BYTES: u32 = 512 * 1024;
/// Several ordinary instructions.
const OWN_BYTES: u32 = 4096;

/// What is on its way to one display: exactly its messages that are claimed, written or being forwarded.
///
/// Only [`SharedWindow`] changes it. Ask `has_room`, `add` a message when it is claimed, and `remove` it,
/// with the same size, when it stops being in flight.
#[derive(Default)]
pub struct Window {
    pub messages: u32,
    bytes: u32,
}

impl Window {
    fn borrowed(&self) -> u32 {
        self.bytes.saturating_sub(OWN_BYTES)
    }
}

/// `borrowed` is the sum of what every [`Window`] has borrowed.
pub struct SharedWindow {
    budget: u32,
    borrowed: u32,
}

impl SharedWindow {
    pub fn new(budget: u32) -> Self {
        Self { budget, borrowed: 0 }
    }

    pub fn has_room(&self, window: &Window, size: u32) -> bool {
        let budget = if window.messages == 0 { self.budget } else { self.budget / 2 };
        let bytes = window.bytes + size;
        let can_borrow = bytes <= MAX_BYTES && self.borrowed + size <= budget;
        window.messages < WINDOW && (bytes <= OWN_BYTES || can_borrow)
    }

    pub fn add(&mut self, window: &mut Window, size: u32) {
        self.borrowed -= window.borrowed();
        window.messages += 1;
        window.bytes += size;
        self.borrowed += window.borrowed();
    }

    pub fn remove(&mut self, window: &mut Window, size: u32) {
        self.borrowed -= window.borrowed();
        window.messages -= 1;
        window.bytes -= size;
        self.borrowed += window.borrowed();
    }
}
