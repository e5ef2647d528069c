//! What a fleet's homes leave with the relay: for each other, and for agents that are away.

use beckon_proto::api::{KeyClaim, Label, Refusal, SharedPage, SharedRecord, Tag};
use beckon_proto::rotation::{RekeyOrder, Rekeyed, Succession};
use beckon_proto::{Channel, Now};
use serde::{Deserialize, Serialize};

use super::names::name_requests;
use crate::shard::request::{Request, Shards};
use crate::shard::responder::Responder;
use crate::shard::state::Shard;
use crate::store::Cost;

name_requests! {
    Share => "share",
    ReadShared => "read_shared",
    ClaimKey => "claim_key",
    AddSuccessions => "add_successions",
    OrderRekeys => "order_rekeys",
    ReadRekeyAnswers => "read_rekey_answers",
}

/// Replaces these records in a namespace, and names these displays.
#[derive(Clone, Serialize, Deserialize)]
pub struct Share {
    pub fleet: Tag,
    pub namespace: Tag,
    pub records: Vec<SharedRecord>,
    pub labels: Vec<Label>,
}

impl Request for Share {
    type Reply = ();
    const NEEDS_ROOM: bool = true;

    fn serve(self, shard: &mut Shard, responder: Responder<()>, _: Now) -> rusqlite::Result<()> {
        shard.write(responder, move |control| {
            control.share(self.fleet, self.namespace, &self.records, &self.labels)
        })
    }

    async fn route(self, shards: &Shards) -> Result<(), Refusal> {
        share_labels(self.fleet, self.labels.clone(), shards).await?;
        shards.ask_control(self).await
    }
}

/// Tells each display's own shard its name.
pub(super) async fn share_labels(fleet: Tag, labels: Vec<Label>, shards: &Shards) -> Result<(), Refusal> {
    let request_for = |labels| Share { fleet, namespace: fleet, records: Vec::new(), labels };
    shards.ask_by_channel(labels, |label| &label.channel, request_for).await?;
    Ok(())
}

/// One page of the records that have changed since the serial `after`.
#[derive(Clone, Serialize, Deserialize)]
pub struct ReadShared {
    pub namespace: Tag,
    pub after: i64,
}

impl Request for ReadShared {
    type Reply = SharedPage;

    fn serve(self, shard: &mut Shard, responder: Responder<SharedPage>, _: Now) -> rusqlite::Result<()> {
        shard.query(Cost::Quick, responder, move |reader| reader.shared(self.namespace, self.after))
    }

    async fn route(self, shards: &Shards) -> Result<SharedPage, Refusal> {
        shards.ask_control(self).await
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ClaimKey(pub KeyClaim);

impl Request for ClaimKey {
    type Reply = ();
    const NEEDS_ROOM: bool = true;

    fn serve(self, shard: &mut Shard, responder: Responder<()>, _: Now) -> rusqlite::Result<()> {
        shard.write(responder, move |control| control.claim_key(&self.0))
    }

    async fn route(self, shards: &Shards) -> Result<(), Refusal> {
        shards.ask_control(self).await
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct AddSuccessions(pub Vec<Succession>);

impl Request for AddSuccessions {
    type Reply = ();

    fn serve(self, shard: &mut Shard, responder: Responder<()>, _: Now) -> rusqlite::Result<()> {
        shard.write(responder, move |control| control.add_successions(&self.0))
    }

    /// The control shard is first, so that of two successors every shard gets the same one.
    async fn route(self, shards: &Shards) -> Result<(), Refusal> {
        shards.ask_control(self.clone()).await?;
        shards.ask_all(self).await?;
        Ok(())
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct OrderRekeys(pub Vec<RekeyOrder>);

impl Request for OrderRekeys {
    type Reply = ();
    const NEEDS_ROOM: bool = true;

    fn serve(self, shard: &mut Shard, responder: Responder<()>, _: Now) -> rusqlite::Result<()> {
        shard.write(responder, move |control| control.order_rekeys(&self.0))
    }

    async fn route(self, shards: &Shards) -> Result<(), Refusal> {
        shards.ask_by_channel(self.0, |order| &order.channel, Self).await?;
        Ok(())
    }
}

/// The reply leaves out the channels that have not answered.
#[derive(Clone, Serialize, Deserialize)]
pub struct ReadRekeyAnswers(pub Vec<Channel>);

impl Request for ReadRekeyAnswers {
    type Reply = Vec<Rekeyed>;

    fn serve(self, shard: &mut Shard, responder: Responder<Self::Reply>, _: Now) -> rusqlite::Result<()> {
        shard.query(Cost::Quick, responder, move |reader| reader.rekey_answers(&self.0))
    }

    async fn route(self, shards: &Shards) -> Result<Self::Reply, Refusal> {
        let parts = shards.ask_by_channel(self.0, |channel| channel, Self).await?;
        Ok(parts.into_iter().flatten().collect())
    }
}
