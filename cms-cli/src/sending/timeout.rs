//! A timeout that a bulk send can keep at the relay's pace.

use std::time::Duration;

use anyhow::{Result, ensure};
use beckon_proto::api::PaceReport;
use beckon_proto::text::show_duration;
use beckon_proto::{Qos, Ttl};

use crate::home::Home;
use crate::print::{count, note};

/// A relay's default, for when it cannot be asked.
const USUAL_PACE: PaceReport = PaceReport { ceiling: 200.0, paced: 0 };
/// For sealing, for slow links, and for other senders.
const MARGIN: f64 = 4.0 / 3.0;

fn time_for(messages: usize, pace: PaceReport) -> Duration {
    Duration::from_secs((messages as f64 / pace.ceiling).ceil() as u64)
}

impl Home {
    /// Checks the timeout that was `chosen`, or else lengthens the `usual` one until it fits.
    pub fn fit_timeout(&mut self, chosen: Option<Ttl>, usual: Ttl, qos: Qos, displays: usize) -> Result<Ttl> {
        if qos.is_urgent() {
            return Ok(chosen.unwrap_or(usual));
        }
        let known = self.ask_pace();
        let pace = known.unwrap_or(USUAL_PACE);
        let (alone, in_all) = (time_for(displays, pace), time_for(displays + pace.paced, pace));
        let fitting = Ttl::try_from(in_all.mul_f64(MARGIN).as_secs()).unwrap_or(Ttl::MAX).max(usual);
        let ttl = chosen.unwrap_or(fitting);
        ensure!(
            known.is_none() || alone <= ttl.duration(),
            "{} take {} at the relay's pace_ceiling of {} a second, so some would time out; give --ttl {}s or \
             more, or a --qos that is not paced",
            count(displays, "display"),
            show_duration(alone),
            pace.ceiling,
            alone.as_secs(),
        );
        if in_all > ttl.duration() && known.is_some() {
            note(format_args!(
                "{} wait at the relay already, so some may time out",
                count(pace.paced, "bulk message")
            ));
        } else if chosen.is_none() && fitting > usual {
            note(format_args!(
                "the timeout is {}, to fit the relay's pace",
                show_duration(fitting.duration())
            ));
        }
        Ok(ttl)
    }

    fn ask_pace(&mut self) -> Option<PaceReport> {
        if self.is_cut_off {
            return None;
        }
        let asked = self.relay.pace();
        self.is_cut_off = asked.as_ref().is_err_and(|error| error.is_transient());
        asked.ok().filter(|pace| pace.ceiling > 0.0)
    }
}
