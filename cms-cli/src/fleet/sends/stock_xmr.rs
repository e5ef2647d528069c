//! Sending through a stock XMR, which takes one message at a time, drops no repeats and reports nothing.

use anyhow::Result;
use beckon_proto::{Envelope, State};

use crate::client::RelayError;
use crate::fleet::home::Home;
use crate::registry::{MessageRecord, SubmitStage};

/// For a step that a stock XMR neither knows nor needs.
pub fn unless_stock_xmr(result: Result<()>) -> Result<()> {
    match result {
        Err(error) if matches!(error.downcast_ref(), Some(RelayError::StockXmr)) => Ok(()),
        other => other,
    }
}

pub fn offer(home: &mut Home, message: &MessageRecord, envelope: &Envelope) -> Result<()> {
    if !envelope.harmless {
        let may_be_at_another_address =
            message.stage == SubmitStage::Offered && home.relay.has_several_addresses();
        if may_be_at_another_address {
            let reason = "an attempt got no answer, and a stock XMR would not drop a repeat";
            return settle(home, message, State::Unconfirmed, reason);
        }
        // On disk before the message leaves, so that it never goes twice.
        settle(home, message, State::Unconfirmed, "it went to a stock XMR, which did not answer")?;
    }
    match home.relay.offer(envelope) {
        Ok(true) => settle(home, message, State::Sent, "taken by a stock XMR, which reports nothing further"),
        Ok(false) => settle(home, message, State::Rejected, "the stock XMR refused it"),
        Err(error @ RelayError::NoAnswer { .. }) => Err(error.into()),
        Err(error) => {
            // It certainly did not arrive.
            home.registry.set_stage(message.id, &message.stage)?;
            Err(error.into())
        }
    }
}

fn settle(home: &mut Home, message: &MessageRecord, state: State, reason: &str) -> Result<()> {
    home.registry.set_stage(message.id, &SubmitStage::Settled(state, reason.into()))
}
