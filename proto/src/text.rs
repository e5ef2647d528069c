//! Text that people type or displays send: bounded, and safe to print.

use std::fmt;
use std::time::Duration;

use crate::Invalid;

macro_rules! short_text {
    ($(#[$attribute:meta])* $name:ident, $what:literal) => {
        $(#[$attribute])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
        #[serde(try_from = "String")]
        #[cfg_attr(feature = "schema", derive(utoipa::ToSchema), schema(value_type = String))]
pub struct $name(String);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl TryFrom<String> for $name {
            type Error = Invalid;

            fn try_from(text: String) -> Result<Self, Invalid> {
                check_short(&text, $what).map(|()| Self(text))
            }
        }

        impl std::str::FromStr for $name {
            type Err = Invalid;

            fn from_str(text: &str) -> Result<Self, Invalid> {
                text.trim().to_owned().try_into()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

short_text!(
    /// What people call a display or a group.
    Name, "a name"
);

short_text!(
    /// An identifier inside an instruction: a command, a trigger or a metric.
    Code, "a code"
);

/// The most characters in a [`Name`] or a [`Code`].
pub const MAX_SHORT_CHARS: usize = 128;

impl Code {
    /// `text` is our own, or made of other codes.
    pub fn clipped(text: &str) -> Self {
        Self(text.chars().take(MAX_SHORT_CHARS).collect())
    }
}

fn check_short(text: &str, what: &str) -> Result<(), Invalid> {
    if text.trim().is_empty() || text.chars().count() > MAX_SHORT_CHARS {
        Err(Invalid::new(format!("{what} is 1 to {MAX_SHORT_CHARS} characters")))
    } else if text.chars().any(steers_terminal) {
        Err(Invalid::new(format!("{what} cannot hold control characters")))
    } else {
        Ok(())
    }
}

/// Control characters, and those that reverse the direction of the text after them.
fn steers_terminal(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Shows a stranger's text on one line, with whatever could steer a terminal escaped.
pub fn printable(text: &str) -> impl fmt::Display {
    fmt::from_fn(move |f| {
        text.chars().try_for_each(|character| match steers_terminal(character) {
            true => write!(f, "{}", character.escape_default()),
            false => write!(f, "{character}"),
        })
    })
}

/// Cuts `text` to at most `max_bytes`, between characters.
pub fn clip(mut text: String, max_bytes: usize) -> String {
    text.truncate(text.floor_char_boundary(max_bytes));
    text
}

/// Reads `90s`, `10m`, `1h 30m` or a bare number of seconds, up to ten years.
pub fn parse_duration(text: &str) -> Result<Duration, Invalid> {
    const TEN_YEARS: Duration = Duration::from_hours(10 * 366 * 24);
    if text.trim().strip_suffix('M').is_some_and(|number| number.trim().parse::<u64>().is_ok()) {
        return Err(Invalid::new(format!(
            "{text:?} could be minutes or months; write m for minutes, or d for days"
        )));
    }
    let text = text.trim().to_lowercase();
    match text.parse().map(Duration::from_secs).or_else(|_| humantime::parse_duration(&text)) {
        Ok(duration) if duration <= TEN_YEARS => Ok(duration),
        Ok(_) => Err(Invalid::new(format!("{text:?} is longer than ten years"))),
        Err(_) => Err(Invalid::new(format!("{text:?} is not a length of time such as 90s, 10m or 2h"))),
    }
}

/// For a setting that people think of in minutes or days, where a bare number would mislead.
pub fn parse_with_unit(text: &str) -> Result<Duration, Invalid> {
    match text.trim().parse::<u64>() {
        Ok(number) => Err(Invalid::new(format!(
            "{number} needs a unit, as in {number}s, {number}m, {number}h or {number}d"
        ))),
        Err(_) => parse_duration(text),
    }
}

/// Shows a length of time to the second, as `4m 2s`.
pub fn show_duration(duration: Duration) -> impl fmt::Display {
    match duration.as_secs() {
        0 => humantime::format_duration(Duration::from_millis(duration.subsec_millis().into())),
        seconds => humantime::format_duration(Duration::from_secs(seconds)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_as_people_type_them() {
        for text in ["600", "10m", "10 MIN", " 10 min ", "9m 60s"] {
            assert_eq!(parse_duration(text), Ok(Duration::from_secs(600)), "{text}");
        }
        assert!(
            parse_duration("soon").is_err() && parse_duration("1M").is_err() && parse_with_unit("7").is_err()
        );
        assert!(parse_duration("18446744073709551615").is_err());
    }

    #[test]
    fn a_strangers_text_cannot_steer_a_terminal() {
        assert_eq!(printable("a\x1b[2J\n\u{202e}é").to_string(), r"a\u{1b}[2J\n\u{202e}é");
        assert!("lobby\x07".parse::<Name>().is_err());
    }

    #[test]
    fn clipping_keeps_whole_characters() {
        assert_eq!(clip("aéé".into(), 4), "aé");
    }
}
