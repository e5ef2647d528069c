//! All the rules, and what they come to for each display.

use anyhow::Result;
use beckon_proto::api::{ChannelSlots, HeldSlot, SlotHolder, Tag};
use beckon_proto::standing::{Assignment, Rule, SlotValue};
use beckon_proto::{Action, Timestamp};

use crate::fleet::home::Home;
use crate::registry::{Display, DisplayKind, GroupIndex};

pub struct Rulebook {
    /// By slot, and then newest first.
    pub rules: Vec<Rule>,
    groups: GroupIndex,
    relay_lost_at: Option<Timestamp>,
}

/// One slot of one display: what it should hold, and what the relay has for it.
pub struct SlotView<'a> {
    pub display: &'a Display,
    pub holder: SlotHolder,
    pub wanted: Assignment<'a>,
    pub at_relay: &'a ChannelSlots,
    /// When the relay was last found to have lost records.
    pub relay_lost_at: Option<Timestamp>,
}

impl Rulebook {
    pub fn read(home: &Home) -> Result<Self> {
        let rules = home.registry.rules()?;
        let groups = home.registry.group_index(rules.iter().filter_map(|rule| rule.selector.as_ref()))?;
        Ok(Self { rules, groups, relay_lost_at: home.registry.relay_lost_at()? })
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
            let holder = home.cms.slot_holder(display.channel.clone(), &display.subject());
            self.groups.judge(display.row, display.name.as_str(), display.channel.as_str(), |facts| {
                for rules in self.rules.chunk_by(|rule, next| rule.slot == next.slot) {
                    let wanted = Assignment::of(rules, &facts, key, stamp);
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
        match &self.wanted.rule?.value {
            _ if self.is_agent() => None,
            SlotValue::Timetable(_) => Some("a stock player cannot keep a schedule"),
            SlotValue::Action(Action::CommandAction { .. }) => {
                Some("a stock player cannot say that a command is safe to repeat")
            }
            _ => None,
        }
    }
}
