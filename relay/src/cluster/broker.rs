//! All that a cluster needs of its message broker.

use anyhow::Result;
use async_trait::async_trait;
use bytes::Bytes;
use futures_util::stream::BoxStream;

/// A bus that may lose messages but keeps their order, and one durable stream. The stream numbers its messages
/// in one rising sequence, whatever their subjects.
#[async_trait]
pub trait Broker: Send + Sync {
    fn is_connected(&self) -> bool;

    /// The most that goes in one message.
    fn part_bytes(&self) -> usize;

    /// Sends on the bus.
    async fn publish(&self, subject: String, payload: Bytes);

    /// Returns once what was published has left this process.
    async fn flush(&self);

    async fn subscribe(&self, subject: String) -> Result<BoxStream<'static, Bytes>>;

    /// Returns the message's sequence once it is durable.
    async fn append(&self, subject: &str, message: NewMessage) -> Result<u64, AppendError>;

    async fn last(&self, subject: &str) -> Result<Option<StoredMessage>>;

    /// The subject's messages after a sequence, in order.
    async fn read(&self, subject: &str, after: u64) -> Result<BoxStream<'static, Result<StoredMessage>>>;

    /// Returns how many messages it deleted.
    async fn purge(&self, subject: &str, which: Purge) -> Result<u64>;

    /// The subjects that begin with `prefix` and have one more part.
    async fn subjects(&self, prefix: &str) -> Result<Vec<String>>;
}

#[derive(Clone)]
pub struct NewMessage {
    pub header: Option<String>,
    pub payload: Bytes,
    /// Store it only if the subject's last message has this sequence. 0 stands for no message.
    pub expected_last: Option<u64>,
}

#[derive(Clone)]
pub struct StoredMessage {
    pub sequence: u64,
    pub header: Option<String>,
    pub payload: Bytes,
}

#[derive(Debug, thiserror::Error)]
pub enum AppendError {
    #[error("the subject's last message is not the one expected")]
    WrongLast,
    #[error("JetStream is full")]
    Full,
    /// The message may have been stored.
    #[error(transparent)]
    Unacknowledged(anyhow::Error),
}

#[derive(Clone, Copy)]
pub enum Purge {
    All,
    AllButLast(u64),
    /// Those with a lower sequence.
    Before(u64),
}
