//! Whether the clocks agree. This home stamps each instruction, and an agent judges it by its
//! relay's clock, and by its own if that is synchronised.

use std::time::Duration;

use beckon_proto::api::Presence;
use beckon_proto::text::show_duration;

use super::report::Finding;
use crate::print::count;

/// Half of the usual timeout.
const HARMFUL: Duration = Duration::from_secs(60);
const NOTABLE: Duration = Duration::from_secs(5);

/// `ahead_ms` is how far the relay's clock is ahead of this machine's.
pub fn of_relay(ahead_ms: i64) -> Finding {
    let skew = Duration::from_millis(ahead_ms.unsigned_abs());
    let (direction, effect) = match ahead_ms > 0 {
        true => ("ahead of", "agents reject instructions as expired that much too soon"),
        false => ("behind", "instructions can outlive their timeouts by that much"),
    };
    let detail =
        format!("the relay's clock is {} {direction} this machine's, so {effect}", show_duration(skew));
    let advice = "set both clocks by NTP, as with `timedatectl set-ntp true`";
    match skew {
        _ if skew >= HARMFUL => Finding::trouble(detail, advice),
        _ if skew >= NOTABLE => Finding::note(detail, advice),
        _ => Finding::ok("the relay's clock agrees with this machine's"),
    }
}

/// Nothing, if no agent that is online has a clock that does harm.
pub fn of_agents(agents: &[Presence]) -> Option<Finding> {
    let skews =
        agents.iter().filter(|seen| seen.online).filter_map(|seen| Some(seen.agent.as_ref()?.skew_ms));
    let ahead = skews.filter(|&skew_ms| skew_ms >= HARMFUL.as_millis() as i64).count();
    let detail = format!("the clock of {} is a minute or more ahead of the relay's", count(ahead, "agent"));
    let advice = "if theirs are synchronised, they reject instructions as expired; `beckon display show NAME` gives each clock";
    (ahead > 0).then(|| Finding::note(detail, advice))
}
