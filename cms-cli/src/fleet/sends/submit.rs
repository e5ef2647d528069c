//! Getting a send's messages to the relay. One batch is submitted while the next is sealed.

use std::sync::mpsc::sync_channel;

use anyhow::Result;
use beckon_proto::api::{FleetRequest, KeyClaim, Refusal, RefusedItem, Tag};
use beckon_proto::{Envelope, State, Ttl, to_json};
use rayon::prelude::*;

use super::stock_xmr::{self, unless_stock_xmr};
use super::timeout::time_left;
use super::{rejections, seal};
use crate::client::RelayError;
use crate::fleet::home::Home;
use crate::fleet::observer::Task;
use crate::fleet::{locks, sync};
use crate::registry::{Cms, Display, MessageRecord, SendRecord, SubmitStage};

const BATCH: usize = 500;
const BATCHES_AHEAD: usize = 2;

/// Another home has used a send's key for another instruction.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct KeyIsTaken(Refusal);

/// A message that the relay may not have.
struct PendingMessage {
    message: MessageRecord,
    /// Absent if it has been removed since.
    display: Option<Display>,
}

struct SealedMessage<'a> {
    pending: &'a PendingMessage,
    /// Or the stage at which the message stays, since it will never have one.
    envelope: Result<Envelope, SubmitStage>,
}

/// Submits whatever of `send` the relay may not have, and returns how many messages that was.
/// Ids stay the same, so the relay drops those that it has.
pub fn submit(home: &mut Home, send: &SendRecord) -> Result<usize> {
    let _lock = locks::send(home, send.id)?;
    let pending = prepare(home, send)?;
    let cms = home.cms.clone();
    let progress = (pending.len() > BATCH).then(|| home.observer.begin(Task::Sending, pending.len()));
    std::thread::scope(|scope| {
        let (sender, batches) = sync_channel::<Vec<SealedMessage<'_>>>(BATCHES_AHEAD);
        let chunks = pending.chunks(BATCH);
        scope.spawn(move || {
            for chunk in chunks {
                let batch = chunk.par_iter().map(|pending| seal_message(send, pending, &cms)).collect();
                if sender.send(batch).is_err() {
                    break;
                }
            }
        });
        let mut submitted = 0;
        for batch in batches {
            if let Some(progress) = &progress {
                progress.advance(batch.len());
            }
            let Some(ttl) = time_left(send) else { break };
            submitted += submit_batch(home, send, batch, ttl)?;
        }
        Ok(submitted)
    })
}

/// Makes sure that submitting is safe, and returns what is to be submitted.
fn prepare(home: &mut Home, send: &SendRecord) -> Result<Vec<PendingMessage>> {
    let mut messages = home.registry.messages(send.id)?;
    // A relay that has been restored would not drop a repeat. Finding that out makes these doubtful.
    if messages.iter().any(|message| message.stage == SubmitStage::Offered) {
        unless_stock_xmr(sync::check_watermark(home))?;
        messages = home.registry.messages(send.id)?;
    }
    let is_unclaimed =
        |message: &MessageRecord| matches!(message.stage, SubmitStage::Unsent | SubmitStage::Doubtful(_));
    if send.is_keyed && messages.iter().all(is_unclaimed) {
        unless_stock_xmr(claim_key(home, send))?;
    }
    let mut pending = Vec::new();
    for message in messages.into_iter().filter(|message| message.stage.is_pending()) {
        let display = home.registry.display_at(message.display)?;
        pending.push(PendingMessage { message, display });
    }
    Ok(pending)
}

fn claim_key(home: &mut Home, send: &SendRecord) -> Result<()> {
    let Some(ttl) = time_left(send) else { return Ok(()) };
    let action = &send.instruction.action;
    let digest = Tag(home.cms.derive_lasting(&[b"instruction", to_json(action).as_bytes()]));
    let claim = KeyClaim { send: send.id, digest, label: action.label(), ttl };
    match home.relay.tell(FleetRequest::Claim(claim)) {
        Ok(()) => Ok(()),
        Err(RelayError::Refused(refusal)) if KeyClaim::is_conflict(&refusal) => {
            Err(KeyIsTaken(refusal).into())
        }
        Err(error) => Err(error.into()),
    }
}

fn seal_message<'a>(send: &SendRecord, pending: &'a PendingMessage, cms: &Cms) -> SealedMessage<'a> {
    let message = &pending.message;
    let envelope = match &pending.display {
        Some(display) => seal::envelope(send, message.id, display, cms).map_err(|error| {
            SubmitStage::Settled(State::Rejected, format!("it could not be sealed: {error}"))
        }),
        None if message.stage == SubmitStage::Offered => Err(SubmitStage::Offered),
        None => Err(SubmitStage::Settled(State::Cancelled, "the display was removed".into())),
    };
    SealedMessage { pending, envelope }
}

/// Returns how many of the batch had an envelope.
fn submit_batch(
    home: &mut Home,
    send: &SendRecord,
    batch: Vec<SealedMessage<'_>>,
    ttl: Ttl,
) -> Result<usize> {
    let mut sealed = Vec::new();
    let mut envelopes = Vec::new();
    let mut stages = Vec::new();
    for SealedMessage { pending, envelope } in batch {
        match envelope {
            Ok(envelope) => {
                sealed.push(pending);
                envelopes.push(Envelope { ttl, ..envelope });
            }
            Err(stage) => stages.push((pending, stage)),
        }
    }
    home.registry.set_stages(stages.iter().map(|(pending, stage)| (pending.message.id, stage)))?;
    if !sealed.is_empty() {
        let messages: Vec<_> = sealed.iter().map(|pending| &pending.message).collect();
        let answered = offer(home, &messages, &envelopes)?;
        stages.extend(sealed.into_iter().zip(answered));
    }

    let mut rejected = Vec::new();
    for (PendingMessage { message, display }, stage) in &stages {
        if let Some(display) = display {
            rejected.extend(rejections::describe(send, message, display, stage));
        }
    }
    rejections::report(home, rejected);
    Ok(envelopes.len())
}

/// Returns each message's stage by the relay's answer. A stock XMR gives no such answer.
fn offer(home: &mut Home, messages: &[&MessageRecord], envelopes: &[Envelope]) -> Result<Vec<SubmitStage>> {
    if envelopes.iter().any(|envelope| !envelope.harmless) {
        unless_stock_xmr(sync::advance_watermark(home))?;
    }
    home.registry.set_stages(messages.iter().map(|message| (message.id, &SubmitStage::Offered)))?;
    let error = match home.relay.submit(envelopes.to_vec()) {
        Ok(refused) => return record_answer(home, messages, &refused),
        Err(error @ RelayError::NoAnswer { .. }) => return Err(error.into()),
        Err(error) => error,
    };
    // The relay certainly did not take them, so each goes back to where it was.
    home.registry.set_stages(messages.iter().map(|message| (message.id, &message.stage)))?;
    if !matches!(error, RelayError::StockXmr) {
        return Err(error.into());
    }
    for (message, envelope) in messages.iter().zip(envelopes) {
        stock_xmr::offer(home, message, envelope)?;
    }
    Ok(Vec::new())
}

fn record_answer(
    home: &mut Home,
    messages: &[&MessageRecord],
    refused: &[RefusedItem],
) -> Result<Vec<SubmitStage>> {
    let mut stages = vec![SubmitStage::Accepted; messages.len()];
    for RefusedItem { index, reason, .. } in refused {
        let Some(message) = messages.get(*index) else { continue };
        // One relay of a cluster may refuse what another is still storing.
        let was_offered_before = message.stage == SubmitStage::Offered;
        let may_be_elsewhere =
            home.relay.was_repeated() || (was_offered_before && home.relay.has_several_addresses());
        stages[*index] = if may_be_elsewhere {
            SubmitStage::Doubtful(format!("one attempt got no answer, and the next was refused: {reason}"))
        } else {
            SubmitStage::Settled(State::Rejected, format!("the relay refused it: {reason}"))
        };
    }
    let ids = messages.iter().map(|message| message.id);
    home.registry.set_stages(ids.zip(&stages))?;
    Ok(stages)
}
