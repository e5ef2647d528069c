//! Cancelling. A message that may have arrived is *withdrawn*: it is never written again, and its agent
//! is asked to drop it. Only the agent knows whether that came in time, so its result decides the outcome.

use std::collections::BTreeSet;

use beckon_proto::{MessageId, Now, State};

use super::Core;
use crate::delivery::mailbox::{MailboxId, Recipient};
use crate::delivery::message::MessageStage;
use crate::delivery::{Action, Detail, Notice, Position, Progress, Ticket};

/// In one frame. The rest follow at later heartbeats.
const MAX_IDS: usize = 4096;

impl Core {
    pub(super) fn cancel(&mut self, ticket: Ticket, ids: &[MessageId], now: Now) {
        // A message that has only just come has no record yet that its cancellation could change.
        if ids.iter().any(|&id| self.outbox.find(id).is_some() && self.outbox.find_stored(id).is_none()) {
            self.early_cancellations.push((ticket, ids.to_vec()));
            return;
        }
        for &id in ids {
            let Some((position, message)) = self.outbox.find_stored(id) else { continue };
            let is_still_here = message.stage.is_unwritten();
            if is_still_here && !message.maybe_delivered {
                self.settle(position, State::Cancelled, Detail::None);
                continue;
            }
            self.outbox.update(position, |message| message.is_withdrawn = true);
            if is_still_here {
                self.enqueue(position, now);
            }
        }
        self.gathering.answers.push((ticket, Ok(Vec::new())));
    }

    /// In place of enqueuing a withdrawn message again.
    pub(super) fn hold_back(&mut self, position: Position) {
        let Some(message) = self.outbox.get(position) else { return };
        if !message.maybe_delivered {
            self.settle(position, State::Cancelled, Detail::None);
        } else if self.outbox.mailboxes[message.mailbox].recipient == Recipient::Agent {
            self.outbox.set_stage(position, MessageStage::Parked);
        } else {
            self.give_up_on_withdrawn(position);
        }
    }

    fn give_up_on_withdrawn(&mut self, position: Position) {
        let reason = "it was cancelled on its way, and this display cannot say whether it arrived";
        self.settle(position, State::Unconfirmed, Detail::reason(reason));
    }

    /// Only once they are on disk: an agent may answer that it never got a message, and must not get it afterwards.
    pub(super) fn announce_withdrawals(&mut self, committed: &[(Position, Progress)]) {
        let mut mailboxes = BTreeSet::new();
        for (position, progress) in committed {
            if progress.is_withdrawn
                && let Some(mailbox) = self.outbox.mark_withdrawal_stored(*position)
            {
                mailboxes.insert(mailbox);
            }
        }
        for mailbox in mailboxes {
            self.tell_withdrawals(mailbox);
        }
    }

    /// Tells the mailbox's agent, if it is connected, all that it is to drop.
    pub(super) fn tell_withdrawals(&mut self, mailbox: MailboxId) {
        let Some(&session) = self.outbox.mailboxes[mailbox].listeners.first() else { return };
        let Some(agent) = self.sessions.get(&session).and_then(|session| session.agent_facts()) else {
            return;
        };
        let withdrawn = self.outbox.withdrawn(mailbox).take(MAX_IDS);
        if agent.can_withdraw {
            let notice = Notice::Withdraw(withdrawn.map(|(_, message)| message.id).collect());
            self.actions.push_back(Action::Notify { session, notice });
            return;
        }
        // If it has them after all, its results replace this.
        let parked: Vec<_> = withdrawn
            .filter(|(_, message)| message.stage == MessageStage::Parked)
            .map(|(position, _)| position)
            .collect();
        for position in parked {
            self.give_up_on_withdrawn(position);
        }
    }
}
