//! The state of the outbox as a whole.

use std::collections::BTreeMap;

use beckon_proto::admin::{Backlog, Bucket, Overview};
use beckon_proto::api::{PaceReport, Refusal, Stats};
use beckon_proto::{Channel, Now};
use foldhash::HashSet;
use serde::{Deserialize, Serialize};

use super::names::name_requests;
use crate::delivery::OutboxCounts;
use crate::shard::request::{Request, Shards};
use crate::shard::responder::Responder;
use crate::shard::state::Shard;
use crate::store::Cost;

name_requests! {
    Probe => "probe",
    ReadPace => "read_pace",
    TakeStats => "take_stats",
    ReadOverview => "read_overview",
}

/// It succeeds if a message could be stored now.
#[derive(Clone, Serialize, Deserialize)]
pub struct Probe;

impl Request for Probe {
    type Reply = ();
    const NEEDS_ROOM: bool = true;

    fn serve(self, shard: &mut Shard, responder: Responder<()>, _: Now) -> rusqlite::Result<()> {
        if shard.core.is_stalled() {
            responder.respond(Err(Shard::unwritable(shard.failure().unwrap_or_default())));
            return Ok(());
        }
        shard.write(responder, |control| control.probe())
    }

    /// A relay answers for the shards that it runs, so that one relay's fault does not take all out of a load
    /// balancer.
    async fn route(self, shards: &Shards) -> Result<(), Refusal> {
        if shards.view.own_shards.is_empty() {
            return shards.ask_control(self).await;
        }
        shards.ask_each(shards.view.own_shards.iter().map(|&shard| (shard, Self)).collect()).await?;
        Ok(())
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ReadPace;

impl Request for ReadPace {
    type Reply = PaceReport;

    fn serve(self, shard: &mut Shard, responder: Responder<PaceReport>, _: Now) -> rusqlite::Result<()> {
        responder.respond(Ok(shard.core.pace()));
        Ok(())
    }

    async fn route(self, shards: &Shards) -> Result<PaceReport, Refusal> {
        Ok(shards.view.pace)
    }
}

/// XMR's statistics. The counters start again, so a lost reply takes its counts with it.
#[derive(Clone, Serialize, Deserialize)]
pub struct TakeStats;

impl Request for TakeStats {
    type Reply = Stats;

    fn serve(self, shard: &mut Shard, responder: Responder<Stats>, _: Now) -> rusqlite::Result<()> {
        responder.respond(Ok(shard.core.take_stats()));
        Ok(())
    }

    async fn route(self, shards: &Shards) -> Result<Stats, Refusal> {
        let mut all = Stats::default();
        for part in shards.ask_all(self).await? {
            all.peak_queue_size += part.peak_queue_size;
            all.current_queue_size += part.current_queue_size;
            for (name, count) in part.message_counters {
                *all.message_counters.entry(name).or_default() += count;
            }
        }
        Ok(all)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ReadOverview;

impl Request for ReadOverview {
    type Reply = Overview;

    fn serve(self, shard: &mut Shard, responder: Responder<Overview>, now: Now) -> rusqlite::Result<()> {
        let channels: Vec<Channel> = shard.core.channels_online().cloned().collect();
        let OutboxCounts { messages, paced, on_their_way, running, drain_seconds } = shard.core.backlog(now);
        let outbox = Backlog { messages, paced, on_their_way, running, drain_seconds };
        let periods = shard.activity.buckets();
        let counted_since = shard.activity.counted_since;
        shard.query(Cost::Quick, responder, move |reader| {
            let online: HashSet<&str> = channels.iter().map(Channel::as_str).collect();
            let mut offline = 0;
            reader.visit_displays(|display| {
                offline += usize::from(!online.contains(display.channel));
                Ok(())
            })?;
            Ok(Overview { now: now.wall, online: online.len(), offline, outbox, periods, counted_since })
        })
    }

    async fn route(self, shards: &Shards) -> Result<Overview, Refusal> {
        let mut all = Overview::default();
        let mut buckets = BTreeMap::new();
        for part in shards.ask_all(self).await? {
            all.now = all.now.max(part.now);
            all.counted_since = all.counted_since.max(part.counted_since);
            all.online += part.online;
            all.offline += part.offline;
            all.outbox.add(part.outbox);
            for bucket in part.periods {
                let empty = Bucket { start: bucket.start, ..Bucket::default() };
                buckets.entry(bucket.start).or_insert(empty).add(&bucket);
            }
        }
        all.periods = buckets.into_values().collect();
        Ok(all)
    }
}
