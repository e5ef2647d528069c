//! Every setting. To add one, add a field here: its flag, its variable and its key in a file come from the
//! field's name (or its `id`), and its help from the comment.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use beckon_sys::logging::{Format, Level};
use beckon_sys::{installed, tls};
use clap::{ArgAction, Args, Command};
use ipnet::IpNet;
use rustls::ServerConfig;
use url::Url;

use super::addresses::{Allowed, ListenAddress, Port};
use super::parse::{self, OFF, list, or_off};
use super::webhook::Webhook;

const TENTH_SECOND: Duration = Duration::from_millis(100);
const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_hours(1);

// Under these names clap leaves the whole text to the parser, which knows commas and "off".
type List<T> = Vec<T>;
type OrOff<T> = Option<T>;

#[derive(Clone, Args)]
pub struct Settings {
    /// Where the outbox is kept
    #[arg(value_name = "DIR", default_value = default_data_dir(), value_parser = parse::folder)]
    pub data_dir: PathBuf,
    /// Where a CMS sends over ZeroMQ
    #[arg(value_name = "ADDR", default_value = "localhost:50001", value_parser = list(ListenAddress::parse))]
    pub(crate) cms_zmq: List<ListenAddress>,
    /// Where a CMS sends over HTTP
    #[arg(value_name = "ADDR", default_value = "localhost:8081", value_parser = list(ListenAddress::parse))]
    pub(crate) cms_http: List<ListenAddress>,
    /// Where displays listen over ZeroMQ
    #[arg(value_name = "ADDR", default_value = "*:9505", value_parser = list(ListenAddress::parse))]
    pub(crate) display_zmq: List<ListenAddress>,
    /// Where displays listen over WebSocket
    #[arg(value_name = "ADDR", default_value = "*:8080", value_parser = list(ListenAddress::parse))]
    pub(crate) display_ws: List<ListenAddress>,
    /// Where the dashboard, the admin API, /healthz and /metrics are
    #[arg(value_name = "ADDR", default_value = "localhost:8082", value_parser = list(ListenAddress::parse))]
    pub(crate) admin: List<ListenAddress>,
    /// A file with the admin token, in place of one that the relay makes
    #[arg(id = "admin_token_file", value_name = "FILE", value_parser = or_off(parse::token_file))]
    pub(crate) admin_token: OrOff<String>,
    /// A PEM certificate with its chain, which switches TLS on
    #[arg(value_name = "FILE", value_parser = or_off(parse::file))]
    pub(crate) tls_cert: OrOff<PathBuf>,
    /// The certificate's PEM private key
    #[arg(value_name = "FILE", value_parser = or_off(parse::file))]
    pub(crate) tls_key: OrOff<PathBuf>,
    /// Loaded from `tls_cert` and `tls_key`.
    #[arg(skip)]
    pub(crate) tls: Option<Arc<ServerConfig>>,
    /// The ports that use the certificate
    #[arg(value_name = "PORTS", default_value = "cms_http,display_ws,admin")]
    #[arg(value_parser = list(|name| parse::port_among(name, &Port::WEB)))]
    pub(crate) tls_ports: List<Port>,
    /// Proxies that may say where a display really is
    #[arg(value_name = "NETWORKS", default_value = "127.0.0.0/8,::1", value_parser = list(parse::network))]
    pub(crate) trusted_proxies: List<IpNet>,
    /// The display ports on which trusted proxies send a PROXY header
    #[arg(value_name = "PORTS", value_parser = list(|name| parse::port_among(name, &Port::DISPLAY)))]
    pub(crate) proxy_protocol: List<Port>,
    /// Hosts, addresses and networks that may send without the token
    #[arg(value_name = "HOSTS", value_parser = list(Allowed::parse))]
    pub(crate) cms_allow: List<Allowed>,
    /// A token that lets its holder send from anywhere
    #[arg(hide = true, value_name = "TOKEN", value_parser = or_off(parse::token))]
    pub(crate) cms_token: OrOff<String>,
    /// A file with a token that lets its holder send from anywhere
    #[arg(id = "cms_token_file", value_name = "FILE", value_parser = or_off(parse::token_file))]
    cms_token_from_file: OrOff<String>,
    /// Bulk messages a second, when there is time to spare
    #[arg(value_name = "RATE", default_value = "10", value_parser = parse::rate)]
    pub(crate) pace: f64,
    /// Bulk messages a second, at the most
    #[arg(value_name = "RATE", default_value = "200", value_parser = parse::rate)]
    pub(crate) pace_ceiling: f64,
    /// The time between heartbeats
    #[arg(value_name = "TIME", default_value = "30s", value_parser = parse::time(TENTH_SECOND..=HOUR))]
    pub(crate) heartbeat: Duration,
    /// How long outcomes are kept
    #[arg(value_name = "TIME", default_value = "7days", value_parser = parse::time(SECOND..=Duration::MAX))]
    pub(crate) history_age: Duration,
    /// How much disk outcomes may take
    #[arg(value_name = "N", default_value = "2048", value_parser = parse::count)]
    pub(crate) history_megabytes: u32,
    /// How many messages may wait
    #[arg(value_name = "N", default_value = "2000000", value_parser = parse::count)]
    pub(crate) outbox_max_messages: u32,
    /// How many senders' ids may outlast their history
    #[arg(value_name = "N", default_value = "10000000", value_parser = parse::count)]
    pub(crate) max_remembered_ids: u32,
    /// A relay that gets every message for stock ZeroMQ players
    #[arg(value_name = "URL", value_parser = or_off(|text| parse::relay_url(text, "tcp")))]
    pub(crate) forward_zmq: OrOff<Url>,
    /// A relay that gets keys, and messages for absent WebSocket players
    #[arg(value_name = "URL", value_parser = or_off(|text| parse::relay_url(text, "http")))]
    pub(crate) forward_http: OrOff<Url>,
    #[command(flatten)]
    pub(crate) cluster: Option<ClusterSettings>,
    /// From the `[[webhook]]` tables of a file.
    #[arg(skip)]
    pub webhooks: Vec<Webhook>,
    /// After SIGUSR1, how long to spread the closing of connections over
    #[arg(value_name = "TIME", default_value = "60s", value_parser = parse::time(Duration::ZERO..=HOUR))]
    pub(crate) drain_time: Duration,
    /// error, warn, info, or debug to follow each message and handshake
    #[arg(value_name = "LEVEL", default_value = "info")]
    pub log_level: Level,
    /// text or json
    #[arg(value_name = "FORMAT", default_value = "text", value_parser = parse::log_format)]
    pub log_format: Format,
}

/// How to reach NATS, and what to make there if this is the first relay.
#[derive(Clone, Args)]
pub struct ClusterSettings {
    /// NATS servers, as nats://HOST:PORT or tls://HOST:PORT, through which to join a cluster
    #[arg(id = "cluster", value_name = "URLS", value_parser = list(parse::nats_url))]
    pub servers: List<Url>,
    /// A NATS credentials file
    #[arg(id = "cluster_credentials", value_name = "FILE", value_parser = or_off(parse::file))]
    pub credentials_file: OrOff<PathBuf>,
    /// The authority behind NATS's certificate, if the system does not trust it
    #[arg(id = "cluster_ca", value_name = "FILE", value_parser = or_off(parse::file))]
    pub authority: OrOff<PathBuf>,
    /// A client certificate for NATS
    #[arg(value_name = "FILE", value_parser = or_off(parse::file))]
    cluster_cert: OrOff<PathBuf>,
    /// That certificate's key
    #[arg(value_name = "FILE", value_parser = or_off(parse::file))]
    cluster_key: OrOff<PathBuf>,
    #[arg(skip)]
    pub certificate_and_key: Option<(PathBuf, PathBuf)>,
    /// How many shards a new cluster has
    #[arg(id = "cluster_shards", value_name = "N", default_value = "16", value_parser = parse::shards)]
    pub shards: u8,
    /// NATS's monitoring port, which says whether it syncs
    #[arg(id = "cluster_monitor_port", value_name = "PORT", default_value = "8222")]
    #[arg(value_parser = parse::port_number)]
    pub monitor_port: u16,
    /// Join a NATS that does not sync each write
    #[arg(id = "cluster_allow_unsynced", value_name = "BOOL", default_value = "false")]
    #[arg(action = ArgAction::Set, value_parser = parse::switch)]
    pub allows_unsynced: bool,
}

/// The name of a setting, which the compiler checks against the fields of [`Settings`].
macro_rules! name_of {
    ($field:ident) => {{
        let _ = std::mem::offset_of!($crate::config::Settings, $field);
        stringify!($field)
    }};
}
pub(crate) use name_of;

fn default_data_dir() -> String {
    installed::RELAY.default_folder().display().to_string()
}

impl Settings {
    /// The settings, as a parser of `--name=text`. One with no default is off, and a hidden one is a secret.
    pub(super) fn declarations() -> Command {
        Self::augment_args(Command::new("settings").no_binary_name(true)).mut_args(|arg| {
            let flag = arg.get_id().as_str().replace('_', "-");
            let arg = arg.long(flag).required(false);
            if arg.get_default_values().is_empty() { arg.default_value(OFF) } else { arg }
        })
    }

    /// Checks the settings against each other, and fills in the fields that come from two of them.
    pub(super) fn combine(mut self) -> Result<Self> {
        self.refuse_shared_ports()?;
        if let Some(token) = self.cms_token_from_file.take() {
            ensure!(self.cms_token.is_none(), "set cms_token or cms_token_file, not both");
            self.cms_token = Some(token);
        }
        if let Some(cluster) = &mut self.cluster {
            cluster.certificate_and_key = key_pair("cluster", &cluster.cluster_cert, &cluster.cluster_key)?;
        }
        self.cluster.take_if(|cluster| cluster.servers.is_empty());
        if self.forward_zmq.is_some() || self.forward_http.is_some() {
            ensure!(
                self.cluster.is_none(),
                "a cluster cannot forward; switch forward_zmq and forward_http off"
            );
        }
        if let Some((certificate, key)) = key_pair("tls", &self.tls_cert, &self.tls_key)? {
            self.tls = Some(Arc::new(tls::server_config(&certificate, &key)?));
        }
        Ok(self)
    }

    /// Every address to listen on.
    pub(crate) fn listen(&self) -> impl Iterator<Item = (Port, &ListenAddress)> {
        let ports = [
            (Port::CmsZmq, &self.cms_zmq),
            (Port::CmsHttp, &self.cms_http),
            (Port::ZEROMQ, &self.display_zmq),
            (Port::WEBSOCKET, &self.display_ws),
            (Port::Admin, &self.admin),
        ];
        ports.into_iter().flat_map(|(port, addresses)| addresses.iter().map(move |address| (port, address)))
    }

    fn refuse_shared_ports(&self) -> Result<()> {
        for (index, (port, address)) in self.listen().enumerate() {
            let mut earlier = self.listen().take(index);
            if let Some((other, _)) = earlier.find(|(_, taken)| address.clashes_with(taken)) {
                bail!("{} and {} are set to the same port", other.setting(), port.setting());
            }
        }
        Ok(())
    }
}

fn key_pair(prefix: &str, cert: &OrOff<PathBuf>, key: &OrOff<PathBuf>) -> Result<Option<(PathBuf, PathBuf)>> {
    ensure!(cert.is_some() == key.is_some(), "set both {prefix}_cert and {prefix}_key, or neither");
    Ok(cert.clone().zip(key.clone()))
}
