//! Which displays there are, and how they are connected.

use beckon_proto::admin::{DisplaySummary, PastConnection, Timeline};
use beckon_proto::api::{Presence, Refusal};
use beckon_proto::selector::{DisplayFacts, Selector, Term};
use beckon_proto::{Channel, Now, Timestamp};
use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};

use super::names::name_requests;
use crate::delivery::EndedSession;
use crate::shard::paging::{Paging, Selection, SortKey, SortOrder};
use crate::shard::request::{Request, Shards};
use crate::shard::responder::Responder;
use crate::shard::search::Search;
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

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DisplayColumn {
    #[default]
    Name,
    /// Those that never connected, then the offline, then the online, each by `Since`.
    Status,
    Since,
    Groups,
    Address,
    Kind,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ListDisplays {
    pub search: Search,
    pub online: Option<bool>,
    pub selector: Option<Selector>,
    pub order: SortOrder<DisplayColumn>,
    pub paging: Paging,
}

#[derive(Serialize, Deserialize)]
pub struct ListedDisplays {
    pub selection: Selection<DisplaySummary>,
    /// The selector's groups and displays of which nothing is known, as terms.
    pub unknown: Vec<String>,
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
        let mut selection = Selection::new(self.paging);
        for part in parts {
            selection.add(part.selection);
        }
        Ok(ListedDisplays { selection, unknown })
    }
}

impl ListDisplays {
    /// For its total alone.
    pub fn counting(selector: Selector) -> Self {
        Self {
            search: Search::default(),
            online: None,
            selector: Some(selector),
            order: SortOrder { column: DisplayColumn::Name, is_descending: false },
            paging: Paging { after: None, limit: 1 },
        }
    }

    fn search(
        &self,
        reader: Reader<'_>,
        online: &HashMap<&str, &Presence>,
        now: Timestamp,
    ) -> rusqlite::Result<ListedDisplays> {
        let mut unknown = self.selector.as_ref().map(Selector::terms).unwrap_or_default();
        unknown.retain(|term| term.names_something());
        let mut selection = Selection::new(self.paging.clone());
        let mut consider = |display: ListedDisplay<'_>| {
            let presence = online.get(display.channel).copied();
            let is_selected = self.selects(reader, display, presence, now, &mut unknown)?;
            if is_selected && self.matches(reader, display, presence)? {
                selection.offer(self.key_of(reader, display, presence)?, || display.channel.to_owned());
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

        let selection = selection.try_map(|channel| {
            let known = online.get(channel.as_str()).copied().cloned();
            reader.summary_of(channel.parse().map_err(damage)?, known)
        })?;
        Ok(ListedDisplays { selection, unknown: unknown.iter().map(ToString::to_string).collect() })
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
        if self.search.is_empty()
            || self.search.matches_display(display.channel, display.name, &display.groups()?)
        {
            return Ok(true);
        }
        if !self.search.may_be_part_of_an_address() {
            return Ok(false);
        }
        let address = match presence {
            Some(presence) => Some(presence.address),
            None => display.last_presence(reader)?.map(|last| last.address),
        };
        Ok(address.is_some_and(|address| self.search.is_part_of(&address.to_string())))
    }

    fn key_of(
        &self,
        reader: Reader<'_>,
        display: ListedDisplay<'_>,
        presence: Option<&Presence>,
    ) -> rusqlite::Result<SortKey> {
        let column = self.order.column;
        let needs_record =
            presence.is_none() && !matches!(column, DisplayColumn::Name | DisplayColumn::Groups);
        let recorded = if needs_record { display.last_presence(reader)? } else { None };
        let presence = presence.or(recorded.as_ref());
        let since = presence.map_or(i64::MIN, |presence| presence.since.0);

        let mut key = SortKey::default();
        match column {
            DisplayColumn::Name => key.push_display(display.name, display.channel),
            DisplayColumn::Status => {
                key.push_number(presence.is_some_and(|presence| presence.online).into());
                key.push_number(since);
            }
            DisplayColumn::Since => key.push_number(since),
            DisplayColumn::Groups => key.push_text(&display.groups()?.join(" ")),
            DisplayColumn::Address => {
                key.push_text(
                    &presence.map(|presence| presence.address.ip().to_string()).unwrap_or_default(),
                );
            }
            DisplayColumn::Kind => key.push_text(&presence.map(kind_of).unwrap_or_default()),
        }
        if self.order.is_descending {
            key.reverse();
        }
        if column != DisplayColumn::Name {
            key.push_display(display.name, display.channel);
        }
        Ok(key)
    }
}

fn kind_of(Presence { agent, transport, .. }: &Presence) -> String {
    match agent {
        Some(agent) => format!("agent {} {transport}", agent.version),
        None => format!("stock {transport}"),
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
            let display = reader.summary_of(self.0, known)?;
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
