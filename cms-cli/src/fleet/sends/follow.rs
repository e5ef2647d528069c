//! Asking the relay for a send's outcomes, once or until they are all in.

use std::time::Duration;

use anyhow::{Context, Result};
use beckon_proto::{MessageId, State};
use beckon_sys::wall_clock;

use super::options::Wait;
use super::outcome::{self, DisplayOutcome, Status};
use crate::client::RelayError;
use crate::fleet::home::Home;
use crate::fleet::observer::Task;
use crate::fleet::polling::Polling;
use crate::registry::{SendRecord, SubmitStage};

/// How long past its timeout a send is waited for while the relay is out of reach.
const GRACE: Duration = Duration::from_secs(60);

/// In order of name, from this machine's records alone.
pub fn stored_outcomes(home: &Home, send: &SendRecord) -> Result<Vec<DisplayOutcome>> {
    let messages = home.registry.messages(send.id)?;
    let mut outcomes: Vec<_> =
        messages.into_iter().map(|message| DisplayOutcome::new(message, send)).collect();
    outcomes.sort_by_cached_key(|outcome| outcome.message.name.as_str().to_ascii_lowercase());
    Ok(outcomes)
}

pub fn open_ids(outcomes: &[DisplayOutcome]) -> Vec<MessageId> {
    outcomes.iter().filter(|outcome| outcome.is_open()).map(|outcome| outcome.message.id).collect()
}

/// Brings `outcomes` up to date, and stores those that are final.
pub fn follow(home: &mut Home, send: &SendRecord, outcomes: &mut [DisplayOutcome], wait: Wait) -> Result<()> {
    match wait.limit() {
        None => ask(home, send, outcomes)?,
        Some(limit) => poll(home, send, outcomes, limit)?,
    }
    store_final(home, outcomes)
}

fn ask(home: &mut Home, send: &SendRecord, outcomes: &mut [DisplayOutcome]) -> Result<(), RelayError> {
    let mut ids = open_ids(outcomes);
    ids.sort_unstable();
    let answers = home.relay.status(&ids)?;
    outcome::update(outcomes, send, answers);
    Ok(())
}

/// A restart of the relay is sat out.
fn poll(home: &mut Home, send: &SendRecord, outcomes: &mut [DisplayOutcome], limit: Duration) -> Result<()> {
    let mut polling = Polling::new(home.observer.begin(Task::Waiting, outcomes.len()), limit);
    loop {
        match ask(home, send, outcomes) {
            Ok(()) if polling.is_over() || !outcomes.iter().any(DisplayOutcome::is_open) => return Ok(()),
            Ok(()) => polling.progress.describe(&outcome::tally(outcomes)),
            Err(_) if polling.progress.is_interrupted() => return Ok(()),
            Err(error)
                if error.is_transient()
                    && !polling.is_over()
                    && wall_clock() <= send.instruction.expires() + GRACE =>
            {
                polling.progress.describe("the relay is out of reach")
            }
            Err(error) => return Err(error).context(format!("cannot follow send {}", send.id)),
        }
        if polling.is_time_to_explain() {
            home.notice(format_args!("waiting for send {}; it stays valid if you stop waiting", send.id));
        }
        polling.pause(outcomes.iter().filter(|outcome| outcome.is_final).count());
    }
}

/// So that they outlast the relay's history. An unconfirmed one is left open, since the relay may yet know better.
fn store_final(home: &mut Home, outcomes: &[DisplayOutcome]) -> Result<()> {
    let mut stages = Vec::new();
    for outcome in outcomes.iter().filter(|outcome| outcome.is_final) {
        let Status::Known(state) = outcome.status else { continue };
        let was_with_relay = matches!(
            outcome.message.stage,
            SubmitStage::Accepted | SubmitStage::Offered | SubmitStage::Doubtful(_)
        );
        if was_with_relay && state != State::Unconfirmed {
            stages.push((outcome.message.id, SubmitStage::Finished(state)));
        }
    }
    home.registry.set_stages(stages.iter().map(|(id, stage)| (*id, stage)))
}
