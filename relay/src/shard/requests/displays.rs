//! Which displays there are, and how they are connected.

use std::collections::BTreeMap;

use beckon_proto::admin::{DisplaySummary, Page, PastConnection, Timeline};
use beckon_proto::api::{Presence, Refusal};
use beckon_proto::selector::{DisplayFacts, Selector, Term};
use beckon_proto::{Channel, Now, Timestamp};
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
        shards.ask_in_order(self.0, Self).await
    }
}

/// By name, and then those with no name.
#[derive(Clone, Serialize, Deserialize)]
pub struct ListDisplays {
    /// In lower case: part of a name, a channel or an address.
    pub text: String,
    pub online: Option<bool>,
    pub selector: Option<Selector>,
    pub after: Option<DisplayKey>,
    pub limit: usize,
}

#[derive(Serialize, Deserialize)]
pub struct ListedDisplays {
    pub page: Page<DisplaySummary>,
    /// The selector's groups and displays of which nothing is known, as terms.
    pub unknown: Vec<String>,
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
    type Reply = ListedDisplays;

    fn serve(self, shard: &mut Shard, responder: Responder<Self::Reply>, now: Now) -> rusqlite::Result<()> {
        let online: Vec<_> =
            shard.core.displays_online().map(|(channel, presence)| (channel.clone(), presence)).collect();
        shard.query(Cost::Quick, responder, move |reader| {
            let online = online.iter().map(|(channel, presence)| (channel.as_str(), presence)).collect();
            self.search(reader, &online, now.wall)
        })
    }

    async fn route(self, shards: &Shards) -> Result<Self::Reply, Refusal> {
        let parts = shards.ask_all(self.clone()).await?;
        let mut unknown = parts[0].unknown.clone();
        unknown.retain(|term| parts.iter().all(|part| part.unknown.contains(term)));
        let total = parts.iter().filter_map(|part| part.page.total).sum();
        let mut displays: Vec<_> = parts.into_iter().flat_map(|part| part.page.items).collect();
        displays.sort_by_cached_key(DisplayKey::of);
        Ok(ListedDisplays { page: self.page_of(displays, total), unknown })
    }
}

impl ListDisplays {
    fn search(
        &self,
        reader: Reader<'_>,
        online: &HashMap<&str, &Presence>,
        now: Timestamp,
    ) -> rusqlite::Result<ListedDisplays> {
        let mut unknown = self.selector.as_ref().map(Selector::terms).unwrap_or_default();
        unknown.retain(|term| term.names_something());
        let mut first_channels = BTreeMap::new();
        let mut total = 0;
        let mut consider = |display: ListedDisplay<'_>| {
            let presence = online.get(display.channel).copied();
            let is_selected = self.selects(reader, display, presence, now, &mut unknown)?;
            if !is_selected || !self.matches(reader, display, presence)? {
                return Ok(());
            }
            total += 1;
            let key = DisplayKey::new(display.name, display.channel);
            if self.after.as_ref().is_none_or(|after| key > *after) {
                first_channels.insert(key, display.channel.to_owned());
            }
            if first_channels.len() > self.limit {
                first_channels.pop_last();
            }
            Ok(())
        };
        let mut unrecorded: HashSet<&str> = online.keys().copied().collect();
        reader.visit_displays(|display| {
            unrecorded.remove(display.channel);
            consider(display)
        })?;
        for channel in unrecorded {
            consider(ListedDisplay::unrecorded(channel))?;
        }

        let mut displays = Vec::new();
        for channel in first_channels.into_values() {
            let known = online.get(channel.as_str()).copied().cloned();
            displays.push(summarise(reader, channel.parse().map_err(damage)?, known)?);
        }
        let unknown = unknown.iter().map(ToString::to_string).collect();
        Ok(ListedDisplays { page: self.page_of(displays, total), unknown })
    }

    /// It also strikes from `unknown` the terms that name this display or one of its groups.
    fn selects(
        &self,
        reader: Reader<'_>,
        display: ListedDisplay<'_>,
        presence: Option<&Presence>,
        now: Timestamp,
        unknown: &mut Vec<&Term>,
    ) -> rusqlite::Result<bool> {
        let Some(selector) = &self.selector else { return Ok(true) };
        let groups = display.groups()?;
        let mut facts = DisplayFacts {
            name: display.name.unwrap_or_default(),
            is_agent: Channel::is_of_agent(display.channel),
            is_in: &|wanted| groups.iter().any(|group| group.eq_ignore_ascii_case(wanted.as_str())),
            presence: None,
        };
        unknown.retain(|term| term.holds_for(&facts) != Some(true));
        if let Some(is_selected) = selector.matches(&facts) {
            return Ok(is_selected);
        }
        let recorded = if selector.terms().iter().any(|term| matches!(term, Term::Release(_))) {
            reader.presence(&display.channel.parse().map_err(damage)?, presence.cloned())?
        } else if presence.is_none() {
            display.last_presence(reader)?
        } else {
            None
        };
        facts.presence = Some((now, recorded.as_ref().or(presence)));
        Ok(selector.matches(&facts) == Some(true))
    }

    fn matches(
        &self,
        reader: Reader<'_>,
        display: ListedDisplay<'_>,
        presence: Option<&Presence>,
    ) -> rusqlite::Result<bool> {
        if self.online.is_some_and(|wanted| wanted != presence.is_some()) {
            return Ok(false);
        }
        let holds_text = |text: &str| text.to_lowercase().contains(&self.text);
        if self.text.is_empty() || holds_text(display.channel) || display.name.is_some_and(holds_text) {
            return Ok(true);
        }
        let address = match presence {
            Some(presence) => Some(presence.address),
            None => display.last_presence(reader)?.map(|last| last.address),
        };
        Ok(address.is_some_and(|address| holds_text(&address.to_string())))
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
            if display.presence.is_none() && !reader.knows_display(&display.channel)? {
                return Ok(None);
            }
            let mut departures = Vec::new();
            for EndedSession { since, until, address, reason } in reader.ended_sessions(&display.channel)? {
                // In a cluster, a connection may turn out to have outlasted its shard's owner.
                if !display
                    .presence
                    .as_ref()
                    .is_some_and(|now| now.online && (now.since, now.address) == (since, address))
                {
                    departures.push(PastConnection { since, until, address, reason });
                }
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
    let name = reader.name_of(channel.as_str())?;
    Ok(DisplaySummary { name, groups: reader.groups_of(&channel)?, channel, presence })
}
