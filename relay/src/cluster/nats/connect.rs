//! The connection to NATS.

use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use async_nats::{Client, ConnectErrorKind, ConnectOptions, Event, ServerAddr};
use beckon_sys::files;
use percent_encoding::percent_decode_str;

use crate::cluster::context::pause_after;
use crate::config::ClusterSettings;

const RECONNECT_PAUSE: Duration = Duration::from_millis(250);

pub async fn connect(access: &ClusterSettings) -> Result<Client> {
    let servers = access.servers.iter().cloned().map(ServerAddr::from_url).collect::<Result<Vec<_>, _>>()?;
    let addresses: Vec<_> =
        servers.iter().map(|server| format!("{}:{}", server.host(), server.port())).collect();
    let mut last_cause = String::new();
    loop {
        let error = match options(access)?.connect(&servers).await {
            Ok(client) => return Ok(client),
            Err(error) => error,
        };
        match error.kind() {
            ConnectErrorKind::Authentication | ConnectErrorKind::AuthorizationViolation => {
                bail!("NATS refused the relay's credentials: {error}")
            }
            ConnectErrorKind::Tls => bail!("cannot set up TLS to NATS: {error}"),
            _ => {}
        }
        let cause = format!("{}: {error}", addresses.join(", "));
        pause_after(&mut last_cause, cause, "cannot reach NATS; trying again").await;
    }
}

fn options(access: &ClusterSettings) -> Result<ConnectOptions> {
    let mut options = ConnectOptions::new()
        .name("beckon-relay")
        .ping_interval(Duration::from_secs(2))
        .connection_timeout(Duration::from_secs(2))
        .reconnect_delay_callback(|attempt| if attempt > 3 { RECONNECT_PAUSE } else { Duration::ZERO })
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
