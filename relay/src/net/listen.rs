//! Listening sockets.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use socket2::{Domain, Socket, TcpKeepalive, Type};
use tokio::net::{TcpListener, TcpStream};

use crate::config::{ListenAddress, Port, Settings};

/// How long the kernel tries a silent peer. Long enough to ride out a short outage, since a stock
/// player that misses our reset does not know to reconnect.
const DEAD_LINK_AFTER: Duration = Duration::from_secs(120);
pub(crate) const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// As in libzmq, an interface's name comes before a host's.
fn resolve(host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    let mut addresses = Vec::new();
    for interface in if_addrs::get_if_addrs().unwrap_or_default() {
        if interface.name == host {
            addresses.push(SocketAddr::new(interface.ip(), port));
        }
    }
    if addresses.is_empty() {
        addresses.extend((host, port).to_socket_addrs()?);
    }
    addresses.sort_unstable();
    addresses.dedup();
    Ok(addresses)
}

/// A socket for each of the host's addresses.
fn bind_host(host: &str, port: u16) -> io::Result<Vec<Socket>> {
    if host == "*" {
        let socket = match bind((Ipv6Addr::UNSPECIFIED, port).into()) {
            Err(error) if lacks_family(&error) => bind((Ipv4Addr::UNSPECIFIED, port).into())?,
            dual_stack => dual_stack?,
        };
        return Ok(vec![socket]);
    }
    let mut sockets = Vec::new();
    for address in resolve(host, port)? {
        match bind(address) {
            // A name may have an IPv6 address on a machine that has no IPv6.
            Err(error) if lacks_family(&error) && !sockets.is_empty() => {}
            bound => sockets.push(bound?),
        }
    }
    Ok(sockets)
}

fn lacks_family(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EAFNOSUPPORT | libc::EADDRNOTAVAIL))
}

fn bind(address: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    // Accepted sockets inherit these.
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_keepalive(
        &TcpKeepalive::new().with_time(DEAD_LINK_AFTER / 2).with_interval(DEAD_LINK_AFTER / 8),
    )?;
    socket.set_tcp_user_timeout(Some(DEAD_LINK_AFTER))?;
    socket.bind(&address.into())?;
    // The kernel lowers this to its own limit.
    socket.listen(i32::MAX)?;
    Ok(socket)
}

/// A bound socket for every address in the settings: if one cannot be bound, none is kept.
pub struct Listeners(Vec<(Port, Socket)>);

impl Listeners {
    pub fn bind(settings: &Settings) -> Result<Self> {
        let mut sockets = Vec::new();
        for (port, ListenAddress { host, port: number }) in settings.listen() {
            let setting = port.setting();
            match bind_host(host, *number) {
                Ok(bound) => sockets.extend(bound.into_iter().map(|socket| (port, socket))),
                Err(error) if error.kind() == io::ErrorKind::AddrInUse => bail!(
                    "cannot listen on {host}:{number}: the port is in use; stop the program that has it, or set --{} to another address or to off",
                    setting.replace('_', "-")
                ),
                Err(error) => bail!("cannot listen on {host}:{number} ({setting}): {error}"),
            }
        }
        Ok(Self(sockets))
    }

    /// Tries each address on a free port, since the relay that is to be replaced may still have the real one.
    pub fn check(settings: &Settings) -> Result<()> {
        for (port, ListenAddress { host, .. }) in settings.listen() {
            bind_host(host, 0).with_context(|| format!("cannot listen on {host} ({})", port.setting()))?;
        }
        Ok(())
    }

    pub(crate) fn into_sockets(self) -> impl Iterator<Item = (Port, std::net::TcpListener)> {
        self.0.into_iter().map(|(port, socket)| (port, socket.into()))
    }
}

/// How many connections each kind of port may have, so that none can lock out another, or the outbox.
pub(crate) struct Quotas {
    pub displays: usize,
    pub senders: usize,
    pub admin: usize,
}

/// Raises the limit on open files as far as allowed, and divides it.
pub(crate) fn divide_files() -> Quotas {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let raised = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).is_ok();
    let limit = if raised { maximum } else { current };
    let files = limit.unwrap_or(u64::MAX).min(1 << 24) as usize;
    let kept = (files / 4).clamp(32, 2048);
    Quotas {
        displays: files.saturating_sub(kept),
        senders: (kept / 2).min(kept - 24),
        admin: (kept / 16).max(4),
    }
}

/// Says once that accepting fails, however long it goes on failing.
#[derive(Default)]
pub(crate) struct AcceptHealth {
    is_failing: bool,
}

impl AcceptHealth {
    /// After `None`, wait for [`ACCEPT_PAUSE`]: out of descriptors, trying again at once would spin.
    pub fn check<S>(&mut self, accepted: io::Result<(S, SocketAddr)>) -> Option<(S, SocketAddr)> {
        let was_failing = std::mem::replace(&mut self.is_failing, accepted.is_err());
        match accepted {
            Ok((stream, address)) => {
                Some((stream, SocketAddr::new(address.ip().to_canonical(), address.port())))
            }
            Err(error) => {
                if !was_failing {
                    tracing::error!(%error, "cannot accept connections for now");
                }
                None
            }
        }
    }
}

pub(crate) async fn accept_all(listener: TcpListener, serve: impl Fn(TcpStream, SocketAddr)) {
    let mut health = AcceptHealth::default();
    loop {
        match health.check(listener.accept().await) {
            Some((stream, address)) => serve(stream, address),
            None => tokio::time::sleep(ACCEPT_PAUSE).await,
        }
        // A connection that was just closed to make room gives its descriptor back.
        tokio::task::yield_now().await;
    }
}
