//! How much of a month a display was online.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use jiff::tz::Offset;
use serde::{Deserialize, Serialize};

use crate::{Invalid, Timestamp};

/// A calendar month in UTC, from 1970 to 9998.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Month(i32);

impl Month {
    /// How many are kept before the present one.
    pub const KEPT: i32 = 13;
    const FIRST: i32 = 1970 * 12;
    const LAST: i32 = 9999 * 12 - 1;

    pub fn of(time: Timestamp) -> Self {
        let date = Offset::UTC.to_datetime(time.to_calendar());
        Self(i32::from(date.year()) * 12 + i32::from(date.month()) - 1).plus(0)
    }

    pub fn plus(self, months: i32) -> Self {
        Self((self.0 + months).clamp(Self::FIRST, Self::LAST))
    }

    /// The months since the start of the year 0.
    pub fn number(self) -> i32 {
        self.0
    }

    pub fn span(self) -> Range<Timestamp> {
        let start = |number: i32| {
            let midnight = jiff::civil::date((number / 12) as i16, (number % 12 + 1) as i8, 1).at(0, 0, 0, 0);
            Timestamp(Offset::UTC.to_timestamp(midnight).expect("the year is in range").as_millisecond())
        };
        start(self.0)..start(self.0 + 1)
    }
}

impl FromStr for Month {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let read = || {
            let (first, second) = text.trim().split_once(['-', '/', '.'])?;
            let (year, month) = if second.len() == 4 { (second, first) } else { (first, second) };
            let year: i32 = year.parse().ok().filter(|year| (1970..9999).contains(year))?;
            let month: i32 = month.parse().ok().filter(|month| (1..=12).contains(month))?;
            Some(Self(year * 12 + month - 1))
        };
        read().ok_or_else(|| Invalid::new("a month is written as 2027-01"))
    }
}

impl fmt::Display for Month {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{:02}", self.0 / 12, self.0 % 12 + 1)
    }
}

impl TryFrom<String> for Month {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Self, Invalid> {
        text.parse()
    }
}

impl From<Month> for String {
    fn from(month: Month) -> Self {
        month.to_string()
    }
}

/// The three times add up to the part of the month that has passed since the display first connected.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Uptime {
    pub online_ms: i64,
    pub offline_ms: i64,
    /// While no relay was running.
    pub unknown_ms: i64,
    pub outages: u32,
    /// Instructions that failed, were rejected, expired or are unconfirmed.
    pub failures: u32,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_month_is_read_as_people_write_it_and_ends_where_the_next_begins() {
        for text in ["2027-12", " 2027/12 ", "12.2027"] {
            let month: Month = text.parse().unwrap();
            assert_eq!(month.span().end.to_string(), "2028-01-01T00:00:00.000Z");
            assert_eq!(Month::of(Timestamp(month.span().end.0 - 1)), month);
        }
        for text in ["27-01", "2027-13", "2027-01-05", "2027"] {
            assert!(text.parse::<Month>().is_err(), "{text}");
        }
    }
}
