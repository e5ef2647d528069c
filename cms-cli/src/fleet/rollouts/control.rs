//! Following, listing, resuming and aborting roll-outs.

use anyhow::{Context, Result, bail, ensure};
use beckon_proto::SendId;

use super::advance::{advance, end_if_replaced};
use super::report::RolloutReport;
use crate::client::RelayError;
use crate::fleet::home::Home;
use crate::fleet::observer::Task;
use crate::fleet::polling::Polling;
use crate::fleet::sends::{self, Wait, ids};
use crate::fleet::{locks, refresh};
use crate::registry::{MemberState, Rollout, RolloutState};

const FEWEST_DIGITS: usize = 4;

/// Advances it once or, with a wait, until it stops running. A restart of the relay is sat out.
pub(super) fn follow(home: &mut Home, id: SendId, wait: Wait) -> Result<RolloutReport> {
    let stopped =
        || format!("roll-out {id} has stopped where it was; go on with `beckon rollout resume {id}`");
    let Some(limit) = wait.limit() else { return advance(home, id).with_context(stopped) };
    let mut report = read(home, id)?;
    let mut polling = Polling::new(home.observer.begin(Task::Waiting, report.displays.len()), limit);
    loop {
        match advance(home, id) {
            Ok(latest) => {
                report = latest;
                polling.progress.describe(&format!(
                    "stage {} of {}: {}",
                    report.stage,
                    report.stages,
                    report.tally()
                ));
            }
            Err(error) if error.downcast_ref().is_some_and(RelayError::is_transient) => {
                report = read(home, id)?;
                polling.progress.describe("the relay is out of reach");
            }
            Err(error) if read(home, id)?.state.has_ended() => return Err(error),
            Err(error) => return Err(error).with_context(stopped),
        }
        if report.state != RolloutState::Running || polling.is_over() {
            return Ok(report);
        }
        let is_open = |state| matches!(state, MemberState::Running | MemberState::Waiting);
        polling.pause(report.displays.iter().filter(|display| !is_open(display.state)).count());
    }
}

fn read(home: &Home, id: SendId) -> Result<RolloutReport> {
    RolloutReport::read(
        home,
        home.registry.rollout(id)?.context("the roll-out is no longer on record")?,
        None,
    )
}

/// Newest first, each as it was last seen.
pub fn list(home: &mut Home) -> Result<Vec<RolloutReport>> {
    let _lock = locks::rollouts(home)?;
    let rollouts = current_records(home)?.into_iter();
    rollouts.map(|rollout| RolloutReport::read(home, rollout, Some(MemberState::Failed))).collect()
}

/// It ends those whose rules have been replaced. The caller holds the roll-outs' lock.
fn current_records(home: &mut Home) -> Result<Vec<Rollout>> {
    let mut rollouts = home.registry.rollouts()?;
    for rollout in rollouts.iter_mut().filter(|rollout| !rollout.state.has_ended()) {
        end_if_replaced(home, rollout)?;
    }
    Ok(rollouts)
}

/// Takes each that is running as far as it can go with no waiting.
pub fn advance_all(home: &mut Home) -> Result<Vec<RolloutReport>> {
    let mut running = home.registry.rollouts()?;
    running.retain(|rollout| rollout.state == RolloutState::Running && !home.is_cut_off);
    running.iter().rev().map(|rollout| follow(home, rollout.id, Wait::No)).collect()
}

/// By its key, its id or a part of its id. With nothing typed, the only one that has not ended.
fn find(home: &mut Home, typed: Option<&str>) -> Result<Rollout> {
    let mut found = current_records(home)?;
    let Some(typed) = typed.map(str::trim) else {
        found.retain(|rollout| !rollout.state.has_ended());
        return match &found[..] {
            [only] => Ok(only.clone()),
            [] => bail!("no roll-out of this home is running or halted"),
            _ => bail!("several roll-outs have not ended; name one from `beckon rollout list`"),
        };
    };
    let keyed = ids::keyed(&home.cms, typed);
    let digits = typed.to_lowercase();
    found.retain(|rollout| {
        rollout.id == keyed || (digits.len() >= FEWEST_DIGITS && rollout.id.to_string().contains(&digits))
    });
    ensure!(found.len() < 2, "{typed:?} is too little of a roll-out's id to tell which");
    found
        .pop()
        .with_context(|| format!("there is no roll-out {typed:?} in this home; see `beckon rollout list`"))
}

/// A halted roll-out looks at its displays afresh, and halts again if too many are still failing.
pub fn resume(
    home: &mut Home,
    typed: Option<&str>,
    max_failures: Option<usize>,
    wait: Wait,
) -> Result<RolloutReport> {
    let lock = locks::rollouts(home)?;
    let mut rollout = find(home, typed)?;
    if !rollout.state.has_ended() {
        rollout.state = RolloutState::Running;
        rollout.reason = None;
        rollout.limits.max_failures = max_failures.unwrap_or(rollout.limits.max_failures);
        home.registry.save_rollout(&rollout, &[])?;
    }
    drop(lock);
    follow(home, rollout.id, wait)
}

/// A rule's displays go back to their earlier rule, if they have one. A send is withdrawn from those that have not begun it.
pub fn abort(home: &mut Home, typed: Option<&str>) -> Result<RolloutReport> {
    let _lock = locks::rollouts(home)?;
    let mut rollout = find(home, typed)?;
    let state = rollout.state;
    // Aborting again finishes what a relay that was down did not hear.
    ensure!(
        !state.has_ended() || state == RolloutState::Aborted,
        "roll-out {} is {}",
        rollout.id,
        state.as_str()
    );
    rollout.state = RolloutState::Aborted;
    home.registry.save_rollout(&rollout, &[])?;
    for send in rollout.batches.iter().filter_map(|batch| batch.send) {
        sends::withdraw_recorded(home, send)?;
    }
    refresh::catch_up(home)?;
    RolloutReport::read(home, rollout, None)
}
