//! Cancelling messages, and finding what has become of them.

use std::cmp::{Ordering, Reverse};
use std::ops::ControlFlow;
use std::time::Duration;

use beckon_proto::admin::{LinkState, MessageDetail, Page};
use beckon_proto::api::{HistoryQuery, MAX_PAGE, MessageStatus, Refusal, RefusedItem};
use beckon_proto::{Channel, MessageId, Now, SendId, State, Timestamp};
use foldhash::HashMap;
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};

use super::names::name_requests;
use crate::delivery::{Event, Position};
use crate::shard::layout::ShardId;
use crate::shard::request::{Request, Shards, in_doubt};
use crate::shard::responder::Responder;
use crate::shard::state::Shard;
use crate::store::{Cost, FoundMessage, MessageFilter, Reader};

name_requests! {
    Cancel => "cancel",
    ReadStatus => "read_status",
    SearchMessages => "search_messages",
}

/// No id is ever refused: one that is final or unknown is passed over.
#[derive(Clone, Serialize, Deserialize)]
pub struct Cancel(pub Vec<MessageId>);

impl Request for Cancel {
    type Reply = Vec<RefusedItem>;
    const CHANGES_DELIVERY: bool = true;

    fn serve(self, shard: &mut Shard, responder: Responder<Self::Reply>, now: Now) -> rusqlite::Result<()> {
        let ticket = shard.ticket_for(responder);
        shard.core.handle(Event::Cancelled { ticket, ids: self.0 }, now);
        Ok(())
    }

    async fn route(self, shards: &Shards) -> Result<Self::Reply, Refusal> {
        // When one shard refuses, the others have cancelled theirs.
        shards.ask_all(self).await.map_err(in_doubt)?;
        Ok(Vec::new())
    }
}

/// The reply is in the order asked, without the ids that are not on record.
#[derive(Clone, Serialize, Deserialize)]
pub struct ReadStatus(pub Vec<MessageId>);

impl Request for ReadStatus {
    type Reply = Vec<MessageStatus>;

    fn serve(self, shard: &mut Shard, responder: Responder<Self::Reply>, _: Now) -> rusqlite::Result<()> {
        shard.query(Cost::Quick, responder, move |reader| reader.status(&self.0))
    }

    async fn route(self, shards: &Shards) -> Result<Self::Reply, Refusal> {
        let asking = shards.layout().channel_shards().map(|shard| shards.ask(shard, self.clone()));
        let mut found = HashMap::default();
        let mut failure = None;
        for reply in join_all(asking).await {
            match reply {
                Ok(statuses) => found.extend(statuses.into_iter().map(|status| (status.id, status))),
                Err(refusal) => failure = Some(refusal),
            }
        }
        let statuses: Vec<_> = self.0.iter().filter_map(|id| found.get(id).cloned()).collect();
        match failure {
            // A shard that does not answer matters only if it may have one of them.
            Some(refusal) if statuses.len() < self.0.len() => Err(refusal),
            _ => Ok(statuses),
        }
    }
}

/// The messages that match every field that is set, newest first.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct SearchMessages {
    pub id: Option<MessageId>,
    pub channels: Option<Vec<Channel>>,
    pub send: Option<SendId>,
    /// Empty for every state.
    pub states: Vec<State>,
    pub link: Option<LinkState>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    pub before: Option<Position>,
    pub limit: usize,
}

impl From<HistoryQuery> for SearchMessages {
    fn from(HistoryQuery { channels, states, since, until, before, limit }: HistoryQuery) -> Self {
        let limit = limit.min(MAX_PAGE) as usize;
        Self { channels: Some(channels), states, since, until, before, limit, ..Self::default() }
    }
}

impl Request for SearchMessages {
    type Reply = Page<MessageDetail>;

    fn serve(self, shard: &mut Shard, responder: Responder<Self::Reply>, _: Now) -> rusqlite::Result<()> {
        let cost = if self.id.is_some() { Cost::Quick } else { Cost::Scan };
        shard.query(cost, responder, move |reader| reader.in_snapshot(|reader| self.search(reader)))
    }

    /// Messages are in order of time, then shard, then position. A position names its shard, which knows its time.
    async fn route(self, shards: &Shards) -> Result<Self::Reply, Refusal> {
        let mut cursor = None;
        if let Some(position) = self.before {
            let shard = shards.layout().shard_at(position);
            let shard = shard.ok_or_else(|| Refusal::invalid("no message has that position"))?;
            let itself = Self { before: Some(position + 1), limit: 1, ..Self::default() };
            let found = shards.ask(shard, itself).await?;
            let Some(message) = found.items.first() else { return Ok(found) };
            cursor = Some((shard, message.status.accepted));
        }
        let searches = shards.layout().channel_shards().map(|shard| (shard, self.for_shard(shard, cursor)));
        let pages = shards.ask_each(searches.collect()).await?;
        let mut messages: Vec<_> = pages.into_iter().flat_map(|page| page.items).collect();
        messages.sort_unstable_by_key(|message| Reverse((message.status.accepted, message.status.position)));
        Ok(self.page_of(messages))
    }
}

impl SearchMessages {
    pub(super) fn filter(&self) -> MessageFilter<'_> {
        MessageFilter {
            id: self.id,
            channels: self.channels.as_deref(),
            send: self.send,
            states: &self.states,
            since: self.since,
            until: self.until,
            is_by_update: false,
            before: self.before,
        }
    }

    pub(super) fn has_link_of(&self, found: FoundMessage<'_>) -> rusqlite::Result<bool> {
        Ok(self.link.is_none() || found.link()? == self.link)
    }

    fn search(&self, reader: Reader<'_>) -> rusqlite::Result<Page<MessageDetail>> {
        let mut messages = Vec::new();
        reader.visit_messages(&self.filter(), |found| {
            if self.has_link_of(found)? {
                messages.push(found.describe()?);
            }
            Ok(if messages.len() < self.limit { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        })?;
        Ok(self.page_of(messages))
    }

    fn page_of(&self, messages: Vec<MessageDetail>) -> Page<MessageDetail> {
        Page::of(messages, self.limit, |last| last.status.position.to_string())
    }

    /// `cursor` is the shard and the time of the last message on the page before.
    fn for_shard(&self, shard: ShardId, cursor: Option<(ShardId, Timestamp)>) -> Self {
        let Some((cursor_shard, time)) = cursor else { return self.clone() };
        let until = match shard.cmp(&cursor_shard) {
            Ordering::Equal => return self.clone(),
            Ordering::Less => time + Duration::from_millis(1),
            Ordering::Greater => time,
        };
        let until = self.until.map_or(until, |asked| asked.min(until));
        Self { before: None, until: Some(until), ..self.clone() }
    }
}
