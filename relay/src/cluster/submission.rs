//! Dividing a batch of envelopes among the shards.

use std::time::Duration;

use beckon_proto::api::{Refusal, RefusalKind, RefusedItem, Reply};
use beckon_proto::{Code, Envelope, MessageId, Qos, SendId};
use foldhash::HashMap;
use futures_util::future::join_all;
use tokio::time::{Instant, timeout};

use super::router::{Router, in_doubt};
use crate::inquiry::{Finding, Question};
use crate::shard::{Response, Task, lock, misunderstood};

/// How long the home shard's name for a burst is used without asking again.
const BURST_LEASE: Duration = Duration::from_millis(500);
/// An event is not worth holding up a message for longer.
const ANNOUNCE_LIMIT: Duration = Duration::from_millis(250);
const MAX_ANNOUNCED: usize = 1024;
/// On its way to the log an envelope is copied several times, so a large batch goes this much at a time.
const SLICE_BYTES: usize = 2 << 20;
const ENVELOPE_BYTES: usize = 200;

type Result<T> = std::result::Result<T, Refusal>;

/// What has come of a batch so far.
#[derive(Default)]
struct Tally {
    refused: Vec<RefusedItem>,
    failures: Vec<Refusal>,
    is_any_stored: bool,
}

impl Router {
    pub(super) async fn submit(&self, mut envelopes: Vec<Envelope>, whole: bool) -> Result<Reply> {
        for envelope in &mut envelopes {
            // An id makes it safe to try again, which a Xibo CMS never does itself.
            envelope.id.get_or_insert_with(|| MessageId(rand::random()));
            if envelope.send.is_none() {
                envelope.send = Some(self.burst(&envelope.label, envelope.qos).await?);
            }
        }
        let announcing = self.announce(self.unannounced(&envelopes));
        let (_, tally) = tokio::join!(timeout(ANNOUNCE_LIMIT, announcing), self.store(envelopes));
        tally.into_reply(whole)
    }

    async fn store(&self, envelopes: Vec<Envelope>) -> Tally {
        let (mut tally, mut rest, mut offset) = (Tally::default(), envelopes.into_iter(), 0);
        while rest.len() > 0 && tally.failures.is_empty() {
            let count = slice_length(rest.as_slice());
            let parts = self.divide(rest.by_ref().take(count).collect(), |envelope| &envelope.channel);
            let storing = parts.into_iter().map(|(shard, (places, envelopes))| async move {
                (places, self.ask(shard, Task::Submit { envelopes, whole: false }).await)
            });
            for (places, response) in join_all(storing).await {
                tally.add(response, &places, offset);
            }
            offset += count;
        }
        tally
    }

    /// The home shard groups bursts, since a load balancer spreads each over all relays.
    async fn burst(&self, label: &Option<Code>, qos: Qos) -> Result<SendId> {
        let key = (label.clone(), qos.level());
        let leased = lock(&self.recent).bursts.get(&key).copied();
        if let Some((send, _)) = leased.filter(|(_, at)| at.elapsed() < BURST_LEASE) {
            return Ok(send);
        }
        let asked = self.ask(self.layout.home(), Task::Ask(Question::Burst(label.clone(), qos))).await?;
        let Finding::Burst(send) = asked.into_finding()? else { return Err(misunderstood()) };
        let bursts = &mut lock(&self.recent).bursts;
        bursts.retain(|_, (_, at)| at.elapsed() < BURST_LEASE);
        bursts.insert(key, (send, Instant::now()));
        Ok(send)
    }

    fn unannounced(&self, envelopes: &[Envelope]) -> HashMap<SendId, Box<str>> {
        let announced = &lock(&self.recent).announced;
        let mut sends = HashMap::default();
        for Envelope { send, label, qos, .. } in envelopes {
            if let Some(send) = send.filter(|send| !announced.contains(send)) {
                let label = label.as_ref().map_or(qos.suggested_action(), Code::as_str);
                sends.entry(send).or_insert_with(|| label.into());
            }
        }
        sends
    }

    /// Only the home shard can know that a send is new to the whole cluster.
    async fn announce(&self, sends: HashMap<SendId, Box<str>>) {
        let ids: Vec<_> = sends.keys().copied().take(MAX_ANNOUNCED).collect();
        let question = Question::Announce(sends.into_iter().collect());
        if ids.is_empty() || self.ask(self.layout.home(), Task::Ask(question)).await.is_err() {
            return;
        }
        let announced = &mut lock(&self.recent).announced;
        if announced.len() >= MAX_ANNOUNCED {
            announced.clear();
        }
        announced.extend(ids);
    }
}

/// How many of the first envelopes go together.
fn slice_length(envelopes: &[Envelope]) -> usize {
    let mut bytes = 0;
    let is_past = |envelope: &Envelope| {
        bytes += ENVELOPE_BYTES + envelope.body.key.len() + envelope.body.message.len();
        bytes > SLICE_BYTES
    };
    envelopes.iter().position(is_past).map_or(envelopes.len(), |last| last + 1)
}

impl Tally {
    /// `places` are those of one shard's envelopes, in the slice that begins at `offset`.
    fn add(&mut self, response: Result<Response>, places: &[usize], offset: usize) {
        match response.map(Response::into_reply) {
            Ok(Reply::Accepted { refused }) => {
                self.is_any_stored |= refused.len() < places.len();
                let in_batch = |item: RefusedItem| RefusedItem { index: offset + places[item.index], ..item };
                self.refused.extend(refused.into_iter().map(in_batch));
            }
            other => self.failures.push(other.err().unwrap_or_else(misunderstood)),
        }
    }

    fn into_reply(mut self, whole: bool) -> Result<Reply> {
        self.refused.sort_unstable_by_key(|item| item.index);
        let first = self.refused.first().filter(|_| whole);
        self.failures.extend(first.map(|item| Refusal::new(item.kind, &item.reason).of_item(item.index)));
        match self.failures.into_iter().max_by_key(|failure| failure.kind == RefusalKind::InDoubt) {
            Some(failure) if self.is_any_stored && failure.kind != RefusalKind::InDoubt => {
                Err(in_doubt(failure.reason))
            }
            Some(failure) => Err(failure),
            None => Ok(Reply::Accepted { refused: self.refused }),
        }
    }
}
