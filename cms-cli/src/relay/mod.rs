//! Asking the relay, over either of its CMS ports.

mod http;
mod zeromq;

use std::time::Duration;

use beckon_host::address::without_secrets;
use beckon_proto::api::{
    FleetRequest, HistoryQuery, InviteTerms, JoinCursor, JoinRecord, MessageStatus, Presence, Refusal,
    RefusalKind, RefusedItem, Reply, Request, SharedPage, Tag,
};
use beckon_proto::keys::VerifyingKey;
use beckon_proto::rotation::{RekeyOrder, Rekeyed};
use beckon_proto::{Channel, Envelope, MessageId, to_json};
use url::Url;

/// Ids or channels in one request, so that no answer keeps the relay busy for long.
const PAGE: usize = 2000;
const HISTORY_CHANNELS: usize = 20_000;

#[derive(Debug, thiserror::Error)]
pub enum RelayError {
    /// The request certainly did not arrive.
    #[error("cannot reach the relay at {relay}: {cause}")]
    Unreachable { relay: String, cause: String },
    /// It may have been carried out.
    #[error("the relay at {relay} did not answer: {cause}")]
    NoAnswer { relay: String, cause: String },
    #[error("the relay refused: {0}")]
    Refused(Refusal),
    #[error("the relay is a stock XMR, which can only pass messages on")]
    StockXmr,
}

impl RelayError {
    /// Whether the same request may work later.
    pub fn may_pass(&self) -> bool {
        match self {
            Self::Unreachable { .. } | Self::NoAnswer { .. } => true,
            Self::Refused(refusal) => refusal.kind == RefusalKind::Unavailable,
            Self::StockXmr => false,
        }
    }
}

/// How one exchange went, in terms that both ports share.
enum Exchange {
    Answer(Vec<u8>),
    /// XMR's way of saying no.
    NotUnderstood,
    Refused(Refusal),
    NotSent(anyhow::Error),
    Lost(anyhow::Error),
}

enum Port {
    ZeroMq(zeromq::Port),
    Http(http::Port),
}

pub struct Relay {
    url: Url,
    token: Option<String>,
    deadline: Duration,
    port: Port,
}

type Result<T> = std::result::Result<T, RelayError>;

impl Relay {
    pub fn new(url: Url, token: Option<String>, deadline: Duration) -> Self {
        let port = if url.scheme() == "tcp" {
            Port::ZeroMq(Default::default())
        } else {
            Port::Http(Default::default())
        };
        Self { url, token, deadline, port }
    }

    fn exchange(&mut self, json: impl FnOnce(Option<&str>) -> String) -> Result<Vec<u8>> {
        let (url, token) = (&self.url, self.token.as_deref());
        let exchange = match &mut self.port {
            Port::ZeroMq(port) => port.exchange(url, &json(token.or(url.password())), self.deadline),
            Port::Http(port) => port.exchange(url, token, json(None), self.deadline),
        };
        let relay = without_secrets(url);
        match exchange {
            Exchange::Answer(bytes) => Ok(bytes),
            Exchange::NotUnderstood => Err(RelayError::StockXmr),
            Exchange::Refused(refusal) => Err(RelayError::Refused(refusal)),
            Exchange::NotSent(cause) => Err(RelayError::Unreachable { relay, cause: format!("{cause:#}") }),
            Exchange::Lost(cause) => Err(RelayError::NoAnswer { relay, cause: format!("{cause:#}") }),
        }
    }

    /// Makes a request, and takes from the reply what `pick` expects there.
    fn ask<T>(&mut self, request: &Request, pick: impl FnOnce(Reply) -> Option<T>) -> Result<T> {
        let answer = self.exchange(|token| request.encode(token))?;
        match serde_json::from_slice(&answer) {
            Ok(Reply::Refused(Refusal { kind: RefusalKind::InDoubt, reason })) => {
                Err(RelayError::NoAnswer { relay: without_secrets(&self.url), cause: reason })
            }
            Ok(Reply::Refused(refusal)) => Err(RelayError::Refused(refusal)),
            reply => reply.ok().and_then(pick).ok_or_else(|| {
                let relay = without_secrets(&self.url);
                RelayError::Refused(Refusal::invalid(format_args!(
                    "{relay} does not answer as a relay's CMS port does"
                )))
            }),
        }
    }

    fn ask_accepted(&mut self, request: &Request) -> Result<Vec<RefusedItem>> {
        self.ask(request, |reply| if let Reply::Accepted { refused } = reply { Some(refused) } else { None })
    }

    fn ask_messages(&mut self, request: &Request) -> Result<Vec<MessageStatus>> {
        self.ask(
            request,
            |reply| if let Reply::Messages { messages } = reply { Some(messages) } else { None },
        )
    }

    pub fn submit(&mut self, messages: Vec<Envelope>) -> Result<Vec<RefusedItem>> {
        self.ask_accepted(&Request::Submit { messages })
    }

    /// Sends one envelope as a Xibo CMS would, and returns whether it was taken.
    pub fn offer(&mut self, envelope: &Envelope) -> Result<bool> {
        match self.exchange(|_| to_json(envelope)) {
            Err(RelayError::StockXmr) => Ok(false),
            answer => answer.map(|_| true),
        }
    }

    pub fn invite(&mut self, terms: InviteTerms) -> Result<()> {
        self.ask_accepted(&Request::Invite(terms)).map(drop)
    }

    pub fn tell(&mut self, request: FleetRequest) -> Result<()> {
        self.ask_accepted(&Request::Fleet(request)).map(drop)
    }

    pub fn shared(&mut self, book: Tag, after: i64) -> Result<SharedPage> {
        let page = |reply| if let Reply::Shared(page) = reply { Some(page) } else { None };
        self.ask(&Request::Fleet(FleetRequest::Shared { book, after }), page)
    }

    pub fn rekey(&mut self, orders: &[RekeyOrder]) -> Result<()> {
        orders.chunks(PAGE).try_for_each(|orders| self.tell(FleetRequest::Rekey { orders: orders.to_vec() }))
    }

    pub fn rekeyed(&mut self, channels: &[Channel]) -> Result<Vec<Rekeyed>> {
        let answers = |reply| if let Reply::Rekeyed { answers } = reply { Some(answers) } else { None };
        paged(channels, PAGE, |channels| {
            self.ask(&Request::Fleet(FleetRequest::Rekeyed { channels }), answers)
        })
    }

    pub fn joins(&mut self, invites: Vec<JoinCursor>) -> Result<(Vec<JoinRecord>, Vec<VerifyingKey>)> {
        self.ask(&Request::Joins { invites }, |reply| match reply {
            Reply::Joins { joins, closed } => Some((joins, closed)),
            _ => None,
        })
    }

    pub fn status(&mut self, ids: &[MessageId]) -> Result<Vec<MessageStatus>> {
        paged(ids, PAGE, |ids| self.ask_messages(&Request::Status { ids }))
    }

    pub fn cancel(&mut self, ids: &[MessageId]) -> Result<Vec<MessageStatus>> {
        paged(ids, PAGE, |ids| self.ask_messages(&Request::Cancel { ids }))
    }

    pub fn presence(&mut self, channels: &[Channel]) -> Result<Vec<Option<Presence>>> {
        let displays = |reply| if let Reply::Presence { displays } = reply { Some(displays) } else { None };
        paged(channels, PAGE, |channels| self.ask(&Request::Presence { channels }, displays))
    }

    pub fn history(&mut self, mut query: HistoryQuery) -> Result<Vec<MessageStatus>> {
        let channels = std::mem::take(&mut query.channels);
        let mut messages = paged(&channels, HISTORY_CHANNELS, |channels| {
            self.ask_messages(&Request::History(HistoryQuery { channels, ..query.clone() }))
        })?;
        messages.sort_unstable_by_key(|message| std::cmp::Reverse(message.position));
        messages.truncate(query.limit as usize);
        Ok(messages)
    }
}

fn paged<I: Clone, O>(
    items: &[I],
    size: usize,
    mut ask: impl FnMut(Vec<I>) -> Result<Vec<O>>,
) -> Result<Vec<O>> {
    let mut answers = Vec::new();
    for page in items.chunks(size) {
        answers.extend(ask(page.to_vec())?);
    }
    Ok(answers)
}
