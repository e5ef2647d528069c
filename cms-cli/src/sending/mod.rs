//! The life of a send on this machine: recorded, sealed, submitted or spooled, and then followed.

mod ids;
mod outcomes;
mod report;
mod seal;
mod spool;
mod submit;
mod timeout;

use anyhow::{Context, Result, bail, ensure};
use beckon_proto::{Action, Code, Instruction, Qos, SendId, Timestamp, Ttl};
use beckon_sys::wall_clock;

pub use ids::fresh as fresh_send_id;
pub use outcomes::Status;
pub use report::Detail;

use crate::Exit;
use crate::arguments::Manner;
use crate::client::RelayError;
use crate::home::Home;
use crate::print::note;
use crate::registry::{
    Display, DisplayKind, LOST_IN_RESTORE, MessageRecord, RecoveryState, SendRecord, SubmitStage,
};

pub struct Order<'a> {
    pub action: Action,
    pub ttl: Ttl,
    pub act_at: Option<Timestamp>,
    pub qos: Qos,
    pub displays: Vec<Display>,
    pub key: Option<Code>,
    /// The earlier messages that this send tries again.
    pub retries: &'a [MessageRecord],
}

impl Home {
    /// Does all that `beckon send` does once it knows to whom.
    pub fn send(&mut self, order: &Order<'_>, manner: &Manner) -> Result<Exit> {
        let (mut send, mut is_new) = self.record(order)?;
        if let Some(twin) = self.merge_into_twin(&send, order)? {
            (send, is_new) = (twin, false);
        }
        match self.flush().and_then(|_| self.submit(&send)) {
            Ok(_) => send.spooled = false,
            Err(error) if error.downcast_ref().is_some_and(RelayError::is_transient) && !manner.no_spool => {
                send = self.spool(send, order)?;
                note(format_args!("{error}; the send is spooled for `beckon flush` or the next send"));
            }
            Err(error) if send.spooled => {
                return Err(error.context(format!("send {} stays spooled", send.id)));
            }
            Err(error) if is_new && self.registry.withdraw_send(send.id)? => return Err(error),
            Err(error) => {
                return Err(error.context(format!("send {} may have reached some displays", send.id)));
            }
        }
        let mut rows = self.rows(&send)?;
        let is_doubtful = rows.iter().any(|row| matches!(row.message.stage, SubmitStage::Doubtful(_)));
        if !send.spooled && (manner.wait.is_wanted() || !is_new || is_doubtful) {
            self.follow(&send, &mut rows, &manner.wait)?;
        }
        self.report(&send, &rows, if manner.wait.is_wanted() { Detail::Outcomes } else { Detail::Problems })
    }

    /// Returns the send, and whether this is the first with its key.
    fn record(&mut self, order: &Order<'_>) -> Result<(SendRecord, bool)> {
        let instruction = Instruction {
            action: order.action.clone(),
            created: wall_clock(),
            ttl: order.ttl,
            act_at: order.act_at,
        };
        let id = match &order.key {
            Some(key) => ids::keyed(&self.cms, key.as_str()),
            None => ids::fresh(instruction.created),
        };
        // The key may have been used between the backup and the restore. An agent would know, and so would a
        // relay that has lost nothing.
        let RecoveryState { restored, relay_was_intact, .. } = self.registry.recovery()?;
        let has_lost_past =
            order.key.is_some() && restored.is_some_and(|at| instruction.created < at + SendId::REMEMBERED);
        let could_run_twice = has_lost_past && !relay_was_intact && !order.action.is_harmless();
        let message = |display: &Display| MessageRecord {
            id: ids::message(&self.cms, id, display),
            display: display.row,
            name: display.name.clone(),
            stage: match could_run_twice && display.kind() != DisplayKind::Agent {
                true => SubmitStage::Doubtful(LOST_IN_RESTORE.into()),
                false => SubmitStage::Unsent,
            },
            retry: None,
        };
        let mut messages: Vec<_> = order.displays.iter().map(message).collect();
        messages.sort_unstable_by_key(|message| message.id);
        let send = SendRecord {
            id,
            instruction,
            qos: order.qos,
            spooled: false,
            has_lost_past,
            is_keyed: order.key.is_some(),
        };
        if self.registry.add_send(&send, &messages, order.retries)? {
            return Ok((send, true));
        }
        let Some(key) = &order.key else { return self.record(order) };
        let earlier = self
            .registry
            .send(id)?
            .context("the earlier send with this key has just been withdrawn; try again")?;
        let action = &earlier.instruction.action;
        ensure!(
            *action == order.action,
            "the key {key} belongs to send {id}, which is another instruction ({action})"
        );
        self.check_is_detailed(&earlier)
            .with_context(|| format!("the key {key} was used before, so nothing is sent"))?;
        let reached = self.registry.messages(id)?;
        let is_left_out = |message: &&MessageRecord| {
            reached.binary_search_by_key(&message.id, |earlier| earlier.id).is_err()
        };
        if let Some(left_out) = messages.iter().find(is_left_out) {
            note(format_args!(
                "{} was not in the earlier send, and gets nothing; use a new key for it",
                left_out.name
            ));
        }
        note(format_args!("the key {key} was used before, so this is send {id} again"));
        Ok((SendRecord { spooled: false, ..earlier }, false))
    }

    fn check_is_detailed(&self, send: &SendRecord) -> Result<()> {
        let (id, is_detailed) = (send.id, self.registry.has_messages(send.id)?);
        ensure!(is_detailed, "newer sends have displaced the outcomes of send {id}; see `beckon history`");
        Ok(())
    }

    /// Finds a send by its key, its id or a part of its id.
    pub fn find_send(&self, typed: &str) -> Result<SendRecord> {
        let send = self.find_any_send(typed.trim())?;
        self.check_is_detailed(&send)?;
        Ok(send)
    }

    fn find_any_send(&self, typed: &str) -> Result<SendRecord> {
        if let Some(send) = self.registry.send(ids::keyed(&self.cms, typed))? {
            return Ok(send);
        }
        match <[SendRecord; 1]>::try_from(self.registry.sends_holding(typed)?) {
            Ok([send]) if typed.len() >= 4 => Ok(send),
            Err(none) if none.is_empty() => {
                bail!(
                    "there is no send {typed:?} in this home; `beckon history` lists the recent sends of every home"
                )
            }
            _ => {
                bail!("{typed:?} is too little of a send's id to tell which; its last digits differ the most")
            }
        }
    }
}
