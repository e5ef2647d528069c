//! Finding where displays' conditions differ from what webhooks have been told.
//!
//! It compares states, and follows no events, so whatever still holds after a crash or a move of a shard is found.

use beckon_proto::api::{Presence, Refusal, Tag};
use beckon_proto::{Channel, Now, Timestamp};
use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};

use super::names::name_requests;
use crate::config::WebhookEvent;
use crate::shard::request::{Request, Shards};
use crate::shard::responder::Responder;
use crate::shard::state::Shard;
use crate::shard::watch::Watch;
use crate::store::webhooks::{Condition, OccurrenceChange};
use crate::store::{Cost, ListedDisplay, Reader, damage};

name_requests! {
    FindChanges => "find_condition_changes",
    RecordChanges => "record_condition_changes",
}

#[derive(Clone, Serialize, Deserialize)]
pub struct FindChanges(pub Vec<Watch>);

impl FindChanges {
    /// From one shard at a time, so that no commit takes long.
    pub const MAX: usize = 2000;
}

impl Request for FindChanges {
    type Reply = Vec<(Channel, OccurrenceChange)>;

    fn serve(self, shard: &mut Shard, responder: Responder<Self::Reply>, now: Now) -> rusqlite::Result<()> {
        let channels: Vec<Channel> = shard.core.channels_online().cloned().collect();
        let mut unwell = HashMap::default();
        for (_, channel, facts) in shard.core.agents() {
            if facts.fault.is_some() || facts.health.as_ref().is_none_or(|health| !health.has_disk_to_spare())
            {
                unwell.extend(
                    shard.core.connection_of(channel).map(|presence| (channel.as_str().to_owned(), presence)),
                );
            }
        }
        let started = shard.activity.counted_since;
        shard.query(Cost::Scan, responder, move |reader| {
            let online = channels.iter().map(Channel::as_str).collect();
            let scan = Scan {
                reader,
                watches: &self.0,
                online,
                unwell,
                started,
                now: now.wall,
                changes: Vec::new(),
            };
            scan.run()
        })
    }

    async fn route(self, shards: &Shards) -> Result<Self::Reply, Refusal> {
        Ok(shards.ask_all(self).await?.into_iter().flatten().collect())
    }
}

/// The conditions of one display that are on record, each with its webhook.
type Reported = Vec<(Tag, Condition)>;

struct Scan<'a> {
    reader: Reader<'a>,
    watches: &'a [Watch],
    online: HashSet<&'a str>,
    /// The connected agents that are not known to be well.
    unwell: HashMap<String, Presence>,
    /// A display cannot be blamed for the time before the shard began to run.
    started: Timestamp,
    now: Timestamp,
    changes: Vec<(Channel, OccurrenceChange)>,
}

impl Scan<'_> {
    fn run(mut self) -> rusqlite::Result<Vec<(Channel, OccurrenceChange)>> {
        let mut reported = HashMap::<String, Reported>::default();
        for (channel, webhook, condition) in self.reader.conditions()? {
            reported.entry(channel).or_default().push((webhook, condition));
        }
        self.reader.visit_displays(|display| {
            let reported = reported.remove(display.channel).unwrap_or_default();
            if self.changes.len() >= FindChanges::MAX {
                Ok(())
            } else if self.online.contains(display.channel) {
                self.look_at_online(display.channel, &reported)
            } else {
                self.look_at_offline(display, &reported)
            }
        })?;
        // These displays have left their fleet.
        for (channel, conditions) in reported.into_iter().take(FindChanges::MAX) {
            for (webhook, condition) in conditions {
                self.end(&channel, webhook, condition, None)?;
            }
        }
        Ok(self.changes)
    }

    fn look_at_offline(&mut self, display: ListedDisplay<'_>, reported: &Reported) -> rusqlite::Result<()> {
        for watch in self.watches {
            // A webhook for problems needs it too, to keep quiet about messages that expire for the display.
            let wants_it = watch.events.iter().any(|event| *event != WebhookEvent::Outcome);
            if !wants_it || reported.contains(&(watch.webhook, Condition::Offline)) {
                continue;
            }
            let Some(last) = display.last_presence(self.reader)? else { return Ok(()) };
            if self.now.since(last.since.max(self.started)) >= watch.offline_after {
                self.begin(display.channel, watch, Condition::Offline, last.since, last.last_end)?;
            }
        }
        Ok(())
    }

    fn look_at_online(&mut self, channel: &str, reported: &Reported) -> rusqlite::Result<()> {
        let facts = self.unwell.get(channel).and_then(|presence| presence.agent.as_ref());
        let health = facts.and_then(|facts| facts.health.as_ref());
        let is_disk_well = facts.is_none() || health.is_some_and(|health| health.has_disk_to_spare());
        let disk_problem = health.and_then(|health| health.disk_problem());
        let fault = facts.and_then(|facts| facts.fault.clone());

        for &(webhook, condition) in reported {
            match condition {
                Condition::Offline => {
                    let since = self.reader.online_since(&channel.parse().map_err(damage)?)?;
                    self.end(channel, webhook, condition, since.or(Some(self.now)))?;
                }
                Condition::DiskFull if is_disk_well => self.end(channel, webhook, condition, None)?,
                Condition::Fault if fault.is_none() => self.end(channel, webhook, condition, None)?,
                Condition::DiskFull | Condition::Fault => {}
            }
        }
        for watch in self.watches.iter().filter(|watch| watch.events.contains(&WebhookEvent::Problem)) {
            for (condition, reason) in [(Condition::DiskFull, &disk_problem), (Condition::Fault, &fault)] {
                if reason.is_some() && !reported.contains(&(watch.webhook, condition)) {
                    self.begin(channel, watch, condition, self.now, reason.clone())?;
                }
            }
        }
        Ok(())
    }

    fn begin(
        &mut self,
        channel: &str,
        watch: &Watch,
        condition: Condition,
        since: Timestamp,
        reason: Option<String>,
    ) -> rusqlite::Result<()> {
        let known = self.unwell.get(channel).cloned();
        let display = self.reader.summary_of(channel.parse().map_err(damage)?, known)?;
        if watch.covers(&display, self.now) {
            let webhook = watch.webhook.0;
            let change = OccurrenceChange::Begin {
                channel: channel.into(),
                webhook,
                condition,
                since: since.0,
                reason,
            };
            self.changes.push((display.channel, change));
        }
        Ok(())
    }

    fn end(
        &mut self,
        channel: &str,
        webhook: Tag,
        condition: Condition,
        online_at: Option<Timestamp>,
    ) -> rusqlite::Result<()> {
        let online_at = online_at.map(|at| at.0);
        let change =
            OccurrenceChange::End { channel: channel.into(), webhook: webhook.0, condition, online_at };
        self.changes.push((channel.parse().map_err(damage)?, change));
        Ok(())
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct RecordChanges(pub Vec<(Channel, OccurrenceChange)>);

impl Request for RecordChanges {
    type Reply = ();

    fn serve(self, shard: &mut Shard, responder: Responder<()>, _: Now) -> rusqlite::Result<()> {
        let changes: Vec<_> = self.0.into_iter().map(|(_, change)| change).collect();
        shard.write(responder, move |control| control.change_occurrences(&changes))
    }

    async fn route(self, shards: &Shards) -> Result<(), Refusal> {
        shards.ask_by_channel(self.0, |(channel, _)| channel, Self).await?;
        Ok(())
    }
}
