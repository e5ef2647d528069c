//! The webhooks' messages, which the control shard holds.

use beckon_proto::Now;
use beckon_proto::admin::WebhookBacklog;
use beckon_proto::api::{Refusal, Tag};
use serde::{Deserialize, Serialize};

use super::names::name_requests;
use crate::shard::request::{Request, Shards};
use crate::shard::responder::Responder;
use crate::shard::state::Shard;
use crate::store::Cost;
use crate::store::webhooks::{BacklogChange, WebhookMessage};

name_requests! {
    ChangeBacklog => "change_backlog",
    ReadBacklogs => "read_backlogs",
    NextWebhookMessage => "next_webhook_message",
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ChangeBacklog(pub BacklogChange);

impl Request for ChangeBacklog {
    type Reply = ();

    fn serve(self, shard: &mut Shard, responder: Responder<()>, _: Now) -> rusqlite::Result<()> {
        shard.write(responder, move |control| control.change_backlog(&self.0))
    }

    async fn route(self, shards: &Shards) -> Result<(), Refusal> {
        shards.ask_control(self).await
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ReadBacklogs(pub Vec<Tag>);

#[derive(Serialize, Deserialize)]
pub struct Backlogs {
    /// In the order asked.
    pub each: Vec<WebhookBacklog>,
    /// For each shard, the last occurrence that has been gathered into them.
    pub cursors: Vec<i64>,
}

impl Request for ReadBacklogs {
    type Reply = Backlogs;

    fn serve(self, shard: &mut Shard, responder: Responder<Backlogs>, _: Now) -> rusqlite::Result<()> {
        shard.query(Cost::Quick, responder, move |reader| {
            let each = self.0.into_iter().map(|webhook| reader.webhook_backlog(webhook));
            Ok(Backlogs { each: each.collect::<Result<_, _>>()?, cursors: reader.occurrence_cursors()? })
        })
    }

    async fn route(self, shards: &Shards) -> Result<Backlogs, Refusal> {
        shards.ask_control(self).await
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct NextWebhookMessage(pub Tag);

impl Request for NextWebhookMessage {
    type Reply = Option<WebhookMessage>;

    fn serve(self, shard: &mut Shard, responder: Responder<Self::Reply>, _: Now) -> rusqlite::Result<()> {
        shard.query(Cost::Quick, responder, move |reader| reader.next_webhook_message(self.0))
    }

    async fn route(self, shards: &Shards) -> Result<Self::Reply, Refusal> {
        shards.ask_control(self).await
    }
}
