//! The connection to NATS, and the stream that holds every shard's log.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, ensure};
use async_nats::connection::State;
use async_nats::jetstream::context::GetStreamErrorKind;
use async_nats::jetstream::stream::{Config, DiscardPolicy, Stream};
use async_nats::jetstream::{self, ErrorCode};
use async_nats::{Client, ConnectErrorKind, ConnectOptions, Event, ServerAddr};
use beckon_host::files;
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use url::Url;

use super::Layout;

const STREAM: &str = "BECKON";
/// Of the stream's subjects, its logs and what relays say to each other.
const FORMAT: u32 = 1;
const RETRY: Duration = Duration::from_millis(250);
/// An answer from JetStream that takes longer is asked for again.
const ANSWER_LIMIT: Duration = Duration::from_secs(1);
const MAX_PART_BYTES: usize = 512 * 1024;
const HEADER_ROOM: usize = 1024;

/// How to reach NATS, and what to make there if this is the first relay.
#[derive(Clone)]
pub struct Access {
    pub servers: Vec<Url>,
    pub credentials_file: Option<PathBuf>,
    pub authority: Option<PathBuf>,
    pub certificate_and_key: Option<(PathBuf, PathBuf)>,
    pub shards: u8,
}

/// Kept as the stream's description.
#[derive(Serialize, Deserialize)]
struct Charter {
    beckon_format: u32,
    shards: u8,
}

#[derive(Clone)]
pub(super) struct Nats {
    pub client: Client,
    pub jetstream: jetstream::Context,
    pub stream: Stream,
    pub layout: Layout,
}

impl Nats {
    /// Waits for as long as NATS is away. Fails only for what waiting will not mend.
    pub async fn join(access: &Access) -> Result<Self> {
        let (client, mut last_cause) = (connect(access).await?, String::new());
        let mut jetstream = jetstream::new(client.clone());
        jetstream.set_timeout(ANSWER_LIMIT);
        let is_clustered = client.server_info().cluster.is_some();
        let stream = loop {
            match open_stream(&jetstream, access.shards, if is_clustered { 3 } else { 1 }).await {
                Ok(stream) => break stream,
                Err(error) => {
                    wait_out(
                        &mut last_cause,
                        error.to_string(),
                        "JetStream does not answer; is it enabled, and are most servers up? Trying again",
                    )
                    .await
                }
            }
        };
        let config = &stream.cached_info().config;
        let Charter { beckon_format, shards } =
            serde_json::from_str(config.description.as_deref().unwrap_or_default())
                .map_err(|_| anyhow!("the stream {STREAM} in NATS is not Beckon's"))?;
        ensure!(
            beckon_format <= FORMAT,
            "the cluster has format version {beckon_format}, and this release reads up to {FORMAT}; use a newer release"
        );
        if is_clustered && config.num_replicas < 3 {
            tracing::warn!(
                "the stream {STREAM} has fewer than three replicas; raise them with `nats stream edit`"
            );
        }
        tracing::info!(shards, replicas = config.num_replicas, "joined the cluster");
        Ok(Self { client, jetstream, stream, layout: Layout(shards) })
    }

    pub fn is_connected(&self) -> bool {
        self.client.connection_state() == State::Connected
    }

    /// The most that goes in one NATS message.
    pub fn part_bytes(&self) -> usize {
        self.client.max_payload().saturating_sub(HEADER_ROOM).clamp(HEADER_ROOM, MAX_PART_BYTES)
    }
}

async fn open_stream(jetstream: &jetstream::Context, shards: u8, replicas: usize) -> Result<Stream> {
    let is_missing = |kind| matches!(kind, GetStreamErrorKind::JetStream(error) if error.error_code() == ErrorCode::STREAM_NOT_FOUND);
    match jetstream.get_stream(STREAM).await {
        Err(error) if is_missing(error.kind()) => {}
        found => return Ok(found?),
    }
    let config = Config {
        name: STREAM.into(),
        description: Some(beckon_proto::to_json(&Charter { beckon_format: FORMAT, shards })),
        subjects: vec!["beckon.log.*".into(), "beckon.snapshot.*.*".into()],
        num_replicas: replicas,
        discard: DiscardPolicy::New,
        ..Config::default()
    };
    Ok(jetstream.create_stream(config).await?)
}

async fn connect(access: &Access) -> Result<Client> {
    let servers = access.servers.iter().cloned().map(ServerAddr::from_url).collect::<Result<Vec<_>, _>>()?;
    let mut last_cause = String::new();
    loop {
        match options(access)?.connect(&servers).await {
            Ok(client) => return Ok(client),
            Err(error) => match error.kind() {
                ConnectErrorKind::Authentication | ConnectErrorKind::AuthorizationViolation => {
                    return Err(anyhow!("NATS refused the relay's credentials: {error}"));
                }
                ConnectErrorKind::Tls => return Err(anyhow!("cannot set up TLS to NATS: {error}")),
                _ => {
                    let tried: Vec<_> =
                        servers.iter().map(|server| format!("{}:{}", server.host(), server.port())).collect();
                    wait_out(
                        &mut last_cause,
                        format!("{}: {error}", tried.join(", ")),
                        "cannot reach NATS; trying again",
                    )
                    .await
                }
            },
        }
    }
}

fn options(access: &Access) -> Result<ConnectOptions> {
    let mut options = ConnectOptions::new()
        .name("beckon-relay")
        .ping_interval(Duration::from_secs(2))
        .connection_timeout(Duration::from_secs(2))
        .reconnect_delay_callback(|attempt| if attempt > 3 { RETRY } else { Duration::ZERO })
        .require_tls(access.authority.is_some() || access.servers.iter().any(|url| url.scheme() == "tls"))
        .event_callback(|event| async move {
            match event {
                Event::Connected => tracing::info!("connected to NATS"),
                Event::Disconnected => tracing::warn!("lost the connection to NATS"),
                Event::ServerError(error) => tracing::warn!(%error, "NATS reports an error"),
                _ => {}
            }
        });
    if let Some(url) = access.servers.iter().find(|url| !url.username().is_empty()) {
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        options = match url.password() {
            Some(password) => options.user_and_password(decode(url.username()), decode(password)),
            None => options.token(decode(url.username())),
        };
    }
    if let Some(path) = &access.credentials_file {
        let not_credentials = || format!("{} is not a NATS credentials file", path.display());
        options = options.credentials(&files::read_text(path)?).with_context(not_credentials)?;
    }
    if let Some(path) = &access.authority {
        options = options.add_root_certificates(path.clone());
    }
    if let Some((certificate, key)) = access.certificate_and_key.clone() {
        options = options.add_client_certificate(certificate, key);
    }
    Ok(options)
}

/// Pauses before another try, and logs a cause only when it is a new one.
pub(super) async fn wait_out(last_cause: &mut String, cause: String, trouble: &str) {
    if *last_cause != cause {
        tracing::warn!(cause, "{trouble}");
        *last_cause = cause;
    }
    tokio::time::sleep(RETRY).await;
}
