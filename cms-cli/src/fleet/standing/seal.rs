//! Deciding whether a slot needs an update, and making it.

use std::time::Duration;

use anyhow::Result;
use beckon_proto::api::SlotUpdate;
use beckon_proto::keys::{SealingKey, SigningKey};
use beckon_proto::seal::beckon::{self, Recipient};
use beckon_proto::standing::{Application, MAX_KNOWN_SLOTS, Rule, SlotValue, Standing};
use beckon_proto::{Body, Code, Envelope, Instruction, Qos, SendId, Timestamp, Ttl};

use super::rulebook::SlotView;
use crate::fleet::sends::{stock_body, transport_of};

/// A stock player's seal lasts 30 days, and is renewed once it has this long left.
const RENEW_WITHIN: Duration = Duration::from_hours(15 * 24);
/// For this long, an agent is told of an `unset` even if the relay has no record that it holds anything there.
/// The relay may have been restored from a backup. Once it is known to have been, that goes for any empty slot.
const UNSET_IS_NEWS_FOR: Duration = Duration::from_hours(30 * 24);

impl SlotView<'_> {
    pub fn needs_update(&self, now: Timestamp) -> bool {
        let holds_something = self.holding_rule(now).is_some();
        match self.held() {
            Some(held) if self.wanted.version.is_news_after(held.version) => {
                let may_hold_more = self.agent_holds_something() || self.may_hold_unrecorded(now);
                holds_something || !held.is_empty || may_hold_more
            }
            Some(held) => {
                held.version <= self.wanted.version && self.renew_at(held.expires).is_some_and(|at| at <= now)
            }
            None => holds_something || self.agent_holds_something() || self.may_hold_unrecorded(now),
        }
    }

    fn agent_holds_something(&self) -> bool {
        let reported = self.at_relay.report.as_ref().and_then(|report| report.slot(self.wanted.slot));
        reported.is_some_and(|reported| reported.state != Application::Empty)
    }

    fn may_hold_unrecorded(&self, now: Timestamp) -> bool {
        // Past this, each empty slot that is sent would have the relay forget another.
        let has_room = self.held().is_some() || self.at_relay.held.len() < MAX_KNOWN_SLOTS;
        let is_recent = |at: Timestamp| self.display.added <= at && now < at + UNSET_IS_NEWS_FOR;
        let causes = [self.wanted.rule.map(Rule::made), self.relay_lost_at];
        self.is_agent() && has_room && causes.into_iter().flatten().any(is_recent)
    }

    /// For a seal that `expires` before its rule ends.
    pub fn renew_at(&self, expires: Option<Timestamp>) -> Option<Timestamp> {
        let expires = expires.filter(|_| !self.is_agent())?;
        let rule = self.wanted.rule?;
        rule.until.is_none_or(|until| expires < until).then(|| expires - RENEW_WITHIN)
    }

    pub fn update(&self, cms: &SigningKey, now: Timestamp) -> Result<SlotUpdate> {
        let rule = if self.is_agent() {
            // The agent ends it at its time, so that a home whose clock is ahead cannot.
            self.wanted.rule.filter(|rule| rule.value != SlotValue::Empty)
        } else {
            self.holding_rule(now)
        };
        let mut expires = rule.and_then(|rule| rule.until);
        let body = match rule {
            _ if self.is_agent() => Some(self.agent_body(rule, cms, now)?),
            Some(Rule { value: SlotValue::Action(action), .. }) => {
                let longest = now + Ttl::MAX.duration();
                let end = *expires.insert(expires.map_or(longest, |until| until.min(longest)));
                let ttl = Ttl::try_from(end.since(now).as_secs().max(1))?;
                Some(stock_body(&Instruction::new(action.clone(), now, ttl), self.display)?)
            }
            _ => None,
        };
        Ok(SlotUpdate {
            holder: self.holder.clone(),
            slot: self.wanted.slot.clone(),
            version: self.wanted.version,
            is_empty: rule.is_none(),
            envelope: body.map(|body| self.envelope(body, rule)),
            expires,
        })
    }

    fn agent_body(&self, rule: Option<&Rule>, cms: &SigningKey, now: Timestamp) -> Result<Body> {
        let value = rule.map_or(SlotValue::Empty, |rule| rule.value.clone());
        let needs_zone = matches!(value, SlotValue::Timetable(_)) && !self.display.zone.is_empty();
        let standing = Standing {
            slot: self.wanted.slot.clone(),
            version: self.wanted.version,
            value,
            until: rule.and_then(|rule| rule.until),
            zone: needs_zone.then(|| self.display.zone.clone()),
        };
        let recipient = Recipient {
            channel: &self.display.channel,
            key: &SealingKey::from_der(&self.display.public_key)?,
        };
        Ok(beckon::seal_standing(&standing, now, &recipient, cms, &mut rand::rng())?)
    }

    /// A rule's messages are one send, whenever each is made.
    fn envelope(&self, body: Body, rule: Option<&Rule>) -> Envelope {
        let slot = self.wanted.slot;
        let label = match rule.map(|rule| &rule.value) {
            Some(SlotValue::Action(action)) => format!("set {slot} {action}"),
            Some(SlotValue::Timetable(_)) => format!("schedule {slot}"),
            Some(SlotValue::Release { release, .. }) => format!("release assign {}", release.name),
            Some(SlotValue::Config(config)) => format!("config push {}", config.label),
            Some(SlotValue::Empty) | None => format!("unset {slot}"),
        };
        let is_of_rule = |wanted: &&Rule| rule.is_some() || wanted.value == SlotValue::Empty;
        Envelope {
            channel: self.display.channel.clone(),
            body,
            qos: self.wanted.rule.map_or(Qos::HIGHEST, |rule| rule.qos),
            transport: transport_of(self.display),
            id: None,
            ttl: Ttl::MAX,
            harmless: true,
            send: self.wanted.rule.filter(is_of_rule).map(|rule| SendId(rule.stamp.to_be_bytes())),
            label: Some(Code::clipped(&label)),
            act_at: None,
        }
    }
}
