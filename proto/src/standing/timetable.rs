//! A weekly timetable in local time, and the instants at which its entries fall.

use std::fmt;
use std::str::FromStr;

use jiff::civil::{Date, DateTime};
use jiff::tz::{AmbiguousOffset, TimeZone};
use serde::{Deserialize, Serialize};

use crate::{Action, Invalid, Timestamp};

const MAX_ENTRIES: usize = 32;
const DAY_NAMES: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
const EVERY_DAY: u8 = 0x7f;

/// Some days of the week, and at least one. Monday is the lowest bit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Days(u8);

impl Days {
    pub const ALL: Self = Self(EVERY_DAY);

    fn has(self, day: usize) -> bool {
        self.0 & (1 << day) != 0
    }
}

fn day_named(text: &str) -> Result<usize, Invalid> {
    let typed = text.trim().to_ascii_lowercase();
    let day = DAY_NAMES.iter().position(|name| typed.len() >= 3 && name.starts_with(&typed));
    day.ok_or_else(|| {
        Invalid::new(format!("{text:?} is not a day; expected days such as mon-fri or sat,sun"))
    })
}

impl FromStr for Days {
    type Err = Invalid;

    /// A range may run over the end of the week.
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let mut bits = 0;
        for range in text.split(',') {
            let (first, last) = range.split_once(['-', '–']).unwrap_or((range, range));
            let (first, last) = (day_named(first)?, day_named(last)?);
            for offset in 0..=(last + 7 - first) % 7 {
                bits |= 1 << ((first + offset) % 7);
            }
        }
        Ok(Self(bits))
    }
}

impl fmt::Display for Days {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let days: Vec<usize> = (0..7).filter(|&day| self.has(day)).collect();
        let mut ranges = Vec::new();
        for run in days.chunk_by(|day, next| day + 1 == *next) {
            let [first, last] = [run[0], run[run.len() - 1]].map(|day| &DAY_NAMES[day][..3]);
            ranges.push(if first == last { first.to_owned() } else { format!("{first}-{last}") });
        }
        f.write_str(&ranges.join(","))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct TimeOfDay {
    hour: i8,
    minute: i8,
}

impl TimeOfDay {
    pub fn on(self, date: Date) -> DateTime {
        date.at(self.hour, self.minute, 0, 0)
    }
}

impl FromStr for TimeOfDay {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let read = || {
            let (hour, minute) = text.split_once([':', '.']).filter(|(_, minute)| minute.len() == 2)?;
            let time = Self { hour: hour.parse().ok()?, minute: minute.parse().ok()? };
            ((0..24).contains(&time.hour) && (0..60).contains(&time.minute)).then_some(time)
        };
        read().ok_or_else(|| Invalid::new(format!("{text:?} is not a time of day from 00:00 to 23:59")))
    }
}

impl fmt::Display for TimeOfDay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:02}:{:02}", self.hour, self.minute)
    }
}

macro_rules! as_text {
    ($($name:ident),*) => {$(
        impl TryFrom<String> for $name {
            type Error = Invalid;

            fn try_from(text: String) -> Result<Self, Invalid> {
                text.parse()
            }
        }

        impl From<$name> for String {
            fn from(value: $name) -> Self {
                value.to_string()
            }
        }
    )*};
}
as_text!(Days, TimeOfDay);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TimetableEntry {
    pub days: Days,
    pub time: TimeOfDay,
    #[serde(flatten)]
    pub action: Action,
}

/// It has at least one entry, and no two fall on the same minute of the week.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Vec<TimetableEntry>")]
pub struct Timetable(Vec<TimetableEntry>);

impl TryFrom<Vec<TimetableEntry>> for Timetable {
    type Error = Invalid;

    fn try_from(entries: Vec<TimetableEntry>) -> Result<Self, Invalid> {
        if entries.is_empty() || entries.len() > MAX_ENTRIES {
            return Err(Invalid::new(format!("a schedule has 1 to {MAX_ENTRIES} entries")));
        }
        for (index, entry) in entries.iter().enumerate() {
            for earlier in &entries[..index] {
                let shared = Days(entry.days.0 & earlier.days.0);
                if entry.time == earlier.time && shared.0 != 0 {
                    let time = entry.time;
                    return Err(Invalid::new(format!(
                        "two entries fall on {shared} {time}, and a slot holds one instruction; use two slots"
                    )));
                }
            }
        }
        Ok(Self(entries))
    }
}

/// One entry on one day. They sort in the order in which they are to run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Occurrence {
    pub at: Timestamp,
    local: DateTime,
    pub entry: usize,
}

impl Timetable {
    pub fn entries(&self) -> &[TimetableEntry] {
        &self.0
    }

    /// In order, from over a week before `now` to over a week after it.
    pub fn occurrences_around(&self, now: Timestamp, zone: &TimeZone) -> Vec<Occurrence> {
        let today = zone.to_datetime(now.to_calendar()).date();
        let mut occurrences = Vec::new();
        for offset in -8..=8 {
            let Ok(date) = today.checked_add(jiff::Span::new().days(offset)) else { continue };
            let day = date.weekday().to_monday_zero_offset() as usize;
            for (entry, TimetableEntry { days, time, .. }) in self.0.iter().enumerate() {
                let local = time.on(date);
                if days.has(day)
                    && let Some(at) = first_instant_from(local, zone)
                {
                    occurrences.push(Occurrence { at: Timestamp(at.as_millisecond()), local, entry });
                }
            }
        }
        occurrences.sort_unstable();
        occurrences
    }
}

/// A time that comes twice counts the first time. One that the clocks skip falls as they change.
fn first_instant_from(local: DateTime, zone: &TimeZone) -> Option<jiff::Timestamp> {
    let ambiguous = zone.to_ambiguous_timestamp(local);
    let is_skipped = matches!(ambiguous.offset(), AmbiguousOffset::Gap { .. });
    let earlier = ambiguous.earlier().ok()?;
    if is_skipped { Some(zone.following(earlier).next()?.timestamp()) } else { Some(earlier) }
}

impl fmt::Display for Timetable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, TimetableEntry { days, time, action }) in self.0.iter().enumerate() {
            if index > 0 {
                f.write_str("; ")?;
            }
            if *days != Days::ALL {
                write!(f, "{days} ")?;
            }
            write!(f, "{time} {action}")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn timetable(entries: &[(&str, &str)]) -> Result<Timetable, Invalid> {
        let entry = |(days, time): &(&str, &str)| TimetableEntry {
            days: days.parse().unwrap(),
            time: time.parse().unwrap(),
            action: Action::RevertToSchedule,
        };
        entries.iter().map(entry).collect::<Vec<_>>().try_into()
    }

    /// Each occurrence on that day in Oslo, as its entry and its time in UTC.
    fn on(day: &str) -> Vec<String> {
        let timetable = timetable(&[("sun", "03:00"), ("sun", "02:30"), ("sat-sun", "22:00")]).unwrap();
        let noon: jiff::Timestamp = format!("{day}T12:00Z").parse().unwrap();
        let all = timetable
            .occurrences_around(Timestamp(noon.as_millisecond()), &TimeZone::get("Europe/Oslo").unwrap());
        let of_day = all.iter().filter(|occurrence| occurrence.local.date().to_string() == day);
        of_day
            .map(|occurrence| format!("{} {}", occurrence.entry, &occurrence.at.to_string()[11..16]))
            .collect()
    }

    #[test]
    fn each_entry_falls_once_and_in_order_on_the_nights_when_clocks_change() {
        assert_eq!(on("2027-03-21"), ["1 01:30", "0 02:00", "2 21:00"]);
        assert_eq!(on("2027-03-28"), ["1 01:00", "0 01:00", "2 20:00"]);
        assert_eq!(on("2027-10-31"), ["1 00:30", "0 02:00", "2 21:00"]);
    }

    #[test]
    fn days_are_read_as_people_write_them() {
        for (typed, written) in
            [("Mon-Sat", "mon-sat"), ("fri-mon", "mon,fri-sun"), ("Tues,thursday", "tue,thu")]
        {
            assert_eq!(typed.parse::<Days>().unwrap().to_string(), written);
        }
        let clash = timetable(&[("mon-fri", "6:00"), ("fri-sat", "06.00")]).unwrap_err();
        assert!(clash.to_string().contains("fri 06:00"), "{clash}");
    }
}
