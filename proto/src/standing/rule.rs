//! Rules, and what they come to for one display.

use serde::{Deserialize, Serialize};

use super::instruction::SlotValue;
use super::slot::{Slot, SlotVersion};
use crate::selector::{DisplayFacts, Selector};
use crate::{Qos, Timestamp};

/// A fleet's homes share it as JSON, so the names are fixed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rule {
    pub slot: Slot,
    /// Microseconds since 1970, and above that of every rule that its home knew. It also names the rule.
    pub stamp: i64,
    /// Absent for every display. It has no term that changes by itself.
    pub selector: Option<Selector>,
    pub value: SlotValue,
    pub until: Option<Timestamp>,
    pub qos: Qos,
    pub reach: Reach,
}

/// Which of the displays that a rule matches it is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reach {
    All,
    /// Those that a stage of its roll-out has admitted.
    Admitted,
    /// Its roll-out was aborted. It stays so that its slot's versions do not fall.
    None,
}

impl Rule {
    pub fn made(&self) -> Timestamp {
        Timestamp(self.stamp / 1000)
    }

    pub fn matches(&self, display: &DisplayFacts<'_>) -> bool {
        self.selector.as_ref().is_none_or(|selector| selector.matches(display) == Some(true))
    }

    /// One that has ended still hides the older rules of its slot.
    pub fn holds_something_at(&self, now: Timestamp) -> bool {
        self.value != SlotValue::Empty && self.until.is_none_or(|until| now < until)
    }
}

/// What one slot of one display should hold.
#[derive(Clone, Copy)]
pub struct SlotTarget<'a> {
    pub slot: &'a Slot,
    pub version: SlotVersion,
    /// The newest that matches, if any does.
    pub rule: Option<&'a Rule>,
}

impl<'a> SlotTarget<'a> {
    /// `rules` are all those of one slot, newest first, and at least one. `key` and `display_stamp` are as in
    /// [`SlotVersion`].
    pub fn of(
        rules: &'a [Rule],
        display: &DisplayFacts<'_>,
        is_admitted_to: impl Fn(&Rule) -> bool,
        key: i64,
        display_stamp: i64,
    ) -> Self {
        let newest = &rules[0];
        let reaches = |rule: &Rule| match rule.reach {
            Reach::All => true,
            Reach::Admitted => is_admitted_to(rule),
            Reach::None => false,
        };
        let rule = rules.iter().find(|rule| rule.matches(display) && reaches(rule));
        let version = SlotVersion {
            key,
            newest_rule: newest.stamp,
            display: display_stamp,
            rule: rule.map_or(0, |rule| rule.stamp),
        };
        Self { slot: &newest.slot, version, rule }
    }
}
