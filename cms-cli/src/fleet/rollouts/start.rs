//! Beginning a roll-out.

use std::collections::HashSet;

use anyhow::{Context, Result, ensure};
use beckon_proto::Code;
use beckon_sys::wall_clock;

use super::control::follow;
use super::report::RolloutReport;
use super::stages::Stages;
use crate::fleet::home::Home;
use crate::fleet::locks;
use crate::fleet::sends::{SendRequest, Wait, check_size, ids};
use crate::fleet::standing::{self, RuleRequest};
use crate::fleet::text::count;
use crate::registry::{Change, Rollout, RolloutLimits, RolloutState, RuleDraft};

pub struct Staging {
    pub stages: Stages,
    pub limits: RolloutLimits,
}

pub fn start_send(
    home: &mut Home,
    request: SendRequest,
    staging: &Staging,
    wait: Wait,
) -> Result<RolloutReport> {
    let SendRequest { action, selection, ttl, qos, act_at, key } = request;
    ensure!(act_at.is_none(), "--at is one instant for all displays, so it cannot go with --stages");
    check_size(&action)?;
    let rows = selection.rows(home)?;
    start(home, Change::Send { action, ttl, qos }, key.as_ref(), &rows, staging, wait)
}

/// The home must have caught up with the others, without sending anything.
pub fn start_rule(
    home: &mut Home,
    request: &RuleRequest,
    staging: &Staging,
    wait: Wait,
) -> Result<RolloutReport> {
    let draft = standing::draft(home, request)?;
    let (able, unable): (Vec<_>, Vec<_>) = standing::candidates(home, &draft)?
        .into_iter()
        .partition(|candidate| standing::can_hold(candidate, &draft.value));
    if !unable.is_empty() {
        home.notice(format_args!("left out {}, which cannot take it", count(unable.len(), "stock player")));
    }
    let rows: Vec<_> = able.iter().map(|candidate| candidate.row).collect();
    let RuleDraft { slot, selector, value, until, qos } = draft;
    start(home, Change::Rule { slot, value, selector, until, qos }, None, &rows, staging, wait)
}

fn start(
    home: &mut Home,
    change: Change,
    key: Option<&Code>,
    rows: &[i64],
    staging: &Staging,
    wait: Wait,
) -> Result<RolloutReport> {
    ensure!(!rows.is_empty(), "there is no display to roll it out to");
    home.relay
        .set_slots(Vec::new())
        .context("a roll-out needs a Beckon relay of this release or later, to say how each stage went")?;
    let created = wall_clock();
    let rollout = Rollout {
        id: key.map_or_else(|| ids::fresh(created), |key| ids::keyed(&home.cms, key.as_str())),
        is_keyed: key.is_some(),
        created,
        change,
        rule: None,
        sizes: staging.stages.sizes(rows.len()),
        limits: staging.limits,
        batches: Vec::new(),
        state: RolloutState::Running,
        reason: None,
    };
    let id = {
        let _lock = locks::rules(home)?;
        match earlier(home, &rollout, rows)? {
            Some(earlier) => earlier.id,
            None => {
                let id = rollout.id;
                home.registry.add_rollout(rollout, rows)?;
                id
            }
        }
    };
    follow(home, id, wait)
}

/// One with the same key or, since someone whose command was cut short types it again, the same one under way.
fn earlier(home: &Home, rollout: &Rollout, rows: &[i64]) -> Result<Option<Rollout>> {
    if rollout.is_keyed {
        let Some(earlier) = home.registry.rollout(rollout.id)? else { return Ok(None) };
        let id = earlier.id;
        ensure!(
            earlier.change == rollout.change,
            "the key belongs to roll-out {id}, which is of something else"
        );
        home.notice(format_args!("the key was used before, so this is roll-out {id} again"));
        return Ok(Some(earlier));
    }
    let rows: HashSet<_> = rows.iter().copied().collect();
    for earlier in home.registry.rollouts()? {
        if earlier.state != RolloutState::Running || earlier.change != rollout.change {
            continue;
        }
        let members: HashSet<_> =
            home.registry.members(earlier.id)?.iter().map(|member| member.row).collect();
        let id = earlier.id;
        let is_the_same = match earlier.rule {
            Some(stamp) => standing::is_newest_in_its_slot(home, stamp)?,
            None => members == rows,
        };
        ensure!(
            is_the_same || earlier.rule.is_some() || members.is_disjoint(&rows),
            "roll-out {id} is sending the same to some of these displays; resume or abort it first"
        );
        if is_the_same {
            home.notice(format_args!(
                "the same is under way as roll-out {id}, so that one goes on; to begin again, `beckon rollout abort {id}`"
            ));
            return Ok(Some(earlier));
        }
    }
    Ok(None)
}
