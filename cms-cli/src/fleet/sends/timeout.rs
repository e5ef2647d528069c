//! A send's timeout: choosing one that fits the relay's pace, and how much of it is left.

use std::time::Duration;

use anyhow::{Result, ensure};
use beckon_proto::api::PaceReport;
use beckon_proto::text::show_duration;
use beckon_proto::{Qos, Ttl};
use beckon_sys::wall_clock;

use crate::fleet::home::Home;
use crate::fleet::text::count;
use crate::registry::SendRecord;

/// A relay's default, for when it cannot be asked.
const USUAL_PACE: PaceReport = PaceReport { ceiling: 200.0, paced: 0 };
/// For sealing, for slow links, and for other senders.
const MARGIN: f64 = 4.0 / 3.0;

/// To the nearest second, or nothing once that is 0.
pub fn time_left(send: &SendRecord) -> Option<Ttl> {
    let left = send.instruction.expires().since(wall_clock()).min(send.instruction.ttl.duration());
    (left + Duration::from_millis(500)).as_secs().try_into().ok()
}

pub fn has_timed_out(send: &SendRecord) -> bool {
    time_left(send).is_none()
}

/// Checks the timeout that was `chosen`, or else lengthens the `usual` one until it fits.
pub fn fit_to_pace(
    home: &mut Home,
    chosen: Option<Ttl>,
    usual: Ttl,
    qos: Qos,
    displays: usize,
) -> Result<Ttl> {
    if qos.is_urgent() {
        return Ok(chosen.unwrap_or(usual));
    }
    let reported = ask_pace(home);
    let pace = reported.unwrap_or(USUAL_PACE);
    let time_alone = time_for(displays, pace);
    let time_in_queue = time_for(displays + pace.paced, pace);
    let with_margin = Ttl::try_from(time_in_queue.mul_f64(MARGIN).as_secs()).unwrap_or(Ttl::MAX);
    let fitting = with_margin.max(usual);
    let ttl = chosen.unwrap_or(fitting);
    ensure!(
        reported.is_none() || time_alone <= ttl.duration(),
        "{} take {} at the relay's pace_ceiling of {} a second, so some would time out; give --ttl {}s or \
         more, or a --qos that is not paced",
        count(displays, "display"),
        show_duration(time_alone),
        pace.ceiling,
        time_alone.as_secs(),
    );
    if reported.is_some() && time_in_queue > ttl.duration() {
        let waiting = count(pace.paced, "bulk message");
        home.notice(format_args!("{waiting} wait at the relay already, so some may time out"));
    } else if chosen.is_none() && fitting > usual {
        let timeout = show_duration(fitting.duration());
        home.notice(format_args!("the timeout is {timeout}, to fit the relay's pace"));
    }
    Ok(ttl)
}

fn time_for(messages: usize, pace: PaceReport) -> Duration {
    Duration::from_secs((messages as f64 / pace.ceiling).ceil() as u64)
}

fn ask_pace(home: &mut Home) -> Option<PaceReport> {
    if home.is_cut_off {
        return None;
    }
    match home.relay.pace() {
        Ok(pace) if pace.ceiling > 0.0 => Some(pace),
        Ok(_) => None,
        Err(error) => {
            home.is_cut_off = error.is_transient();
            None
        }
    }
}
