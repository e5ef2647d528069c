//! Dividing a CMS's request among the shards, and making one reply of theirs.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use beckon_proto::api::{FleetRequest, Label, Refusal, RefusalKind, RefusedItem, Reply, Stats, Tag};
use beckon_proto::invite::Join;
use beckon_proto::{Channel, Code, Envelope, MessageId, Qos, SendId};
use foldhash::HashMap;
use futures_util::future::join_all;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, timeout_at};

use super::post::Attempt;
use super::{Layout, OUT_OF_REACH, ShardId};
use crate::inquiry::{Finding, Question};
use crate::shard::{Order, Response, Task, lock, misunderstood};

/// Long enough for a shard to move, and shorter than `beckon` waits.
const PATIENCE: Duration = Duration::from_secs(8);
const RETRY: Duration = Duration::from_millis(50);
/// How long the home shard's name for a burst is used without asking again.
const BURST_LEASE: Duration = Duration::from_millis(500);

pub struct Errand {
    pub shard: ShardId,
    pub task: Task,
    /// Dropped if the shard's relay is lost.
    pub attempt: oneshot::Sender<Attempt>,
}

type BurstKey = (Option<Code>, u8);

#[derive(Clone)]
pub struct Router {
    pub(super) layout: Layout,
    errands: mpsc::UnboundedSender<Errand>,
    bursts: Arc<Mutex<HashMap<BurstKey, (SendId, Instant)>>>,
}

type Result<T> = std::result::Result<T, Refusal>;

impl Router {
    pub fn new(layout: Layout) -> (Self, mpsc::UnboundedReceiver<Errand>) {
        let (sender, errands) = mpsc::unbounded_channel();
        (Self { layout, errands: sender, bursts: Arc::default() }, errands)
    }

    /// Tries until the shard answers, wherever it is by then. Every task is safe to repeat.
    pub(super) async fn ask(&self, shard: ShardId, task: Task) -> Result<Response> {
        let (deadline, mut may_be_done) = (Instant::now() + PATIENCE, false);
        let mut cause = OUT_OF_REACH.into();
        while Instant::now() < deadline {
            let (attempt, outcome) = oneshot::channel();
            drop(self.errands.send(Errand { shard, task: task.clone(), attempt }));
            match timeout_at(deadline + PATIENCE / 8, outcome).await {
                Ok(Ok(Attempt::Answered(Response::Reply(Reply::Refused(refusal))))) if !may_be_done => {
                    return Err(refusal);
                }
                Ok(Ok(Attempt::Answered(Response::Reply(Reply::Refused(refusal))))) => {
                    return Err(in_doubt(refusal.reason));
                }
                Ok(Ok(Attempt::Answered(response))) => return Ok(response),
                Ok(Ok(Attempt::Declined(reason))) => cause = reason,
                _ => {
                    may_be_done = matches!(task, Task::Submit { .. } | Task::Cancel(_));
                    cause = "a shard did not answer".into();
                }
            }
            sleep(RETRY).await;
        }
        Err(if may_be_done { in_doubt(cause) } else { Refusal::unavailable(cause) })
    }

    pub(super) async fn ask_each(
        &self,
        tasks: impl IntoIterator<Item = (ShardId, Task)>,
    ) -> Result<Vec<Response>> {
        join_all(tasks.into_iter().map(|(shard, task)| self.ask(shard, task))).await.into_iter().collect()
    }

    async fn ask_all(&self, task: Task) -> Result<impl Iterator<Item = Reply>> {
        let responses =
            self.ask_each(self.layout.channel_shards().map(|shard| (shard, task.clone()))).await?;
        Ok(responses.into_iter().map(Response::into_reply))
    }

    /// Each shard's items, with their places in the whole.
    fn divide<T>(
        &self,
        items: Vec<T>,
        channel_of: impl Fn(&T) -> &Channel,
    ) -> BTreeMap<ShardId, (Vec<usize>, Vec<T>)> {
        let mut parts = BTreeMap::<_, (Vec<_>, Vec<_>)>::new();
        for (index, item) in items.into_iter().enumerate() {
            parts
                .entry(self.layout.shard_of(channel_of(&item).as_str()))
                .or_default()
                .extend([(index, item)]);
        }
        parts
    }

    /// A relay answers for the shards that it runs, so that one relay's fault does not take all out of a load balancer.
    pub async fn probe(&self, mut shards: Vec<ShardId>) -> Response {
        shards.extend(shards.is_empty().then_some(self.layout.home()));
        let probed = self.ask_each(shards.into_iter().map(|shard| (shard, Task::Probe))).await;
        probed.map_or_else(Into::into, |_| Response::Reply(Reply::ACCEPTED))
    }

    pub async fn respond_to(&self, task: Task) -> Response {
        let reply = match task {
            Task::Ask(question) => {
                return self
                    .inquire(question)
                    .await
                    .map_or_else(Into::into, |found| Response::Finding(Box::new(found)));
            }
            Task::Submit { envelopes, whole } => self.submit(envelopes, whole).await,
            Task::Status(ids) => self.status(ids).await,
            Task::Presence(channels) => self.presence(channels).await,
            Task::Stats => self.stats().await,
            Task::Fleet(request) => self.serve_fleet(request).await,
            Task::Cancel(_) => {
                self.ask_all(task).await.map(|_| Reply::ACCEPTED).map_err(|refusal| in_doubt(refusal.reason))
            }
            Task::AddKey(_) => self.ask_all(task).await.map(|_| Reply::ACCEPTED),
            Task::AddInvite(_) | Task::Joins(_) | Task::Join(_) | Task::Probe => self.ask_home(task).await,
        };
        reply.map_or_else(Into::into, Response::Reply)
    }

    async fn ask_home(&self, task: Task) -> Result<Reply> {
        self.ask(self.layout.home(), task).await.map(Response::into_reply)
    }

    async fn submit(&self, mut envelopes: Vec<Envelope>, whole: bool) -> Result<Reply> {
        for envelope in &mut envelopes {
            // An id makes it safe to try again, which a Xibo CMS never does itself.
            envelope.id.get_or_insert_with(|| MessageId(rand::random()));
            if envelope.send.is_none() {
                envelope.send = Some(self.burst(&envelope.label, envelope.qos).await?);
            }
        }
        let submit = |(shard, (places, envelopes))| async move {
            (
                places,
                self.ask(shard, Task::Submit { envelopes, whole: false }).await.map(Response::into_reply),
            )
        };
        let parts = self.divide(envelopes, |envelope| &envelope.channel);
        let (mut refused, mut failures, mut is_any_stored) = (Vec::new(), Vec::new(), false);
        for (places, reply) in join_all(parts.into_iter().map(submit)).await {
            let places: Vec<usize> = places;
            match reply {
                Ok(Reply::Accepted { refused: items }) => {
                    is_any_stored |= items.len() < places.len();
                    refused.extend(
                        items.into_iter().map(|item| RefusedItem { index: places[item.index], ..item }),
                    );
                }
                other => failures.push(other.err().unwrap_or_else(misunderstood)),
            }
        }
        refused.sort_unstable_by_key(|item| item.index);
        let item = refused
            .first()
            .filter(|_| whole)
            .map(|item| Refusal::new(item.kind, &item.reason).of_item(item.index));
        match failures.into_iter().chain(item).max_by_key(|failure| failure.kind == RefusalKind::InDoubt) {
            Some(failure) if is_any_stored && failure.kind != RefusalKind::InDoubt => {
                Err(in_doubt(failure.reason))
            }
            Some(failure) => Err(failure),
            None => Ok(Reply::Accepted { refused }),
        }
    }

    /// The home shard groups bursts, since a load balancer spreads each over all relays.
    async fn burst(&self, label: &Option<Code>, qos: Qos) -> Result<SendId> {
        let key = (label.clone(), qos.level());
        if let Some(&(send, _)) = lock(&self.bursts).get(&key).filter(|(_, at)| at.elapsed() < BURST_LEASE) {
            return Ok(send);
        }
        let asked = self.ask(self.layout.home(), Task::Ask(Question::Burst(label.clone(), qos))).await?;
        let Finding::Burst(send) = asked.into_finding()? else { return Err(misunderstood()) };
        let mut bursts = lock(&self.bursts);
        bursts.retain(|_, (_, at)| at.elapsed() < BURST_LEASE);
        bursts.insert(key, (send, Instant::now()));
        Ok(send)
    }

    async fn status(&self, ids: Vec<MessageId>) -> Result<Reply> {
        let mut found = HashMap::default();
        for reply in self.ask_all(Task::Status(ids.clone())).await? {
            let Reply::Messages { messages } = reply else { return Err(misunderstood()) };
            found.extend(messages.into_iter().map(|message| (message.id, message)));
        }
        Ok(Reply::Messages { messages: ids.iter().filter_map(|id| found.get(id).cloned()).collect() })
    }

    async fn presence(&self, channels: Vec<Channel>) -> Result<Reply> {
        let mut displays = vec![None; channels.len()];
        let parts = self.divide(channels, |channel| channel).into_iter();
        let (places, tasks): (Vec<_>, Vec<_>) =
            parts.map(|(shard, (places, channels))| (places, (shard, Task::Presence(channels)))).unzip();
        for (places, response) in places.into_iter().zip(self.ask_each(tasks).await?) {
            let Reply::Presence { displays: found } = response.into_reply() else {
                return Err(misunderstood());
            };
            places.into_iter().zip(found).for_each(|(place, presence)| displays[place] = presence);
        }
        Ok(Reply::Presence { displays })
    }

    async fn stats(&self) -> Result<Reply> {
        let mut all = Stats { peak_queue_size: 0, current_queue_size: 0, message_counters: BTreeMap::new() };
        for reply in self.ask_all(Task::Stats).await? {
            let Reply::Stats(stats) = reply else { return Err(misunderstood()) };
            all.peak_queue_size += stats.peak_queue_size;
            all.current_queue_size += stats.current_queue_size;
            stats
                .message_counters
                .into_iter()
                .for_each(|(name, count)| *all.message_counters.entry(name).or_default() += count);
        }
        Ok(Reply::Stats(all))
    }

    async fn ask_fleet_shards<T>(
        &self,
        items: Vec<T>,
        channel_of: impl Fn(&T) -> &Channel,
        request: impl Fn(Vec<T>) -> FleetRequest,
    ) -> Result<Vec<Response>> {
        let parts = self.divide(items, channel_of).into_iter();
        self.ask_each(
            parts.map(|(shard, (_, items))| (shard, Task::Fleet(request(items)))).collect::<Vec<_>>(),
        )
        .await
    }

    async fn share_labels(&self, fleet: Tag, labels: Vec<Label>) -> Result<()> {
        let request = |labels| FleetRequest::Share { fleet, book: fleet, records: Vec::new(), labels };
        self.ask_fleet_shards(labels, |label| &label.channel, request).await.map(drop)
    }

    async fn serve_fleet(&self, request: FleetRequest) -> Result<Reply> {
        match request {
            FleetRequest::Share { fleet, ref labels, .. } => {
                self.share_labels(fleet, labels.clone()).await?;
                self.ask_home(Task::Fleet(request)).await
            }
            FleetRequest::Shared { .. } | FleetRequest::Revoke { .. } => {
                self.ask_home(Task::Fleet(request)).await
            }
            // The home shard first, so that of two successors every shard gets the same one.
            FleetRequest::Succeed { .. } => {
                self.ask_home(Task::Fleet(request.clone())).await?;
                self.ask_all(Task::Fleet(request)).await.map(|_| Reply::ACCEPTED)
            }
            FleetRequest::Rekey { orders } => {
                let request = |orders| FleetRequest::Rekey { orders };
                self.ask_fleet_shards(orders, |order| &order.channel, request).await.map(|_| Reply::ACCEPTED)
            }
            FleetRequest::Rekeyed { channels } => {
                let (request, mut all) = (|channels| FleetRequest::Rekeyed { channels }, Vec::new());
                for response in self.ask_fleet_shards(channels, |channel| channel, request).await? {
                    let Reply::Rekeyed { answers } = response.into_reply() else {
                        return Err(misunderstood());
                    };
                    all.extend(answers);
                }
                Ok(Reply::Rekeyed { answers: all })
            }
        }
    }

    /// What to tell the agent. If its connection is closed, it tries again.
    pub async fn join(&self, join: Box<Join>) -> Order {
        let channel = join.channel();
        let joining = async {
            let Response::Joined { answer, name } = self.ask(self.layout.home(), Task::Join(join)).await?
            else {
                return Err(misunderstood());
            };
            if let Some((fleet, name)) = name {
                self.share_labels(fleet, vec![Label { channel, name: Some(name) }]).await?;
            }
            Ok(Order::Tell(answer))
        };
        joining.await.unwrap_or_else(|refusal| Order::Close(refusal.reason.into()))
    }
}

fn in_doubt(cause: impl std::fmt::Display) -> Refusal {
    Refusal::new(RefusalKind::InDoubt, format_args!("{cause}; some of the request may have been stored"))
}
