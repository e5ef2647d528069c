//! The stream that holds every shard's log: finding it, making it, and bringing its format up to date.

use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use async_nats::Client;
use async_nats::jetstream::context::{CreateStreamErrorKind, GetStreamErrorKind};
use async_nats::jetstream::stream::{Config, DiscardPolicy, Stream};
use async_nats::jetstream::{self, Context, ErrorCode};
use beckon_proto::to_json;
use futures_util::StreamExt;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::adapter::NatsBroker;
use crate::cluster::context::{FORMAT_VERSION, pause_after};
use crate::cluster::membership::HEARTBEATS;
use crate::shard::Layout;

const STREAM: &str = "BECKON";
const SUBJECTS: [&str; 3] = ["beckon.log.*", "beckon.snapshot.*.*", "beckon.reserve.*"];
const FORMAT: u32 = FORMAT_VERSION as u32;
/// An answer from JetStream that takes longer is asked for again.
const ANSWER_LIMIT: Duration = Duration::from_secs(1);
/// With no heartbeat for this long, no relay is running.
const QUIET: Duration = Duration::from_secs(1);
const REPLICAS: usize = 3;

/// Kept as the stream's description.
#[derive(Serialize, Deserialize)]
struct StreamMeta {
    beckon_format: u32,
    shards: u8,
}

/// `shards` is for a new stream. Waits for as long as JetStream is away.
pub async fn open(client: Client, shards: u8) -> Result<(NatsBroker, Layout)> {
    let mut jetstream = jetstream::new(client.clone());
    jetstream.set_timeout(ANSWER_LIMIT);
    let mut last_cause = String::new();
    loop {
        let stream = match find_or_make(&jetstream, shards).await {
            Ok(stream) => stream,
            Err(error) => {
                let advice =
                    "JetStream does not answer; is it enabled, and are most servers up? Trying again";
                pause_after(&mut last_cause, error.to_string(), advice).await;
                continue;
            }
        };
        let info = stream.cached_info();
        let StreamMeta { beckon_format, shards } = meta_of(&info.config)?;
        if beckon_format < FORMAT {
            if let Err(error) = upgrade(&client, &jetstream, info.config.clone(), shards).await {
                pause_after(&mut last_cause, error.to_string(), "cannot upgrade the cluster yet; waiting")
                    .await;
            }
            continue;
        }
        let replicas = info.config.num_replicas;
        if replicas < REPLICAS && info.cluster.as_ref().is_some_and(|cluster| cluster.name.is_some()) {
            tracing::warn!(
                "the stream {STREAM} has fewer than three replicas; raise them with `nats stream edit`"
            );
        }
        tracing::info!(shards, replicas, "joined the cluster");
        return Ok((NatsBroker { client, jetstream, stream }, Layout(shards)));
    }
}

fn meta_of(config: &Config) -> Result<StreamMeta> {
    let meta: StreamMeta = serde_json::from_str(config.description.as_deref().unwrap_or_default())
        .map_err(|_| anyhow!("the stream {STREAM} in NATS is not Beckon's"))?;
    let format = meta.beckon_format;
    ensure!(
        format <= FORMAT,
        "the cluster has format version {format}, and this release reads up to {FORMAT}; use a newer release"
    );
    Ok(meta)
}

fn in_this_format(config: Config, shards: u8) -> Config {
    let description = Some(to_json(&StreamMeta { beckon_format: FORMAT, shards }));
    Config { description, subjects: SUBJECTS.map(Into::into).into(), ..config }
}

async fn find_or_make(jetstream: &Context, shards: u8) -> Result<Stream> {
    match jetstream.get_stream(STREAM).await {
        Err(error) if is_missing(error.kind()) => {}
        found => return Ok(found?),
    }
    let config = |num_replicas| {
        let config =
            Config { name: STREAM.into(), num_replicas, discard: DiscardPolicy::New, ..Config::default() };
        in_this_format(config, shards)
    };
    // Only JetStream knows whether it is clustered: a lone leaf node has a cluster's name too.
    match jetstream.create_stream(config(REPLICAS)).await {
        Err(error) if has_code(error.kind(), ErrorCode::STREAM_REPLICAS_NOT_SUPPORTED) => {
            Ok(jetstream.create_stream(config(1)).await?)
        }
        Err(error) if has_code(error.kind(), ErrorCode::CLUSTER_NO_PEERS) => {
            bail!(
                "JetStream has fewer than three servers; restart the one that its leader's /jsz does not list"
            )
        }
        made => Ok(made?),
    }
}

fn is_missing(kind: GetStreamErrorKind) -> bool {
    matches!(kind, GetStreamErrorKind::JetStream(error) if error.error_code() == ErrorCode::STREAM_NOT_FOUND)
}

fn has_code(kind: CreateStreamErrorKind, code: ErrorCode) -> bool {
    matches!(kind, CreateStreamErrorKind::JetStream(error) if error.error_code() == code)
}

/// Each log is rewritten by the relay that takes it over. The new number keeps out the relays that could not read it.
async fn upgrade(client: &Client, jetstream: &Context, config: Config, shards: u8) -> Result<()> {
    let mut heartbeats = client.subscribe(HEARTBEATS).await?;
    let is_quiet = timeout(QUIET, heartbeats.next()).await.is_err();
    ensure!(is_quiet, "relays of an earlier release are running; stop them all");
    jetstream.update_stream(in_this_format(config, shards)).await?;
    tracing::info!(format = FORMAT, "upgraded the cluster");
    Ok(())
}
