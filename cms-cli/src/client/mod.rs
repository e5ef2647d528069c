//! Asking the relay, over either of its CMS ports.

pub mod admin;

mod endpoint;
mod http;
mod zeromq;

use std::collections::VecDeque;

use beckon_proto::api::{
    FleetRequest, HistoryQuery, InviteTerms, JoinCursor, JoinRecord, MessageStatus, PaceReport, Presence,
    Refusal, RefusalKind, RefusedItem, Reply, Request, SharedPage, Tag,
};
use beckon_proto::keys::VerifyingKey;
use beckon_proto::rotation::{RekeyOrder, Rekeyed};
use beckon_proto::{Channel, Envelope, MessageId};
use beckon_sys::address::without_secrets;
use url::Url;

pub use endpoint::Endpoint;

/// Ids or channels in one request, so that no answer keeps the relay busy for long or passes its size limit.
const PAGE: usize = 1000;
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
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Unreachable { .. } | Self::NoAnswer { .. } => true,
            Self::Refused(refusal) => refusal.kind == RefusalKind::Unavailable,
            Self::StockXmr => false,
        }
    }

    /// What two attempts at one request come to. Once it may have arrived, nothing shows that it did not.
    fn followed_by(self, next: Self) -> Self {
        match (self, next) {
            (Self::NoAnswer { relay, cause }, other) | (other, Self::NoAnswer { relay, cause }) => {
                Self::NoAnswer { relay, cause: format!("{cause}; {other}") }
            }
            (_, lasting) if !lasting.is_transient() => lasting,
            (Self::Unreachable { relay, cause }, other) | (other, Self::Unreachable { relay, cause }) => {
                Self::Unreachable { relay, cause: format!("{cause}; {other}") }
            }
            (_, unavailable) => unavailable,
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

/// The addresses are of one cluster, so any of them answers alike, and a request may be repeated at another.
pub struct RelayClient {
    /// The one in use is first.
    endpoints: VecDeque<Endpoint>,
    /// Whether the last request was answered only after an attempt that may also have arrived.
    was_repeated: bool,
}

type Result<T> = std::result::Result<T, RelayError>;

impl RelayClient {
    /// There must be at least one.
    pub fn new(endpoints: impl IntoIterator<Item = Endpoint>) -> Self {
        Self { endpoints: endpoints.into_iter().collect(), was_repeated: false }
    }

    /// Each address by itself.
    pub fn split(self) -> Vec<Self> {
        self.endpoints.into_iter().map(|endpoint| Self::new([endpoint])).collect()
    }

    pub fn url(&self) -> &Url {
        self.endpoints[0].url()
    }

    pub fn has_several_addresses(&self) -> bool {
        self.endpoints.len() > 1
    }

    pub fn was_repeated(&self) -> bool {
        self.was_repeated
    }

    /// Starts with this address, as [`without_secrets`] writes it, if it is one of the relay's.
    pub fn prefer(&mut self, address: &str) {
        let place = self.endpoints.iter().position(|endpoint| without_secrets(endpoint.url()) == address);
        self.endpoints.rotate_left(place.unwrap_or(0));
    }

    /// Makes a request, and takes from the reply what `pick` expects there. Each address is tried once at most.
    fn ask<T>(&mut self, request: &Request, pick: impl Fn(Reply) -> Option<T>) -> Result<T> {
        let (mut failure, mut untried) = (None::<RelayError>, self.endpoints.len());
        loop {
            self.was_repeated = matches!(failure, Some(RelayError::NoAnswer { .. }));
            let endpoint = &mut self.endpoints[0];
            let answer =
                endpoint.ask(request).and_then(|reply| pick(reply).ok_or_else(|| endpoint.not_a_relay()));
            let Err(error) = answer else { return answer };
            let moves_on = error.is_transient();
            let error = match failure {
                Some(earlier) => earlier.followed_by(error),
                None => error,
            };
            self.endpoints.rotate_left(moves_on.into());
            untried -= 1;
            if !moves_on || untried == 0 {
                return Err(error);
            }
            failure = Some(error);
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
    /// XMR drops no repeats, so no other address is tried.
    pub fn offer(&mut self, envelope: &Envelope) -> Result<bool> {
        self.endpoints[0].offer(envelope)
    }

    pub fn invite(&mut self, terms: InviteTerms) -> Result<()> {
        self.ask_accepted(&Request::Invite(terms)).map(drop)
    }

    pub fn tell(&mut self, request: FleetRequest) -> Result<()> {
        self.ask_accepted(&Request::Fleet(request)).map(drop)
    }

    pub fn pace(&mut self) -> Result<PaceReport> {
        self.ask(&Request::Pace, |reply| if let Reply::Pace(pace) = reply { Some(pace) } else { None })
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
        if channels.len() > HISTORY_CHANNELS {
            messages.sort_unstable_by_key(|message| std::cmp::Reverse((message.accepted, message.position)));
        }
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
