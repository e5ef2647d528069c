//! Accepting envelopes.

use std::time::Duration;

use beckon_proto::api::{Refusal, RefusalKind, RefusedItem};
use beckon_proto::{Code, Envelope, MessageId, Now, SendId};
use beckon_sys::lock;
use foldhash::HashMap;
use futures_util::future::{BoxFuture, join_all};
use rand::RngExt;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout};

use super::names::name_requests;
use crate::delivery::{Arrival, Event, Submission};
use crate::shard::bursts::BurstKind;
use crate::shard::request::{Request, Shards, in_doubt};
use crate::shard::responder::Responder;
use crate::shard::state::Shard;

name_requests! {
    Submit => "submit",
    JoinBurst => "join_burst",
    AnnounceSends => "announce_sends",
}

/// How long the control shard's id for a burst is used without asking again.
const BURST_LEASE: Duration = Duration::from_millis(500);
/// An event is not worth holding up a message for longer.
const ANNOUNCE_LIMIT: Duration = Duration::from_millis(250);
const MAX_ANNOUNCED: usize = 1024;
/// On its way to the log an envelope is copied several times, so a large batch goes this much at a time.
const SLICE_BYTES: usize = 2 << 20;
const ENVELOPE_BYTES: usize = 200;

/// Every envelope is on disk but those that the reply names.
#[derive(Clone, Serialize, Deserialize)]
pub struct Submit {
    pub envelopes: Vec<Envelope>,
    /// Refuse the request if one envelope is refused.
    pub whole: bool,
}

impl Request for Submit {
    type Reply = Vec<RefusedItem>;
    const NEEDS_ROOM: bool = true;
    const CHANGES_DELIVERY: bool = true;

    fn serve(self, shard: &mut Shard, responder: Responder<Self::Reply>, now: Now) -> rusqlite::Result<()> {
        let ids = self.envelopes.iter().map(|envelope| (envelope.id, &envelope.channel));
        let found = shard.reader().id_statuses(ids, shard.config.retention.ids);
        let Some((responder, id_statuses)) = responder.unless_refused(Shard::or_refuse(found)?) else {
            return Ok(());
        };
        let mut rng = rand::rng();
        let mut act_times = HashMap::default();
        let mut arrivals = Vec::with_capacity(self.envelopes.len());
        for (mut envelope, id_status) in self.envelopes.into_iter().zip(id_statuses) {
            if envelope.send.is_none() {
                envelope.send = Some(shard.bursts.join(&BurstKind::of(&envelope), now.uptime));
            }
            act_times.extend(envelope.send.zip(envelope.act_at));
            arrivals.push(Arrival { envelope, salt: rng.random(), id_status });
        }
        for (send, act_at) in act_times {
            // It goes into the same commit as the messages, whose answer covers it.
            let (unheeded, _) = Responder::new();
            shard.write(unheeded, move |control| control.set_act_time(send, act_at).map(Ok))?;
        }
        let ticket = shard.ticket_for(responder);
        shard.core.handle(Event::Submitted(Submission { ticket, arrivals, whole: self.whole }), now);
        Ok(())
    }

    async fn route(mut self, shards: &Shards) -> Result<Self::Reply, Refusal> {
        for envelope in &mut self.envelopes {
            // An id makes it safe to try again, which a Xibo CMS never does itself.
            envelope.id.get_or_insert_with(|| MessageId(rand::random()));
            if envelope.send.is_none() {
                envelope.send = Some(JoinBurst(BurstKind::of(envelope)).route(shards).await?);
            }
        }
        let announcing = announce_sends(self.envelopes.iter(), shards);
        let ((), outcome) = tokio::join!(announcing, store(self.envelopes, shards));
        outcome.into_reply(self.whole)
    }
}

/// What has come of a batch in a cluster, where one shard may store its part and another not.
#[derive(Default)]
struct BatchOutcome {
    refused: Vec<RefusedItem>,
    failures: Vec<Refusal>,
    is_any_stored: bool,
}

async fn store(envelopes: Vec<Envelope>, shards: &Shards) -> BatchOutcome {
    let mut outcome = BatchOutcome::default();
    let mut rest = envelopes.into_iter();
    let mut offset = 0;
    while rest.len() > 0 && outcome.failures.is_empty() {
        let count = slice_length(rest.as_slice());
        let slice = rest.by_ref().take(count).collect();
        let storing = shards.divide(slice, |envelope| &envelope.channel).into_iter().map(|part| async move {
            (part.indexes, shards.ask(part.shard, Submit { envelopes: part.items, whole: false }).await)
        });
        for (indexes, reply) in join_all(storing).await {
            outcome.add(reply, &indexes, offset);
        }
        offset += count;
    }
    outcome
}

/// How many of the first envelopes go together.
fn slice_length(envelopes: &[Envelope]) -> usize {
    let mut bytes = 0;
    for (index, envelope) in envelopes.iter().enumerate() {
        bytes += ENVELOPE_BYTES + envelope.body.size();
        if bytes > SLICE_BYTES {
            return index + 1;
        }
    }
    envelopes.len()
}

impl BatchOutcome {
    /// `indexes` are those of one shard's envelopes, in the slice that begins at `offset`.
    fn add(&mut self, reply: Result<Vec<RefusedItem>, Refusal>, indexes: &[usize], offset: usize) {
        match reply {
            Ok(refused) => {
                self.is_any_stored |= refused.len() < indexes.len();
                for item in refused {
                    self.refused.push(RefusedItem { index: offset + indexes[item.index], ..item });
                }
            }
            Err(refusal) => self.failures.push(refusal),
        }
    }

    fn into_reply(mut self, whole: bool) -> Result<Vec<RefusedItem>, Refusal> {
        self.refused.sort_unstable_by_key(|item| item.index);
        if whole && let Some(item) = self.refused.first() {
            self.failures.push(Refusal::new(item.kind, &item.reason).of_item(item.index));
        }
        match self.failures.into_iter().max_by_key(|failure| failure.kind == RefusalKind::InDoubt) {
            Some(failure) if self.is_any_stored => Err(in_doubt(failure)),
            Some(failure) => Err(failure),
            None => Ok(self.refused),
        }
    }
}

/// Which send an envelope joins, if it names none. The control shard decides, since a load balancer spreads
/// a burst over all relays.
#[derive(Clone, Serialize, Deserialize)]
struct JoinBurst(BurstKind);

impl Request for JoinBurst {
    type Reply = SendId;

    fn serve(self, shard: &mut Shard, responder: Responder<SendId>, now: Now) -> rusqlite::Result<()> {
        responder.respond(Ok(shard.bursts.join(&self.0, now.uptime)));
        Ok(())
    }

    async fn route(self, shards: &Shards) -> Result<SendId, Refusal> {
        let key = self.0.clone();
        if let Some(&(send, named_at)) = lock(&shards.recent_sends).bursts.get(&key)
            && named_at.elapsed() < BURST_LEASE
        {
            return Ok(send);
        }
        let send = shards.ask_control(self).await?;
        let bursts = &mut lock(&shards.recent_sends).bursts;
        bursts.retain(|_, (_, named_at)| named_at.elapsed() < BURST_LEASE);
        bursts.insert(key, (send, Instant::now()));
        Ok(send)
    }
}

/// Adds an event for each of these sends, with its label, that has had none. Only the control shard can know
/// that a send is new to the whole cluster.
#[derive(Clone, Serialize, Deserialize)]
struct AnnounceSends(Vec<(SendId, Box<str>)>);

/// Announces the envelopes' sends, unless this relay has lately done so.
pub(super) fn announce_sends<'a, 'e, E: Iterator<Item = &'e Envelope>>(
    envelopes: E,
    shards: &'a Shards,
) -> BoxFuture<'a, ()> {
    let announced = &lock(&shards.recent_sends).announced;
    let mut sends = HashMap::default();
    for Envelope { send, label, qos, .. } in envelopes {
        if let Some(send) = send.filter(|send| !announced.contains(send)) {
            let label = label.as_ref().map_or(qos.suggested_action(), Code::as_str);
            sends.entry(send).or_insert_with(|| label.into());
        }
    }
    let request = AnnounceSends(sends.into_iter().collect());
    Box::pin(async { drop(timeout(ANNOUNCE_LIMIT, request.route(shards)).await) })
}

impl Request for AnnounceSends {
    type Reply = ();

    fn serve(self, shard: &mut Shard, responder: Responder<()>, now: Now) -> rusqlite::Result<()> {
        for (send, label) in self.0 {
            shard.activity.announce(send, label, now.wall);
        }
        responder.respond(Ok(()));
        Ok(())
    }

    async fn route(self, shards: &Shards) -> Result<(), Refusal> {
        if self.0.is_empty() {
            return Ok(());
        }
        let ids: Vec<_> = self.0.iter().map(|&(send, _)| send).take(MAX_ANNOUNCED).collect();
        shards.ask_control(self).await?;
        let announced = &mut lock(&shards.recent_sends).announced;
        if announced.len() >= MAX_ANNOUNCED {
            announced.clear();
        }
        announced.extend(ids);
        Ok(())
    }
}
