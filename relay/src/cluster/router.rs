//! Dividing a CMS's request among the shards, and making one reply of theirs.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use beckon_proto::api::{FleetRequest, Label, Refusal, RefusalKind, Reply, Stats, Tag};
use beckon_proto::invite::Join;
use beckon_proto::{Channel, Code, MessageId, SendId};
use foldhash::{HashMap, HashSet};
use futures_util::future::join_all;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, timeout_at};

use super::post::Attempt;
use super::{Layout, OUT_OF_REACH, ShardId};
use crate::shard::{ConnectionCommand, Response, Task, misunderstood};

/// Long enough for a shard to move, and shorter than `beckon` waits.
const PATIENCE: Duration = Duration::from_secs(8);
const RETRY: Duration = Duration::from_millis(50);

/// What the home shard has lately said or been told.
#[derive(Default)]
pub(super) struct Recent {
    pub bursts: HashMap<(Option<Code>, u8), (SendId, Instant)>,
    pub announced: HashSet<SendId>,
}

pub struct Errand {
    pub shard: ShardId,
    pub task: Task,
    /// Dropped if the shard's relay is lost.
    pub attempt: oneshot::Sender<Attempt>,
}

#[derive(Clone)]
pub struct Router {
    pub(super) layout: Layout,
    errands: mpsc::UnboundedSender<Errand>,
    pub(super) recent: Arc<Mutex<Recent>>,
}

type Result<T> = std::result::Result<T, Refusal>;

impl Router {
    pub fn new(layout: Layout) -> (Self, mpsc::UnboundedReceiver<Errand>) {
        let (sender, errands) = mpsc::unbounded_channel();
        (Self { layout, errands: sender, recent: Arc::default() }, errands)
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
    pub(super) fn divide<T>(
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
            Task::AddInvite(_) | Task::Joins(_) | Task::Join(_) | Task::Probe | Task::Pace => {
                self.ask_home(task).await
            }
        };
        reply.map_or_else(Into::into, Response::Reply)
    }

    async fn ask_home(&self, task: Task) -> Result<Reply> {
        self.ask(self.layout.home(), task).await.map(Response::into_reply)
    }

    /// A shard that does not answer matters only if it may have one of them.
    async fn status(&self, ids: Vec<MessageId>) -> Result<Reply> {
        let (mut found, mut failure) = (HashMap::default(), None);
        let asking = self.layout.channel_shards().map(|shard| self.ask(shard, Task::Status(ids.clone())));
        for response in join_all(asking).await {
            match response.map(Response::into_reply) {
                Ok(Reply::Messages { messages }) => {
                    found.extend(messages.into_iter().map(|message| (message.id, message)));
                }
                other => failure = Some(other.err().unwrap_or_else(misunderstood)),
            }
        }
        let messages: Vec<_> = ids.iter().filter_map(|id| found.get(id).cloned()).collect();
        failure.filter(|_| messages.len() < ids.len()).map_or(Ok(Reply::Messages { messages }), Err)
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
            FleetRequest::Shared { .. } | FleetRequest::Revoke { .. } | FleetRequest::Claim(_) => {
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
    pub async fn join(&self, join: Box<Join>) -> ConnectionCommand {
        let channel = join.channel();
        let joining = async {
            let Response::Joined { answer, name } = self.ask(self.layout.home(), Task::Join(join)).await?
            else {
                return Err(misunderstood());
            };
            if let Some((fleet, name)) = name {
                self.share_labels(fleet, vec![Label { channel, name: Some(name) }]).await?;
            }
            Ok(ConnectionCommand::Tell(answer))
        };
        joining.await.unwrap_or_else(|refusal| ConnectionCommand::Close(refusal.reason.into()))
    }
}

pub(super) fn in_doubt(cause: impl std::fmt::Display) -> Refusal {
    Refusal::new(RefusalKind::InDoubt, format_args!("{cause}; some of the request may have been stored"))
}
