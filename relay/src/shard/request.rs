//! What every request has, and the means by which it reaches a cluster's shards.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use beckon_proto::api::{PaceReport, Refusal, RefusalKind};
use beckon_proto::{Channel, Now, to_json};
use futures_util::future::join_all;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep, timeout_at};

use super::bursts::RecentSends;
use super::inbox::{Call, EncodedCall, Inbox, Input};
use super::layout::{Layout, ShardId};
use super::responder::{Attempt, AttemptError, Responder};
use super::state::Shard;

/// Long enough for a shard to move, and shorter than `beckon` waits.
const RETRY_FOR: Duration = Duration::from_secs(8);
/// How much longer the last try may take.
const LAST_TRY: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_millis(50);

/// A request's name on a cluster's bus. The list at the top of each file in `requests/` provides it.
pub trait Named {
    const NAME: &'static str;
}

/// Its type fixes its reply, what a shard does with it, and how a cluster's shards share the work.
///
/// A cluster tries again when a reply is lost, so a shard may serve one request twice. That must do no harm.
pub trait Request: Named + Clone + Serialize + DeserializeOwned + Send + Sync + 'static {
    type Reply: Serialize + DeserializeOwned + Send + 'static;

    /// Whether it adds to what a shard holds, or asks if it could. A cluster that is full refuses it.
    const NEEDS_ROOM: bool = false;

    /// Whether it changes what a display gets. If a reply to it is lost, a refusal must say "in doubt".
    const CHANGES_DELIVERY: bool = false;

    /// Runs on the shard's thread. An error means that the store is damaged.
    fn serve(self, shard: &mut Shard, responder: Responder<Self::Reply>, now: Now) -> rusqlite::Result<()>;

    /// Asks the right shards of a cluster, and merges their replies.
    fn route(self, shards: &Shards) -> impl Future<Output = Result<Self::Reply, Refusal>> + Send;
}

pub(super) struct TypedCall<R: Request> {
    pub request: R,
    pub responder: Responder<R::Reply>,
}

impl<R: Request> Call for TypedCall<R> {
    fn serve(self: Box<Self>, shard: &mut Shard, now: Now) -> rusqlite::Result<()> {
        self.request.serve(shard, self.responder, now)
    }

    fn fail(self: Box<Self>, error: AttemptError) {
        self.responder.end(Err(error));
    }

    fn needs_room(&self) -> bool {
        R::NEEDS_ROOM
    }

    fn encode(self: Box<Self>) -> EncodedCall {
        let Self { request, responder } = *self;
        let decode = |json: String| serde_json::from_str(&json).map_err(|_| AttemptError::Lost);
        let on_reply = Box::new(move |attempt: Attempt<String>| responder.end(attempt.and_then(decode)));
        EncodedCall { name: R::NAME, json: to_json(&request), on_reply }
    }
}

/// Puts a request to one shard, once.
pub(super) async fn attempt<R: Request>(inbox: &Inbox, shard: ShardId, request: R) -> Attempt<R::Reply> {
    let (responder, outcome) = Responder::new();
    inbox.send(Input::Call(shard, Box::new(TypedCall { request, responder }))).await;
    outcome.await
}

/// What this relay knows of its cluster, as of its last heartbeat.
pub struct ClusterView {
    pub layout: Layout,
    pub own_shards: Vec<ShardId>,
    /// Of the whole fleet.
    pub pace: PaceReport,
}

/// A cluster's shards, wherever they run.
pub struct Shards {
    pub(super) view: Arc<ClusterView>,
    pub(super) inbox: Inbox,
    pub(super) recent_sends: Arc<Mutex<RecentSends>>,
}

/// One shard's part of a list.
pub(super) struct Part<T> {
    pub shard: ShardId,
    pub items: Vec<T>,
    /// Where each item was in the whole list.
    pub indexes: Vec<usize>,
}

impl Shards {
    pub(super) fn layout(&self) -> Layout {
        self.view.layout
    }

    /// Tries until the shard answers, wherever it is by then.
    pub(super) async fn ask<R: Request>(&self, shard: ShardId, request: R) -> Result<R::Reply, Refusal> {
        let deadline = Instant::now() + RETRY_FOR;
        let mut may_be_done = false;
        let refusal = loop {
            let tried = timeout_at(deadline + LAST_TRY, attempt(&self.inbox, shard, request.clone())).await;
            let cause = match tried.unwrap_or(Err(AttemptError::Lost)) {
                Ok(reply) => return Ok(reply),
                Err(AttemptError::Refused(refusal)) => break refusal,
                Err(AttemptError::Declined(reason)) => reason,
                Err(AttemptError::Lost) => {
                    may_be_done = true;
                    "a shard did not answer".into()
                }
            };
            sleep(RETRY_PAUSE).await;
            if Instant::now() >= deadline {
                break Refusal::unavailable(cause);
            }
        };
        Err(if may_be_done && R::CHANGES_DELIVERY { in_doubt(refusal) } else { refusal })
    }

    pub(super) async fn ask_control<R: Request>(&self, request: R) -> Result<R::Reply, Refusal> {
        self.ask(self.layout().control(), request).await
    }

    /// Asks side by side. The replies are in the order of the requests.
    pub(super) async fn ask_each<R: Request>(
        &self,
        requests: Vec<(ShardId, R)>,
    ) -> Result<Vec<R::Reply>, Refusal> {
        let asking = requests.into_iter().map(|(shard, request)| self.ask(shard, request));
        join_all(asking).await.into_iter().collect()
    }

    /// Asks every shard that holds channels.
    pub(super) async fn ask_all<R: Request>(&self, request: R) -> Result<Vec<R::Reply>, Refusal> {
        self.ask_each(self.layout().channel_shards().map(|shard| (shard, request.clone())).collect()).await
    }

    /// Gives each shard the request that `request_for` makes of its own items.
    pub(super) async fn ask_by_channel<T, R: Request>(
        &self,
        items: Vec<T>,
        channel_of: fn(&T) -> &Channel,
        request_for: impl Fn(Vec<T>) -> R,
    ) -> Result<Vec<R::Reply>, Refusal> {
        let parts = self.divide(items, channel_of);
        let requests = parts.into_iter().map(|part| (part.shard, request_for(part.items))).collect();
        self.ask_each(requests).await
    }

    /// The same, for a request whose reply has one item for each channel. Those come back in the channels' order.
    pub(super) async fn ask_in_order<T, R: Request<Reply = Vec<T>>>(
        &self,
        channels: Vec<Channel>,
        request_for: impl Fn(Vec<Channel>) -> R,
    ) -> Result<Vec<T>, Refusal> {
        let mut indexes = Vec::new();
        let mut requests = Vec::new();
        for part in self.divide(channels, |channel| channel) {
            indexes.extend(part.indexes);
            requests.push((part.shard, request_for(part.items)));
        }
        let replies = self.ask_each(requests).await?;
        let mut items: Vec<_> = indexes.into_iter().zip(replies.into_iter().flatten()).collect();
        items.sort_unstable_by_key(|(index, _)| *index);
        Ok(items.into_iter().map(|(_, item)| item).collect())
    }

    pub(super) fn divide<T>(&self, items: Vec<T>, channel_of: fn(&T) -> &Channel) -> Vec<Part<T>> {
        let mut parts = BTreeMap::new();
        for (index, item) in items.into_iter().enumerate() {
            let shard = self.layout().shard_of(channel_of(&item).as_str());
            let part = parts.entry(shard).or_insert(Part { shard, items: Vec::new(), indexes: Vec::new() });
            part.items.push(item);
            part.indexes.push(index);
        }
        parts.into_values().collect()
    }
}

/// The same refusal, for a request of which some may have been carried out.
pub(super) fn in_doubt(refusal: Refusal) -> Refusal {
    if refusal.kind == RefusalKind::InDoubt {
        return refusal;
    }
    Refusal::new(RefusalKind::InDoubt, format_args!("{refusal}; some of the request may have been stored"))
}
