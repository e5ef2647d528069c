//! Listing sends, and counting what has become of their messages.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::ControlFlow;

use beckon_proto::admin::{LinkState, Page, SendSummary, Tally};
use beckon_proto::api::Refusal;
use beckon_proto::{Now, SendId, State, Timestamp};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::names::name_requests;
use crate::shard::request::{Request, Shards};
use crate::shard::responder::Responder;
use crate::shard::search::Search;
use crate::shard::state::Shard;
use crate::store::{Cost, MessageFilter, Reader, SendRecord};

name_requests! {
    ListSends => "list_sends",
    FindSends => "find_sends",
}

/// A send's place in the list: its start, and its id.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SendKey(Timestamp, SendId);

impl SendKey {
    fn of(send: &SendSummary) -> Self {
        Self(send.started, send.id)
    }

    /// Below it are the sends that began before `time`.
    pub fn first_at(time: Timestamp) -> Self {
        Self(time, SendId([0; 8]))
    }

    fn to_cursor(self) -> String {
        format!("{}.{}", self.0.0, self.1)
    }

    pub fn from_cursor(text: &str) -> Option<Self> {
        let (time, id) = text.split_once('.')?;
        Some(Self(Timestamp(time.parse().ok()?), id.parse().ok()?))
    }
}

/// Newest first.
#[derive(Clone, Serialize, Deserialize)]
pub struct ListSends {
    /// Of their labels, or the start of an id.
    pub search: Search,
    pub since: Option<Timestamp>,
    pub before: Option<SendKey>,
    /// At least 1.
    pub limit: usize,
}

impl ListSends {
    fn matches(&self, send: &SendRecord) -> bool {
        let label = send.label.as_deref().unwrap_or(send.qos.suggested_action());
        self.search.is_empty()
            || self.search.matches_words([label])
            || self.search.is_start_of(&send.id.to_string())
    }
}

impl Request for ListSends {
    type Reply = Page<SendSummary>;

    fn serve(self, shard: &mut Shard, responder: Responder<Self::Reply>, _: Now) -> rusqlite::Result<()> {
        let cost = if self.search.is_empty() { Cost::Quick } else { Cost::Scan };
        shard.query(cost, responder, move |reader| {
            let before = self.before.map(|SendKey(started, id)| (started, id));
            let records = reader.sends(before, self.since, |send| self.matches(send), self.limit)?;
            let sends = records.into_iter().map(summarise).collect();
            Ok(Page::of(sends, self.limit, |last| SendKey::of(last).to_cursor()))
        })
    }

    /// A send begins at a different moment on each shard, and is listed by the last of them.
    async fn route(self, shards: &Shards) -> Result<Self::Reply, Refusal> {
        let pages = shards.ask_all(self.clone()).await?;
        // Below this, some shard has sends that it has not named.
        let floor = pages.iter().filter_map(|page| SendKey::from_cursor(page.next.as_ref()?)).max();
        let mut ids: Vec<_> = pages.iter().flat_map(|page| &page.items).map(|send| send.id).collect();
        ids.sort_unstable();
        ids.dedup();

        let parts = shards.ask_all(FindSends { ids, counts_links: false }).await?;
        let mut sends = merge(parts);
        sends.retain(|&(key, _)| Some(key) >= floor && self.before.is_none_or(|before| key < before));
        sends.sort_unstable_by_key(|&(key, _)| Reverse(key));
        let last = sends.get(self.limit - 1).map(|&(key, _)| key).or(floor);
        let items = sends.into_iter().take(self.limit).map(|(_, send)| send).collect();
        Ok(Page::uncounted(items, last.map(SendKey::to_cursor)))
    }
}

/// The reply leaves out the ids that are not on record.
#[derive(Clone, Serialize, Deserialize)]
pub struct FindSends {
    pub ids: Vec<SendId>,
    /// Whether to count the displays, and those that dropped off and came back, which reads every message.
    pub counts_links: bool,
}

impl Request for FindSends {
    type Reply = Vec<SendSummary>;

    fn serve(self, shard: &mut Shard, responder: Responder<Self::Reply>, _: Now) -> rusqlite::Result<()> {
        let cost = if self.counts_links { Cost::Scan } else { Cost::Quick };
        shard.query(cost, responder, move |reader| {
            let mut sends = Vec::new();
            for id in self.ids {
                let Some(record) = reader.send(id)? else { continue };
                let mut send = summarise(record);
                if self.counts_links {
                    reader.in_snapshot(|reader| count_displays(reader, &mut send))?;
                }
                sends.push(send);
            }
            Ok(sends)
        })
    }

    async fn route(self, shards: &Shards) -> Result<Self::Reply, Refusal> {
        let parts = shards.ask_all(self).await?;
        Ok(merge(parts).into_iter().map(|(_, send)| send).collect())
    }
}

/// Each send made whole from the shards' parts, with the latest key that a part has.
fn merge(parts: Vec<Vec<SendSummary>>) -> Vec<(SendKey, SendSummary)> {
    let mut sends: BTreeMap<SendId, (SendKey, SendSummary)> = BTreeMap::new();
    for part in parts.into_iter().flatten() {
        if let Some((key, send)) = sends.get_mut(&part.id) {
            *key = SendKey::of(&part).max(*key);
            send.add(&part);
        } else {
            sends.insert(part.id, (SendKey::of(&part), part));
        }
    }
    sends.into_values().collect()
}

fn summarise(SendRecord { id, label, qos, started, updated, counts, act_at }: SendRecord) -> SendSummary {
    let states = Tally {
        queued: counts.get(State::Queued, false),
        sending: counts.get(State::Sent, false),
        received: counts.get(State::Received, false),
        sent: counts.get(State::Sent, true),
        done: counts.get(State::Done, true),
        failed: counts.get(State::Failed, true),
        rejected: counts.get(State::Rejected, true),
        expired: counts.get(State::Expired, true),
        cancelled: counts.get(State::Cancelled, true),
        unconfirmed: counts.get(State::Unconfirmed, true),
        replaced: counts.get(State::Replaced, true),
    };
    let guessed = label.is_none();
    let label = label.unwrap_or_else(|| qos.suggested_action().into());
    SendSummary {
        id,
        label,
        guessed,
        started,
        updated,
        states,
        act_at,
        displays: None,
        away: None,
        back: None,
    }
}

/// A display may have several messages in one send, and counts once.
fn count_displays(reader: Reader<'_>, send: &mut SendSummary) -> rusqlite::Result<()> {
    let mut links: HashMap<String, Option<LinkState>> = HashMap::default();
    reader.visit_messages(&MessageFilter { send: Some(send.id), ..MessageFilter::default() }, |found| {
        let link = links.entry(found.channel().into()).or_default();
        if matches!(link, None | Some(LinkState::Stayed)) {
            *link = found.link()?;
        }
        Ok(ControlFlow::Continue(()))
    })?;
    let count = |wanted| links.values().filter(|&&link| link == Some(wanted)).count();
    send.displays = Some(links.len());
    send.away = Some(count(LinkState::Away));
    send.back = Some(count(LinkState::Back));
    Ok(())
}
