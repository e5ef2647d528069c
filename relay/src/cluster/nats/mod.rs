//! NATS JetStream as a cluster's broker.

mod adapter;
mod connect;
mod durability;
mod stream;

use std::sync::Arc;

use anyhow::Result;

use super::context::Cluster;
use crate::config::ClusterSettings;

/// Waits for as long as NATS is away. Fails only for what waiting will not mend.
pub async fn join(access: &ClusterSettings) -> Result<Cluster> {
    let client = connect::connect(access).await?;
    durability::check(&client, access).await?;
    let (broker, layout) = stream::open(client, access.shards).await?;
    Ok(Cluster::new(Arc::new(broker), layout))
}
