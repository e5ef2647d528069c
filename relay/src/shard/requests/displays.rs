//! Which displays there are, and how they are connected.

use std::collections::BTreeMap;

use beckon_proto::admin::{DisplaySummary, Page, PastConnection, Timeline};
use beckon_proto::api::{Presence, Refusal};
use beckon_proto::{Channel, Now};
use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};

use super::names::name_requests;
use crate::delivery::EndedSession;
use crate::shard::request::{Request, Shards};
use crate::shard::responder::Responder;
use crate::shard::state::Shard;
use crate::store::{Cost, ListedDisplay, Reader, damage};

name_requests! {
    ReadPresence => "read_presence",
    ListDisplays => "list_displays",
    ReadTimeline => "read_timeline",
}

/// The reply is in the order asked. Asking vouches for each channel, so that its presence is kept on disk.
#[derive(Clone, Serialize, Deserialize)]
pub struct ReadPresence(pub Vec<Channel>);

impl Request for ReadPresence {
    type Reply = Vec<Option<Presence>>;

    /// It is read at once, since a commit between the core's view and the store's could make the two disagree.
    fn serve(self, shard: &mut Shard, responder: Responder<Self::Reply>, _: Now) -> rusqlite::Result<()> {
        let read = |channel| {
            let known = shard.core.presence(channel);
            shard.reader().presence(channel, known)
        };
        responder.respond(Shard::or_refuse(self.0.iter().map(read).collect())?);
        Ok(())
    }

    async fn route(self, shards: &Shards) -> Result<Self::Reply, Refusal> {
        let mut presences = vec![None; self.0.len()];
        let mut indexes = Vec::new();
        let mut requests = Vec::new();
        for part in shards.divide(self.0, |channel| channel) {
            indexes.extend(part.indexes);
            requests.push((part.shard, Self(part.items)));
        }
        let found = shards.ask_each(requests).await?;
        for (index, presence) in indexes.into_iter().zip(found.into_iter().flatten()) {
            presences[index] = presence;
        }
        Ok(presences)
    }
}

/// By name, and then those with no name.
#[derive(Clone, Serialize, Deserialize)]
pub struct ListDisplays {
    /// In lower case: part of a name, a channel or an address.
    pub text: String,
    pub online: Option<bool>,
    pub after: Option<DisplayKey>,
    pub limit: usize,
}

/// A display's place in the list.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DisplayKey(String);

impl DisplayKey {
    fn new(name: Option<&str>, channel: &str) -> Self {
        match name {
            Some(name) => Self(format!("0{}\0{channel}", name.to_lowercase())),
            None => Self(format!("1{channel}")),
        }
    }

    fn of(display: &DisplaySummary) -> Self {
        Self::new(display.name.as_deref(), display.channel.as_str())
    }

    pub fn from_cursor(text: &str) -> Option<Self> {
        String::from_utf8(hex::decode(text).ok()?).ok().map(Self)
    }
}

impl Request for ListDisplays {
    type Reply = Page<DisplaySummary>;

    fn serve(self, shard: &mut Shard, responder: Responder<Self::Reply>, _: Now) -> rusqlite::Result<()> {
        let online: Vec<_> =
            shard.core.displays_online().map(|(channel, presence)| (channel.clone(), presence)).collect();
        shard.query(Cost::Quick, responder, move |reader| {
            let online = online.iter().map(|(channel, presence)| (channel.as_str(), presence)).collect();
            self.search(reader, &online)
        })
    }

    async fn route(self, shards: &Shards) -> Result<Self::Reply, Refusal> {
        let pages = shards.ask_all(self.clone()).await?;
        let total = pages.iter().filter_map(|page| page.total).sum();
        let mut displays: Vec<_> = pages.into_iter().flat_map(|page| page.items).collect();
        displays.sort_by_cached_key(DisplayKey::of);
        Ok(self.page_of(displays, total))
    }
}

impl ListDisplays {
    fn search(
        &self,
        reader: Reader<'_>,
        online: &HashMap<&str, &Presence>,
    ) -> rusqlite::Result<Page<DisplaySummary>> {
        let mut first_channels = BTreeMap::new();
        let mut total = 0;
        let mut consider = |display: ListedDisplay<'_>| {
            if !self.matches(display, online.get(display.channel).copied()) {
                return;
            }
            total += 1;
            let key = DisplayKey::new(display.name, display.channel);
            if self.after.as_ref().is_none_or(|after| key > *after) {
                first_channels.insert(key, display.channel.to_owned());
            }
            if first_channels.len() > self.limit {
                first_channels.pop_last();
            }
        };
        let mut unrecorded: HashSet<&str> = online.keys().copied().collect();
        reader.visit_displays(!self.text.is_empty(), |display| {
            unrecorded.remove(display.channel);
            consider(display);
        })?;
        for channel in unrecorded {
            consider(ListedDisplay { channel, name: None, last_address: None });
        }

        let mut displays = Vec::new();
        for channel in first_channels.into_values() {
            let known = online.get(channel.as_str()).copied().cloned();
            displays.push(summarise(reader, channel.parse().map_err(damage)?, known)?);
        }
        Ok(self.page_of(displays, total))
    }

    fn matches(&self, display: ListedDisplay<'_>, presence: Option<&Presence>) -> bool {
        if self.online.is_some_and(|wanted| wanted != presence.is_some()) {
            return false;
        }
        if self.text.is_empty() {
            return true;
        }
        let present_address = presence.map(|presence| presence.address.to_string());
        let texts =
            [Some(display.channel), display.name, present_address.as_deref().or(display.last_address)];
        texts.into_iter().flatten().any(|text| text.to_lowercase().contains(&self.text))
    }

    fn page_of(&self, displays: Vec<DisplaySummary>, total: usize) -> Page<DisplaySummary> {
        let page = Page::of(displays, self.limit, |last| hex::encode(DisplayKey::of(last).0));
        Page { total: Some(total), ..page }
    }
}

/// One display, with its last connections.
#[derive(Clone, Serialize, Deserialize)]
pub struct ReadTimeline(pub Channel);

impl Request for ReadTimeline {
    type Reply = Option<Timeline>;

    fn serve(self, shard: &mut Shard, responder: Responder<Self::Reply>, _: Now) -> rusqlite::Result<()> {
        let known = shard.core.connection_of(&self.0);
        shard.query(Cost::Quick, responder, move |reader| {
            let display = summarise(reader, self.0, known)?;
            if display.name.is_none() && display.presence.is_none() {
                return Ok(None);
            }
            let mut departures = Vec::new();
            for EndedSession { since, until, address, reason } in reader.ended_sessions(&display.channel)? {
                departures.push(PastConnection { since, until, address, reason });
            }
            Ok(Some(Timeline { display, departures }))
        })
    }

    async fn route(self, shards: &Shards) -> Result<Self::Reply, Refusal> {
        shards.ask(shards.layout().shard_of(self.0.as_str()), self).await
    }
}

/// `known` is the core's view of the channel.
fn summarise(
    reader: Reader<'_>,
    channel: Channel,
    known: Option<Presence>,
) -> rusqlite::Result<DisplaySummary> {
    let presence = reader.presence(&channel, known)?.map(|presence| Presence { name: None, ..presence });
    Ok(DisplaySummary { name: reader.name_of(channel.as_str())?, channel, presence })
}
