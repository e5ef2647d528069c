//! Someone who types a command again, because the relay was down, means it once. So if an identical send is
//! spooled, that one stands for both.

use std::collections::HashSet;

use anyhow::Result;

use super::record::SendPlan;
use super::timeout::has_timed_out;
use crate::fleet::home::Home;
use crate::fleet::locks;
use crate::registry::SendRecord;

/// Takes `send` back if a spooled one can stand for it, and returns that one.
pub fn merge(home: &mut Home, send: &SendRecord, plan: &SendPlan) -> Result<Option<SendRecord>> {
    if !can_merge(plan) || home.registry.spool_length()? == 0 {
        return Ok(None);
    }
    let _lock = locks::spool(home)?;
    merge_while_locked(home, send, plan)
}

/// The same, for a caller that holds the spool's lock.
pub fn merge_while_locked(home: &mut Home, send: &SendRecord, plan: &SendPlan) -> Result<Option<SendRecord>> {
    if !can_merge(plan) {
        return Ok(None);
    }
    let Some(duplicate) = find_spooled(home, plan)? else { return Ok(None) };
    if !home.registry.withdraw_send(send.id)? {
        return Ok(None);
    }
    let id = duplicate.id;
    home.registry.renew_send(id, &send.instruction)?;
    home.notice(format_args!("the identical send {id} is already spooled, so it goes once for both"));
    home.registry.send(id)
}

/// A key and a retry each have their own record of what is the same send.
fn can_merge(plan: &SendPlan) -> bool {
    plan.key.is_none() && plan.retries.is_empty()
}

/// The newest that will do. A send's displays may be many, so they are read only if all else matches.
fn find_spooled(home: &Home, plan: &SendPlan) -> Result<Option<SendRecord>> {
    let displays: HashSet<i64> = plan.displays.iter().map(|display| display.row).collect();
    let spooled = home.registry.spooled_sends()?;
    for (position, candidate) in spooled.iter().enumerate().rev() {
        let says_the_same = candidate.instruction.action == plan.action
            && candidate.instruction.act_at == plan.act_at
            && candidate.qos == plan.qos;
        if !says_the_same || has_timed_out(candidate) || home.registry.recipients(candidate.id)? != displays {
            continue;
        }
        // One that may have run before a later instruction cannot stand for one that is to come after it.
        let later = &spooled[position + 1..];
        if home.registry.has_left(candidate.id)? && any_is_for(home, later, &displays)? {
            continue;
        }
        return Ok(Some(candidate.clone()));
    }
    Ok(None)
}

fn any_is_for(home: &Home, sends: &[SendRecord], displays: &HashSet<i64>) -> Result<bool> {
    for send in sends {
        if !home.registry.recipients(send.id)?.is_disjoint(displays) {
            return Ok(true);
        }
    }
    Ok(false)
}
