//! Each of a broker's operations, as NATS does it.

use std::error::Error;

use anyhow::Result;
use async_nats::connection::State;
use async_nats::jetstream::consumer::DeliverPolicy;
use async_nats::jetstream::consumer::push::OrderedConfig;
use async_nats::jetstream::context::{PublishError, PublishErrorKind};
use async_nats::jetstream::message::PublishMessage;
use async_nats::jetstream::stream::{LastRawMessageErrorKind, Stream};
use async_nats::jetstream::{self, ErrorCode};
use async_nats::{Client, HeaderMap};
use async_trait::async_trait;
use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use tokio::sync::oneshot;

use crate::cluster::broker::{AppendError, Broker, NewMessage, Purge, StoredMessage};

const HEADER: &str = "Beckon-Mark";
const MAX_PART_BYTES: usize = 512 * 1024;
const HEADER_ROOM: usize = 1024;

pub struct NatsBroker {
    pub client: Client,
    pub jetstream: jetstream::Context,
    pub stream: Stream,
}

#[async_trait]
impl Broker for NatsBroker {
    fn is_connected(&self) -> bool {
        self.client.connection_state() == State::Connected
    }

    fn part_bytes(&self) -> usize {
        self.client.max_payload().saturating_sub(HEADER_ROOM).clamp(HEADER_ROOM, MAX_PART_BYTES)
    }

    async fn publish(&self, subject: String, payload: Bytes) {
        // The client would keep it, and send it when it is long out of date.
        if self.is_connected() {
            drop(self.client.publish(subject, payload).await);
        }
    }

    async fn flush(&self) {
        if self.is_connected() {
            drop(self.client.flush().await);
        }
    }

    async fn subscribe(&self, subject: String) -> Result<BoxStream<'static, Bytes>> {
        Ok(self.client.subscribe(subject).await?.map(|message| message.payload).boxed())
    }

    async fn append(&self, subject: &str, message: NewMessage) -> Result<u64, AppendError> {
        let mut publication = PublishMessage::build().payload(message.payload);
        if let Some(header) = message.header {
            publication = publication.header(HEADER, header);
        }
        if let Some(sequence) = message.expected_last {
            publication = publication.expected_last_subject_sequence(sequence);
        }
        let sent = self.jetstream.send_publish(subject.to_owned(), publication).await.map_err(classify)?;
        Ok(sent.await.map_err(classify)?.sequence)
    }

    async fn last(&self, subject: &str) -> Result<Option<StoredMessage>> {
        match self.stream.get_last_raw_message_by_subject(subject).await {
            Ok(last) => {
                let header = header_in(&last.headers);
                Ok(Some(StoredMessage { sequence: last.sequence, header, payload: last.payload }))
            }
            Err(error) if error.kind() == LastRawMessageErrorKind::NoMessageFound => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    async fn read(&self, subject: &str, after: u64) -> Result<BoxStream<'static, Result<StoredMessage>>> {
        let config = OrderedConfig {
            deliver_subject: self.client.new_inbox(),
            filter_subject: subject.into(),
            deliver_policy: DeliverPolicy::ByStartSequence { start_sequence: after + 1 },
            ..OrderedConfig::default()
        };
        let consumer = self.stream.create_consumer(config).await?;
        let (stream, name) = (self.stream.clone(), consumer.cached_info().name.clone());
        let (reading, ended) = oneshot::channel::<()>();
        tokio::spawn(async move {
            drop(ended.await);
            // If this fails, NATS removes the consumer once it is idle.
            drop(stream.delete_consumer(&name).await);
        });
        let messages = consumer.messages().await?.map(move |message| {
            let _until_dropped = &reading;
            let message = message?;
            let sequence = message.info().map_err(anyhow::Error::from_boxed)?.stream_sequence;
            let header = message.headers.as_ref().and_then(header_in);
            Ok(StoredMessage { sequence, header, payload: message.message.payload })
        });
        Ok(messages.boxed())
    }

    async fn purge(&self, subject: &str, which: Purge) -> Result<u64> {
        let purge = self.stream.purge().filter(subject);
        let response = match which {
            Purge::All => purge.await?,
            Purge::AllButLast(count) => purge.keep(count).await?,
            // NATS takes a purge up to sequence 1 for one with no bound.
            Purge::Before(..=1) => return Ok(0),
            Purge::Before(sequence) => purge.sequence(sequence).await?,
        };
        Ok(response.purged)
    }

    async fn subjects(&self, prefix: &str) -> Result<Vec<String>> {
        let counts = self.stream.info_with_subjects(format!("{prefix}*")).await?;
        Ok(counts.map_ok(|(subject, _)| subject).try_collect().await?)
    }
}

fn header_in(headers: &HeaderMap) -> Option<String> {
    headers.get(HEADER).map(|value| value.as_str().into())
}

fn classify(error: PublishError) -> AppendError {
    // The limits of the server, the account and the stream.
    let limits = [
        ErrorCode::INSUFFICIENT_RESOURCES,
        ErrorCode::ACCOUNT_RESOURCES_EXCEEDED,
        ErrorCode::STREAM_STORE_FAILED,
    ];
    let cause = error.source().and_then(|cause| cause.downcast_ref::<jetstream::Error>());
    if error.kind() == PublishErrorKind::WrongLastSequence {
        AppendError::WrongLast
    } else if cause.is_some_and(|cause| limits.contains(&cause.error_code())) {
        AppendError::Full
    } else {
        AppendError::Unacknowledged(error.into())
    }
}
