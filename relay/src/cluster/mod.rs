//! Several relays as one, on NATS JetStream.
//!
//! Channels are divided among shards. Each shard runs on one relay at a time, under the same runner as on a
//! lone relay, and what it commits goes to its `log` before anything is answered or written. The log refuses an
//! owner that has been replaced, so safety rests on no clock. `membership` only decides who tries.
//!
//! A display connects to any relay, whose `session_proxy` passes its events to the shard and the shard's
//! commands back. A CMS asks any relay, whose `node` takes each call to the shard's owner over the `bus`.
//!
//! Only `nats/` knows NATS. The rest uses a [`Broker`], so a simulation can stand in for it.

mod broker;
mod bus;
mod compaction;
mod context;
mod log;
mod membership;
mod migration;
mod nats;
mod node;
mod owner;
mod packet;
mod reserve;
mod room;
mod rpc;
mod session_proxy;
mod snapshot;
mod start;
mod supervisor;
mod wire;
mod working_copy;

pub use broker::{AppendError, Broker, NewMessage, Purge, StoredMessage};
pub use context::{Cluster, NodeConfig, RelayId};
pub use node::Node;
pub use start::{has_used, run};
