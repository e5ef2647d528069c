//! Whether the clocks agree. This home stamps each instruction, and an agent judges it by its
//! relay's clock, and by its own if that is synchronised.

use std::time::Duration;

use beckon_proto::api::Presence;
use beckon_proto::text::show_duration;

use super::finding::Finding;
use crate::fleet::text::count;

/// Half of the usual timeout.
const HARMFUL: Duration = Duration::from_secs(60);
const NOTABLE: Duration = Duration::from_secs(5);

/// `ahead_ms` is how far the relay's clock is ahead of this machine's.
pub fn of_relay(ahead_ms: i64) -> Finding {
    let skew = Duration::from_millis(ahead_ms.unsigned_abs());
    if skew < NOTABLE {
        return Finding::ok("the relay's clock agrees with this machine's");
    }
    let amount = show_duration(skew);
    let detail = if ahead_ms > 0 {
        format!(
            "the relay's clock is {amount} ahead of this machine's, so agents reject instructions as expired that much too soon"
        )
    } else {
        format!(
            "the relay's clock is {amount} behind this machine's, so instructions can outlive their timeouts by that much"
        )
    };
    let advice = "set both clocks by NTP, as with `timedatectl set-ntp true`";
    if skew >= HARMFUL { Finding::error(detail, advice) } else { Finding::note(detail, advice) }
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
