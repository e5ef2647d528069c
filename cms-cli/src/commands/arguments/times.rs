//! Times as people type them.

use anyhow::{Context, Result};
use beckon_proto::Timestamp;
use beckon_proto::standing::TimeOfDay;
use beckon_proto::text::parse_duration;
use beckon_sys::wall_clock;
use jiff::civil::{DateTime, Time};
use jiff::fmt::strtime::BrokenDownTime;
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

/// A date, the next time that the clock shows a time of day, or a plus sign and how long from now.
pub fn parse_future(text: &str) -> Result<ActAt> {
    let text = text.trim();
    if let Some(delay) = text.strip_prefix('+') {
        return Ok(ActAt::After(parse_duration(delay)?));
    }
    let time = parse_date(text).or_else(|| next_time_of_day(text, wall_clock()));
    let examples = r#"expected a time such as +2s, 22:00, "22:00 +01:00" or "2027-01-31 09:00 Europe/Oslo""#;
    Ok(ActAt::Time(time.context(examples)?))
}

fn parse_date(text: &str) -> Option<Timestamp> {
    let moment = if let Ok(moment) = text.parse::<jiff::Timestamp>() {
        moment
    } else {
        let (local, zone) = split_zone(text);
        // The parser would take a zone in brackets, and ignore it.
        let local: DateTime = local.parse().ok().filter(|_| !local.contains('['))?;
        zone.to_timestamp(local).ok()?
    };
    Some(Timestamp(moment.as_millisecond()))
}

fn next_time_of_day(text: &str, now: Timestamp) -> Option<Timestamp> {
    let (local, zone) = split_zone(text);
    let today = zone.to_datetime(now.to_calendar()).date();
    let time = match local.parse::<TimeOfDay>() {
        Ok(time) => time.on(today).time(),
        Err(_) => Time::strptime("%H:%M:%S", local).ok()?,
    };
    let on = |date: jiff::civil::Date| {
        Some(Timestamp(zone.to_timestamp(date.to_datetime(time)).ok()?.as_millisecond()))
    };
    on(today).filter(|&at| at > now).or_else(|| on(today.tomorrow().ok()?))
}

/// Takes a zone's name or an offset off the end. With neither, the zone is this machine's.
fn split_zone(text: &str) -> (&str, TimeZone) {
    for (index, character) in text.char_indices() {
        let (local, rest) = text.split_at(index);
        let may_begin_zone = local.contains(':') && matches!(character, ' ' | '[' | '+' | '-' | 'Z');
        if may_begin_zone && let Some(zone) = zone_named(rest.trim_matches([' ', '[', ']'])) {
            return (local, zone);
        }
    }
    (text, TimeZone::system())
}

fn zone_named(text: &str) -> Option<TimeZone> {
    if text == "Z" {
        return Some(TimeZone::UTC);
    }
    let offset =
        ["%:z", "%z", "%:::z"].into_iter().find_map(|form| BrokenDownTime::parse(form, text).ok()?.offset());
    offset.map(TimeZone::fixed).or_else(|| TimeZone::get(text).ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_may_have_an_offset_or_a_zones_name() {
        let now = parse_date("2027-01-31T12:00Z").unwrap();
        for (typed, meant) in [
            ("2027-01-31 09:00 Europe/Oslo", "2027-01-31T08:00"),
            ("2027-07-31 09:00 europe/oslo", "2027-07-31T07:00"),
            ("2027-01-31 09:00[Europe/Oslo]", "2027-01-31T08:00"),
            ("2027-01-31 09:00 -05:00", "2027-01-31T14:00"),
            ("2027-01-31T09:00+01:00", "2027-01-31T08:00"),
            ("22:00 Europe/Oslo", "2027-01-31T21:00"),
            ("22:00+0530", "2027-01-31T16:30"),
            ("9:15 UTC", "2027-02-01T09:15"),
            ("12:00:30Z", "2027-01-31T12:00:30"),
        ] {
            let time = parse_date(typed).or_else(|| next_time_of_day(typed, now));
            assert!(time.is_some_and(|time| time.to_string().starts_with(meant)), "{typed}: {time:?}");
        }
        for typed in ["22:00 Europe/Olso", "2027-01-31 09:00[Nowhere]", "25:00"] {
            assert!(parse_future(typed).is_err(), "{typed}");
        }
    }
}
