//! How urgent a message is.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Invalid;

/// Xibo's priority, 1 to 10.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "i64")]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
pub struct Qos(u8);

impl Qos {
    pub const HIGHEST: Self = Self(10);

    pub(crate) const fn known(level: u8) -> Self {
        Self(level)
    }

    pub fn level(self) -> u8 {
        self.0
    }

    /// What a Xibo CMS sends at this level, for a message whose seal hides its action.
    pub fn suggested_action(self) -> &'static str {
        match self.0 {
            1 => "collection, data update or rekey",
            2 => "purge or clearing of logs",
            3 => "webhook or alert",
            4 => "licence check",
            5 => "collection, screenshot or data update",
            8 => "command",
            10 => "change of layout or criteria",
            _ => "custom instruction",
        }
    }

    /// Urgent messages skip the pace. Xibo sends emergency alerts at 3.
    pub fn is_urgent(self) -> bool {
        matches!(self.0, 3 | 8..)
    }
}

impl TryFrom<i64> for Qos {
    type Error = Invalid;

    fn try_from(level: i64) -> Result<Self, Invalid> {
        match u8::try_from(level) {
            Ok(level @ 1..=10) => Ok(Self(level)),
            _ => Err(Invalid::new("qos is a whole number from 1 to 10")),
        }
    }
}

impl FromStr for Qos {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        text.parse::<i64>().unwrap_or(0).try_into()
    }
}
