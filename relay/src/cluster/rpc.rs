//! Calls that cross the bus: those that this relay has sent, and those that it is answering.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::Instant;

use super::context::RelayId;
use super::packet::Packet;
use crate::shard::{Attempt, AttemptError, Call, EncodedCall, ShardId, requests};

/// By this time, whoever asked has given up.
const REPLY_LIMIT: Duration = Duration::from_secs(15);

struct AwaitedReply {
    from: RelayId,
    asked_at: Instant,
    on_reply: Box<dyn FnOnce(Attempt<String>) + Send>,
}

/// Each call that it sends ends once: with its reply, or as lost.
#[derive(Default)]
pub struct Rpc {
    last_ticket: u64,
    awaited: BTreeMap<u64, AwaitedReply>,
    answering: JoinSet<(RelayId, Packet)>,
}

impl Rpc {
    /// The packet to send to `owner`.
    pub fn ask(&mut self, owner: RelayId, shard: ShardId, call: Box<dyn Call>) -> Packet {
        let EncodedCall { name, json, on_reply } = call.encode();
        self.last_ticket += 1;
        self.awaited
            .insert(self.last_ticket, AwaitedReply { from: owner, asked_at: Instant::now(), on_reply });
        Packet::Request { ticket: self.last_ticket, shard, name: name.into(), json }
    }

    pub fn take_reply(&mut self, ticket: u64, attempt: Attempt<String>) {
        if let Some(awaited) = self.awaited.remove(&ticket) {
            (awaited.on_reply)(attempt);
        }
    }

    /// No reply will come from this relay.
    pub fn give_up_on(&mut self, relay: RelayId) {
        self.awaited.retain(|_, awaited| awaited.from != relay);
    }

    pub fn give_up_on_overdue(&mut self) {
        self.awaited.retain(|_, awaited| awaited.asked_at.elapsed() < REPLY_LIMIT);
    }

    /// The call for a request from `asker`. Its reply comes from [`Self::next_reply`], even if it cannot be read.
    pub fn accept(&mut self, asker: RelayId, ticket: u64, name: &str, json: &str) -> Option<Box<dyn Call>> {
        let (call, reply) = requests::decode(name, json).unzip();
        self.answering.spawn(async move {
            let attempt = match reply {
                Some(reply) => reply.await,
                None => Err(AttemptError::Declined("another relay cannot read the request".into())),
            };
            (asker, Packet::Reply { ticket, attempt })
        });
        call
    }

    /// A reply to send, and to whom. Safe to cancel.
    pub async fn next_reply(&mut self) -> Option<(RelayId, Packet)> {
        self.answering.join_next().await?.ok()
    }
}
