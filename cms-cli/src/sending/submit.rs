//! Getting a send's messages to the relay. One batch is submitted while the next is sealed.

use std::sync::mpsc::sync_channel;

use anyhow::Result;
use beckon_proto::api::{FleetRequest, KeyClaim, Refusal, Tag};
use beckon_proto::{Envelope, State, to_json};
use beckon_sys::wall_clock;
use rayon::prelude::*;

use super::seal;
use crate::client::RelayError;
use crate::home::Home;
use crate::print;
use crate::registry::{Display, MessageRecord, SendRecord, SubmitStage};

const BATCH: usize = 500;

/// A message, and its envelope or the reason that it will never have one.
type Sealed<'a> = (&'a MessageRecord, Result<Envelope, SubmitStage>);

/// Another home has used a send's key for another instruction.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct KeyIsTaken(Refusal);

/// For a step that a stock XMR neither knows nor needs.
fn unless_stock_xmr(result: Result<()>) -> Result<()> {
    result.or_else(|error| {
        if matches!(error.downcast_ref(), Some(RelayError::StockXmr)) { Ok(()) } else { Err(error) }
    })
}

impl Home {
    /// Submits whatever of `send` the relay may not have, and returns how many messages that was.
    /// Ids stay the same, so the relay drops those that it has.
    pub(super) fn submit(&mut self, send: &SendRecord) -> Result<usize> {
        let (_lock, mut pending) = (self.lock_send(send.id)?, Vec::new());
        let mut messages = self.registry.messages(send.id)?;
        // A relay that has been restored would not drop a repeat.
        if messages.iter().any(|message| message.stage == SubmitStage::Offered) {
            unless_stock_xmr(self.check_watermark())?;
            messages = self.registry.messages(send.id)?;
        }
        let is_unclaimed =
            |message: &MessageRecord| matches!(message.stage, SubmitStage::Unsent | SubmitStage::Doubtful(_));
        if send.is_keyed && messages.iter().all(is_unclaimed) {
            unless_stock_xmr(self.claim_key(send))?;
        }
        for message in messages.into_iter().filter(|message| message.stage.is_pending()) {
            pending.push((self.registry.display_at(message.display)?, message));
        }
        let cms = self.cms.key.clone();
        let seal_one = |display: &Option<Display>, message: &MessageRecord| match display {
            Some(display) => seal::envelope(send, message.id, display, &cms).map_err(|error| {
                SubmitStage::Settled(State::Rejected, format!("it could not be sealed: {error}"))
            }),
            None if message.stage == SubmitStage::Offered => Err(SubmitStage::Offered),
            None => Err(SubmitStage::Settled(State::Cancelled, "the display was removed".into())),
        };
        let progress =
            (pending.len() > BATCH).then(|| print::progress("Sending", pending.len())).transpose()?;
        std::thread::scope(|scope| {
            let (sealed, batches) = sync_channel::<Vec<Sealed<'_>>>(2);
            let (pending, seal_one) = (&pending, &seal_one);
            scope.spawn(move || {
                pending.chunks(BATCH).try_for_each(|batch| {
                    sealed.send(
                        batch
                            .par_iter()
                            .map(|(display, message)| (message, seal_one(display, message)))
                            .collect(),
                    )
                })
            });
            let mut submitted = 0;
            for batch in batches {
                progress.iter().for_each(|progress| progress.inc(batch.len() as u64));
                let Some(ttl) = seal::time_left(send, wall_clock()) else { break };
                let (mut messages, mut envelopes, mut unsealed) = (Vec::new(), Vec::new(), Vec::new());
                for (message, sealed) in batch {
                    match sealed {
                        Ok(envelope) => {
                            messages.push(message);
                            envelopes.push(Envelope { ttl, ..envelope });
                        }
                        Err(stage) => unsealed.push((message.id, stage)),
                    }
                }
                self.registry.set_stages(unsealed.iter().map(|(id, stage)| (*id, stage)))?;
                if !messages.is_empty() {
                    self.submit_batch(&messages, &envelopes)?;
                }
                submitted += messages.len();
            }
            Ok(submitted)
        })
    }

    fn claim_key(&mut self, send: &SendRecord) -> Result<()> {
        let Some(ttl) = seal::time_left(send, wall_clock()) else { return Ok(()) };
        let action = &send.instruction.action;
        let digest = Tag(self.cms.lasting(&[b"instruction", to_json(action).as_bytes()]));
        match self.relay.tell(FleetRequest::Claim(KeyClaim {
            send: send.id,
            digest,
            label: action.label(),
            ttl,
        })) {
            Err(RelayError::Refused(refusal)) if KeyClaim::is_conflict(&refusal) => {
                Err(KeyIsTaken(refusal).into())
            }
            claimed => Ok(claimed?),
        }
    }

    fn submit_batch(&mut self, messages: &[&MessageRecord], envelopes: &[Envelope]) -> Result<()> {
        let ids = || messages.iter().map(|message| message.id);
        if envelopes.iter().any(|envelope| !envelope.harmless) {
            unless_stock_xmr(self.advance_watermark())?;
        }
        self.registry.set_stages(ids().map(|id| (id, &SubmitStage::Offered)))?;
        let refused = match self.relay.submit(envelopes.to_vec()) {
            Ok(refused) => refused,
            Err(error @ RelayError::NoAnswer { .. }) => return Err(error.into()),
            Err(error) => {
                self.registry.set_stages(messages.iter().map(|message| (message.id, &message.stage)))?;
                return match error {
                    RelayError::StockXmr => (messages.iter().zip(envelopes))
                        .try_for_each(|(message, envelope)| self.offer_to_stock_xmr(message, envelope)),
                    _ => Err(error.into()),
                };
            }
        };
        let mut stages = vec![SubmitStage::Accepted; messages.len()];
        for item in refused {
            let Some(message) = messages.get(item.index) else { continue };
            // One relay of a cluster may refuse what another is still storing.
            let may_be_elsewhere = self.relay.was_repeated() || self.may_be_at_another_address(message);
            stages[item.index] = if may_be_elsewhere {
                SubmitStage::Doubtful(format!(
                    "one attempt got no answer, and the next was refused: {}",
                    item.reason
                ))
            } else {
                SubmitStage::Settled(State::Rejected, format!("the relay refused it: {}", item.reason))
            };
        }
        self.registry.set_stages(ids().zip(&stages))
    }

    fn may_be_at_another_address(&self, message: &MessageRecord) -> bool {
        message.stage == SubmitStage::Offered && self.relay.has_several_addresses()
    }

    /// XMR drops no repeats, so the doubt is on disk before the message leaves.
    fn offer_to_stock_xmr(&mut self, message: &MessageRecord, envelope: &Envelope) -> Result<()> {
        let settled = |state, reason: &str| SubmitStage::Settled(state, reason.into());
        if !envelope.harmless {
            if self.may_be_at_another_address(message) {
                let doubt = "an attempt got no answer, and a stock XMR would not drop a repeat";
                return self.registry.set_stages([(message.id, &settled(State::Unconfirmed, doubt))]);
            }
            let doubt = settled(State::Unconfirmed, "it went to a stock XMR, which did not answer");
            self.registry.set_stages([(message.id, &doubt)])?;
        }
        let offered = self.relay.offer(envelope);
        let stage = match offered {
            Ok(true) => settled(State::Sent, "taken by a stock XMR, which reports nothing further"),
            Ok(false) => settled(State::Rejected, "the stock XMR refused it"),
            Err(error @ RelayError::NoAnswer { .. }) => return Err(error.into()),
            Err(_) => message.stage.clone(),
        };
        self.registry.set_stages([(message.id, &stage)])?;
        Ok(offered.map(drop)?)
    }
}
