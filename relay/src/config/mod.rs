//! The relay's settings, read from text that may come from flags, variables or files.

mod addresses;
mod raw;
mod table;
mod xmr;

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use beckon_proto::text::{parse_with_unit, show_duration};
use beckon_sys::logging::{Format, Level};
use beckon_sys::{address, files, tls};
use clap::ValueEnum;
use ipnet::IpNet;
use rustls::ServerConfig;
use url::Url;

pub use addresses::{Allowed, ListenAddress, Port};
pub use raw::RawConfig;
pub use table::command;

const OFF: &str = "off";
const MIN_TOKEN_CHARS: usize = 16;

#[derive(Clone)]
pub struct Settings {
    pub data_dir: PathBuf,
    pub log_level: Level,
    pub log_format: Format,
    pub(crate) listen: Vec<(Port, ListenAddress)>,
    pub(crate) cms_allow: Vec<Allowed>,
    pub(crate) cms_token: Option<String>,
    pub(crate) admin_token: Option<String>,
    pub(crate) tls: Option<Arc<ServerConfig>>,
    pub(crate) tls_ports: Vec<Port>,
    pub(crate) trusted_proxies: Vec<IpNet>,
    pub(crate) proxy_protocol: Vec<Port>,
    pub(crate) drain_time: Duration,
    pub(crate) heartbeat: Duration,
    pub(crate) pace: f64,
    pub(crate) pace_ceiling: f64,
    pub(crate) outbox_max_messages: u32,
    pub(crate) history_age: Duration,
    pub(crate) history_megabytes: u32,
    pub(crate) max_remembered_ids: u32,
    pub(crate) forward_zmq: Option<Url>,
    pub(crate) forward_http: Option<Url>,
    pub(crate) cluster: Option<ClusterSettings>,
}

/// How to reach NATS, and what to make there if this is the first relay.
#[derive(Clone)]
pub struct ClusterSettings {
    pub servers: Vec<Url>,
    pub credentials_file: Option<PathBuf>,
    pub authority: Option<PathBuf>,
    pub certificate_and_key: Option<(PathBuf, PathBuf)>,
    pub shards: u8,
    pub monitor_port: u16,
    pub allows_unsynced: bool,
}

impl Settings {
    pub fn read(raw: &RawConfig) -> Result<Self> {
        let mut listen = Vec::new();
        for port in Port::ALL {
            let addresses = raw.read(port.setting(), |text| list(text, ListenAddress::parse))?;
            for address in addresses {
                if let Some((other, _)) =
                    listen.iter().find(|(_, taken): &&(Port, _)| address.clashes_with(taken))
                {
                    bail!("{} and {} are set to the same port", other.setting(), port.setting());
                }
                listen.push((port, address));
            }
        }
        let forward_zmq = raw.read("forward_zmq", |text| peer(text, true))?;
        let forward_http = raw.read("forward_http", |text| peer(text, false))?;
        let token_in_file = raw.read("cms_token_file", token_from_file)?;
        let token_as_text = raw.read("cms_token", |text| (!is_off(text)).then(|| token(text)).transpose())?;
        ensure!(
            token_in_file.is_none() || token_as_text.is_none(),
            "set cms_token or cms_token_file, not both"
        );
        let cluster = read_cluster(raw)?;
        ensure!(
            cluster.is_none() || (forward_zmq.is_none() && forward_http.is_none()),
            "a cluster cannot forward; switch forward_zmq and forward_http off"
        );
        let hour = Duration::from_hours(1);
        Ok(Self {
            data_dir: raw.read("data_dir", folder)?,
            log_level: raw.read("log_level", |text| Ok(text.parse()?))?,
            log_format: raw.read("log_format", |text| {
                Format::from_str(text, true).map_err(|_| anyhow!("expected text or json"))
            })?,
            listen,
            cms_allow: raw.read("cms_allow", |text| list(text, Allowed::parse))?,
            cms_token: token_in_file.or(token_as_text),
            admin_token: raw.read("admin_token_file", token_from_file)?,
            tls: read_tls(raw)?,
            tls_ports: raw.read("tls_ports", |text| ports(text, &Port::WEB))?,
            proxy_protocol: raw
                .read("proxy_protocol", |text| ports(text, &[Port::ZEROMQ, Port::WEBSOCKET]))?,
            trusted_proxies: raw.read("trusted_proxies", |text| list(text, network))?,
            drain_time: raw.read("drain_time", |text| duration(text, Duration::ZERO..=hour))?,
            heartbeat: raw.read("heartbeat", |text| duration(text, Duration::from_millis(100)..=hour))?,
            pace: raw.read("pace", rate)?,
            pace_ceiling: raw.read("pace_ceiling", rate)?,
            outbox_max_messages: raw.read("outbox_max_messages", count)?,
            history_age: raw
                .read("history_age", |text| duration(text, Duration::from_secs(1)..=Duration::MAX))?,
            history_megabytes: raw.read("history_megabytes", count)?,
            max_remembered_ids: raw.read("max_remembered_ids", count)?,
            forward_zmq,
            forward_http,
            cluster,
        })
    }
}

fn read_tls(raw: &RawConfig) -> Result<Option<Arc<ServerConfig>>> {
    let files = file_pair(raw, "tls_cert", "tls_key")?;
    files.map(|(certificate, key)| tls::server_config(&certificate, &key).map(Arc::new)).transpose()
}

fn read_cluster(raw: &RawConfig) -> Result<Option<ClusterSettings>> {
    let shards = |text: &str| text.parse().ok().filter(|shards| (1..=128).contains(shards));
    let access = ClusterSettings {
        servers: raw.read("cluster", |text| list(text, nats_url))?,
        credentials_file: raw.read("cluster_credentials", file)?,
        authority: raw.read("cluster_ca", file)?,
        certificate_and_key: file_pair(raw, "cluster_cert", "cluster_key")?,
        shards: raw
            .read("cluster_shards", |text| shards(text).ok_or_else(|| anyhow!("expected 1 to 128")))?,
        monitor_port: raw.read("cluster_monitor_port", |text| {
            text.parse().map_err(|_| anyhow!("expected a port number"))
        })?,
        allows_unsynced: raw.read("cluster_allow_unsynced", switch)?,
    };
    Ok(Some(access).filter(|access| !access.servers.is_empty()))
}

fn nats_url(text: &str) -> Result<Url> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "nats" | "tls") && url.has_host());
    url.ok_or_else(|| {
        anyhow!("expected nats://HOST:PORT or tls://HOST:PORT, with any password percent-encoded")
    })
}

fn file_pair(raw: &RawConfig, one: &str, other: &str) -> Result<Option<(PathBuf, PathBuf)>> {
    let files = (raw.read(one, file)?, raw.read(other, file)?);
    ensure!(files.0.is_some() == files.1.is_some(), "set both {one} and {other}, or neither");
    Ok(files.0.zip(files.1))
}

fn file(text: &str) -> Result<Option<PathBuf>> {
    Ok((!is_off(text)).then(|| files::expand_home(text.as_ref())))
}

fn folder(text: &str) -> Result<PathBuf> {
    ensure!(!text.is_empty(), "expected a folder");
    Ok(files::expand_home(text.as_ref()))
}

fn token_from_file(text: &str) -> Result<Option<String>> {
    file(text)?.map(|path| token(files::read_text(&path)?.trim())).transpose()
}

fn ports(text: &str, allowed: &[Port]) -> Result<Vec<Port>> {
    let names: Vec<_> = allowed.iter().map(|port| port.setting()).collect();
    list(text, |name| {
        let port = allowed.iter().find(|port| port.setting().eq_ignore_ascii_case(&name.replace('-', "_")));
        port.copied().ok_or_else(|| anyhow!("expected some of {}", names.join(", ")))
    })
}

fn switch(text: &str) -> Result<bool> {
    let is_on = ["on", "true"].iter().any(|word| text.eq_ignore_ascii_case(word));
    ensure!(is_on || is_off(text), "expected true or false");
    Ok(is_on)
}

fn network(text: &str) -> Result<IpNet> {
    match Allowed::parse(text) {
        Ok(Allowed::Network(network)) => Ok(network),
        _ => bail!("{text:?} is not an address, or a network such as 192.0.2.0/24"),
    }
}

/// XMR writes "off" as `false` or as nothing.
fn is_off(text: &str) -> bool {
    ["", OFF, "false"].iter().any(|word| text.eq_ignore_ascii_case(word))
}

fn list<T>(text: &str, item: impl Fn(&str) -> Result<T>) -> Result<Vec<T>> {
    text.split([',', ' ']).filter(|text| !is_off(text)).map(item).collect()
}

fn rate(text: &str) -> Result<f64> {
    let rate = text.parse().ok().filter(|rate| (0.001..=1e6).contains(rate));
    rate.ok_or_else(|| anyhow!("expected messages a second, from 0.001 to 1000000"))
}

fn count(text: &str) -> Result<u32> {
    text.parse().ok().filter(|&count| count > 0).ok_or_else(|| anyhow!("expected a whole number above 0"))
}

fn duration(text: &str, allowed: RangeInclusive<Duration>) -> Result<Duration> {
    let duration = parse_with_unit(text)?;
    ensure!(duration >= *allowed.start(), "the least allowed is {}", show_duration(*allowed.start()));
    ensure!(duration <= *allowed.end(), "the most allowed is {}", show_duration(*allowed.end()));
    Ok(duration)
}

fn token(text: &str) -> Result<String> {
    let is_plain = text.chars().all(|letter| letter.is_ascii_graphic());
    ensure!(
        is_plain && text.len() >= MIN_TOKEN_CHARS,
        "a token is {MIN_TOKEN_CHARS} or more ASCII characters with no spaces; `openssl rand -hex 24` makes one"
    );
    Ok(text.to_owned())
}

fn peer(text: &str, is_zeromq: bool) -> Result<Option<Url>> {
    if is_off(text) {
        return Ok(None);
    }
    let scheme = if is_zeromq { "tcp://" } else { "http://" };
    let url =
        address::cms_url(&if text.contains("://") { text.to_owned() } else { format!("{scheme}{text}") })?;
    ensure!((url.scheme() == "tcp") == is_zeromq, "expected {scheme}HOST:PORT");
    Ok(Some(url))
}
