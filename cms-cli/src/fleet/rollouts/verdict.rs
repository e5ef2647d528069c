//! What a roll-out's outcomes come to. It reads nothing and changes nothing.

use std::time::Duration;

use beckon_proto::Timestamp;

use crate::fleet::text::count;
use crate::registry::{Member, MemberState, Rollout};

/// How long a display that has not had the change is waited for once it is offline. Its link may only have blinked.
const BLINK: Duration = Duration::from_secs(30);

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Wait,
    Halt(String),
    /// The batch has succeeded.
    Pass,
    /// It has ended with too few failures to halt, and with no success to go by.
    Unproven,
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

/// Failures count over all batches, so one that comes late still halts the roll-out.
pub fn of_last_batch(rollout: &Rollout, members: &[Member]) -> Verdict {
    let failures = members.iter().filter(|member| member.state == MemberState::Failed).count();
    let allowed = rollout.limits.max_failures;
    let last = rollout.batches.len().checked_sub(1);
    let has_any = |state| members.iter().any(|member| member.batch == last && member.state == state);
    if has_any(MemberState::Running) {
        // Even with too many failures. The batch has the change anyway, and the report should tell of all of it.
        Verdict::Wait
    } else if failures > allowed {
        Verdict::Halt(format!("{} failed, and --max-failures is {allowed}", count(failures, "display")))
    } else if has_any(MemberState::Done) {
        Verdict::Pass
    } else {
        Verdict::Unproven
    }
}
