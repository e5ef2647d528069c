//! Messages in an order that the history is not kept in. Every match is read, and so they are counted too.

use std::ops::ControlFlow;

use beckon_proto::Now;
use beckon_proto::admin::MessageDetail;
use beckon_proto::api::Refusal;
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::messages::SearchMessages;
use super::names::name_requests;
use crate::shard::paging::{Paging, Selection, SortKey, SortOrder};
use crate::shard::request::{Request, Shards};
use crate::shard::responder::Responder;
use crate::shard::search::Search;
use crate::shard::state::Shard;
use crate::store::{Cost, FoundMessage, MessageFilter, Reader};

name_requests! {
    SortMessages => "sort_messages",
}

/// With this many displays, it is quicker to read them all than to go on looking each one up.
const MAX_LOOKUPS: usize = 1000;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum MessageColumn {
    Accepted,
    Updated,
    /// Its display's.
    Name,
    State,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct SortMessages {
    /// Its own cursor and limit are not used. If the column is `Updated`, its times are of that column.
    pub search: SearchMessages,
    /// Of their displays.
    pub display_search: Search,
    pub order: SortOrder<MessageColumn>,
    pub paging: Paging,
}

impl Request for SortMessages {
    type Reply = Selection<MessageDetail>;

    fn serve(self, shard: &mut Shard, responder: Responder<Self::Reply>, _: Now) -> rusqlite::Result<()> {
        shard.query(Cost::Scan, responder, move |reader| reader.in_snapshot(|reader| self.select(reader)))
    }

    async fn route(self, shards: &Shards) -> Result<Self::Reply, Refusal> {
        let mut all = Selection::new(self.paging.clone());
        for part in shards.ask_all(self).await? {
            all.add(part);
        }
        Ok(all)
    }
}

impl SortMessages {
    fn select(&self, reader: Reader<'_>) -> rusqlite::Result<Selection<MessageDetail>> {
        let is_by_update = self.order.column == MessageColumn::Updated;
        let filter = MessageFilter { is_by_update, before: None, ..self.search.filter() };
        let mut selection = Selection::new(self.paging.clone());
        let mut displays: HashMap<String, RecipientFacts> = HashMap::default();
        let needs_display = !self.display_search.is_empty() || self.order.column == MessageColumn::Name;
        reader.visit_messages(&filter, |found| {
            if needs_display && !displays.contains_key(found.channel()) {
                displays.insert(found.channel().into(), self.look_up(reader, found.channel())?);
                if displays.len() == MAX_LOOKUPS {
                    self.look_up_all(reader, &mut displays)?;
                }
            }
            let display = displays.get(found.channel());
            if display.is_none_or(|display| display.is_wanted) && self.search.has_link_of(found)? {
                let name = display.and_then(|display| display.name.as_deref());
                selection.offer(self.key_of(found, name), || found.position);
            }
            Ok(ControlFlow::Continue(()))
        })?;
        selection.try_map(|position| reader.message_at(position))
    }

    fn look_up(&self, reader: Reader<'_>, channel: &str) -> rusqlite::Result<RecipientFacts> {
        let name = reader.name_of(channel)?;
        let is_wanted = self.display_search.is_empty()
            || self.display_search.matches_display(channel, name.as_deref(), &reader.groups_of(channel)?);
        Ok(RecipientFacts { name, is_wanted })
    }

    fn look_up_all(
        &self,
        reader: Reader<'_>,
        displays: &mut HashMap<String, RecipientFacts>,
    ) -> rusqlite::Result<()> {
        reader.visit_displays(|display| {
            let is_wanted = self.display_search.is_empty()
                || self.display_search.matches_display(display.channel, display.name, &display.groups()?);
            displays.insert(
                display.channel.into(),
                RecipientFacts { name: display.name.map(Into::into), is_wanted },
            );
            Ok(())
        })
    }

    fn key_of(&self, found: FoundMessage<'_>, name: Option<&str>) -> SortKey {
        let mut key = SortKey::default();
        match self.order.column {
            MessageColumn::Accepted => key.push_number(found.accepted().0),
            MessageColumn::Updated => key.push_number(found.updated().0),
            MessageColumn::Name => key.push_display(name, found.channel()),
            MessageColumn::State => key.push_number(found.state() as i64),
        }
        key.push_number(found.position);
        if self.order.is_descending {
            key.reverse();
        }
        key
    }
}

struct RecipientFacts {
    name: Option<String>,
    is_wanted: bool,
}
