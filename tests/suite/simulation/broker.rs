//! A stand-in for NATS that loses, delays and partitions, and keeps only the promises that JetStream makes.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, ensure};
use async_trait::async_trait;
use beckon_relay::cluster::{AppendError, Broker, NewMessage, Purge, StoredMessage};
use beckon_relay::shard::{Layout, ShardId};
use beckon_relay::store::{FORMAT, Store};
use beckon_sys::lock;
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use rand::RngExt;
use rand::rngs::StdRng;
use tokio::sync::mpsc;
use tokio::time::sleep;

/// What is wrong with one relay's way to the broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkFault {
    /// Nothing gets through, and the relay knows it.
    Down,
    /// The stream works, but the bus carries nothing, and the relay is not told.
    Deaf,
    /// The same, but it still hears itself. So it takes the others for dead, as they take it.
    Isolated,
    /// The bus loses some messages, and the stream some acknowledgements.
    Lossy,
    /// A write to the stream, or its acknowledgement, can take longer than a takeover.
    Slow,
}

struct Subscription {
    client: usize,
    subject: String,
    messages: mpsc::UnboundedSender<Bytes>,
}

pub struct BrokerState {
    rng: StdRng,
    /// By client: each run of each relay is one.
    pub faults: Vec<Option<LinkFault>>,
    /// Whether it holds a write to the sequence that the writer expects.
    pub is_fencing: bool,
    subscriptions: Vec<Subscription>,
    last_sequence: u64,
    stream: BTreeMap<String, Vec<StoredMessage>>,
    /// By shard: what its log says, which is the truth by which the relays are judged.
    pub replicas: Vec<Store>,
    on_commit: Box<dyn Fn() + Send>,
}

impl BrokerState {
    pub fn new(layout: Layout, rng: StdRng, on_commit: impl Fn() + Send + 'static) -> Self {
        let replica = |shard: ShardId| {
            let mut store = Store::new(FORMAT.open_in_memory().unwrap()).unwrap();
            store.begin_at(Layout::first_position(shard)).unwrap();
            store
        };
        Self {
            rng,
            faults: Vec::new(),
            is_fencing: true,
            subscriptions: Vec::new(),
            last_sequence: 0,
            stream: BTreeMap::new(),
            replicas: layout.all().map(replica).collect(),
            on_commit: Box::new(on_commit),
        }
    }

    fn carries(&mut self, from: usize, to: usize) -> bool {
        [from, to].into_iter().all(|client| match self.faults[client] {
            Some(LinkFault::Down | LinkFault::Deaf) => false,
            Some(LinkFault::Isolated) => from == to,
            Some(LinkFault::Lossy) => self.rng.random_bool(0.9),
            Some(LinkFault::Slow) | None => true,
        })
    }

    fn store(&mut self, subject: &str, message: NewMessage) -> Result<u64, AppendError> {
        let messages = self.stream.entry(subject.into()).or_default();
        let last = messages.last().map_or(0, |last| last.sequence);
        if self.is_fencing && message.expected_last.is_some_and(|expected| expected != last) {
            return Err(AppendError::WrongLast);
        }
        self.last_sequence += 1;
        let NewMessage { header, payload, .. } = message;
        messages.push(StoredMessage { sequence: self.last_sequence, header, payload: payload.clone() });
        if let Some(shard) = subject.strip_prefix("beckon.log.")
            && !payload.is_empty()
        {
            let replayed = self.replicas[shard.parse::<usize>().unwrap()].replay(&payload);
            assert!(replayed.is_ok() || !self.is_fencing, "a log cannot be replayed: {replayed:?}");
            (self.on_commit)();
        }
        Ok(self.last_sequence)
    }
}

#[derive(Clone)]
pub struct BrokerClient {
    pub state: Arc<Mutex<BrokerState>>,
    pub id: usize,
}

impl BrokerClient {
    pub fn connect(state: &Arc<Mutex<BrokerState>>) -> Self {
        let faults = &mut lock(state).faults;
        faults.push(None);
        Self { state: state.clone(), id: faults.len() - 1 }
    }

    fn fault(&self) -> Option<LinkFault> {
        lock(&self.state).faults[self.id]
    }

    async fn delay(&self, milliseconds: Range<u64>) {
        let delay = Duration::from_millis(lock(&self.state).rng.random_range(milliseconds));
        sleep(delay).await;
    }

    /// One way between the relay and the stream.
    async fn travel(&self) -> Result<()> {
        let is_slow = self.fault() == Some(LinkFault::Slow);
        self.delay(if is_slow { 0..20_000 } else { 1..40 }).await;
        let is_lost = self.fault() == Some(LinkFault::Lossy) && lock(&self.state).rng.random_bool(0.2);
        ensure!(self.is_connected() && !is_lost, "no answer");
        Ok(())
    }

    async fn messages(&self, subject: &str) -> Result<Vec<StoredMessage>> {
        self.travel().await?;
        let messages = lock(&self.state).stream.get(subject).cloned().unwrap_or_default();
        self.travel().await?;
        Ok(messages)
    }
}

#[async_trait]
impl Broker for BrokerClient {
    fn is_connected(&self) -> bool {
        self.fault() != Some(LinkFault::Down)
    }

    fn part_bytes(&self) -> usize {
        512 * 1024
    }

    async fn publish(&self, subject: String, payload: Bytes) {
        self.delay(0..10).await;
        let mut state = lock(&self.state);
        state.subscriptions.retain(|subscription| !subscription.messages.is_closed());
        for index in 0..state.subscriptions.len() {
            let to = state.subscriptions[index].client;
            if state.subscriptions[index].subject == subject && state.carries(self.id, to) {
                drop(state.subscriptions[index].messages.send(payload.clone()));
            }
        }
    }

    async fn flush(&self) {}

    async fn subscribe(&self, subject: String) -> Result<BoxStream<'static, Bytes>> {
        let (messages, mut receiver) = mpsc::unbounded_channel();
        lock(&self.state).subscriptions.push(Subscription { client: self.id, subject, messages });
        Ok(stream::poll_fn(move |context| receiver.poll_recv(context)).boxed())
    }

    async fn append(&self, subject: &str, message: NewMessage) -> Result<u64, AppendError> {
        let client = self.clone();
        let subject = subject.to_owned();
        // A write that is on its way lands even if its writer has given the shard up.
        let writing = tokio::spawn(async move {
            client.travel().await.map_err(AppendError::Unacknowledged)?;
            let stored = lock(&client.state).store(&subject, message);
            client.travel().await.map_err(AppendError::Unacknowledged)?;
            stored
        });
        writing.await.unwrap()
    }

    async fn last(&self, subject: &str) -> Result<Option<StoredMessage>> {
        Ok(self.messages(subject).await?.pop())
    }

    async fn read(&self, subject: &str, after: u64) -> Result<BoxStream<'static, Result<StoredMessage>>> {
        let later = self.messages(subject).await?.into_iter().filter(move |message| message.sequence > after);
        Ok(stream::iter(later.map(Ok)).boxed())
    }

    async fn purge(&self, subject: &str, which: Purge) -> Result<u64> {
        self.travel().await?;
        let mut state = lock(&self.state);
        let messages = state.stream.entry(subject.into()).or_default();
        let count = match which {
            Purge::All => messages.len(),
            Purge::AllButLast(kept) => messages.len().saturating_sub(kept as usize),
            Purge::Before(sequence) => messages.partition_point(|message| message.sequence < sequence),
        };
        messages.drain(..count);
        Ok(count as u64)
    }

    async fn subjects(&self, prefix: &str) -> Result<Vec<String>> {
        self.travel().await?;
        Ok(lock(&self.state).stream.keys().filter(|subject| subject.starts_with(prefix)).cloned().collect())
    }
}
