//! Times as people type them.

use anyhow::{Context, Result};
use beckon_proto::Timestamp;
use beckon_proto::text::parse_duration;
use beckon_sys::wall_clock;
use jiff::tz::TimeZone;

use crate::fleet::sends::ActAt;

/// A date, or how long ago.
pub fn parse_moment(text: &str) -> Result<Timestamp> {
    let text = text.trim();
    if let Some(date) = parse_date(text) {
        return Ok(date);
    }
    let ago = parse_duration(text.trim_end_matches("ago")).ok();
    let ago = ago.context("expected a time such as 2h (ago), 2027-01-31 or \"2027-01-31 09:00\"")?;
    Ok(wall_clock() - ago)
}

/// A date, or a plus sign and how long from now.
pub fn parse_act_at(text: &str) -> Result<ActAt> {
    let text = text.trim();
    if let Some(delay) = text.strip_prefix('+') {
        return Ok(ActAt::After(parse_duration(delay)?));
    }
    let date = parse_date(text).context("expected a time such as +2s or \"2027-01-31 09:00\"")?;
    Ok(ActAt::Time(date))
}

/// A time with no offset is in this machine's zone.
fn parse_date(text: &str) -> Option<Timestamp> {
    let moment = match text.parse::<jiff::Timestamp>() {
        Ok(moment) => moment,
        Err(_) => {
            let local: jiff::civil::DateTime = text.parse().ok()?;
            local.to_zoned_datetime(TimeZone::system()).ok()?.into()
        }
    };
    Some(Timestamp(moment.as_millisecond()))
}
