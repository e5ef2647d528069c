//! Reading the occurrences that wait in each shard, as each webhook is to hear them.

use std::net::IpAddr;

use beckon_proto::admin::DisplaySummary;
use beckon_proto::api::{Presence, Refusal, Tag};
use beckon_proto::{Channel, MessageId, Now, SendId, State, Timestamp};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::names::name_requests;
use crate::config::WebhookEvent;
use crate::shard::layout::ShardId;
use crate::shard::request::{Request, Shards};
use crate::shard::responder::Responder;
use crate::shard::state::Shard;
use crate::shard::watch::Watch;
use crate::store::webhooks::{Condition, OccurrenceChange, OccurrenceKind, OutcomeScope, StoredOccurrence};
use crate::store::{Cost, Reader};

name_requests! {
    SetOutcomeScope => "set_outcome_scope",
    ReadOccurrences => "read_occurrences",
    ForgetOccurrences => "forget_occurrences",
}

/// A shard that has this scope already writes nothing.
#[derive(Clone, Serialize, Deserialize)]
pub struct SetOutcomeScope(pub OutcomeScope);

impl Request for SetOutcomeScope {
    type Reply = ();

    fn serve(self, shard: &mut Shard, responder: Responder<()>, _: Now) -> rusqlite::Result<()> {
        match Shard::or_refuse(shard.reader().outcome_scope())? {
            Ok(scope) if scope != self.0 => {
                shard.write(responder, move |control| {
                    control.change_occurrences(&[OccurrenceChange::SetScope(self.0)])
                })?;
            }
            read => responder.respond(read.map(drop)),
        }
        Ok(())
    }

    async fn route(self, shards: &Shards) -> Result<(), Refusal> {
        shards.ask_all(self).await.map(drop)
    }
}

/// One item of a webhook's message. Its fields are part of the documented payload.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct OccurrenceItem {
    /// It stands for the channel, which is a stock player's secret.
    pub id: String,
    pub name: Option<String>,
    pub groups: Vec<String>,
    pub address: Option<IpAddr>,
    pub at: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offline_seconds: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<State>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instruction: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub send: Option<SendId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message_id: Option<MessageId>,
}

#[derive(Serialize, Deserialize)]
pub struct Occurrence {
    pub webhook: Tag,
    pub event: WebhookEvent,
    pub item: OccurrenceItem,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Occurrences {
    /// Each display's are in order.
    pub occurrences: Vec<Occurrence>,
    /// For each shard, the last that was read.
    pub through: Vec<i64>,
    pub has_more: bool,
    /// How many were dropped before they could be read.
    pub lost: i64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ReadOccurrences {
    pub watches: Vec<Watch>,
    /// For each shard. It is empty until the first are gathered.
    pub after: Vec<i64>,
    pub limit: u32,
}

impl Request for ReadOccurrences {
    type Reply = Occurrences;

    fn serve(self, shard: &mut Shard, responder: Responder<Occurrences>, now: Now) -> rusqlite::Result<()> {
        let after = self.after.first().copied().unwrap_or(0);
        let Some((responder, stored)) =
            responder.unless_refused(Shard::or_refuse(shard.reader().occurrences(after, self.limit))?)
        else {
            return Ok(());
        };
        let connection = |occurrence: &StoredOccurrence| {
            Some((occurrence.channel.clone(), shard.core.connection_of(&occurrence.channel)?))
        };
        let online: HashMap<Channel, Presence> = stored.iter().filter_map(connection).collect();
        shard.query(Cost::Quick, responder, move |reader| {
            let mut occurrences = Vec::new();
            for occurrence in &stored {
                let display = reader
                    .summary_of(occurrence.channel.clone(), online.get(&occurrence.channel).cloned())?;
                let item = describe(reader, occurrence, &display)?;
                for watch in &self.watches {
                    for event in events_for(reader, watch, occurrence, &display, now.wall)? {
                        occurrences.push(Occurrence { webhook: watch.webhook, event, item: item.clone() });
                    }
                }
            }
            Ok(Occurrences {
                occurrences,
                through: vec![stored.last().map_or(after, |last| last.number)],
                has_more: stored.len() == self.limit as usize,
                lost: stored.first().filter(|_| after > 0).map_or(0, |first| first.number - after - 1),
            })
        })
    }

    async fn route(self, shards: &Shards) -> Result<Occurrences, Refusal> {
        // Twice a shard's share, since an outage does not fall evenly on the shards.
        let limit = self.limit.min(2 * self.limit.div_ceil(shards.layout().0.into()));
        let for_shard = |shard: ShardId| {
            let after = Vec::from_iter(self.after.get(usize::from(shard)).copied());
            (shard, Self { watches: self.watches.clone(), after, limit })
        };
        let mut all = Occurrences::default();
        for part in shards.ask_each(shards.layout().channel_shards().map(for_shard).collect()).await? {
            all.occurrences.extend(part.occurrences);
            all.through.extend(part.through);
            all.has_more |= part.has_more;
            all.lost += part.lost;
        }
        Ok(all)
    }
}

fn events_for(
    reader: Reader<'_>,
    watch: &Watch,
    occurrence: &StoredOccurrence,
    display: &DisplaySummary,
    now: Timestamp,
) -> rusqlite::Result<Vec<WebhookEvent>> {
    let mut events = match occurrence.kind {
        OccurrenceKind::Began { webhook, .. } | OccurrenceKind::Online { webhook, .. }
            if webhook != watch.webhook =>
        {
            Vec::new()
        }
        OccurrenceKind::Began { condition: Condition::Offline, .. } => vec![WebhookEvent::Offline],
        OccurrenceKind::Began { .. } => vec![WebhookEvent::Problem],
        OccurrenceKind::Online { .. } => vec![WebhookEvent::Online],
        OccurrenceKind::Outcome { .. } if !watch.covers(display, now) => Vec::new(),
        OccurrenceKind::Outcome { state, .. } => {
            // That messages expire is no news of a display that is known to be offline.
            let is_expected =
                state == State::Expired && reader.is_reported_offline(&occurrence.channel, watch.webhook)?;
            let problem = (state.is_problem() && !is_expected).then_some(WebhookEvent::Problem);
            problem.into_iter().chain([WebhookEvent::Outcome]).collect()
        }
    };
    events.retain(|event| watch.events.contains(event));
    Ok(events)
}

fn describe(
    reader: Reader<'_>,
    occurrence: &StoredOccurrence,
    display: &DisplaySummary,
) -> rusqlite::Result<OccurrenceItem> {
    let mut item = OccurrenceItem {
        id: hex::encode(&Sha256::digest(display.channel.as_str())[..8]),
        name: display.name.clone(),
        groups: display.groups.clone(),
        address: display.presence.as_ref().map(|presence| presence.address.ip()),
        at: occurrence.at.to_string(),
        reason: occurrence.reason.clone(),
        ..OccurrenceItem::default()
    };
    match occurrence.kind {
        OccurrenceKind::Began { .. } => {}
        OccurrenceKind::Online { offline_since, .. } => {
            item.offline_seconds = Some(occurrence.at.since(offline_since).as_secs())
        }
        OccurrenceKind::Outcome { message, state } => {
            (item.send, item.instruction) = reader.send_of(message)?;
            item.state = Some(state);
            item.message_id = Some(message);
        }
    }
    Ok(item)
}

/// For each shard, the last that has been gathered.
#[derive(Clone, Serialize, Deserialize)]
pub struct ForgetOccurrences(pub Vec<i64>);

impl Request for ForgetOccurrences {
    type Reply = ();

    fn serve(self, shard: &mut Shard, responder: Responder<()>, _: Now) -> rusqlite::Result<()> {
        let through = self.0.first().copied().unwrap_or(0);
        shard.write(responder, move |control| {
            control.change_occurrences(&[OccurrenceChange::Forget { through }])
        })
    }

    async fn route(self, shards: &Shards) -> Result<(), Refusal> {
        let each = shards.layout().channel_shards().zip(self.0).filter(|&(_, through)| through > 0);
        shards.ask_each(each.map(|(shard, through)| (shard, Self(vec![through]))).collect()).await.map(drop)
    }
}
