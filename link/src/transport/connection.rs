//! What a connection needs, whichever protocol it speaks.

use std::time::Duration;

use anyhow::{Context, Result};
use beckon_sys::address::host_and_port;
use tokio::net::{TcpStream, lookup_host};
use tokio::sync::mpsc;
use tokio::time::timeout;
use url::Url;

use crate::TransportEvent;
use crate::error::ErrorKind;

pub const CLOSED: &str = "the relay closed the connection";

pub type Never = std::convert::Infallible;

/// A connection's ends of the queues between it and the transport.
pub struct Queues {
    pub events: mpsc::Sender<TransportEvent>,
    /// To be sent, as JSON.
    pub frames: mpsc::UnboundedReceiver<String>,
}

/// `limit` is for the lookup, and again for connecting.
pub async fn connect_directly(url: &Url, limit: Duration) -> Result<TcpStream> {
    let address = host_and_port(url);
    look_up_and_connect(&address, limit).await.with_context(|| format!("cannot connect to {address}"))
}

async fn look_up_and_connect(address: &str, limit: Duration) -> Result<TcpStream> {
    let timed_out = |kind: ErrorKind| kind.because("no answer came in time");
    let lookup = timeout(limit, lookup_host(address)).await.map_err(|_| timed_out(ErrorKind::Dns))?;
    let found: Vec<_> = lookup?.collect();
    let connected =
        timeout(limit, TcpStream::connect(&*found)).await.map_err(|_| timed_out(ErrorKind::TimedOut))?;
    Ok(connected?)
}
