//! Which ready message goes next, given the room in the windows.
//!
//! A mailbox is *starved* when it has nothing in flight and the shared window has no room for its next
//! message. No acknowledgement of its own will come to wake it, so it waits in a queue that is served first.

use super::Outbox;
use crate::delivery::Position;
use crate::delivery::mailbox::MailboxId;

/// What a mailbox can do with its oldest ready message.
enum Readiness {
    /// It has none, or it has been closed.
    Nothing,
    Go(Position),
    /// Its own acknowledgements will queue it again.
    Busy,
    Starved,
}

impl Outbox {
    /// Call it whenever a mailbox may have gained a ready message, or room for one.
    pub(super) fn queue_mailbox(&mut self, mailbox: MailboxId) {
        // A repeat in the middle is harmless, and not worth a search.
        let is_queued =
            self.ready_queue.front() == Some(&mailbox) || self.ready_queue.back() == Some(&mailbox);
        if !is_queued && !self.mailboxes[mailbox].ready.is_empty() {
            self.ready_queue.push_back(mailbox);
        }
    }

    /// The oldest ready message of some display whose window has room.
    pub fn next_ready(&mut self) -> Option<Position> {
        while let Some(&mailbox) = self.starved.front() {
            let readiness = self.readiness(mailbox);
            if matches!(readiness, Readiness::Starved) {
                break;
            }
            self.starved.pop_front();
            if self.mailboxes.get(mailbox).is_some() {
                self.mailboxes[mailbox].is_starved = false;
            }
            if let Readiness::Go(position) = readiness {
                return Some(position);
            }
        }
        while let Some(&mailbox) = self.ready_queue.front() {
            match self.readiness(mailbox) {
                Readiness::Go(position) => return Some(position),
                Readiness::Starved => self.starve(mailbox),
                Readiness::Nothing | Readiness::Busy => {}
            }
            self.ready_queue.pop_front();
        }
        None
    }

    /// Whether [`Self::next_ready`] has anything to look at.
    pub(super) fn may_have_ready(&self) -> bool {
        let can_move_on = |&mailbox: &MailboxId| !matches!(self.readiness(mailbox), Readiness::Starved);
        !self.ready_queue.is_empty() || self.starved.front().is_some_and(can_move_on)
    }

    fn readiness(&self, mailbox: MailboxId) -> Readiness {
        let Some(mailbox) = self.mailboxes.get(mailbox) else { return Readiness::Nothing };
        let Some(position) = mailbox.ready.iter().next() else { return Readiness::Nothing };
        if self.shared_window.has_room(&mailbox.window, self.messages[&position].size) {
            Readiness::Go(position)
        } else if mailbox.window.messages > 0 {
            Readiness::Busy
        } else {
            Readiness::Starved
        }
    }

    fn starve(&mut self, mailbox: MailboxId) {
        if !self.mailboxes[mailbox].is_starved {
            self.mailboxes[mailbox].is_starved = true;
            self.starved.push_back(mailbox);
        }
    }
}
