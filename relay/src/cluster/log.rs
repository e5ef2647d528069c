//! One subject of the stream, with one writer at a time.
//!
//! Each message is published on condition that the last one on the subject is the writer's own. So whoever
//! takes a log over, by adding to it, has shut the earlier writer out.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use async_nats::HeaderMap;
use async_nats::jetstream::consumer::DeliverPolicy;
use async_nats::jetstream::consumer::push::OrderedConfig;
use async_nats::jetstream::context::PublishErrorKind;
use async_nats::jetstream::message::PublishMessage;
use async_nats::jetstream::stream::LastRawMessageErrorKind;
use beckon_sys::store::Unreadable;
use bytes::Bytes;
use futures_util::StreamExt;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use super::ShardId;
use super::nats::{Nats, is_full};
use super::room::Full;

const MARK: &str = "Beckon-Mark";
const RETRY: Duration = Duration::from_millis(100);
const READ_LIMIT: Duration = Duration::from_secs(3);
/// A new leader may be behind for a moment. If it stays so, JetStream has lost part of the log.
const MAX_DISAGREEMENTS: u32 = 50;
/// As JetStream fills, an entry up to this size waits for room. A larger one could use up the reserve.
const MAX_WAITING_BYTES: usize = 64 * 1024;
/// By this time the reserve has been released, and no entry holds new messages.
const RESERVE_RELEASED: Duration = Duration::from_secs(3);
/// What a message costs beyond its content.
const MESSAGE_BYTES: u64 = 256;

/// Part of a log did not come. Once, that may be a race with a purge.
#[derive(Debug, thiserror::Error)]
#[error("{subject} lacks what follows sequence {after}")]
pub struct Gap {
    subject: String,
    after: u64,
}

/// A shard's state as of one place in its log.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Snapshot {
    pub name: u64,
    /// The last sequence of the log that it includes.
    pub through: u64,
    /// The sequence of its own last part.
    pub end: u64,
    pub bytes: u64,
}

/// What each message carries forward, so that the last one says how to read the rest.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Base {
    pub snapshot: Option<Snapshot>,
    /// In the home shard's log, if the cluster began with a lone relay's outbox.
    pub migration: Option<Migration>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Migration {
    pub id: u64,
    pub is_done: bool,
}

#[derive(Serialize, Deserialize)]
struct Mark {
    writer: u64,
    previous: u64,
    /// Whether the next message goes on with the same entry.
    has_more: bool,
    base: Base,
}

impl Mark {
    fn read(headers: Option<&HeaderMap>) -> Result<Self> {
        let mark = headers.and_then(|headers| serde_json::from_str(headers.get(MARK)?.as_str()).ok());
        Ok(mark.ok_or_else(|| Unreadable("a message in the log is not Beckon's".into()))?)
    }
}

pub struct Log {
    pub nats: Nats,
    pub subject: String,
    writer: u64,
    /// The sequence of its last message, or 0.
    pub end: u64,
    pub base: Base,
    /// Of the messages that it has read or written.
    pub bytes: u64,
}

impl Log {
    pub fn empty(nats: &Nats, subject: String) -> Self {
        Self { nats: nats.clone(), subject, writer: rand::random(), end: 0, base: Base::default(), bytes: 0 }
    }

    /// Finds where a shard's log ends, and changes nothing.
    pub async fn of_shard(nats: &Nats, shard: ShardId) -> Result<Self> {
        let mut log = Self::empty(nats, format!("beckon.log.{shard}"));
        if let Some((end, mark)) = log.last().await? {
            (log.end, log.base) = (end, mark.base);
        }
        Ok(log)
    }

    async fn last(&self) -> Result<Option<(u64, Mark)>> {
        match self.nats.stream.get_last_raw_message_by_subject(&self.subject).await {
            Ok(message) => Ok(Some((message.sequence, Mark::read(Some(&message.headers))?))),
            Err(error) if error.kind() == LastRawMessageErrorKind::NoMessageFound => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// Returns once JetStream has acknowledged all of the entry, however long that takes.
    /// After an error, this writer must write no more.
    pub async fn append(&mut self, entry: Bytes) -> Result<()> {
        let waits_for_room = entry.len() <= MAX_WAITING_BYTES || self.is_reserve_released();
        self.write(entry, waits_for_room).await
    }

    fn is_reserve_released(&self) -> bool {
        self.nats.room.short_since().is_some_and(|since| since.elapsed() > RESERVE_RELEASED)
    }

    /// Fails at once if JetStream is full.
    pub async fn append_if_room(&mut self, entry: Bytes) -> Result<()> {
        self.write(entry, false).await
    }

    async fn write(&mut self, mut entry: Bytes, waits_for_room: bool) -> Result<()> {
        loop {
            let part = entry.split_to(entry.len().min(self.nats.part_bytes()));
            self.bytes += MESSAGE_BYTES + part.len() as u64;
            self.end = self.publish(part, !entry.is_empty(), waits_for_room).await?;
            if entry.is_empty() {
                return Ok(());
            }
        }
    }

    async fn publish(&self, part: Bytes, has_more: bool, waits_for_room: bool) -> Result<u64> {
        let mark = beckon_proto::to_json(&Mark {
            writer: self.writer,
            previous: self.end,
            has_more,
            base: self.base,
        });
        // An empty entry takes a shard over or names a snapshot, and so lets something be purged.
        let makes_room = part.is_empty();
        let message =
            PublishMessage::build().payload(part).header(MARK, mark).expected_last_subject_sequence(self.end);
        let (mut disagreements, mut has_warned) = (0, false);
        loop {
            // What is published meanwhile would pile up in the client.
            while !self.nats.is_connected() {
                sleep(RETRY).await;
            }
            let published = async {
                self.nats.jetstream.send_publish(self.subject.clone(), message.clone()).await?.await
            };
            match published.await {
                Ok(acknowledgement) => return Ok(acknowledgement.sequence),
                Err(error) if error.kind() == PublishErrorKind::WrongLastSequence => {
                    match self.last().await {
                        // An earlier try got through, and its acknowledgement did not.
                        Ok(Some((end, mark))) if end > self.end && mark.writer == self.writer => {
                            return Ok(end);
                        }
                        Ok(Some((end, _))) if end > self.end => bail!("another relay has taken it over"),
                        Ok(_) => disagreements += 1,
                        Err(_) => {}
                    }
                }
                Err(error) if is_full(&error) => {
                    self.nats.room.note_failed_write();
                    ensure!(waits_for_room, Full);
                    if makes_room && self.is_reserve_released() && self.nats.release_spare().await {
                        continue;
                    }
                }
                Err(error) if !std::mem::replace(&mut has_warned, true) => {
                    tracing::warn!(log = self.subject, %error, "JetStream has not acknowledged a write; trying again");
                }
                Err(_) => {}
            }
            ensure!(disagreements < MAX_DISAGREEMENTS, "JetStream has lost the end of its log");
            sleep(RETRY).await;
        }
    }

    /// Visits each whole entry after the sequence `after`, up to the log's end.
    pub async fn read(&mut self, mut after: u64, mut visit: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let config = OrderedConfig {
            deliver_subject: self.nats.client.new_inbox(),
            filter_subject: self.subject.clone(),
            deliver_policy: DeliverPolicy::ByStartSequence { start_sequence: after + 1 },
            ..OrderedConfig::default()
        };
        let consumer = self.nats.stream.create_consumer(config).await?;
        let (stream, name) = (self.nats.stream.clone(), consumer.cached_info().name.clone());
        let mut messages = consumer.messages().await?;
        let (mut entry, mut writer) = (Vec::new(), 0);
        while after < self.end {
            let gap = || Gap { subject: self.subject.clone(), after };
            let message = timeout(READ_LIMIT, messages.next()).await.ok().flatten().ok_or_else(gap)??;
            let mark = Mark::read(message.headers.as_ref())?;
            ensure!(mark.previous == after, gap());
            after = message.info().map_err(anyhow::Error::from_boxed)?.stream_sequence;
            // A writer that was cut off within an entry had promised nothing of it.
            if std::mem::replace(&mut writer, mark.writer) != mark.writer {
                entry.clear();
            }
            self.bytes += MESSAGE_BYTES + message.payload.len() as u64;
            entry.extend_from_slice(&message.payload);
            if !mark.has_more {
                visit(&std::mem::take(&mut entry))?;
            }
        }
        // If this fails, NATS removes it once it is idle.
        tokio::spawn(async move { stream.delete_consumer(&name).await.map(drop) });
        Ok(())
    }
}
