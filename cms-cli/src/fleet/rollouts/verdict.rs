//! What a roll-out's outcomes come to. It reads nothing and changes nothing.

use std::time::Duration;

use anyhow::Result;
use beckon_proto::Timestamp;

use crate::fleet::text::count;
use crate::registry::{Member, MemberState, Rollout, RolloutState};

/// How long a display that has not had the change is waited for once it is offline. Its link may only have blinked.
const BLINK: Duration = Duration::from_secs(30);

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Wait,
    /// The batch has succeeded, and the pause has not passed.
    Pause,
    /// A batch of this stage.
    Admit(usize),
    Stop(RolloutState, Option<String>),
}

/// A display that has no outcome, and is not connected.
pub struct Absence {
    pub since: Timestamp,
    pub may_have_begun: bool,
}

/// How the member stands, and why.
pub fn of_absence(
    rollout: &Rollout,
    member: &Member,
    absence: &Absence,
    now: Timestamp,
) -> (MemberState, &'static str) {
    let batch = &rollout.batches[member.batch.unwrap_or_default()];
    let away_for = now.since(absence.since.max(batch.began));
    let patience = rollout.limits.patience;
    let is_last_stage = batch.stage + 1 == rollout.sizes.len();
    if absence.may_have_begun && away_for < patience {
        (MemberState::Running, "it went offline with the change")
    } else if absence.may_have_begun {
        (MemberState::Failed, "it went offline with the change, and has not come back")
    } else if away_for < patience.min(BLINK) && (member.was_online || !is_last_stage) {
        (MemberState::Running, "it is offline")
    } else {
        (MemberState::Offline, "it has not had the change")
    }
}

/// `changed` are the members whose state is new. `can_repeat` tells whether any that waits is online.
pub fn judge(
    rollout: &Rollout,
    members: &[Member],
    changed: &[Member],
    can_repeat: impl FnOnce() -> Result<bool>,
    now: Timestamp,
) -> Result<Verdict> {
    let halt = |reason| Ok(Verdict::Stop(RolloutState::Halted, Some(reason)));
    let count_in = |members: &[Member], state| members.iter().filter(|member| member.state == state).count();
    let has_any = |state| count_in(members, state) > 0;
    let last = rollout.batches.len() - 1;
    let batch = &rollout.batches[last];
    let batch_has = |state| members.iter().any(|member| member.batch == Some(last) && member.state == state);

    // Whoever takes the change back from a canary does not want it to go further.
    if let skipped @ 1.. = count_in(changed, MemberState::Skipped) {
        return halt(format!("it was cancelled or overruled on {}", count(skipped, "display")));
    }
    // Even with too many failures: the batch has the change anyway, and the report should tell of all of it.
    if batch_has(MemberState::Running) {
        return Ok(Verdict::Wait);
    }
    // Failures count over all batches, so one that comes late still halts the roll-out.
    let failures = count_in(members, MemberState::Failed);
    let allowed = rollout.limits.max_failures;
    if failures > allowed {
        return halt(format!("{} failed, and --max-failures is {allowed}", count(failures, "display")));
    }
    // With no success to go by, the stage takes other displays, for as long as any is online.
    if !batch_has(MemberState::Done) && can_repeat()? {
        return Ok(Verdict::Admit(batch.stage));
    }
    if !has_any(MemberState::Done) {
        let may_come_back = has_any(MemberState::Offline) || has_any(MemberState::Waiting);
        if may_come_back && now < batch.began + rollout.limits.patience {
            return Ok(Verdict::Wait);
        }
        return halt("no display has succeeded, and no other is online".into());
    }
    Ok(if !has_any(MemberState::Waiting) {
        Verdict::Stop(RolloutState::Done, None)
    } else if batch_has(MemberState::Done) && now < batch.passed.unwrap_or(now) + rollout.limits.pause {
        Verdict::Pause
    } else {
        Verdict::Admit(batch.stage + 1)
    })
}
