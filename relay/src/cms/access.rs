//! Who may send: this machine, the hosts and networks that the operator names, and holders of the token.

use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use beckon_proto::api::{Refusal, RefusalKind};
use hyper::HeaderMap;
use ipnet::IpNet;
use tokio::sync::Mutex;

use crate::web::Token;

/// A container's address changes when it restarts, so names are looked up again after this long.
const LOOKUP_LIFETIME: Duration = Duration::from_secs(2);
/// An old CMS gives up after 1.5 s.
const LOOKUP_LIMIT: Duration = Duration::from_secs(1);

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

#[derive(Clone, Copy)]
pub struct Caller {
    pub address: SocketAddr,
    /// Whether its address alone lets it send.
    pub is_known: bool,
}

pub struct Access {
    allowed: Vec<Allowed>,
    token: Option<Token>,
    looked_up: Mutex<Option<(Instant, Vec<IpAddr>)>>,
}

impl Access {
    pub fn new(allowed: Vec<Allowed>, token: Option<&str>) -> Self {
        Self { allowed, token: token.map(Token::new), looked_up: Mutex::new(None) }
    }

    /// `ours` is the address that the caller connected to.
    pub async fn identify(&self, address: SocketAddr, ours: Option<SocketAddr>) -> Caller {
        let ip = address.ip();
        // Xibo 4.5 will not call a loopback address, so "this machine" must include its others.
        let is_known = ip.is_loopback()
            || ours.is_some_and(|ours| ours.ip().to_canonical() == ip)
            || self
                .allowed
                .iter()
                .any(|allowed| matches!(allowed, Allowed::Network(network) if network.contains(&ip)))
            || self.is_named_host(ip).await;
        Caller { address, is_known }
    }

    async fn is_named_host(&self, ip: IpAddr) -> bool {
        let mut looked_up = self.looked_up.lock().await;
        if looked_up.as_ref().is_none_or(|(at, _)| at.elapsed() > LOOKUP_LIFETIME) {
            let mut addresses = Vec::new();
            for allowed in &self.allowed {
                let Allowed::Host(name) = allowed else { continue };
                match tokio::time::timeout(LOOKUP_LIMIT, tokio::net::lookup_host((name.as_str(), 0))).await {
                    Ok(Ok(found)) => addresses.extend(found.map(|address| address.ip())),
                    _ => tracing::warn!(name, "cannot look up a host in cms_allow"),
                }
            }
            *looked_up = Some((Instant::now(), addresses));
        }
        looked_up.as_ref().is_some_and(|(_, addresses)| addresses.contains(&ip))
    }

    /// A `proxied` request comes from somewhere else than its address says, so it needs the token.
    pub fn check(&self, caller: Caller, token: Option<&str>, proxied: bool) -> Result<(), Refusal> {
        let holds_token = self.token.is_some_and(|ours| ours.is(token));
        let reason = match token {
            _ if holds_token || (caller.is_known && !proxied) => return Ok(()),
            Some(_) if self.token.is_some() => "the token is not the relay's cms_token".to_owned(),
            _ if proxied => "a request through a proxy must carry the relay's cms_token".to_owned(),
            _ => {
                let ip = caller.address.ip();
                format!(
                    "{ip} may not send; start the relay with --cms-allow {ip}, or give the sender its cms_token"
                )
            }
        };
        Err(Refusal::new(RefusalKind::Forbidden, reason))
    }
}

pub fn is_proxied(headers: &HeaderMap) -> bool {
    ["forwarded", "x-forwarded-for", "x-forwarded-proto", "x-real-ip", "via"]
        .iter()
        .any(|name| headers.contains_key(*name))
}
