//! Withdrawing a send from the displays that have not begun it.

use std::time::Duration;

use anyhow::{Context, Result};
use beckon_proto::State;

use super::options::Wait;
use super::outcome::{self, DisplayOutcome, Status};
use super::report::{Goal, SendReport};
use super::{follow, lookup, spool};
use crate::client::RelayError;
use crate::fleet::home::Home;
use crate::fleet::locks;
use crate::registry::{SendRecord, SubmitStage};

/// How long agents have to say that they have dropped a send, unless the caller chooses.
const ANSWER_TIME: Duration = Duration::from_millis(1500);

pub struct CancelReport {
    pub report: SendReport,
    /// The displays where it has ended, and may have run.
    pub too_late: usize,
    /// The displays that may have it, and have not answered.
    pub undecided: usize,
}

pub fn cancel(home: &mut Home, id: &str, wait: Wait) -> Result<CancelReport> {
    let send = withdraw(home, id)?;
    let wait = if wait == Wait::No { Wait::AtMost(ANSWER_TIME) } else { wait };
    let mut outcomes = follow::stored_outcomes(home, &send)?;
    follow::follow(home, &send, &mut outcomes, wait)?;

    let may_run = || outcomes.iter().filter(|outcome| !outcome.status.never_runs());
    let too_late = may_run().filter(|outcome| outcome.is_final).count();
    let undecided = may_run().filter(|outcome| !outcome.is_final).count();
    Ok(CancelReport { report: SendReport::new(send, outcomes, Goal::NeverRuns), too_late, undecided })
}

pub(super) fn withdraw(home: &mut Home, id: &str) -> Result<SendRecord> {
    let _spool_lock = locks::spool(home)?;
    let send = lookup::find(home, id)?;
    let _send_lock = locks::send(home, send.id)?;
    // Whatever is still here must stay here, even if the relay cannot be told.
    let send = spool::take_out(home, send)?;
    let mut outcomes = follow::stored_outcomes(home, &send)?;
    let told = tell_relay(home, &send, &mut outcomes);
    settle_unsubmitted(home, &outcomes)?;
    told.context("the relay may still send what it has; cancel it again")?;
    Ok(send)
}

fn tell_relay(home: &mut Home, send: &SendRecord, outcomes: &mut [DisplayOutcome]) -> Result<(), RelayError> {
    let answers = home.relay.cancel(&follow::open_ids(outcomes))?;
    outcome::update(outcomes, send, answers);
    Ok(())
}

fn settle_unsubmitted(home: &mut Home, outcomes: &[DisplayOutcome]) -> Result<()> {
    // That the relay has no record of a message does not show that it never had it, or never will.
    let doubtful =
        SubmitStage::Doubtful("it went to the relay, which did not answer and has no record of it".into());
    let cancelled = SubmitStage::Settled(State::Cancelled, "it never reached the relay".into());
    let mut stages = Vec::new();
    for outcome in outcomes.iter().filter(|outcome| outcome.status == Status::Unsubmitted) {
        let stage = if outcome.is_open() { &doubtful } else { &cancelled };
        stages.push((outcome.message.id, stage));
    }
    home.registry.set_stages(stages)
}
