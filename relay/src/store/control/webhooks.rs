//! The webhooks' part of a commit. Each change does no harm if it is made twice.

use super::change::ControlChange;
use super::transaction::{Control, Decision};
use crate::store::webhooks::{BacklogChange, OccurrenceChange};

impl Control<'_> {
    pub fn change_occurrences(&mut self, changes: &[OccurrenceChange]) -> Decision {
        for change in changes {
            self.apply(ControlChange::Occurrences(change.clone()))?;
        }
        Ok(Ok(()))
    }

    pub fn change_backlog(&mut self, change: &BacklogChange) -> Decision {
        self.apply(ControlChange::Backlog(change.clone())).map(Ok)
    }
}
