//! Several relays as one, on NATS JetStream.
//!
//! Channels are divided among shards. Each shard runs on one relay at a time, as the same engine that a
//! lone relay runs, and what it commits goes to its [`log`] before anything is answered or written. The log
//! refuses an owner that has been replaced, so safety rests on no clock. [`members`] only decides who tries.
//!
//! A display connects to any relay, whose [`edge`] passes its news to the shard and the shard's orders back.
//! A CMS asks any relay, whose [`router`] divides the request among the shards and joins their answers.

mod compaction;
mod durability;
mod edge;
mod inquiries;
mod log;
mod members;
mod migration;
mod nats;
mod node;
mod post;
mod reserve;
mod room;
mod router;
mod snapshot;
mod stream;
mod submission;
mod tenancies;
mod tenancy;

use std::path::Path;
use std::pin::pin;

use anyhow::Result;
use beckon_proto::api::Refusal;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use crate::config::{ClusterSettings, Settings};
use crate::delivery::{Position, SessionId};
use crate::display::{ConnectionEvent, ReactorHandle};
use crate::engine::Input;
use crate::shard::ConnectionCommand;
use crate::store;

/// The folder of working copies, within the data folder.
const SHARDS: &str = "shards";
const OUT_OF_REACH: &str = "the relay cannot reach NATS";

/// One run of one relay.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
struct RelayId(u64);

type ShardId = u8;

/// How many shards hold channels. One more, the home shard, holds what belongs to no channel.
#[derive(Clone, Copy, Debug)]
struct Layout(u8);

impl Layout {
    /// Each shard numbers its messages from its own multiple of this.
    const POSITIONS: Position = 1 << 40;

    fn shard_of(self, channel: &str) -> ShardId {
        (crc32fast::hash(channel.as_bytes()) % u32::from(self.0)) as ShardId
    }

    fn shard_at(position: Position) -> Option<ShardId> {
        (position / Self::POSITIONS).try_into().ok()
    }

    fn home(self) -> ShardId {
        self.0
    }

    fn channel_shards(self) -> impl Iterator<Item = ShardId> {
        0..self.0
    }

    fn all(self) -> impl Iterator<Item = ShardId> {
        0..=self.0
    }
}

/// Whether a data folder's messages are in a cluster.
pub fn has_used(data_dir: &Path) -> bool {
    let marks = [SHARDS, migration::MOVING].map(|name| data_dir.join(name));
    !store::path_in(data_dir).exists() && marks.iter().any(|mark| mark.exists())
}

/// Serves as one of a cluster's relays until [`Input::Stop`].
pub async fn run(
    settings: Settings,
    access: ClusterSettings,
    mut inbox: mpsc::Receiver<Input>,
    displays: ReactorHandle,
) -> Result<()> {
    let (data_dir, mut pace) =
        (settings.data_dir.clone(), crate::shard::ShardConfig::new(&settings).limits.pace);
    let mut joining = pin!(async {
        let client = nats::connect(&access).await?;
        durability::check(&client, &access).await?;
        let nats = stream::join(client, access.shards).await?;
        migration::found_or_enter(&nats, &data_dir).await.map(|()| nats)
    });
    let nats = loop {
        let input = tokio::select! {
            joined = &mut joining => break joined?,
            input = inbox.recv() => input,
        };
        match input {
            Some(Input::Task(_, answer)) => {
                drop(answer.send(Refusal::unavailable("the relay has not joined its cluster yet").into()))
            }
            Some(Input::Reports(reports)) => {
                displays.send(reports.into_iter().filter_map(turn_away).collect())
            }
            Some(Input::Pace(new)) => pace = new,
            Some(Input::Stop) | None => return Ok(()),
            Some(_) => {}
        }
    };
    node::Node::start(nats, settings, pace, displays).await?.run(inbox).await
}

fn turn_away(report: ConnectionEvent) -> Option<(SessionId, ConnectionCommand)> {
    let ConnectionEvent::Connect { connected, .. } = report else { return None };
    Some((connected.session, ConnectionCommand::Close(OUT_OF_REACH.into())))
}
