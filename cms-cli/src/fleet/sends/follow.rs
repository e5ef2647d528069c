//! Asking the relay for a send's outcomes, once or until they are all in.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use beckon_proto::{MessageId, State};
use beckon_sys::wall_clock;

use super::options::Wait;
use super::outcome::{self, DisplayOutcome, Status};
use crate::client::RelayError;
use crate::fleet::home::Home;
use crate::fleet::observer::Task;
use crate::registry::{SendRecord, SubmitStage};

const FIRST_POLL: Duration = Duration::from_millis(5);
const LONGEST_POLL: Duration = Duration::from_millis(500);
/// How long a wait goes on before a notice says that it can be stopped.
const EXPLAIN_AFTER: Duration = Duration::from_secs(2);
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
    match wait {
        Wait::No => ask(home, send, outcomes)?,
        Wait::AtMost(limit) => poll(home, send, outcomes, limit)?,
        Wait::UntilFinal => poll(home, send, outcomes, Duration::MAX)?,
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
    let progress = home.observer.begin(Task::Waiting, outcomes.len());
    let started = Instant::now();
    let mut pause = FIRST_POLL;
    let mut finished_before = 0;
    let mut has_explained = false;
    loop {
        let asked = Instant::now();
        let answer = ask(home, send, outcomes);
        let time_left = limit.saturating_sub(started.elapsed());
        let is_hopeless = time_left.is_zero() || send.instruction.expires() + GRACE < wall_clock();
        match answer {
            Ok(()) if time_left.is_zero() || !outcomes.iter().any(DisplayOutcome::is_open) => return Ok(()),
            Ok(()) => progress.describe(&outcome::tally(outcomes)),
            Err(error) if error.is_transient() && !is_hopeless => {
                progress.describe("the relay is out of reach")
            }
            Err(error) => return Err(error).context(format!("cannot follow send {}", send.id)),
        }
        if !has_explained && started.elapsed() > EXPLAIN_AFTER {
            home.notice(format_args!("waiting for send {}; it stays valid if you stop waiting", send.id));
            has_explained = true;
        }
        let finished = outcomes.iter().filter(|outcome| outcome.is_final).count();
        progress.advance(finished - finished_before);
        finished_before = finished;

        // A large send is asked about less often, so that waiting does not slow it.
        std::thread::sleep(pause.max(2 * asked.elapsed()).min(time_left));
        // By half, not double as after a failure: whoever waits is told of the last outcome a pause late.
        pause = (pause * 3 / 2).min(LONGEST_POLL);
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
