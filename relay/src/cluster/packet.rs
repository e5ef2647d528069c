//! What one relay says to another.

use crate::delivery::SessionId;
use crate::shard::{Attempt, ConnectionCommand, ConnectionEvent, ShardId};

pub enum Packet {
    /// From a session proxy to a shard's owner.
    Events(ShardId, Vec<ConnectionEvent>),
    /// From an owner to the proxy that has the session.
    Command(SessionId, ConnectionCommand),
    /// The sender does not have the receiver's displays on these shards.
    Detached(Vec<ShardId>),
    Request {
        ticket: u64,
        shard: ShardId,
        name: String,
        json: String,
    },
    /// To the request with this ticket, as JSON.
    Reply {
        ticket: u64,
        attempt: Attempt<String>,
    },
}
