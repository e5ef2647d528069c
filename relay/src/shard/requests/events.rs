//! The feed of what has happened lately.

use beckon_proto::Now;
use beckon_proto::admin::{EventKind, Feed};
use beckon_proto::api::Refusal;
use serde::{Deserialize, Serialize};

use super::names::name_requests;
use crate::shard::layout::ShardId;
use crate::shard::request::{Request, Shards};
use crate::shard::responder::Responder;
use crate::shard::state::Shard;
use crate::store::Cost;

name_requests! {
    ReadEvents => "read_events",
}

/// With no cursor, it only finds where the feed ends.
#[derive(Clone, Serialize, Deserialize)]
pub struct ReadEvents {
    pub after: Option<String>,
    pub limit: usize,
}

impl Request for ReadEvents {
    type Reply = Feed;

    fn serve(self, shard: &mut Shard, responder: Responder<Feed>, _: Now) -> rusqlite::Result<()> {
        let mut feed = shard.activity.feed(self.after.as_deref(), self.limit);
        shard.query(Cost::Quick, responder, |reader| {
            for event in &mut feed.events {
                if let Some(channel) = &event.channel {
                    event.name = reader.name_of(channel.as_str())?.map(Into::into);
                }
            }
            Ok(feed)
        })
    }

    /// The cursor is each shard's, with dots between.
    async fn route(self, shards: &Shards) -> Result<Feed, Refusal> {
        let layout = shards.layout();
        let for_shard = |shard: ShardId| Self {
            after: self.after.as_ref().map(|all| all.split('.').nth(shard.into()).unwrap_or_default().into()),
            limit: self.limit.div_ceil(layout.0.into()),
        };
        let requests = layout.channel_shards().map(|shard| (shard, for_shard(shard))).collect();
        let mut feeds = shards.ask_each(requests).await?;
        // The control shard has the sends. It is asked last, so that no outcome is seen before its send.
        feeds.push(shards.ask_control(for_shard(layout.control())).await?);

        let next = feeds.iter().map(|feed| feed.next.as_str()).collect::<Vec<_>>().join(".");
        let missed = feeds.iter().any(|feed| feed.missed);
        let mut events: Vec<_> = feeds.into_iter().flat_map(|feed| feed.events).collect();
        events.sort_by_key(|event| (event.at, !matches!(event.kind, EventKind::Send { .. })));
        Ok(Feed { events, next, missed })
    }
}
