//! Carrying out a request, within the memory that is reserved for it.

use std::net::SocketAddr;

use beckon_proto::api::{
    Dialect, FleetRequest, Head, HistoryQuery, KeyClaim, MAX_ITEMS, MAX_REPLY_BYTES, MessageStatus, Refusal,
    RefusalKind, Reply, Request,
};
use beckon_proto::{Envelope, MessageId, to_json};

use crate::api::budget::Reservation;
use crate::engine::Handle;
use crate::forward::Peers;
use crate::inquiry::{Finding, Message, Question};
use crate::metrics::METRICS;
use crate::shard::{Task, misunderstood};

/// What an item of a request takes in memory beyond its text, and the least text that a costly one has.
const ITEM_BYTES: usize = 400;
const LEAST_ITEM_TEXT: usize = 36;
/// A long list is looked up this many items at a time.
const SLICE: usize = 1000;
/// What one item of a reply can take while it is being made, and so what a page can.
const REPLY_ITEM_BYTES: usize = 6 * 1024;
const PAGE_BYTES: usize = SLICE * REPLY_ITEM_BYTES;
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
    pub engine: Handle,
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
            Ok(request) => (dialect, self.carry_out(request, length, memory).await),
            Err(refusal) => (dialect, Err(refusal)),
        }
    }

    /// `length` is that of the request's text.
    async fn carry_out(&self, request: Request, length: usize, memory: &mut Reservation) -> Result<Answer> {
        let held = 2 * length;
        let (task, more) = match request {
            Request::Multi { messages } => submission(messages, true),
            Request::Submit { messages } => submission(messages, false),
            Request::Stats => (Task::Stats, 0),
            Request::Pace => (Task::Pace, 0),
            Request::Invite(terms) => (Task::AddInvite(terms), 0),
            Request::Joins { invites } => (Task::Joins(invites), PAGE_BYTES),
            Request::Keys { id, key } => {
                self.peers.share_key(id, key.clone());
                let stored = self.ask(Task::AddKey(key)).await?;
                tracing::info!("a CMS announced its key for WebSocket players");
                METRICS.key_announcements.inc();
                return Ok(Answer::Reply(stored));
            }
            Request::Cancel { ids } => {
                self.cancel(&ids).await?;
                return self.list(&ids, Task::Status, held, memory).await.map_err(after_a_change);
            }
            Request::Status { ids } => return self.list(&ids, Task::Status, held, memory).await,
            Request::Presence { channels } => {
                return self.list(&channels, Task::Presence, held, memory).await;
            }
            Request::History(query) => {
                memory.resize(held + PAGE_BYTES).await;
                return self.history(query).await.map(Answer::Reply);
            }
            Request::Fleet(FleetRequest::Rekeyed { channels }) => {
                let task = |channels| Task::Fleet(FleetRequest::Rekeyed { channels });
                return self.list(&channels, task, held, memory).await;
            }
            Request::Fleet(FleetRequest::Claim(claim)) => {
                self.check_label(&claim).await?;
                (Task::Fleet(FleetRequest::Claim(claim)), 0)
            }
            Request::Fleet(request @ FleetRequest::Shared { .. }) => (Task::Fleet(request), PAGE_BYTES),
            Request::Fleet(request) => (Task::Fleet(request), held),
        };
        memory.resize(held + more).await;
        self.ask(task).await.map(Answer::Reply)
    }

    async fn ask(&self, task: Task) -> Result<Reply> {
        match self.engine.ask(task).await {
            Reply::Refused(refusal) => Err(refusal),
            reply => Ok(reply),
        }
    }

    async fn cancel(&self, ids: &[MessageId]) -> Result<()> {
        for (index, slice) in ids.chunks(CANCEL_SLICE).enumerate() {
            let cancelled = self.ask(Task::Cancel(slice.to_vec())).await;
            cancelled.map_err(|refusal| if index == 0 { refusal } else { after_a_change(refusal) })?;
        }
        Ok(())
    }

    /// Joins the lists in the replies about each slice, and keeps only their text.
    async fn list<T: Clone>(
        &self,
        items: &[T],
        task: impl Fn(Vec<T>) -> Task,
        held: usize,
        memory: &mut Reservation,
    ) -> Result<Answer> {
        let (mut opening, mut pieces, mut length) = (String::new(), Vec::new(), 0);
        for slice in items.chunks(SLICE).chain(items.is_empty().then_some(items)) {
            memory.resize(held + length + slice.len() * REPLY_ITEM_BYTES).await;
            let json = to_json(&self.ask(task(slice.to_vec())).await?);
            let (before, piece) = split_list(&json).ok_or_else(misunderstood)?;
            before.clone_into(&mut opening);
            length += piece.len() + 1;
            if length + opening.len() + 2 > MAX_REPLY_BYTES {
                let reason =
                    format!("the reply would be over {MAX_REPLY_BYTES} bytes; ask about fewer at once");
                return Err(Refusal::new(RefusalKind::TooLarge, reason));
            }
            pieces.extend((!piece.is_empty()).then(|| piece.to_owned()));
        }
        Ok(Answer::List(join_list(&opening, pieces, length)))
    }

    async fn history(&self, query: HistoryQuery) -> Result<Reply> {
        let Finding::Messages(page) = self.engine.inquire(Question::Messages(query.into())).await? else {
            return Err(misunderstood());
        };
        let described = |found: Message| MessageStatus {
            send: found.send,
            label: (!found.guessed).then_some(found.label),
            ..found.status
        };
        Ok(Reply::Messages { messages: page.items.into_iter().map(described).collect() })
    }

    /// A send can be on record with no claim, if its sender made none.
    async fn check_label(&self, claim: &KeyClaim) -> Result<()> {
        let question = Question::SendsById { ids: vec![claim.send], links: false };
        // One shard that is away must not stop every keyed send.
        let Ok(Finding::Sends(found)) = self.engine.inquire(question).await else { return Ok(()) };
        let other = found.items.iter().find(|send| !send.guessed && send.label != claim.label.as_str());
        other.map_or(Ok(()), |send| Err(claim.conflict(&send.label)))
    }
}

/// `unavailable` would say that nothing was done.
fn after_a_change(refusal: Refusal) -> Refusal {
    let kind = if refusal.kind == RefusalKind::Unavailable { RefusalKind::InDoubt } else { refusal.kind };
    Refusal { kind, ..refusal }
}

fn submission(envelopes: Vec<Envelope>, whole: bool) -> (Task, usize) {
    let bytes = envelopes.len() * ITEM_BYTES;
    (Task::Submit { envelopes, whole }, bytes)
}

/// The text before the list that ends an object, and the text of its items.
fn split_list(json: &str) -> Option<(&str, &str)> {
    json.strip_suffix("]}")?.split_once('[')
}

fn join_list(opening: &str, pieces: Vec<String>, length: usize) -> String {
    let mut json = String::with_capacity(opening.len() + length + 3);
    json.push_str(opening);
    json.push('[');
    for (index, piece) in pieces.into_iter().enumerate() {
        json.push_str(if index == 0 { "" } else { "," });
        json.push_str(&piece);
    }
    json + "]}"
}
