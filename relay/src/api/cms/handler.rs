//! Carrying out a request, within the memory that is reserved for it.

use std::net::SocketAddr;

use beckon_proto::admin::MessageDetail;
use beckon_proto::api::{
    Dialect, FleetRequest, Head, HistoryQuery, KeyClaim, MAX_ITEMS, MAX_REPLY_BYTES, MessageStatus, Refusal,
    RefusalKind, Reply, Request,
};
use beckon_proto::{Envelope, MessageId, to_json};
use serde::Serialize;

use crate::api::budget::Reservation;
use crate::forward::Peers;
use crate::metrics::METRICS;
use crate::shard::requests::{
    AddInvite, AddKey, AddSuccessions, Cancel, ClaimKey, DropSlots, FindSends, ListJoins, ListedJoins,
    OrderRekeys, ReadFile, ReadPace, ReadPresence, ReadRekeyAnswers, ReadShared, ReadSlots, ReadStatus,
    ReadUptime, RecordRejections, RevokeInvite, SearchMessages, SetSlots, Share, Submit, TakeStats,
};
use crate::shard::{self, Router};

/// What an item of a request takes in memory beyond its text, and the least text that a costly one has.
const ITEM_BYTES: usize = 400;
const LEAST_ITEM_TEXT: usize = 36;
/// What one item of a reply can take while it is being made.
const REPLY_ITEM_BYTES: usize = 6 * 1024;
const SLOTS_ITEM_BYTES: usize = 24 * 1024;
/// What a page can take. A long list is looked up in slices of this size.
const PAGE_BYTES: usize = 1000 * REPLY_ITEM_BYTES;
const CANCEL_SLICE: usize = 10_000;

/// The most memory that parsing a request of this length can take.
fn memory_to_parse(length: usize) -> usize {
    3 * length + ITEM_BYTES * MAX_ITEMS.min(length / LEAST_ITEM_TEXT)
}

pub enum Answer {
    Reply(Reply),
    /// A reply that holds a list, as JSON.
    List(String),
}

impl Answer {
    /// Logs and counts it. An old CMS takes any reply for success, so the log is the only place where it shows.
    pub fn refusal(refusal: Refusal, address: SocketAddr) -> Self {
        tracing::warn!(%address, reason = refusal.reason, "refused a request");
        METRICS.count_refusal(refusal.kind);
        Self::Reply(Reply::Refused(refusal))
    }

    pub fn into_frame(self, dialect: Dialect) -> String {
        match self {
            Self::Reply(reply) => reply.to_frame(dialect),
            Self::List(json) => json,
        }
    }
}

pub struct Handler {
    pub router: Router,
    pub peers: Peers,
}

type Result<T> = std::result::Result<T, Refusal>;

/// What came of a request, and how its sender expects to be told.
pub type Handled = (Dialect, Result<Answer>);

impl Handler {
    pub async fn answer(&self, text: Vec<u8>, memory: &mut Reservation) -> Handled {
        let length = text.len();
        memory.resize(memory_to_parse(length)).await;
        let head = Head::read(&text);
        let dialect = head.as_ref().map_or(Dialect::Xibo, Head::dialect);
        let request = head.and_then(Head::into_request);
        drop(text);
        match request {
            Ok(request) => {
                (dialect, self.carry_out(request, &mut RequestMemory { held: 2 * length, memory }).await)
            }
            Err(refusal) => (dialect, Err(refusal)),
        }
    }

    async fn carry_out(&self, request: Request, memory: &mut RequestMemory<'_>) -> Result<Answer> {
        memory.hold_more(working_bytes(&request, memory.held)).await;
        let reply = match request {
            Request::Multi { messages } => self.submit(messages, true).await?,
            Request::Submit { messages } => self.submit(messages, false).await?,
            Request::Stats => Reply::Stats(self.router.send(TakeStats).await?),
            Request::Pace => Reply::Pace(self.router.send(ReadPace).await?),
            Request::Keys { id, key } => self.add_key(id, key).await?,
            Request::Invite(terms) => self.write(AddInvite(terms)).await?,
            Request::Joins { invites } => {
                let ListedJoins { joins, closed } = self.router.send(ListJoins(invites)).await?;
                Reply::Joins { joins, closed }
            }
            Request::History(query) => self.history(query).await?,
            Request::Status { ids } => return self.status(&ids, memory).await,
            Request::Cancel { ids } => {
                self.cancel(&ids).await?;
                return self.status(&ids, memory).await.map_err(after_a_change);
            }
            Request::Presence { channels } => {
                let empty = Reply::Presence { displays: Vec::new() };
                return self.list(&channels, ReadPresence, REPLY_ITEM_BYTES, &empty, memory).await;
            }
            Request::Fleet(request) => return self.serve_fleet(request, memory).await,
        };
        Ok(Answer::Reply(reply))
    }

    async fn serve_fleet(&self, request: FleetRequest, memory: &mut RequestMemory<'_>) -> Result<Answer> {
        let reply = match request {
            FleetRequest::Share { fleet, book, records, labels } => {
                self.write(Share { fleet, namespace: book, records, labels }).await?
            }
            FleetRequest::Shared { book, after } => {
                Reply::Shared(self.router.send(ReadShared { namespace: book, after }).await?)
            }
            FleetRequest::Revoke { key } => self.write(RevokeInvite(key)).await?,
            FleetRequest::Claim(claim) => {
                self.check_label(&claim).await?;
                self.write(ClaimKey(claim)).await?
            }
            FleetRequest::Succeed { chain } => self.write(AddSuccessions(chain)).await?,
            FleetRequest::Rekey { orders } => self.write(OrderRekeys(orders)).await?,
            FleetRequest::SetSlots { updates } => {
                Reply::Accepted { refused: self.router.send(SetSlots(updates)).await? }
            }
            FleetRequest::DropSlots { holders } => self.write(DropSlots(holders)).await?,
            FleetRequest::Reject { rejections } => {
                Reply::Accepted { refused: self.router.send(RecordRejections(rejections)).await? }
            }
            FleetRequest::Slots { channels, brief } => {
                let empty = Reply::Slots { displays: Vec::new() };
                let read = |channels| ReadSlots { channels, is_brief: brief };
                return self.list(&channels, read, SLOTS_ITEM_BYTES, &empty, memory).await;
            }
            FleetRequest::File { channel, id, offset } => {
                Reply::File { part: self.router.send(ReadFile { channel, id, offset }).await? }
            }
            FleetRequest::Uptime { channels, month } => {
                let read = |channels| ReadUptime { channels, month };
                let empty = Reply::Uptime { displays: Vec::new() };
                return self.list(&channels, read, REPLY_ITEM_BYTES, &empty, memory).await;
            }
            FleetRequest::Rekeyed { channels } => {
                let empty = Reply::Rekeyed { answers: Vec::new() };
                return self.list(&channels, ReadRekeyAnswers, REPLY_ITEM_BYTES, &empty, memory).await;
            }
        };
        Ok(Answer::Reply(reply))
    }

    async fn write(&self, request: impl shard::Request<Reply = ()>) -> Result<Reply> {
        self.router.send(request).await?;
        Ok(Reply::ACCEPTED)
    }

    async fn submit(&self, envelopes: Vec<Envelope>, whole: bool) -> Result<Reply> {
        Ok(Reply::Accepted { refused: self.router.send(Submit { envelopes, whole }).await? })
    }

    async fn add_key(&self, id: String, key: String) -> Result<Reply> {
        self.peers.share_key(id, key.clone());
        let reply = self.write(AddKey(key)).await?;
        tracing::info!("a CMS announced its key for WebSocket players");
        METRICS.key_announcements.inc();
        Ok(reply)
    }

    async fn cancel(&self, ids: &[MessageId]) -> Result<()> {
        for (index, slice) in ids.chunks(CANCEL_SLICE).enumerate() {
            let cancelled = self.router.send(Cancel(slice.to_vec())).await;
            cancelled.map_err(|refusal| if index == 0 { refusal } else { after_a_change(refusal) })?;
        }
        Ok(())
    }

    async fn status(&self, ids: &[MessageId], memory: &mut RequestMemory<'_>) -> Result<Answer> {
        self.list(ids, ReadStatus, REPLY_ITEM_BYTES, &Reply::Messages { messages: Vec::new() }, memory).await
    }

    /// Asks about each slice of the items, and keeps only the text of what is found. That goes into the list
    /// with which `empty` ends.
    async fn list<T: Clone, Found: Serialize, R: shard::Request<Reply = Vec<Found>>>(
        &self,
        items: &[T],
        request_for: impl Fn(Vec<T>) -> R,
        item_bytes: usize,
        empty: &Reply,
        memory: &mut RequestMemory<'_>,
    ) -> Result<Answer> {
        let empty = to_json(empty);
        let mut lists = Vec::new();
        let mut length = empty.len();
        for slice in items.chunks(PAGE_BYTES / item_bytes) {
            memory.hold_more(length + slice.len() * item_bytes).await;
            let found = self.router.send(request_for(slice.to_vec())).await?;
            if !found.is_empty() {
                let list: Box<str> = to_json(&found).into();
                length += list.len();
                lists.push(list);
            }
            if length > MAX_REPLY_BYTES {
                let reason =
                    format!("the reply would be over {MAX_REPLY_BYTES} bytes; ask about fewer at once");
                return Err(Refusal::new(RefusalKind::TooLarge, reason));
            }
        }
        Ok(Answer::List(fill_list(&empty, lists, length)))
    }

    async fn history(&self, query: HistoryQuery) -> Result<Reply> {
        let page = self.router.send(SearchMessages::from(query)).await?;
        let described = |found: MessageDetail| MessageStatus {
            send: found.send,
            label: (!found.guessed).then_some(found.label),
            ..found.status
        };
        Ok(Reply::Messages { messages: page.items.into_iter().map(described).collect() })
    }

    /// A send can be on record with no claim, if its sender made none.
    async fn check_label(&self, claim: &KeyClaim) -> Result<()> {
        let found = self.router.send(FindSends { ids: vec![claim.send], counts_links: false }).await;
        // One shard that is away must not stop every keyed send.
        for send in found.unwrap_or_default() {
            if !send.guessed && send.label != claim.label.as_str() {
                return Err(claim.conflict(&send.label));
            }
        }
        Ok(())
    }
}

/// The reservation of a request that has been parsed.
struct RequestMemory<'a> {
    /// What the request itself takes.
    held: usize,
    memory: &'a mut Reservation,
}

impl RequestMemory<'_> {
    /// Waits until this much is reserved beside the request.
    async fn hold_more(&mut self, bytes: usize) {
        self.memory.resize(self.held + bytes).await;
    }
}

/// What carrying out a request takes, beyond the `held` bytes of the request. A list reserves as it grows.
fn working_bytes(request: &Request, held: usize) -> usize {
    match request {
        Request::Multi { messages } | Request::Submit { messages } => messages.len() * ITEM_BYTES,
        Request::Joins { .. }
        | Request::History(_)
        | Request::Fleet(FleetRequest::Shared { .. } | FleetRequest::File { .. }) => PAGE_BYTES,
        Request::Fleet(_) => held,
        _ => 0,
    }
}

/// `unavailable` would say that nothing was done.
fn after_a_change(refusal: Refusal) -> Refusal {
    let kind = if refusal.kind == RefusalKind::Unavailable { RefusalKind::InDoubt } else { refusal.kind };
    Refusal { kind, ..refusal }
}

/// `empty` is a JSON object that ends in an empty list, and each of `lists` has at least one item.
fn fill_list(empty: &str, lists: Vec<Box<str>>, capacity: usize) -> String {
    const END: &str = "]}";
    let mut json = String::with_capacity(capacity);
    json.push_str(empty.trim_end_matches(END));
    for (index, list) in lists.into_iter().enumerate() {
        if index > 0 {
            json.push(',');
        }
        json.push_str(&list[1..list.len() - 1]);
    }
    json + END
}
