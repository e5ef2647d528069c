//! Storing a send before any of it leaves, or finding the one that its key belongs to.

use anyhow::{Context, Result, ensure};
use beckon_proto::{Action, Code, Instruction, Qos, SendId, Timestamp, Ttl};
use beckon_sys::wall_clock;

use super::{ids, lookup};
use crate::fleet::home::Home;
use crate::registry::{Display, DisplayKind, LOST_IN_RESTORE, MessageRecord, SendRecord, SubmitStage};

/// A send with every choice made. It has at least one display.
pub struct SendPlan {
    pub action: Action,
    pub ttl: Ttl,
    pub act_at: Option<Timestamp>,
    pub qos: Qos,
    pub displays: Vec<Display>,
    pub key: Option<Code>,
    /// The earlier messages that this send tries again.
    pub retries: Vec<MessageRecord>,
}

pub struct Recorded {
    pub send: SendRecord,
    /// False if its key was used before, and `send` is that earlier one.
    pub is_new: bool,
}

pub fn record(home: &mut Home, plan: &SendPlan) -> Result<Recorded> {
    loop {
        let (send, messages) = draft(home, plan)?;
        if home.registry.add_send(&send, &messages, &plan.retries)? {
            return Ok(Recorded { send, is_new: true });
        }
        // The id is taken. Without a key that is chance, and the next draft has another.
        if let Some(key) = &plan.key {
            let earlier = earlier_with_key(home, key, &send, &messages)?;
            return Ok(Recorded { send: SendRecord { spooled: false, ..earlier }, is_new: false });
        }
    }
}

/// The messages are in order of id.
fn draft(home: &Home, plan: &SendPlan) -> Result<(SendRecord, Vec<MessageRecord>)> {
    let created = wall_clock();
    let id = match &plan.key {
        Some(key) => ids::keyed(&home.cms, key.as_str()),
        None => ids::fresh(created),
    };
    // The key may have been used between the backup and the restore. An agent would know, and so would a
    // relay that has lost nothing.
    let recovery = home.registry.recovery()?;
    let was_restored_lately =
        recovery.restored.is_some_and(|restored| created < restored + SendId::REMEMBERED);
    let is_keyed = plan.key.is_some();
    let has_lost_past = is_keyed && was_restored_lately;
    let could_run_twice = has_lost_past && !recovery.relay_was_intact && !plan.action.is_harmless();

    let mut messages = Vec::new();
    for display in &plan.displays {
        let stage = if could_run_twice && display.kind() != DisplayKind::Agent {
            SubmitStage::Doubtful(LOST_IN_RESTORE.into())
        } else {
            SubmitStage::Unsent
        };
        messages.push(MessageRecord {
            id: ids::message(&home.cms, id, display),
            display: display.row,
            name: display.name.clone(),
            stage,
            retry: None,
        });
    }
    messages.sort_unstable_by_key(|message| message.id);
    let instruction =
        Instruction { act_at: plan.act_at, ..Instruction::new(plan.action.clone(), created, plan.ttl) };
    let send = SendRecord { id, instruction, qos: plan.qos, spooled: false, has_lost_past, is_keyed };
    Ok((send, messages))
}

/// Fails unless the earlier send can stand for the `draft`.
fn earlier_with_key(
    home: &Home,
    key: &Code,
    draft: &SendRecord,
    messages: &[MessageRecord],
) -> Result<SendRecord> {
    let id = draft.id;
    let earlier = home.registry.send(id)?;
    let earlier = earlier.context("the earlier send with this key has just been withdrawn; try again")?;
    let action = &earlier.instruction.action;
    ensure!(
        *action == draft.instruction.action,
        "the key {key} belongs to send {id}, which is another instruction ({action})"
    );
    lookup::check_has_messages(home, id)
        .with_context(|| format!("the key {key} was used before, so nothing is sent"))?;

    let earlier_messages = home.registry.messages(id)?;
    let was_included = |id| earlier_messages.binary_search_by_key(&id, |earlier| earlier.id).is_ok();
    if let Some(left_out) = messages.iter().find(|message| !was_included(message.id)) {
        let name = &left_out.name;
        home.notice(format_args!(
            "{name} was not in the earlier send, and gets nothing; use a new key for it"
        ));
    }
    home.notice(format_args!("the key {key} was used before, so this is send {id} again"));
    Ok(earlier)
}
