//! Observation out how each admitted display stands.

use std::collections::HashMap;

use anyhow::Result;
use beckon_proto::standing::Slot;
use beckon_proto::{SendId, State};
use beckon_sys::wall_clock;

use super::verdict::{self, Absence};
use crate::fleet::home::Home;
use crate::fleet::sends::{self, DisplayOutcome, Status};
use crate::fleet::standing::{self, Rulebook, SlotState, SlotStatus};
use crate::registry::{Change, Member, MemberState, Rollout};

/// A display's part in a send or in a rule, in terms that the two share.
struct Observation {
    state: MemberState,
    reason: Option<String>,
    may_have_begun: bool,
}

impl From<DisplayOutcome> for Observation {
    fn from(outcome: DisplayOutcome) -> Self {
        let state = match outcome.status {
            _ if !outcome.is_final => MemberState::Running,
            Status::Known(State::Done | State::Sent) => MemberState::Done,
            Status::Known(State::Expired) => MemberState::Offline,
            Status::Known(State::Cancelled | State::Replaced) => MemberState::Skipped,
            _ => MemberState::Failed,
        };
        let may_have_begun = matches!(outcome.status, Status::Known(state) if state.may_have_arrived());
        let reason = match state {
            MemberState::Failed if outcome.status != Status::Known(State::Failed) => {
                Some(format!("{}: {}", outcome.status.as_str(), outcome.reason.unwrap_or_default()))
            }
            _ => outcome.reason,
        };
        Self { state, reason, may_have_begun }
    }
}

impl Observation {
    fn of_slot(status: SlotStatus, is_this_rule: bool) -> Self {
        if !is_this_rule {
            let reason = Some("a later rule is for it, or this one no longer matches it".into());
            return Self { state: MemberState::Skipped, reason, may_have_begun: false };
        }
        let state = match status.state {
            SlotState::Applied | SlotState::Sent | SlotState::Empty => MemberState::Done,
            state if state.is_under_way() => MemberState::Running,
            _ => MemberState::Failed,
        };
        Self { state, reason: status.reason, may_have_begun: status.may_have_arrived }
    }
}

/// Brings the admitted `members` up to date, and returns those that have changed.
pub fn observe(home: &mut Home, rollout: &Rollout, members: &mut [Member]) -> Result<Vec<Member>> {
    let mut observations = match &rollout.change {
        Change::Send { .. } => of_sends(home, rollout, members)?,
        Change::Rule { slot, .. } => of_rule(home, slot, rollout.rule, members)?,
    };
    let running = observations.iter().filter(|(_, observation)| observation.state == MemberState::Running);
    let displays = home.registry.displays_at(running.map(|(&row, _)| row))?;
    let channels: Vec<_> = displays.iter().map(|display| display.channel.clone()).collect();
    let mut offline_since = HashMap::new();
    for (display, seen) in displays.iter().zip(home.relay.presence(&channels)?) {
        match seen {
            Some(seen) if seen.online => {}
            Some(seen) => _ = offline_since.insert(display.row, seen.since.max(seen.last_seen)),
            None => _ = offline_since.insert(display.row, display.added),
        }
    }

    let now = wall_clock();
    let mut changed = Vec::new();
    for member in members {
        let Some(Observation { mut state, mut reason, may_have_begun }) = observations.remove(&member.row)
        else {
            continue;
        };
        if let Some(&since) = offline_since.get(&member.row) {
            let (judged, why) = verdict::of_absence(rollout, member, &Absence { since, may_have_begun }, now);
            state = judged;
            reason = Some(why.into());
        }
        if (state, &reason) != (member.state, &member.reason) {
            member.state = state;
            member.reason = reason;
            changed.push(member.clone());
        }
    }
    Ok(changed)
}

/// By row. A send that the registry has forgotten leaves its displays as they were last seen.
fn of_sends(home: &mut Home, rollout: &Rollout, members: &[Member]) -> Result<HashMap<i64, Observation>> {
    let is_open =
        |batch| members.iter().any(|member| member.batch == Some(batch) && member.state != MemberState::Done);
    let open = rollout.batches.iter().enumerate().filter(|&(index, _)| is_open(index));
    let ids: Vec<SendId> = open.filter_map(|(_, batch)| batch.send).collect();
    let mut observations = HashMap::new();
    for id in ids {
        for outcome in sends::outcomes_with_retries(home, id)? {
            observations.insert(outcome.message.display, outcome.into());
        }
    }
    Ok(observations)
}

fn of_rule(
    home: &mut Home,
    slot: &Slot,
    stamp: Option<i64>,
    members: &[Member],
) -> Result<HashMap<i64, Observation>> {
    let admitted = members.iter().filter(|member| member.batch.is_some());
    let displays = home.registry.displays_at(admitted.map(|member| member.row))?;
    let statuses = standing::read_slot(home, &Rulebook::read(home)?, slot, &displays)?;
    let mut observations = HashMap::new();
    for (display, (winner, status)) in displays.iter().zip(statuses) {
        observations.insert(display.row, Observation::of_slot(status, Some(winner) == stamp));
    }
    Ok(observations)
}
