//! One method for each request to the relay, with failover between its addresses.

use std::collections::VecDeque;

use beckon_proto::api::{
    ChannelSlots, FleetRequest, HistoryQuery, InviteTerms, JoinCursor, JoinRecord, Label, MessageStatus,
    PaceReport, Presence, RefusedItem, Reply, Request, SharedPage, SharedRecord, SlotHolder, SlotUpdate, Tag,
};
use beckon_proto::keys::VerifyingKey;
use beckon_proto::returned_file::FilePart;
use beckon_proto::rotation::{RekeyOrder, Rekeyed};
use beckon_proto::uptime::{Month, Uptime};
use beckon_proto::{Channel, Envelope, MessageId};
use beckon_sys::address::without_secrets;
use url::Url;

use super::endpoint::Endpoint;
use super::error::{RelayError, Result};

/// Ids or channels in one request, so that no answer keeps the relay busy for long or passes its size limit.
const PAGE: usize = 1000;
const HISTORY_CHANNELS: usize = 20_000;
/// What an update may take in a request, beside its body.
const UPDATE_BYTES: usize = 1024;

/// The addresses are of one cluster, so any of them answers alike, and a request may be repeated at another.
pub struct RelayClient {
    /// Never empty. The one in use is first.
    endpoints: VecDeque<Endpoint>,
    /// Whether the last request was answered only after an attempt that may also have arrived.
    was_repeated: bool,
}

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
        let mut failure: Option<RelayError> = None;
        let mut untried = self.endpoints.len();
        loop {
            self.was_repeated = matches!(failure, Some(RelayError::NoAnswer { .. }));
            let endpoint = &mut self.endpoints[0];
            let latest = match endpoint.ask(request) {
                Ok(reply) => match pick(reply) {
                    Some(answer) => return Ok(answer),
                    None => endpoint.not_a_relay(),
                },
                Err(error) => error,
            };
            let is_transient = latest.is_transient();
            let error = match failure {
                Some(earlier) => earlier.followed_by(latest),
                None => latest,
            };
            if !is_transient {
                return Err(error);
            }
            self.endpoints.rotate_left(1);
            untried -= 1;
            if untried == 0 {
                return Err(error);
            }
            failure = Some(error);
        }
    }

    fn ask_accepted(&mut self, request: &Request) -> Result<Vec<RefusedItem>> {
        self.ask(request, |reply| match reply {
            Reply::Accepted { refused } => Some(refused),
            _ => None,
        })
    }

    fn ask_messages(&mut self, request: &Request) -> Result<Vec<MessageStatus>> {
        self.ask(request, |reply| match reply {
            Reply::Messages { messages } => Some(messages),
            _ => None,
        })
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
        self.ask_accepted(&Request::Invite(terms))?;
        Ok(())
    }

    pub fn tell(&mut self, request: FleetRequest) -> Result<()> {
        self.ask_accepted(&Request::Fleet(request))?;
        Ok(())
    }

    pub fn pace(&mut self) -> Result<PaceReport> {
        self.ask(&Request::Pace, |reply| match reply {
            Reply::Pace(pace) => Some(pace),
            _ => None,
        })
    }

    /// The records of a sync namespace whose serials are above `after`.
    pub fn shared(&mut self, namespace: Tag, after: i64) -> Result<SharedPage> {
        let page = |reply| match reply {
            Reply::Shared(page) => Some(page),
            _ => None,
        };
        self.ask(&Request::Fleet(FleetRequest::Shared { book: namespace, after }), page)
    }

    /// Stores records in a sync namespace, and tells the relay what to call these channels.
    pub fn share(
        &mut self,
        fleet: Tag,
        namespace: Tag,
        records: Vec<SharedRecord>,
        labels: Vec<Label>,
    ) -> Result<()> {
        self.tell(FleetRequest::Share { fleet, book: namespace, records, labels })
    }

    pub fn rekey(&mut self, orders: &[RekeyOrder]) -> Result<()> {
        for page in orders.chunks(PAGE) {
            self.tell(FleetRequest::Rekey { orders: page.to_vec() })?;
        }
        Ok(())
    }

    pub fn rekeyed(&mut self, channels: &[Channel]) -> Result<Vec<Rekeyed>> {
        let answers = |reply| match reply {
            Reply::Rekeyed { answers } => Some(answers),
            _ => None,
        };
        paged(channels, PAGE, |channels| {
            self.ask(&Request::Fleet(FleetRequest::Rekeyed { channels }), answers)
        })
    }

    pub fn slots<'a>(
        &mut self,
        channels: impl IntoIterator<Item = &'a Channel>,
    ) -> Result<Vec<ChannelSlots>> {
        self.ask_slots(channels, false)
    }

    /// The same without how each slot's message stands.
    pub fn slot_versions<'a>(
        &mut self,
        channels: impl IntoIterator<Item = &'a Channel>,
    ) -> Result<Vec<ChannelSlots>> {
        self.ask_slots(channels, true)
    }

    fn ask_slots<'a>(
        &mut self,
        channels: impl IntoIterator<Item = &'a Channel>,
        brief: bool,
    ) -> Result<Vec<ChannelSlots>> {
        let displays = |reply| match reply {
            Reply::Slots { displays } => Some(displays),
            _ => None,
        };
        let channels: Vec<_> = channels.into_iter().cloned().collect();
        paged(&channels, PAGE, |channels| {
            self.ask(&Request::Fleet(FleetRequest::Slots { channels, brief }), displays)
        })
    }

    /// Makes as many requests as their size needs, and at least one.
    pub fn set_slots(&mut self, mut updates: Vec<SlotUpdate>) -> Result<Vec<RefusedItem>> {
        let mut refused = Vec::new();
        let mut offset = 0;
        loop {
            let mut bytes = 0;
            let fits = |update: &&SlotUpdate| {
                // In JSON, a body's quotes take twice the room.
                bytes +=
                    UPDATE_BYTES + update.envelope.as_ref().map_or(0, |envelope| 2 * envelope.body.size());
                bytes <= FleetRequest::MAX_BYTES
            };
            let count = updates.iter().take_while(fits).count();
            let request = FleetRequest::SetSlots { updates: updates.drain(..count).collect() };
            for item in self.ask_accepted(&Request::Fleet(request))? {
                refused.push(RefusedItem { index: offset + item.index, ..item });
            }
            offset += count;
            if updates.is_empty() {
                return Ok(refused);
            }
        }
    }

    pub fn drop_slots(&mut self, holders: Vec<SlotHolder>) -> Result<()> {
        self.tell(FleetRequest::DropSlots { holders })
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
        let displays = |reply| match reply {
            Reply::Presence { displays } => Some(displays),
            _ => None,
        };
        paged(channels, PAGE, |channels| self.ask(&Request::Presence { channels }, displays))
    }

    /// Nothing, unless the relay has the whole file.
    pub fn file_part(&mut self, channel: &Channel, id: MessageId, offset: u32) -> Result<Option<FilePart>> {
        let request = FleetRequest::File { channel: channel.clone(), id, offset };
        self.ask(&Request::Fleet(request), |reply| match reply {
            Reply::File { part } => Some(part),
            _ => None,
        })
    }

    pub fn uptime(&mut self, channels: &[Channel], month: Month) -> Result<Vec<Uptime>> {
        let displays = |reply| match reply {
            Reply::Uptime { displays } => Some(displays),
            _ => None,
        };
        paged(channels, PAGE, |channels| {
            self.ask(&Request::Fleet(FleetRequest::Uptime { channels, month }), displays)
        })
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
