//! A libzmq socket that stands for exactly one TCP connection.
//!
//! Left alone, libzmq hides failures, reconnects and replays what was queued. Here a socket is
//! watched through its monitor, and is good for nothing once its connection has ended.

use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, bail};
use url::Url;
use zmq::{Context, Socket, SocketEvent, SocketType};

use crate::address::host_and_port;

static CONTEXT: LazyLock<Context> = LazyLock::new(Context::new);

const CONNECTED: u16 = SocketEvent::HANDSHAKE_SUCCEEDED as u16;
const NOT_CONNECTED: u16 = SocketEvent::CLOSED as u16 | SocketEvent::CONNECT_RETRIED as u16;
const DISCONNECTED: u16 = SocketEvent::DISCONNECTED as u16;

pub struct Connection {
    pub socket: Socket,
    /// Readable once the connection has ended.
    pub monitor: Socket,
}

impl Connection {
    /// Tries each of the host's addresses for up to `limit`, and returns after a handshake.
    pub fn open(kind: SocketType, url: &Url, max_frame_bytes: usize, limit: Duration) -> Result<Self> {
        let mut failure = anyhow!("the name has no address");
        for address in host_and_port(url).to_socket_addrs().context("cannot look up the name")? {
            match Self::open_address(kind, address, max_frame_bytes, limit) {
                Ok(connection) => return Ok(connection),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    fn open_address(
        kind: SocketType,
        address: SocketAddr,
        max_frame_bytes: usize,
        limit: Duration,
    ) -> Result<Self> {
        let connection = Self { socket: CONTEXT.socket(kind)?, monitor: CONTEXT.socket(zmq::PAIR)? };
        let Self { socket, monitor } = &connection;
        socket.set_linger(0)?;
        socket.set_ipv6(address.is_ipv6())?;
        socket.set_maxmsgsize(max_frame_bytes.try_into()?)?;
        // Far enough off that the socket is dropped before libzmq tries again.
        socket.set_reconnect_ivl(1_000_000_000)?;
        let endpoint = new_endpoint();
        socket.monitor(&endpoint, (CONNECTED | NOT_CONNECTED | DISCONNECTED).into())?;
        monitor.set_rcvtimeo(limit.as_millis().try_into()?)?;
        monitor.connect(&endpoint)?;
        socket.connect(&format!("tcp://{address}"))?;
        let event = match monitor.recv_multipart(0) {
            Err(zmq::Error::EAGAIN) => bail!("no ZeroMQ handshake came in time"),
            frames => frames?.first().and_then(|event| event.first_chunk().copied()).map(u16::from_ne_bytes),
        };
        match event {
            Some(CONNECTED) => Ok(connection),
            Some(DISCONNECTED) => bail!("it hung up during the ZeroMQ handshake; is that the right port?"),
            _ => bail!("the connection was refused, or the host is out of reach"),
        }
    }

    pub fn has_ended(&self) -> Result<bool> {
        Ok(self.monitor.get_events()?.contains(zmq::POLLIN))
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // An event for a monitor that has closed would block libzmq's I/O thread for ever.
        // A monitor that asks for no events takes its place.
        let _ = self.socket.monitor(&new_endpoint(), 0);
    }
}

fn new_endpoint() -> String {
    static MADE: AtomicU64 = AtomicU64::new(0);
    format!("inproc://monitor-{}", MADE.fetch_add(1, Ordering::Relaxed))
}
