//! What displays have said of themselves, returned, and added up to.

use beckon_proto::admin::{Faults, FaultyDisplay};
use beckon_proto::api::Refusal;
use beckon_proto::returned_file::FilePart;
use beckon_proto::uptime::{Month, Uptime};
use beckon_proto::{Channel, MessageId, Now};
use serde::{Deserialize, Serialize};

use super::names::name_requests;
use crate::shard::request::{Request, Shards};
use crate::shard::responder::Responder;
use crate::shard::state::Shard;
use crate::store::Cost;

name_requests! {
    ListFaults => "list_faults",
    ReadFile => "read_file",
    ReadUptime => "read_uptime",
}

const MAX_FAULTS_LISTED: usize = 100;

#[derive(Clone, Serialize, Deserialize)]
pub struct ListFaults;

impl Request for ListFaults {
    type Reply = Faults;

    fn serve(self, shard: &mut Shard, responder: Responder<Faults>, _: Now) -> rusqlite::Result<()> {
        let mut items = Vec::new();
        for (_, channel, facts) in shard.core.agents() {
            let problems = facts.problems();
            if !problems.is_empty() {
                items.push(FaultyDisplay { channel: channel.clone(), name: None, problems });
            }
        }
        shard.query(Cost::Quick, responder, move |reader| {
            let mut faults = Faults::default();
            for item in items {
                // Anyone can connect as an agent of no fleet.
                if reader.knows_display(&item.channel)? {
                    faults.total += 1;
                    faults.items.push(FaultyDisplay { name: reader.name_of(item.channel.as_str())?, ..item });
                }
            }
            Ok(first_of(faults))
        })
    }

    async fn route(self, shards: &Shards) -> Result<Faults, Refusal> {
        let mut all = Faults::default();
        for part in shards.ask_all(self).await? {
            all.total += part.total;
            all.items.extend(part.items);
        }
        Ok(first_of(all))
    }
}

fn first_of(mut faults: Faults) -> Faults {
    faults.items.sort_unstable_by(|one, other| one.channel.cmp(&other.channel));
    faults.items.truncate(MAX_FAULTS_LISTED);
    faults
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ReadFile {
    pub channel: Channel,
    pub id: MessageId,
    pub offset: u32,
}

impl Request for ReadFile {
    type Reply = Option<FilePart>;

    fn serve(self, shard: &mut Shard, responder: Responder<Self::Reply>, _: Now) -> rusqlite::Result<()> {
        shard.query(Cost::Quick, responder, move |reader| {
            reader.file_part(&self.channel, self.id, self.offset)
        })
    }

    async fn route(self, shards: &Shards) -> Result<Self::Reply, Refusal> {
        shards.ask(shards.layout().shard_of(self.channel.as_str()), self).await
    }
}

/// The reply is in the order asked.
#[derive(Clone, Serialize, Deserialize)]
pub struct ReadUptime {
    pub channels: Vec<Channel>,
    pub month: Month,
}

impl Request for ReadUptime {
    type Reply = Vec<Uptime>;

    fn serve(self, shard: &mut Shard, responder: Responder<Self::Reply>, now: Now) -> rusqlite::Result<()> {
        shard.query(Cost::Quick, responder, move |reader| reader.uptime(&self.channels, self.month, now.wall))
    }

    async fn route(self, shards: &Shards) -> Result<Self::Reply, Refusal> {
        shards.ask_in_order(self.channels, |channels| Self { channels, month: self.month }).await
    }
}
