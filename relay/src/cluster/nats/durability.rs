//! Refusing a NATS that acknowledges a write before it is on disk. After a power cut, such a one has lost
//! messages that were accepted, and the records that keep commands from running twice.

use std::time::Duration;

use anyhow::{Result, bail};
use async_nats::Client;
use beckon_sys::tls;
use futures_util::future::join_all;
use serde::Deserialize;
use url::Url;

use crate::config::ClusterSettings;

/// The first that can sync each write.
const LEAST_VERSION: [u32; 2] = [2, 10];
const ANSWER_LIMIT: Duration = Duration::from_secs(2);

/// What a server's monitoring port says. No other interface says whether it syncs.
#[derive(Deserialize)]
struct Report {
    server_id: String,
    port: u16,
    version: String,
    jetstream: JetStream,
}

#[derive(Deserialize)]
struct JetStream {
    config: Option<JetStreamConfig>,
}

#[derive(Deserialize)]
struct JetStreamConfig {
    #[serde(default)]
    sync_always: bool,
}

pub async fn check(client: &Client, access: &ClusterSettings) -> Result<()> {
    let Some(fault) = find_fault(client, access).await else { return Ok(()) };
    if !access.allows_unsynced {
        bail!(
            "{fault}, so a power cut could lose messages and repeat commands. Run NATS 2.10 or later with \
             `sync_interval: always`, or set cluster_allow_unsynced to accept that"
        );
    }
    tracing::warn!(cause = fault, "a power cut could lose messages and repeat commands");
    Ok(())
}

async fn find_fault(client: &Client, access: &ClusterSettings) -> Option<String> {
    let connected = client.server_info();
    if is_too_old(&connected.version) {
        return Some(format!("NATS is version {}, which cannot sync each write", connected.version));
    }
    let reports = join_all(access.servers.iter().map(|server| ask(server, access.monitor_port))).await;
    for (server, report) in access.servers.iter().zip(reports) {
        let host = server.host_str().unwrap_or_default();
        // Another server on the same host may have the monitoring port.
        let is_meant = |report: &Report| {
            report.server_id == connected.server_id || report.port == server.port().unwrap_or(4222)
        };
        match report.ok().filter(is_meant) {
            Some(Report { version, .. }) if is_too_old(&version) => {
                return Some(format!("NATS on {host} is version {version}, which cannot sync each write"));
            }
            Some(report) if report.jetstream.config.as_ref().is_some_and(|config| !config.sync_always) => {
                return Some(format!("NATS on {host} does not sync each write"));
            }
            Some(_) => {}
            None => tracing::warn!(
                host,
                port = access.monitor_port,
                "cannot tell whether NATS syncs each write: its monitoring port does not answer"
            ),
        }
    }
    None
}

fn is_too_old(version: &str) -> bool {
    version.split('.').map_while(|number| number.parse::<u32>().ok()).lt(LEAST_VERSION)
}

async fn ask(server: &Url, port: u16) -> Result<Report> {
    let url = Url::parse(&format!("http://{}:{port}/varz", server.host_str().unwrap_or_default()))?;
    let http = reqwest::Client::builder()
        .tls_backend_preconfigured(tls::client_config(&url)?)
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .timeout(ANSWER_LIMIT)
        .build()?;
    Ok(serde_json::from_slice(&http.get(url).send().await?.bytes().await?)?)
}
