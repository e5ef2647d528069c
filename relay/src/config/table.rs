//! Every setting, once. Its flag, its variable and its key in a file all come from its name.

use std::path::PathBuf;

use beckon_sys::installed;
use clap::{Arg, ArgAction, Command, value_parser};

use super::OFF;
use crate::delivery::Limits;
use crate::store::Retention;

pub struct Setting {
    pub name: &'static str,
    placeholder: &'static str,
    pub default: String,
    help: &'static str,
}

impl Setting {
    pub fn flag(&self) -> String {
        self.name.replace('_', "-")
    }

    pub fn variable(&self) -> String {
        format!("BECKON_{}", self.name.to_uppercase())
    }

    /// A secret has no flag, since any user can read a command line.
    pub fn is_secret(&self) -> bool {
        self.name == "cms_token"
    }
}

pub fn settings() -> Vec<Setting> {
    let (limits, retention) = (Limits::default(), Retention::default());
    let setting = |name, placeholder, default: &dyn ToString, help| Setting {
        name,
        placeholder,
        default: default.to_string(),
        help,
    };
    vec![
        setting("data_dir", "DIR", &installed::RELAY.default_folder().display(), "Where the outbox is kept"),
        setting("cms_zmq", "ADDR", &"localhost:50001", "Where a CMS sends over ZeroMQ"),
        setting("cms_http", "ADDR", &"localhost:8081", "Where a CMS sends over HTTP"),
        setting("display_zmq", "ADDR", &"*:9505", "Where displays listen over ZeroMQ"),
        setting("display_ws", "ADDR", &"*:8080", "Where displays listen over WebSocket"),
        setting(
            "admin",
            "ADDR",
            &"localhost:8082",
            "Where the dashboard, the admin API, /healthz and /metrics are",
        ),
        setting(
            "admin_token_file",
            "FILE",
            &OFF,
            "A file with the admin token, in place of one that the relay makes",
        ),
        setting("tls_cert", "FILE", &OFF, "A PEM certificate with its chain, which switches TLS on"),
        setting("tls_key", "FILE", &OFF, "The certificate's PEM private key"),
        setting("tls_ports", "PORTS", &"cms_http,display_ws,admin", "The ports that use the certificate"),
        setting(
            "trusted_proxies",
            "NETWORKS",
            &"127.0.0.0/8,::1",
            "Proxies that may say where a display really is",
        ),
        setting(
            "proxy_protocol",
            "PORTS",
            &OFF,
            "The display ports on which trusted proxies send a PROXY header",
        ),
        setting("cms_allow", "HOSTS", &OFF, "Hosts, addresses and networks that may send without the token"),
        setting("cms_token", "TOKEN", &OFF, "A token that lets its holder send from anywhere"),
        setting(
            "cms_token_file",
            "FILE",
            &OFF,
            "A file with a token that lets its holder send from anywhere",
        ),
        setting("pace", "RATE", &limits.pace.base, "Bulk messages a second, when there is time to spare"),
        setting("pace_ceiling", "RATE", &limits.pace.ceiling, "Bulk messages a second, at the most"),
        setting("heartbeat", "TIME", &"30s", "The time between heartbeats"),
        setting(
            "history_age",
            "TIME",
            &humantime::format_duration(retention.age),
            "How long outcomes are kept",
        ),
        setting("history_megabytes", "N", &(retention.bytes >> 20), "How much disk outcomes may take"),
        setting("outbox_max_messages", "N", &limits.max_messages, "How many messages may wait"),
        setting("max_remembered_ids", "N", &retention.ids, "How many senders' ids may outlast their history"),
        setting("forward_zmq", "URL", &OFF, "A relay that gets every message for stock ZeroMQ players"),
        setting(
            "forward_http",
            "URL",
            &OFF,
            "A relay that gets keys, and messages for absent WebSocket players",
        ),
        setting(
            "cluster",
            "URLS",
            &OFF,
            "NATS servers, as nats://HOST:PORT or tls://HOST:PORT, through which to join a cluster",
        ),
        setting("cluster_credentials", "FILE", &OFF, "A NATS credentials file"),
        setting(
            "cluster_ca",
            "FILE",
            &OFF,
            "The authority behind NATS's certificate, if the system does not trust it",
        ),
        setting("cluster_cert", "FILE", &OFF, "A client certificate for NATS"),
        setting("cluster_key", "FILE", &OFF, "That certificate's key"),
        setting("cluster_shards", "N", &16, "How many shards a new cluster has"),
        setting("cluster_monitor_port", "PORT", &8222, "NATS's monitoring port, which says whether it syncs"),
        setting("cluster_allow_unsynced", "BOOL", &false, "Join a NATS that does not sync each write"),
        setting(
            "drain_time",
            "TIME",
            &"60s",
            "After SIGUSR1, how long to spread the closing of connections over",
        ),
        setting(
            "log_level",
            "LEVEL",
            &"info",
            "error, warn, info, or debug to follow each message and handshake",
        ),
        setting("log_format", "FORMAT", &"text", "text or json"),
    ]
}

const AFTER_HELP: &str = "\
ADDR is HOST:PORT (* for every address), several of those with commas between, or off.
Each flag has a variable, as in BECKON_DATA_DIR, and a key in a TOML file, as in data_dir.
With the package installed, use sudo: the defaults are then /var/lib/beckon-relay and /etc/beckon/relay.toml.

Examples:
  beckon-relay
  beckon-relay --cms-http '*:8081' --cms-allow cms.example,192.0.2.0/24
  beckon-relay --config /opt/xmr/config.json check";

pub fn command() -> Command {
    let flags = settings().into_iter().filter(|setting| !setting.is_secret()).map(|setting| {
        let help = format!("{} [default: {}]", setting.help, setting.default);
        Arg::new(setting.name).long(setting.flag()).value_name(setting.placeholder).help(help).global(true)
    });
    let config = Arg::new("config")
        .long("config")
        .env("BECKON_CONFIG")
        .value_name("FILE")
        .value_parser(value_parser!(PathBuf))
        .action(ArgAction::Append)
        .global(true)
        .help("Beckon's TOML file or XMR's config.json; may be given once for each");
    let json = Arg::new("json").long("json").action(ArgAction::SetTrue).help("Print JSON");
    let check = Command::new("check")
        .about("Print the settings in force and where each came from, and try the addresses")
        .arg(json);
    let file = Arg::new("file").value_name("FILE").required(true).value_parser(value_parser!(PathBuf));
    let subcommands = [
        check,
        Command::new("token").about("Print the admin token, for the dashboard and the admin API"),
        Command::new("backup")
            .about("Copy the outbox to a file, even while the relay runs")
            .arg(file.clone()),
        Command::new("restore").about("Replace the outbox of a stopped relay with a backup").arg(file),
    ];
    clap::command!().arg(config).args(flags).subcommands(subcommands).after_help(AFTER_HELP)
}
