//! The smallest parts of a selector, and what each means.

use std::fmt;
use std::time::Duration;

use wildmatch::WildMatch;

use crate::presence::Presence;
use crate::{Name, Timestamp};

pub(super) const KEYWORDS: [&str; 3] = ["and", "or", "not"];
pub(super) const PREFIXES: [&str; 6] = ["display", "name", "is", "offline-for", "release", "version"];

#[derive(Clone, Debug, PartialEq)]
pub enum Term {
    Group(Name),
    /// One display, by its whole name.
    Display(Name),
    Name(Glob),
    Agent,
    Stock,
    Online,
    Offline,
    OfflineFor(Duration),
    Release(Name),
    Version(Glob),
}

/// `*` stands for any text and `?` for one character. Letter case does not count.
#[derive(Clone, Debug, PartialEq)]
pub struct Glob(WildMatch);

impl Glob {
    pub fn new(pattern: &str) -> Self {
        Self(WildMatch::new_case_insensitive(pattern))
    }
}

/// What a selector may ask about one display.
pub struct DisplayFacts<'a> {
    /// Empty if it has none.
    pub name: &'a str,
    pub is_agent: bool,
    pub is_in: &'a dyn Fn(&Name) -> bool,
    /// Absent if the relay has not been asked. Then its time, and what it has seen of the display, if anything.
    pub presence: Option<(Timestamp, Option<&'a Presence>)>,
}

impl Term {
    /// Whether it is a mistake for it to match no display. A typo after `not` must not select the whole fleet.
    pub fn names_something(&self) -> bool {
        matches!(self, Self::Group(_) | Self::Display(_))
    }

    /// Whether it can come to match other displays while nobody edits the fleet.
    pub fn changes_by_itself(&self) -> bool {
        matches!(
            self,
            Self::Online | Self::Offline | Self::OfflineFor(_) | Self::Release(_) | Self::Version(_)
        )
    }

    /// Nothing, if only the relay could tell.
    pub fn holds_for(&self, display: &DisplayFacts<'_>) -> Option<bool> {
        let is_online = || Some(display.presence?.1.is_some_and(|seen| seen.online));
        Some(match self {
            Self::Group(group) => (display.is_in)(group),
            Self::Display(name) => name.as_str().eq_ignore_ascii_case(display.name),
            Self::Name(glob) => glob.0.matches(display.name),
            Self::Agent => display.is_agent,
            Self::Stock => !display.is_agent,
            Self::Online => is_online()?,
            Self::Offline => !is_online()?,
            Self::OfflineFor(least) => {
                let (now, seen) = display.presence?;
                seen.is_none_or(|seen| !seen.online && now.since(seen.since) >= *least)
            }
            Self::Version(glob) => {
                let agent = display.presence?.1.and_then(|seen| seen.agent.as_ref());
                agent.is_some_and(|agent| glob.0.matches(agent.version.as_str()))
            }
            Self::Release(name) => {
                let release = display.presence?.1.and_then(|seen| seen.release.as_ref());
                release.is_some_and(|release| release.eq_ignore_ascii_case(name.as_str()))
            }
        })
    }
}

pub(super) fn ends_word(character: char) -> bool {
    character.is_whitespace() || matches!(character, '(' | ')')
}

/// Quotes the text if it would otherwise be read as something else.
fn write_text(f: &mut fmt::Formatter<'_>, text: &str) -> fmt::Result {
    let lower = text.to_lowercase();
    let has_prefix = lower.split_once(':').is_some_and(|(prefix, _)| PREFIXES.contains(&prefix));
    let is_plain = !text.contains(ends_word) && !text.contains(['"', '\'']) && !KEYWORDS.contains(&&*lower);
    if is_plain && !has_prefix {
        return f.write_str(text);
    }
    write!(f, "\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
}

impl fmt::Display for Term {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (prefix, text) = match self {
            Self::Group(name) => ("", name.to_string()),
            Self::Display(name) => ("display:", name.to_string()),
            Self::Name(glob) => ("name:", glob.0.pattern()),
            Self::Agent => ("is:", "agent".into()),
            Self::Stock => ("is:", "stock".into()),
            Self::Online => ("is:", "online".into()),
            Self::Offline => ("is:", "offline".into()),
            Self::OfflineFor(least) => ("offline-for:", format!("{}ms", least.as_millis())),
            Self::Release(name) => ("release:", name.to_string()),
            Self::Version(glob) => ("version:", glob.0.pattern()),
        };
        f.write_str(prefix)?;
        write_text(f, &text)
    }
}
