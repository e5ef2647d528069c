//! Who may send: the hosts and networks that the operator names, holders of the token, and, if there is no
//! token, this machine.

use std::net::{IpAddr, SocketAddr};

use beckon_proto::api::{Refusal, RefusalKind};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use ipnet::IpNet;

use super::host::Host;
use crate::api::web::Token;
use crate::config::Allowed;

#[derive(Clone, Copy)]
pub struct Caller {
    pub address: SocketAddr,
    is_on_this_machine: bool,
}

impl Caller {
    /// `ours` is the address that it connected to.
    pub fn new(address: SocketAddr, ours: Option<SocketAddr>) -> Self {
        // Xibo 4.5 will not call a loopback address, so "this machine" must include its others.
        let is_ours = ours.is_some_and(|ours| ours.ip().to_canonical() == address.ip());
        Self { address, is_on_this_machine: is_ours || address.ip().is_loopback() }
    }
}

/// A request may be carried out only if [`Self::knows`] its caller and no proxy is between, or if
/// [`Self::check`] has passed it.
pub struct Access {
    networks: Vec<IpNet>,
    hosts: Vec<Host>,
    token: Option<Token>,
}

impl Access {
    pub fn start(allowed: &[Allowed], token: Option<&str>) -> Self {
        let mut access = Self { networks: Vec::new(), hosts: Vec::new(), token: token.map(Token::new) };
        for allowed in allowed {
            match allowed {
                Allowed::Network(network) => access.networks.push(*network),
                Allowed::Host(name) => access.hosts.push(Host::watch(name.clone())),
            }
        }
        access
    }

    /// Whether its address alone lets it send, as far as is known without asking DNS.
    pub fn knows(&self, caller: Caller) -> bool {
        let ip = caller.address.ip();
        // Anything on this machine may be forwarding the whole world's connections.
        (caller.is_on_this_machine && self.token.is_none())
            || self.networks.iter().any(|network| network.contains(&ip))
            || self.hosts.iter().any(|host| host.has_cached(ip))
    }

    async fn is_new_address_of_a_host(&self, ip: IpAddr) -> bool {
        let lookups: FuturesUnordered<_> = self.hosts.iter().map(|host| host.has_after_lookup(ip)).collect();
        lookups.any(std::future::ready).await
    }

    /// A `proxied` request comes from somewhere else than its address says, so it needs the token.
    pub async fn check(&self, caller: Caller, token: Option<&str>, proxied: bool) -> Result<(), Refusal> {
        let ip = caller.address.ip();
        if self.token.is_some_and(|ours| ours.is(token)) {
            return Ok(());
        }
        if !proxied && (self.knows(caller) || self.is_new_address_of_a_host(ip).await) {
            return Ok(());
        }
        let reason = match token {
            Some(_) if self.token.is_some() => "the token is not the relay's cms_token".to_owned(),
            _ if proxied => "a request through a proxy must carry the relay's cms_token".to_owned(),
            _ if self.token.is_some() => format!(
                "{ip} may not send without the relay's cms_token, which `beckon` takes as --token-file; \
                 --cms-allow {ip} would waive it"
            ),
            _ => format!("{ip} may not send; start the relay with --cms-allow {ip}, or set a cms_token"),
        };
        Err(Refusal::new(RefusalKind::Forbidden, reason))
    }
}
