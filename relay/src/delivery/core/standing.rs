//! Messages that are made of standing instructions. The shard keeps the slots, and says which message replaces which.

use beckon_proto::api::Refusal;
use beckon_proto::{Envelope, MessageId, Now, State};

use super::Core;
use crate::delivery::{Arrival, Detail, IdStatus};

impl Core {
    /// Accepts an envelope that has no id, in the next commit. `salt` is random.
    pub fn add(&mut self, envelope: Envelope, salt: u128, now: Now) -> Result<MessageId, Refusal> {
        self.admit(Arrival { envelope, salt, id_status: IdStatus::New }, now)?;
        let accepted = self.gathering.records.accepted.last();
        Ok(accepted.expect("an envelope with no id is never a repeat").id)
    }

    /// Whether the message is not final yet.
    pub fn is_delivering(&self, id: MessageId) -> bool {
        self.outbox.find(id).is_some()
    }

    /// Ends a stored message at once, wherever it is, so that it is never written again.
    pub fn replace(&mut self, id: MessageId) {
        let Some((position, message)) = self.outbox.find_stored(id) else { return };
        let reason = if message.stage.is_unwritten() && !message.maybe_delivered {
            "its slot changed before it was delivered"
        } else {
            "its slot changed, and the display may have applied it first"
        };
        self.settle(position, State::Replaced, Detail::reason(reason));
    }
}
