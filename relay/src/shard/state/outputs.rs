//! What a shard asks of whoever runs it.

use beckon_proto::Envelope;

use crate::shard::connection::Commands;
use crate::store::{Cost, Reader};

/// Sends a reply that has been worked out.
pub type Completion = Box<dyn FnOnce() + Send>;

/// A read that runs on another thread. It is given an error if there is no reader.
pub type Query = Box<dyn FnOnce(anyhow::Result<Reader<'_>>) -> Completion + Send>;

/// All that these rest on is durable already.
#[derive(Default)]
pub struct Outputs {
    pub commands: Commands,
    pub replies: Vec<Completion>,
    pub queries: Vec<(Cost, Query)>,
    /// For a peer relay.
    pub forwards: Vec<Envelope>,
}
