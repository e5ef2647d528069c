//! Recording the messages that a sender has rejected.

use beckon_proto::Now;
use beckon_proto::api::{Refusal, RefusedItem, Rejection};
use serde::{Deserialize, Serialize};

use super::names::name_requests;
use crate::delivery::{Event, IdStatus};
use crate::shard::request::{Request, Shards};
use crate::shard::responder::Responder;
use crate::shard::state::Shard;

name_requests! {
    RecordRejections => "record_rejections",
}

/// None is ever refused: one whose id is on record, or could not be remembered, is passed over.
#[derive(Clone, Serialize, Deserialize)]
pub struct RecordRejections(pub Vec<Rejection>);

impl Request for RecordRejections {
    type Reply = Vec<RefusedItem>;
    const NEEDS_ROOM: bool = true;

    fn serve(self, shard: &mut Shard, responder: Responder<Self::Reply>, now: Now) -> rusqlite::Result<()> {
        let ids = self.0.iter().map(|rejection| (Some(rejection.id), &rejection.channel));
        let found = shard.reader().id_statuses(ids, shard.config.retention.ids);
        let Some((responder, id_statuses)) = responder.unless_refused(Shard::or_refuse(found)?) else {
            return Ok(());
        };
        let mut rejections = Vec::new();
        for (rejection, id_status) in self.0.into_iter().zip(id_statuses) {
            if id_status == IdStatus::New {
                rejections.push(rejection);
            }
        }
        let ticket = shard.ticket_for(responder);
        shard.core.handle(Event::Rejected { ticket, rejections }, now);
        Ok(())
    }

    async fn route(self, shards: &Shards) -> Result<Self::Reply, Refusal> {
        shards.ask_by_channel(self.0, |rejection| &rejection.channel, Self).await?;
        Ok(Vec::new())
    }
}
