//! A slot's name, and the versions of what it holds.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Invalid;

/// The most slots that hold something at once, in a fleet and so on a display.
pub const MAX_HELD_SLOTS: usize = 32;
/// The most that are remembered for one display, empty ones included.
pub const MAX_KNOWN_SLOTS: usize = 48;
const MAX_CHARS: usize = 40;

/// In lower case, however it was typed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Slot(String);

impl Slot {
    /// Where a display's assignment is.
    pub fn content() -> Self {
        Self("content".into())
    }

    /// Where its pushed configuration is.
    pub fn config() -> Self {
        Self("config".into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Slot {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let name = text.trim().to_ascii_lowercase();
        let is_allowed = |letter: char| letter.is_ascii_alphanumeric() || matches!(letter, '-' | '_' | '.');
        if name.is_empty() || name.len() > MAX_CHARS || !name.chars().all(is_allowed) {
            return Err(Invalid::new(format!(
                "a slot's name is 1 to {MAX_CHARS} of the letters a to z, digits, hyphens, underscores and dots"
            )));
        }
        Ok(Self(name))
    }
}

impl TryFrom<String> for Slot {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Self, Invalid> {
        text.parse()
    }
}

impl fmt::Display for Slot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// It is compared field by field, in this order. Each field only rises as a home learns more, and none comes
/// from the relay. So homes that know the same give the same version, and one that is behind gives a lower one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "[i64; 4]", into = "[i64; 4]")]
pub struct SlotVersion {
    /// How many times the CMS's key has been replaced.
    pub key: i64,
    /// The stamp of the slot's newest rule, whichever displays that is for.
    pub newest_rule: i64,
    /// The stamp of the last change to the display.
    pub display: i64,
    /// The stamp of the rule that wins for the display, or 0.
    pub rule: i64,
}

impl SlotVersion {
    /// Unlike whole versions, these can be compared between slots.
    pub fn latest_stamp(self) -> i64 {
        self.newest_rule.max(self.display)
    }

    /// Whether a display that holds `held` is to be sent this. A rule for other displays is no reason.
    pub fn is_news_after(self, held: Self) -> bool {
        self > held && Self { newest_rule: held.newest_rule, ..self } != held
    }
}

impl From<[i64; 4]> for SlotVersion {
    fn from([key, newest_rule, display, rule]: [i64; 4]) -> Self {
        Self { key, newest_rule, display, rule }
    }
}

impl From<SlotVersion> for [i64; 4] {
    fn from(version: SlotVersion) -> Self {
        [version.key, version.newest_rule, version.display, version.rule]
    }
}
