//! The ports, the addresses on which they listen, and the senders that are allowed.

use std::net::IpAddr;

use anyhow::{Context, Result, anyhow, ensure};
use beckon_proto::Transport;
use ipnet::IpNet;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Port {
    CmsZmq,
    CmsHttp,
    Display(Transport),
    Admin,
}

impl Port {
    pub const ZEROMQ: Self = Self::Display(Transport::ZeroMq);
    pub const WEBSOCKET: Self = Self::Display(Transport::WebSocket);
    pub const DISPLAY: [Self; 2] = [Self::ZEROMQ, Self::WEBSOCKET];
    /// Those that can have TLS.
    pub const WEB: [Self; 3] = [Self::CmsHttp, Self::WEBSOCKET, Self::Admin];

    pub fn setting(self) -> &'static str {
        match self {
            Self::CmsZmq => "cms_zmq",
            Self::CmsHttp => "cms_http",
            Self::Display(Transport::ZeroMq) => "display_zmq",
            Self::Display(Transport::WebSocket) => "display_ws",
            Self::Admin => "admin",
        }
    }
}

/// `HOST:PORT`, where the host may be a name, an interface, or `*` for every address of both families.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ListenAddress {
    pub host: String,
    pub port: u16,
}

impl ListenAddress {
    pub fn parse(text: &str) -> Result<Self> {
        let scheme_less = text.trim_start_matches("tcp://").trim_end_matches('/');
        ensure!(!scheme_less.contains("://"), "only TCP is supported; expected HOST:PORT, or off");
        let (host, port) = scheme_less.rsplit_once(':').context("expected HOST:PORT, or off")?;
        let port = match port {
            "*" => 0,
            number => number.parse().map_err(|_| anyhow!("{port:?} is not a port number"))?,
        };
        let host = if host.is_empty() { "*" } else { host.trim_matches(['[', ']']) };
        Ok(Self { host: host.to_owned(), port })
    }

    pub fn clashes_with(&self, other: &Self) -> bool {
        self.port != 0
            && self.port == other.port
            && (self.host == other.host || self.host == "*" || other.host == "*")
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Allowed {
    Network(IpNet),
    Host(String),
}

impl Allowed {
    pub fn parse(text: &str) -> Result<Self> {
        if let Ok(network) = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)) {
            return Ok(Self::Network(network));
        }
        let is_name = text.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter))
            && text.chars().any(|letter| letter.is_ascii_alphabetic());
        ensure!(is_name, "{text:?} is not an address, a network such as 192.0.2.0/24, or a host name");
        Ok(Self::Host(text.to_owned()))
    }
}
