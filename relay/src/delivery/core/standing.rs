//! Messages that are made of standing instructions. The shard keeps the slots, and says which message replaces which.

use beckon_proto::api::Refusal;
use beckon_proto::{Envelope, MessageId, Now, State};

use super::Core;
use crate::delivery::message::MessageStage;
use crate::delivery::{Arrival, Detail, IdStatus, SessionId, position_in};

impl Core {
    /// Accepts an envelope that has no id, in the next commit. `salt` is random.
    pub fn add(&mut self, envelope: Envelope, salt: u128, now: Now) -> Result<MessageId, Refusal> {
        self.admit(Arrival { envelope, salt, id_status: IdStatus::New }, now)?;
        let accepted = self.gathering.records.accepted.last();
        Ok(accepted.expect("an envelope with no id is never a repeat").id)
    }

    /// Whether the message has yet to reach its display.
    pub fn is_delivering(&self, id: MessageId) -> bool {
        self.outbox
            .find(id)
            .is_some_and(|(_, message)| !matches!(message.stage, MessageStage::Received { .. }))
    }

    /// Whether [`Self::add`] made the message after this agent's session began. It trusts no clock.
    pub fn was_added_during(&self, id: MessageId, session: SessionId) -> bool {
        let agent = self.sessions.get(&session).and_then(|session| session.agent.as_ref());
        agent.is_some_and(|agent| position_in(id) >= agent.first_position)
    }

    /// Stops waiting for the result of a message that its agent received and does not have.
    pub fn give_up(&mut self, id: MessageId) {
        let Some((position, _)) = self.outbox.find_stored(id) else { return };
        let reason = "the agent received it but does not hold it, so it was sent again";
        self.settle(position, State::Unconfirmed, Detail::reason(reason));
    }

    /// Ends a message whose slot is about to be given a new one.
    pub fn withdraw_to_reorder(&mut self, id: MessageId) {
        let Some((position, _)) = self.outbox.find_stored(id) else { return };
        let reason = "it was sent again, after the display's older slots";
        self.settle(position, State::Replaced, Detail::reason(reason));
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
