//! One subject of the stream, with one writer at a time.
//!
//! Each message is published on condition that the last one on the subject is the writer's own. So whoever
//! takes a log over, by adding to it, has shut the earlier writer out.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use beckon_sys::store::Unreadable;
use bytes::Bytes;
use futures_util::StreamExt;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use super::broker::{AppendError, NewMessage, StoredMessage};
use super::context::Cluster;
use super::reserve;
use crate::shard::ShardId;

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
pub struct Checkpoint {
    pub snapshot: Option<Snapshot>,
    /// In the control shard's log, if the cluster began with a lone relay's outbox.
    pub migration: Option<Migration>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Migration {
    pub id: u64,
    pub is_done: bool,
}

/// As JSON, in which the names of its fields and of theirs are part of the format.
#[derive(Serialize, Deserialize)]
struct EntryHeader {
    writer: u64,
    previous: u64,
    /// Whether the next message goes on with the same entry.
    has_more: bool,
    #[serde(rename = "base")]
    checkpoint: Checkpoint,
}

impl EntryHeader {
    fn of(message: &StoredMessage) -> Result<Self> {
        let header = message.header.as_ref().and_then(|json| serde_json::from_str(json).ok());
        Ok(header.ok_or_else(|| Unreadable("a message in the log is not Beckon's".into()))?)
    }
}

pub struct Log {
    pub cluster: Cluster,
    pub subject: String,
    writer: u64,
    /// The sequence of its last message, or 0.
    pub end: u64,
    pub checkpoint: Checkpoint,
    /// Of the messages that it has read or written.
    pub bytes: u64,
}

impl Log {
    pub fn empty(cluster: &Cluster, subject: String) -> Self {
        Self {
            cluster: cluster.clone(),
            subject,
            writer: rand::random(),
            end: 0,
            checkpoint: Checkpoint::default(),
            bytes: 0,
        }
    }

    /// Finds where a shard's log ends, and changes nothing.
    pub async fn of_shard(cluster: &Cluster, shard: ShardId) -> Result<Self> {
        let mut log = Self::empty(cluster, format!("beckon.log.{shard}"));
        if let Some((end, header)) = log.last().await? {
            log.end = end;
            log.checkpoint = header.checkpoint;
        }
        Ok(log)
    }

    async fn last(&self) -> Result<Option<(u64, EntryHeader)>> {
        let Some(message) = self.cluster.broker.last(&self.subject).await? else { return Ok(None) };
        Ok(Some((message.sequence, EntryHeader::of(&message)?)))
    }

    /// Returns once JetStream has acknowledged all of the entry, however long that takes.
    /// After an error, this writer must write no more.
    pub async fn append(&mut self, entry: Bytes) -> Result<()> {
        let waits_for_room = entry.len() <= MAX_WAITING_BYTES || self.is_reserve_released();
        self.write(entry, waits_for_room).await
    }

    fn is_reserve_released(&self) -> bool {
        self.cluster.room.short_since().is_some_and(|since| since.elapsed() > RESERVE_RELEASED)
    }

    /// Fails at once if JetStream is full.
    pub async fn append_if_room(&mut self, entry: Bytes) -> Result<()> {
        self.write(entry, false).await
    }

    async fn write(&mut self, mut entry: Bytes, waits_for_room: bool) -> Result<()> {
        loop {
            let part = entry.split_to(entry.len().min(self.cluster.broker.part_bytes()));
            self.bytes += MESSAGE_BYTES + part.len() as u64;
            self.end = self.publish(part, !entry.is_empty(), waits_for_room).await?;
            if entry.is_empty() {
                return Ok(());
            }
        }
    }

    async fn publish(&self, part: Bytes, has_more: bool, waits_for_room: bool) -> Result<u64> {
        let header = beckon_proto::to_json(&EntryHeader {
            writer: self.writer,
            previous: self.end,
            has_more,
            checkpoint: self.checkpoint,
        });
        // An empty entry takes a shard over or names a snapshot, and so lets something be purged.
        let makes_room = part.is_empty();
        let message = NewMessage { header: Some(header), payload: part, expected_last: Some(self.end) };
        let mut disagreements = 0;
        let mut has_warned = false;
        loop {
            // What is published meanwhile would pile up in the client.
            while !self.cluster.broker.is_connected() {
                sleep(RETRY).await;
            }
            match self.cluster.broker.append(&self.subject, message.clone()).await {
                Ok(sequence) => return Ok(sequence),
                Err(AppendError::WrongLast) => {
                    match self.last().await {
                        // An earlier try got through, and its acknowledgement did not.
                        Ok(Some((end, header))) if end > self.end && header.writer == self.writer => {
                            return Ok(end);
                        }
                        Ok(Some((end, _))) if end > self.end => bail!("another relay has taken it over"),
                        Ok(_) => disagreements += 1,
                        Err(_) => {}
                    }
                }
                Err(AppendError::Full) => {
                    self.cluster.room.note_failed_write();
                    ensure!(waits_for_room, AppendError::Full);
                    if makes_room && self.is_reserve_released() && reserve::release_spare(&self.cluster).await
                    {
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
        let mut messages = self.cluster.broker.read(&self.subject, after).await?;
        let mut entry = Vec::new();
        let mut writer = 0;
        while after < self.end {
            let gap = || Gap { subject: self.subject.clone(), after };
            let message = timeout(READ_LIMIT, messages.next()).await.ok().flatten().ok_or_else(gap)??;
            let header = EntryHeader::of(&message)?;
            ensure!(header.previous == after, gap());
            after = message.sequence;
            // A writer that was cut off within an entry had promised nothing of it.
            if std::mem::replace(&mut writer, header.writer) != header.writer {
                entry.clear();
            }
            self.bytes += MESSAGE_BYTES + message.payload.len() as u64;
            entry.extend_from_slice(&message.payload);
            if !header.has_more {
                visit(&std::mem::take(&mut entry))?;
            }
        }
        Ok(())
    }
}
