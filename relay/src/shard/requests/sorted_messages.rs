//! Messages in an order that the history is not kept in. Every match is read, and so they are counted too.

use std::ops::ControlFlow;

use beckon_proto::Now;
use beckon_proto::admin::MessageDetail;
use beckon_proto::api::Refusal;
use serde::{Deserialize, Serialize};

use super::messages::SearchMessages;
use super::names::name_requests;
use crate::shard::paging::{Paging, Selection, SortKey};
use crate::shard::request::{Request, Shards};
use crate::shard::responder::Responder;
use crate::shard::state::Shard;
use crate::store::{Cost, FoundMessage, MessageFilter, Reader};

name_requests! {
    SortMessages => "sort_messages",
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum MessageColumn {
    Accepted,
    Updated,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct SortMessages {
    /// Its own cursor and limit are not used. If the column is `Updated`, its times are of that column.
    pub search: SearchMessages,
    pub column: MessageColumn,
    pub is_descending: bool,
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
        let is_by_update = self.column == MessageColumn::Updated;
        let filter = MessageFilter { is_by_update, before: None, ..self.search.filter() };
        let mut selection = Selection::new(self.paging.clone());
        reader.visit_messages(&filter, |found| {
            if self.search.has_link_of(found)? {
                selection.offer(self.key_of(found), || found.position);
            }
            Ok(ControlFlow::Continue(()))
        })?;
        selection.try_map(|position| reader.message_at(position))
    }

    fn key_of(&self, found: FoundMessage<'_>) -> SortKey {
        let mut key = SortKey::default();
        match self.column {
            MessageColumn::Accepted => key.push_number(found.accepted().0),
            MessageColumn::Updated => key.push_number(found.updated().0),
        }
        key.push_number(found.position);
        if self.is_descending {
            key.reverse();
        }
        key
    }
}
