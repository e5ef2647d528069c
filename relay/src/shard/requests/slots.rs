//! Standing instructions: filling displays' slots, and reading how they stand.

use beckon_proto::api::{ChannelSlots, HeldSlot, Refusal, RefusedItem, SlotHolder, SlotMessage, SlotUpdate};
use beckon_proto::{Channel, Now};
use serde::{Deserialize, Serialize};

use super::names::name_requests;
use super::submit::announce_sends;
use crate::shard::request::{Request, Shards, in_doubt};
use crate::shard::responder::Responder;
use crate::shard::state::Shard;
use crate::store::{Cost, Reader, StoredSlot};

name_requests! {
    SetSlots => "set_slots",
    DropSlots => "drop_slots",
    ReadSlots => "read_slots",
}

/// Each slot holds its update or a later one, but for those that the reply names.
#[derive(Clone, Serialize, Deserialize)]
pub struct SetSlots(pub Vec<SlotUpdate>);

impl Request for SetSlots {
    type Reply = Vec<RefusedItem>;
    const NEEDS_ROOM: bool = true;
    const CHANGES_DELIVERY: bool = true;

    fn serve(self, shard: &mut Shard, responder: Responder<Self::Reply>, now: Now) -> rusqlite::Result<()> {
        shard.set_slots(self.0, responder, now)
    }

    async fn route(self, shards: &Shards) -> Result<Self::Reply, Refusal> {
        let announcing = announce_sends(self.0.iter().filter_map(|update| update.envelope.as_ref()), shards);
        let mut indexes = Vec::new();
        let mut requests = Vec::new();
        for part in shards.divide(self.0, |update| &update.holder.channel) {
            indexes.push(part.indexes);
            requests.push((part.shard, Self(part.items)));
        }
        let ((), replies) = tokio::join!(announcing, shards.ask_each(requests));
        let mut refused = Vec::new();
        for (indexes, items) in indexes.into_iter().zip(replies.map_err(in_doubt)?) {
            refused.extend(items.into_iter().map(|item| RefusedItem { index: indexes[item.index], ..item }));
        }
        refused.sort_unstable_by_key(|item| item.index);
        Ok(refused)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct DropSlots(pub Vec<SlotHolder>);

impl Request for DropSlots {
    type Reply = ();

    fn serve(self, shard: &mut Shard, responder: Responder<()>, _: Now) -> rusqlite::Result<()> {
        shard.drop_slots(self.0, responder)
    }

    async fn route(self, shards: &Shards) -> Result<(), Refusal> {
        shards.ask_by_channel(self.0, |holder| &holder.channel, Self).await?;
        Ok(())
    }
}

/// The reply is in the order asked.
#[derive(Clone, Serialize, Deserialize)]
pub struct ReadSlots {
    pub channels: Vec<Channel>,
    /// With no messages' states.
    pub is_brief: bool,
}

impl Request for ReadSlots {
    type Reply = Vec<ChannelSlots>;

    fn serve(self, shard: &mut Shard, responder: Responder<Self::Reply>, _: Now) -> rusqlite::Result<()> {
        shard.query(Cost::Quick, responder, move |reader| {
            reader.in_snapshot(|reader| {
                self.channels.iter().map(|channel| read(reader, channel, self.is_brief)).collect()
            })
        })
    }

    async fn route(self, shards: &Shards) -> Result<Self::Reply, Refusal> {
        let Self { channels, is_brief } = self;
        shards.ask_in_order(channels, move |channels| Self { channels, is_brief }).await
    }
}

fn read(reader: Reader<'_>, channel: &Channel, is_brief: bool) -> rusqlite::Result<ChannelSlots> {
    let report = if channel.is_agent() { reader.report(channel)? } else { None };
    let mut held = Vec::new();
    for StoredSlot { display, slot, version, is_empty, expires, message, .. } in reader.slots(channel)? {
        let reported = report.as_ref().and_then(|report| report.slot(&slot));
        let is_unreported = reported.is_none_or(|reported| reported.version < version);
        let status = match message {
            Some(id) if is_unreported && !is_brief => reader.status_of(id)?,
            _ => None,
        };
        let message = status.map(|status| SlotMessage {
            state: status.state,
            is_final: status.is_final,
            reason: status.reason,
        });
        held.push(HeldSlot { display, slot, version, is_empty, expires, message });
    }
    Ok(ChannelSlots { held, report })
}
