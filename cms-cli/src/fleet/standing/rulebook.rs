//! All the rules, and what they come to for each display.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use beckon_proto::api::{ChannelSlots, HeldSlot, SlotHolder, Tag};
use beckon_proto::standing::{Rule, Slot, SlotTarget, SlotValue};
use beckon_proto::{Action, Timestamp};

use crate::fleet::home::Home;
use crate::registry::{Display, DisplayId, DisplayKind, GroupIndex};

pub struct Rulebook {
    /// By slot, and then newest first.
    pub rules: Vec<Rule>,
    groups: GroupIndex,
    /// By the stamp of each rule that is being rolled out.
    admitted: HashMap<i64, HashSet<DisplayId>>,
    relay_lost_at: Option<Timestamp>,
}

/// One slot of one display: what it should hold, and what the relay has for it.
pub struct SlotView<'a> {
    pub display: &'a Display,
    pub holder: SlotHolder,
    pub wanted: SlotTarget<'a>,
    pub at_relay: &'a ChannelSlots,
    /// When the relay was last found to have lost records.
    pub relay_lost_at: Option<Timestamp>,
}

impl Rulebook {
    pub fn read(home: &Home) -> Result<Self> {
        let rules = home.registry.rules()?;
        let groups = home.registry.group_index(rules.iter().filter_map(|rule| rule.selector.as_ref()))?;
        let admitted = home.registry.admitted()?;
        Ok(Self { rules, groups, admitted, relay_lost_at: home.registry.relay_lost_at()? })
    }

    /// The rows of the displays that a rule matches. With no rule, of every display.
    pub fn rows_for(&self, home: &Home, rule: Option<&Rule>) -> Result<Vec<i64>> {
        let selector = rule.and_then(|rule| rule.selector.as_ref());
        Ok(home
            .registry
            .candidates(selector, &self.groups)?
            .into_iter()
            .map(|candidate| candidate.row)
            .collect())
    }

    /// Newest first.
    pub fn rules_of(&self, slot: &Slot) -> &[Rule] {
        let first = self.rules.partition_point(|rule| rule.slot < *slot);
        let end = self.rules.partition_point(|rule| rule.slot <= *slot);
        &self.rules[first..end]
    }

    /// The slot's rules whose selectors match the display, newest first, whether or not they reach it.
    pub fn matching(&self, slot: &Slot, display: &Display) -> Vec<&Rule> {
        self.groups.judge(display.row, display.name.as_str(), display.channel.as_str(), |facts| {
            self.rules_of(slot).iter().filter(|rule| rule.matches(&facts)).collect()
        })
    }

    pub fn winner(&self, slot: &Slot, display: &Display) -> Option<&Rule> {
        let rules = Some(self.rules_of(slot)).filter(|rules| !rules.is_empty())?;
        self.groups.judge(display.row, display.name.as_str(), display.channel.as_str(), |facts| {
            SlotTarget::of(rules, &facts, |rule| self.admits(rule, &display.subject()), 0, 0).rule
        })
    }

    fn admits(&self, rule: &Rule, subject: &[u8; 16]) -> bool {
        self.admitted.get(&rule.stamp).is_some_and(|displays| displays.contains(&DisplayId::of(subject)))
    }

    /// For each display, one for each slot that has any rule.
    pub fn slots<'a>(
        &'a self,
        home: &Home,
        displays: impl Iterator<Item = (&'a Display, &'a ChannelSlots)> + Clone,
    ) -> Result<Vec<SlotView<'a>>> {
        let stamps = home.registry.stamps_of(displays.clone().map(|(display, _)| display.row))?;
        let key = home.cms.chain.len() as i64;
        let mut views = Vec::new();
        for ((display, at_relay), stamp) in displays.zip(stamps) {
            let subject = display.subject();
            let holder = home.cms.slot_holder(display.channel.clone(), &subject);
            self.groups.judge(display.row, display.name.as_str(), display.channel.as_str(), |facts| {
                for rules in self.rules.chunk_by(|rule, next| rule.slot == next.slot) {
                    let wanted =
                        SlotTarget::of(rules, &facts, |rule| self.admits(rule, &subject), key, stamp);
                    let relay_lost_at = self.relay_lost_at;
                    views.push(SlotView { display, holder: holder.clone(), wanted, at_relay, relay_lost_at });
                }
            });
        }
        Ok(views)
    }
}

impl<'a> SlotView<'a> {
    pub fn is_agent(&self) -> bool {
        self.display.kind() == DisplayKind::Agent
    }

    pub fn held(&self) -> Option<&'a HeldSlot> {
        let is_ours = |display: Tag| display == self.holder.display;
        self.at_relay.held.iter().find(|held| is_ours(held.display) && held.slot == *self.wanted.slot)
    }

    /// The winning rule, if it gives the display something to hold.
    pub fn holding_rule(&self, now: Timestamp) -> Option<&'a Rule> {
        self.wanted.rule.filter(|rule| rule.holds_something_at(now) && self.why_unsupported().is_none())
    }

    pub fn why_unsupported(&self) -> Option<&'static str> {
        why_unsupported(&self.wanted.rule?.value, self.is_agent())
    }
}

pub fn why_unsupported(value: &SlotValue, is_agent: bool) -> Option<&'static str> {
    match value {
        _ if is_agent => None,
        SlotValue::Timetable(_) => Some("a stock player cannot keep a schedule"),
        SlotValue::Release { .. } => Some("a stock player takes its content from Xibo"),
        SlotValue::Config(_) => Some("a stock player takes its settings from Xibo"),
        SlotValue::Action(Action::CommandAction { .. }) => {
            Some("a stock player cannot say that a command is safe to repeat")
        }
        SlotValue::Action(_) | SlotValue::Empty => None,
    }
}
