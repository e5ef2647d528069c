//! The sender's rules, and the updates that it makes of them for each display's slots.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use beckon_proto::api::{SlotHolder, SlotUpdate, Tag};
use beckon_proto::seal::beckon::{self, Recipient};
use beckon_proto::selector::DisplayFacts;
use beckon_proto::standing::{Reach, Rule, Slot, SlotTarget, SlotValue, SlotVersion, Standing};
use beckon_proto::{Action, Body, Envelope, MessageId, Name, Qos, SendId, Timestamp, Ttl};
use beckon_relay::shard::requests::{SetSlots, Submit};
use rand::RngExt;
use rand::seq::IndexedRandom;

use super::Sabotage;
use super::cms::CMS_KEY;
use super::world::{DISPLAYS, STORM, World};

const SLOTS: [&str; 3] = ["alarm", "menu", "price"];
const GROUPS: [&str; 2] = ["north", "shops"];
const SELECTORS: [&str; 6] =
    ["north", "shops", "not north", "north or shops", "shops or is:agent", "is:stock and not shops"];
const CHANGES: usize = 7;

/// One version of one display's slot.
pub struct Update {
    pub display: usize,
    pub request: SlotUpdate,
    /// Absent if it empties the slot.
    pub action: Option<Action>,
    pub confirmed_at: Option<Duration>,
}

#[derive(Default)]
struct Membership {
    groups: BTreeSet<&'static str>,
    stamp: i64,
}

#[derive(Default)]
pub struct Rulebook {
    /// Newest first.
    rules: BTreeMap<Slot, Vec<Rule>>,
    memberships: [Membership; DISPLAYS],
    last_stamp: i64,
    /// Oldest first.
    pub updates: Vec<Update>,
    /// The ids under which an eavesdropper has sent updates again.
    pub replays: Vec<MessageId>,
}

/// What one slot of one display should hold at present.
pub struct Wanted {
    pub slot: Slot,
    pub version: SlotVersion,
    /// The newest that matches, unless it is an `unset` or has ended.
    pub rule: Option<Rule>,
}

impl Wanted {
    pub fn action(&self) -> Option<&Action> {
        self.rule.as_ref()?.value.actions().pop()
    }
}

impl Rulebook {
    fn next_stamp(&mut self, now: Timestamp) -> i64 {
        self.last_stamp = (self.last_stamp + 1).max(now.0 * 1000);
        self.last_stamp
    }

    fn latest(&self, display: usize, slot: &Slot) -> Option<&Update> {
        self.updates.iter().rfind(|update| update.display == display && update.request.slot == *slot)
    }

    /// Whether the relay may lack it, and no later one has taken its place.
    fn is_owed(&self, update: &Update) -> bool {
        let latest = self.latest(update.display, &update.request.slot).unwrap();
        update.confirmed_at.is_none() && latest.request.version == update.request.version
    }

    /// The index of the update that this is the body of.
    pub fn find(&self, body: &Body) -> Option<usize> {
        let has_body = |envelope: &Envelope| envelope.body == *body;
        self.updates.iter().position(|update| update.request.envelope.as_ref().is_some_and(has_body))
    }
}

impl World {
    /// All come during the faults, since a later one would mend what the faults had broken.
    pub fn plan_rules(&mut self) {
        for membership in &mut self.rulebook.memberships {
            membership.groups = GROUPS.into_iter().filter(|_| self.rng.random()).collect();
        }
        let mut time = Duration::ZERO;
        for _ in 0..CHANGES {
            // Some come so close together that one version is still on its way when the next is made.
            time = if self.rng.random_bool(0.3) {
                time + Duration::from_millis(self.rng.random_range(0..500))
            } else {
                STORM.mul_f64(self.rng.random())
            };
            self.at(time, Self::change_fleet);
        }
    }

    fn change_fleet(&mut self) {
        let stamp = self.rulebook.next_stamp(self.true_time());
        if self.rng.random_bool(0.2) {
            self.regroup(stamp);
        } else {
            self.add_rule(stamp);
        }
        for display in 0..DISPLAYS {
            for wanted in self.wanted(display) {
                self.reconcile(display, &wanted);
            }
        }
        self.submit_updates();
    }

    fn regroup(&mut self, stamp: i64) {
        let group = GROUPS.choose(&mut self.rng).unwrap();
        let membership = &mut self.rulebook.memberships[self.rng.random_range(0..DISPLAYS)];
        if !membership.groups.remove(group) {
            membership.groups.insert(group);
        }
        membership.stamp = stamp;
    }

    fn add_rule(&mut self, stamp: i64) {
        // The first slot is the busiest, so that its versions often meet.
        let name = if self.rng.random() { SLOTS[0] } else { *SLOTS.choose(&mut self.rng).unwrap() };
        let slot: Slot = name.parse().unwrap();
        let selector = SELECTORS.choose(&mut self.rng).filter(|_| self.rng.random_bool(0.7));
        let mut rule = Rule {
            slot: slot.clone(),
            stamp,
            selector: selector.map(|text| text.parse().unwrap()),
            value: SlotValue::Empty,
            until: None,
            reach: Reach::All,
            qos: if self.rng.random_bool(0.7) { Qos::HIGHEST } else { 2.try_into().unwrap() },
        };
        if self.rng.random_bool(0.8) {
            // Each rule has an action of its own, so what a display runs tells which rule it has.
            let trigger_code = stamp.to_string().parse().unwrap();
            rule.value = SlotValue::Action(Action::TriggerWebhook { trigger_code });
            if self.rng.random_bool(0.15) {
                rule.until = Some(self.true_time() + Duration::from_secs(self.rng.random_range(1..120)));
            }
        }
        self.rulebook.rules.entry(slot).or_default().insert(0, rule);
    }

    /// One for each slot that has any rule.
    pub fn wanted(&self, display: usize) -> Vec<Wanted> {
        let membership = &self.rulebook.memberships[display];
        let facts = DisplayFacts {
            name: "",
            is_agent: self.displays[display].agent.is_some(),
            is_in: &|group: &Name| membership.groups.contains(group.as_str()),
            presence: None,
        };
        let mut wanted = Vec::new();
        for rules in self.rulebook.rules.values() {
            let SlotTarget { slot, version, rule } =
                SlotTarget::of(rules, &facts, |_| false, 0, membership.stamp);
            let rule = rule.filter(|rule| rule.holds_something_at(self.true_time()));
            wanted.push(Wanted { slot: slot.clone(), version, rule: rule.cloned() });
        }
        wanted
    }

    fn reconcile(&mut self, display: usize, wanted: &Wanted) {
        let rule = wanted.rule.as_ref();
        let is_needed = match self.rulebook.latest(display, &wanted.slot) {
            Some(Update { request: last, .. }) => {
                wanted.version.is_news_after(last.version) && (rule.is_some() || !last.is_empty)
            }
            None => rule.is_some(),
        };
        if !is_needed {
            return;
        }
        let body = self.standing_body(display, wanted);
        let to = &self.displays[display];
        let envelope = body.map(|body| Envelope {
            channel: to.channel.clone(),
            body,
            qos: rule.map_or(Qos::HIGHEST, |rule| rule.qos),
            transport: to.transport,
            id: None,
            ttl: Ttl::MAX,
            harmless: true,
            send: rule.map(|rule| SendId(rule.stamp.to_be_bytes())),
            label: None,
            act_at: None,
        });
        let request = SlotUpdate {
            holder: SlotHolder { channel: to.channel.clone(), display: Tag([display as u8; 16]) },
            slot: wanted.slot.clone(),
            version: wanted.version,
            is_empty: rule.is_none(),
            envelope,
            expires: rule.and_then(|rule| rule.until),
        };
        let index = self.rulebook.updates.len();
        let action = wanted.action().cloned();
        self.rulebook.updates.push(Update { display, request, action, confirmed_at: None });
        if self.strikes("late update", 0.2) {
            self.after(0..100_000, move |world| world.set_slots(vec![index]));
        }
    }

    /// A stock player is not told that its slot is empty.
    fn standing_body(&mut self, display: usize, wanted: &Wanted) -> Option<Body> {
        let rule = wanted.rule.as_ref();
        let now = self.true_time();
        let to = &self.displays[display];
        let Some(agent) = &to.agent else {
            let message = format!("update {}", self.rulebook.updates.len());
            return rule.map(|_| Body { key: String::new(), message });
        };
        let standing = Standing {
            slot: wanted.slot.clone(),
            version: wanted.version,
            value: rule.map_or(SlotValue::Empty, |rule| rule.value.clone()),
            until: rule.and_then(|rule| rule.until),
            zone: None,
        };
        let recipient = Recipient { channel: &to.channel, key: &agent.sealing_key() };
        Some(beckon::seal_standing(&standing, now, &recipient, &CMS_KEY, &mut self.rng).unwrap())
    }

    /// Submits each slot's latest update until it hears a yes.
    fn submit_updates(&mut self) {
        let updates = &self.rulebook.updates;
        let owed: Vec<_> =
            (0..updates.len()).filter(|&index| self.rulebook.is_owed(&updates[index])).collect();
        if !owed.is_empty() {
            self.set_slots(owed);
            self.after(1000..9000, Self::submit_updates);
        }
    }

    fn set_slots(&mut self, indexes: Vec<usize>) {
        let requests = indexes.iter().map(|&index| self.rulebook.updates[index].request.clone());
        self.ask_relay(SetSlots(requests.collect()), move |world| {
            if !world.strikes("lost reply", 0.05) {
                for index in indexes {
                    world.rulebook.updates[index].confirmed_at.get_or_insert(world.now);
                }
            }
        });
    }

    /// An eavesdropper sends again what an agent has just had. As a plain message, the relay lets it through.
    pub fn replay_update(&mut self, display: usize, slot: &Slot, version: SlotVersion) {
        let is_it = |update: &&Update| {
            update.display == display && update.request.slot == *slot && update.request.version == version
        };
        let update = self.rulebook.updates.iter().find(is_it).unwrap();
        let id = MessageId(self.rng.random());
        let envelope = Envelope { id: Some(id), ..update.request.envelope.clone().unwrap() };
        self.rulebook.replays.push(id);
        self.after(0..200_000, move |world| {
            if world.sabotage == Some(Sabotage::ForgetVersions) {
                drop(world.agent(display).disk().execute_batch("DELETE FROM slots"));
            }
            world.ask_relay(Submit { envelopes: vec![envelope], whole: true }, |_| {});
        });
    }
}
