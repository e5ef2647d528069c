//! A send in separate steps, for a roll-out, which must note a send's id before any of it leaves.

use anyhow::Result;
use beckon_proto::{Action, Qos, SendId, Ttl};

use super::options::Wait;
use super::outcome::DisplayOutcome;
use super::record::{self, SendPlan};
use super::spool::{self, Drained};
use super::submit::submit;
use super::timeout::{self, has_timed_out};
use super::{cancel, follow};
use crate::fleet::home::Home;
use crate::registry::Display;

/// Nothing submits it but [`submit_recorded`].
pub fn record_only(
    home: &mut Home,
    action: Action,
    ttl: Option<Ttl>,
    qos: Option<Qos>,
    displays: Vec<Display>,
) -> Result<SendId> {
    let qos = qos.unwrap_or(action.default_qos());
    let ttl = timeout::fit_to_pace(home, ttl, Ttl::DEFAULT, qos, displays.len())?;
    let plan = SendPlan { action, ttl, act_at: None, qos, displays, key: None, retries: Vec::new() };
    Ok(record::record(home, &plan)?.send.id)
}

/// Submits whatever of it the relay may not have.
pub fn submit_recorded(home: &mut Home, id: SendId) -> Result<()> {
    let Some(send) = home.registry.send(id)? else { return Ok(()) };
    spool::drain(home, &mut Drained::default())?;
    submit(home, &send)?;
    Ok(())
}

/// Whether it timed out before any of it left, so that another send can safely take its place.
pub fn has_lapsed_unsent(home: &Home, id: SendId) -> Result<bool> {
    let has_lapsed = home.registry.send(id)?.is_some_and(|send| has_timed_out(&send));
    Ok(has_lapsed && home.registry.has_messages(id)? && !home.registry.has_left(id)?)
}

/// For each display, the outcome of this send or of its last retry. A send that has been forgotten has none.
pub fn outcomes_with_retries(home: &mut Home, id: SendId) -> Result<Vec<DisplayOutcome>> {
    let Some(send) = home.registry.send(id)? else { return Ok(Vec::new()) };
    let mut outcomes = follow::stored_outcomes(home, &send)?;
    follow::follow(home, &send, &mut outcomes, Wait::No)?;
    let mut retries: Vec<_> = outcomes.iter().filter_map(|outcome| outcome.message.retry).collect();
    retries.sort_unstable();
    retries.dedup();
    outcomes.retain(|outcome| outcome.message.retry.is_none());
    for retry in retries {
        outcomes.extend(outcomes_with_retries(home, retry)?);
    }
    Ok(outcomes)
}

pub fn withdraw_recorded(home: &mut Home, id: SendId) -> Result<()> {
    if home.registry.has_messages(id)? {
        cancel::withdraw(home, &id.to_string())?;
    }
    Ok(())
}
