//! Submitting the spool on request.

use anyhow::Result;
use beckon_proto::SendId;
use beckon_sys::wall_clock;
use serde::Serialize;

use super::follow::stored_outcomes;
use super::report::Completion;
use super::spool::{self, Drained};
use crate::client::RelayError;
use crate::fleet::home::Home;

#[derive(Serialize)]
pub struct FlushReport {
    /// Those that were submitted. One that timed out or was rejected gets a notice instead.
    pub flushed: Vec<SendId>,
    /// How many are left.
    pub spooled: usize,
    #[serde(skip)]
    pub completion: Completion,
}

/// A relay that is still down is no error: the rest stays spooled, as do standing instructions.
pub fn flush(home: &mut Home) -> Result<FlushReport> {
    let mut drained = Drained::default();
    let completion = match spool::drain(home, &mut drained) {
        Ok(()) if !home.registry.unreconciled(wall_clock())?.is_empty() => Completion::Spooled,
        Ok(()) => completion_of(home, &drained)?,
        Err(error) if error.downcast_ref().is_some_and(RelayError::is_transient) => {
            home.notice(error);
            Completion::Spooled
        }
        Err(error) => return Err(error),
    };
    Ok(FlushReport {
        flushed: drained.submitted.iter().map(|send| send.id).collect(),
        spooled: home.registry.spool_length()?,
        completion,
    })
}

fn completion_of(home: &Home, drained: &Drained) -> Result<Completion> {
    for send in drained.submitted.iter().chain(&drained.dropped) {
        if stored_outcomes(home, send)?.iter().any(|outcome| outcome.status.is_unsuccessful()) {
            return Ok(Completion::FellShort);
        }
    }
    Ok(Completion::Succeeded)
}
