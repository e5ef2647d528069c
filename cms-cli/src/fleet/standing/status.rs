//! How one slot of one display stands.

use std::collections::BTreeMap;

use beckon_proto::api::{HeldSlot, SlotMessage};
use beckon_proto::standing::{Application, Rule, Slot, SlotReport};
use beckon_proto::{Name, State, Timestamp};
use serde::{Serialize, Serializer};

use super::rulebook::SlotView;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum SlotState {
    Applied,
    /// A stock player's TCP took it.
    Sent,
    Empty,
    Applying,
    /// For a clock.
    Waiting,
    Queued,
    /// The relay does not have it.
    Unsent,
    Failed,
    Rejected,
    Unsupported,
    /// A stock player's seal has run out.
    Lapsed,
    /// The relay could not be asked, or holds something later than this home knows of.
    Unknown,
}

impl SlotState {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Applied => "applied",
            Self::Sent => "sent",
            Self::Empty => "empty",
            Self::Applying => "applying",
            Self::Waiting => "waiting",
            Self::Queued => "queued",
            Self::Unsent => "unsent",
            Self::Failed => "failed",
            Self::Rejected => "rejected",
            Self::Unsupported => "unsupported",
            Self::Lapsed => "lapsed",
            Self::Unknown => "unknown",
        }
    }

    /// Whether it moves on with nobody doing anything.
    pub fn is_under_way(self) -> bool {
        matches!(self, Self::Applying | Self::Waiting | Self::Queued)
    }

    pub fn is_problem(self) -> bool {
        !self.is_under_way() && !matches!(self, Self::Applied | Self::Sent | Self::Empty)
    }

    /// "7 applied, 1 failed".
    pub fn tally(counts: &BTreeMap<Self, usize>) -> String {
        let parts: Vec<_> =
            counts.iter().map(|(state, count)| format!("{count} {}", state.as_str())).collect();
        parts.join(", ")
    }
}

impl Serialize for SlotState {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

#[derive(Serialize)]
pub struct SlotStatus {
    pub name: Name,
    pub slot: Slot,
    pub should_hold: String,
    pub state: SlotState,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// What the agent last said that it had applied in this slot.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub has_applied: Option<String>,
    /// Whether the display may have been given what it should hold.
    #[serde(skip)]
    pub may_have_arrived: bool,
}

impl SlotStatus {
    /// For a rule that has just been made.
    pub(super) fn first(
        name: Name,
        slot: &Slot,
        should_hold: String,
        state: SlotState,
        reason: Option<String>,
    ) -> Self {
        Self {
            name,
            slot: slot.clone(),
            should_hold,
            state,
            reason,
            has_applied: None,
            may_have_arrived: false,
        }
    }
}

type Finding = (SlotState, Option<String>);

fn because(state: SlotState, reason: &str) -> Finding {
    (state, Some(reason.into()))
}

impl SlotView<'_> {
    /// `rules` are all that the fleet has.
    pub fn status(&self, rules: &[Rule], now: Timestamp) -> SlotStatus {
        let has_applied =
            self.reported().filter(|reported| reported.state == Application::Applied).map(|reported| {
                let rule = rules.iter().find(|rule| rule.stamp == reported.version.rule);
                rule.map_or_else(|| "an earlier instruction".into(), |rule| rule.value.to_string())
            });
        SlotStatus { has_applied, ..self.status_as(self.find(now), now) }
    }

    pub fn status_as(&self, (state, reason): Finding, now: Timestamp) -> SlotStatus {
        let rule = self.wanted.rule.filter(|rule| rule.holds_something_at(now));
        let (state, reason) = match self.why_unsupported() {
            Some(why) if rule.is_some() => because(SlotState::Unsupported, why),
            _ => (state, reason),
        };
        SlotStatus {
            name: self.display.name.clone(),
            slot: self.wanted.slot.clone(),
            should_hold: rule.map_or_else(|| "nothing".into(), |rule| rule.value.to_string()),
            state,
            reason,
            has_applied: None,
            may_have_arrived: state != SlotState::Queued || self.is_on_its_way(),
        }
    }

    fn is_on_its_way(&self) -> bool {
        let message = self.held().and_then(|held| held.message.as_ref());
        message.is_some_and(|message| message.state == State::Sent)
    }

    fn reported(&self) -> Option<&SlotReport> {
        self.at_relay.report.as_ref()?.slot(self.wanted.slot)
    }

    fn find(&self, now: Timestamp) -> Finding {
        let should_be_empty = self.holding_rule(now).is_none();
        let held = self.held();
        let has_lapsed =
            !should_be_empty && held.and_then(|held| held.expires).is_some_and(|expires| expires <= now);
        if has_lapsed {
            return because(SlotState::Lapsed, "its seal has run out, and could not be renewed");
        }
        if self.needs_update(now) && held.is_none_or(|held| self.wanted.version.is_news_after(held.version)) {
            return because(SlotState::Unsent, "the relay does not have it yet");
        }
        let Some(held) = held else { return (SlotState::Empty, None) };
        if held.version > self.wanted.version && held.version.rule != self.wanted.version.rule {
            return because(
                SlotState::Unknown,
                "the relay holds a later version than this home's rules give",
            );
        }
        if !self.is_agent() {
            return if should_be_empty { (SlotState::Empty, None) } else { of_stock_player(held) };
        }
        match self.reported() {
            Some(reported) if reported.version == held.version => of_report(reported),
            Some(reported) if reported.version > held.version => because(
                SlotState::Unknown,
                "the display holds a later version than this home's rules give; set it again",
            ),
            // One that holds nothing has nothing to drop.
            _ if should_be_empty && self.has_nothing_to_drop(held) => (SlotState::Empty, None),
            _ => of_agents_message(held, should_be_empty),
        }
    }

    fn has_nothing_to_drop(&self, held: &HeldSlot) -> bool {
        let is_refused = held.message.as_ref().is_some_and(|message| message.state == State::Rejected);
        let is_finished = held.message.as_ref().is_none_or(|message| message.is_final);
        self.reported().is_none() && (is_refused || (is_finished && self.at_relay.report.is_some()))
    }
}

fn of_report(reported: &SlotReport) -> Finding {
    let state = match reported.state {
        Application::Applying => SlotState::Applying,
        Application::Applied => SlotState::Applied,
        Application::Failed => SlotState::Failed,
        Application::Rejected => SlotState::Rejected,
        Application::Waiting => SlotState::Waiting,
        Application::Empty => return (SlotState::Empty, None),
    };
    (state, reported.reason.clone())
}

/// For an agent whose report does not have this version.
fn of_agents_message(held: &HeldSlot, should_be_empty: bool) -> Finding {
    let Some(SlotMessage { state, reason, .. }) = held.message.clone() else {
        return (SlotState::Queued, None);
    };
    let is_unsupported = reason.as_ref().is_some_and(|reason| reason.starts_with("unsupported"));
    match state {
        State::Received => (SlotState::Applying, None),
        State::Done if should_be_empty => (SlotState::Empty, None),
        State::Done => (SlotState::Applied, reason),
        State::Failed => (SlotState::Failed, reason),
        State::Rejected if is_unsupported => (SlotState::Unsupported, reason),
        State::Rejected => (SlotState::Rejected, reason),
        // The relay sends it again when the agent is back.
        _ => (SlotState::Queued, None),
    }
}

fn of_stock_player(held: &HeldSlot) -> Finding {
    match &held.message {
        // A message lasts as long as its seal, so one that the history has forgotten did not time out.
        None | Some(SlotMessage { state: State::Sent, is_final: true, .. }) => (SlotState::Sent, None),
        Some(message) => (SlotState::Queued, message.reason.clone()),
    }
}
