//! The connection to NATS.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow};
use async_nats::connection::State;
use async_nats::jetstream::context::PublishError;
use async_nats::jetstream::stream::Stream;
use async_nats::jetstream::{self, ErrorCode};
use async_nats::{Client, ConnectErrorKind, ConnectOptions, Event, ServerAddr};
use beckon_sys::files;
use percent_encoding::percent_decode_str;

use super::Layout;
use super::room::Room;
use crate::config::ClusterSettings;

/// The last of the reserve, for the one write that stands between a full stream and a purge.
pub const SPARE: &str = "beckon.reserve.spare";
const RETRY: Duration = Duration::from_millis(250);
const MAX_PART_BYTES: usize = 512 * 1024;
const HEADER_ROOM: usize = 1024;

#[derive(Clone)]
pub(super) struct Nats {
    pub client: Client,
    pub jetstream: jetstream::Context,
    pub stream: Stream,
    pub layout: Layout,
    pub room: Arc<Room>,
}

impl Nats {
    pub fn is_connected(&self) -> bool {
        self.client.connection_state() == State::Connected
    }

    /// Returns whether there was any.
    pub async fn release_spare(&self) -> bool {
        self.stream.purge().filter(SPARE).await.is_ok_and(|purge| purge.purged > 0)
    }

    /// The most that goes in one NATS message.
    pub fn part_bytes(&self) -> usize {
        self.client.max_payload().saturating_sub(HEADER_ROOM).clamp(HEADER_ROOM, MAX_PART_BYTES)
    }
}

/// Whether a write was refused for a limit of the server's, the account's or the stream's.
pub fn is_full(error: &PublishError) -> bool {
    let codes = [
        ErrorCode::INSUFFICIENT_RESOURCES,
        ErrorCode::ACCOUNT_RESOURCES_EXCEEDED,
        ErrorCode::STREAM_STORE_FAILED,
    ];
    let cause = error.source().and_then(|cause| cause.downcast_ref::<jetstream::Error>());
    cause.is_some_and(|cause| codes.contains(&cause.error_code()))
}

/// Waits for as long as NATS is away. Fails only for what waiting will not mend.
pub async fn connect(access: &ClusterSettings) -> Result<Client> {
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

fn options(access: &ClusterSettings) -> Result<ConnectOptions> {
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
