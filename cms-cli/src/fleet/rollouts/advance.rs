//! Taking a roll-out as far as it can go at this moment.

use anyhow::{Context, Result, bail};
use beckon_proto::api::{FleetRequest, KeyClaim, Tag};
use beckon_proto::{SendId, Ttl};
use beckon_sys::wall_clock;

use super::observe::observe;
use super::report::RolloutReport;
use super::verdict::{self, Verdict};
use crate::client::RelayError;
use crate::fleet::home::Home;
use crate::fleet::text::count;
use crate::fleet::{locks, refresh, sends, standing, sync};
use crate::registry::{Batch, Change, Display, Member, Rollout, RolloutState};

pub fn advance(home: &mut Home, id: SendId) -> Result<RolloutReport> {
    let _lock = locks::rollouts(home)?;
    home.reopen()?;
    let mut rollout = home.registry.rollout(id)?.context("the roll-out is no longer on record")?;
    if rollout.state == RolloutState::Running {
        sync::pull(home)?;
    }
    while rollout.state == RolloutState::Running && step(home, &mut rollout)? {}
    if rollout.state.has_ended() {
        // Its rule may be for other displays now, newcomers among them.
        refresh::catch_up(home)?;
    }
    RolloutReport::read(home, rollout, None)
}

/// Returns whether there may be more to do at once.
fn step(home: &mut Home, rollout: &mut Rollout) -> Result<bool> {
    if end_if_replaced(home, rollout)? {
        return Ok(false);
    }
    let mut members = home.registry.members(rollout.id)?;
    if rollout.batches.is_empty() {
        claim_key(home, rollout)?;
        return admit(home, rollout, &members, 0);
    }
    deliver(home, rollout, &members)?;
    let changed = observe(home, rollout, &mut members)?;

    let now = wall_clock();
    let can_repeat = || Ok(waiting(home, &members)?.iter().any(|(_, is_online)| *is_online));
    let verdict = verdict::judge(rollout, &members, &changed, can_repeat, now)?;
    match &verdict {
        Verdict::Pause => _ = last_batch(rollout).passed.get_or_insert(now),
        Verdict::Stop(state, reason) => {
            rollout.state = *state;
            rollout.reason.clone_from(reason);
        }
        Verdict::Wait | Verdict::Admit(_) => {}
    }
    // Together, since a verdict may rest on what has changed.
    home.registry.save_rollout(rollout, &changed)?;
    match verdict {
        Verdict::Admit(stage) => admit(home, rollout, &members, stage),
        _ => Ok(false),
    }
}

fn last_batch(rollout: &mut Rollout) -> &mut Batch {
    rollout.batches.last_mut().expect("it has admitted some")
}

/// Returns whether its rule has gone.
pub fn end_if_replaced(home: &mut Home, rollout: &mut Rollout) -> Result<bool> {
    let Some(stamp) = rollout.rule else { return Ok(false) };
    let has_gone = !home.registry.rules()?.iter().any(|rule| rule.stamp == stamp);
    if has_gone {
        end(home, rollout, RolloutState::Replaced, "a later rule has replaced its own")?;
    }
    Ok(has_gone)
}

fn end(home: &mut Home, rollout: &mut Rollout, state: RolloutState, reason: &str) -> Result<()> {
    rollout.state = state;
    rollout.reason = Some(reason.into());
    home.registry.save_rollout(rollout, &[])
}

/// Only this home knows which stages have gone, so the key is refused to every other.
fn claim_key(home: &mut Home, rollout: &mut Rollout) -> Result<()> {
    let Change::Send { action, .. } = &rollout.change else { return Ok(()) };
    if !rollout.is_keyed {
        return Ok(());
    }
    let home_id = home.registry.recovery()?.home_id;
    let digest = Tag(home.cms.derive_lasting(&[b"rollout", &home_id, &rollout.created.0.to_be_bytes()]));
    let claim = KeyClaim { send: rollout.id, digest, label: action.label(), ttl: Ttl::MAX };
    match home.relay.tell(FleetRequest::Claim(claim)) {
        Err(RelayError::Refused(refusal)) if KeyClaim::is_conflict(&refusal) => {
            let reason = "its key was used for a send or a roll-out that this home does not know";
            end(home, rollout, RolloutState::Aborted, reason)?;
            bail!("nothing was sent, since {reason}")
        }
        claimed => Ok(claimed?),
    }
}

/// The displays that have yet to be admitted, with whether each is online. Those that are come first.
fn waiting(home: &mut Home, members: &[Member]) -> Result<Vec<(Display, bool)>> {
    let rows = members.iter().filter(|member| member.batch.is_none()).map(|member| member.row);
    let displays = home.registry.displays_at(rows)?;
    let channels: Vec<_> = displays.iter().map(|display| display.channel.clone()).collect();
    let are_online =
        home.relay.presence(&channels)?.into_iter().map(|seen| seen.is_some_and(|seen| seen.online));
    let mut waiting: Vec<_> = displays.into_iter().zip(are_online).collect();
    // By hash and not by name, or a first stage would be all of one shop.
    waiting.sort_by_cached_key(|(display, is_online)| (!is_online, display.subject()));
    Ok(waiting)
}

fn admit(home: &mut Home, rollout: &mut Rollout, members: &[Member], stage: usize) -> Result<bool> {
    let stages = rollout.sizes.len();
    let mut chosen = waiting(home, members)?;
    if stage + 1 < stages {
        chosen.truncate(rollout.sizes[stage]);
    }
    let (displays, are_online): (Vec<_>, Vec<_>) = chosen.into_iter().unzip();
    let is_repeat = rollout.batches.last().is_some_and(|batch| batch.stage == stage);
    rollout.batches.push(Batch { stage, began: wall_clock(), passed: None, send: None });
    home.registry.admit(rollout, &displays, &are_online)?;
    let again = if is_repeat { " again, since none has succeeded" } else { "" };
    let displays = count(displays.len(), "display");
    home.notice(format_args!("roll-out {}, stage {} of {stages}{again}: {displays}", rollout.id, stage + 1));
    Ok(true)
}

/// Sees to it that the relay has the change for the last batch. Nothing goes twice.
fn deliver(home: &mut Home, rollout: &mut Rollout, members: &[Member]) -> Result<()> {
    let Change::Send { action, ttl, qos } = rollout.change.clone() else {
        return standing::insist_on_reconciling(home);
    };
    let batch = rollout.batches.len() - 1;
    if let Some(send) = last_batch(rollout).send
        && !sends::has_lapsed_unsent(home, send)?
    {
        return sends::submit_recorded(home, send);
    }
    let rows = members.iter().filter(|member| member.batch == Some(batch)).map(|member| member.row);
    let displays = home.registry.displays_at(rows)?;
    if displays.is_empty() {
        return Ok(());
    }
    let send = sends::record_only(home, action, ttl, qos, displays)?;
    last_batch(rollout).send = Some(send);
    home.registry.save_rollout(rollout, &[])?;
    sends::submit_recorded(home, send)
}
