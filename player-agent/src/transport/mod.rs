//! One connection to the relay at a time, over either transport.

mod websocket;
mod zeromq;

use std::pin::Pin;
use std::time::Duration;

use anyhow::{Context, Result};
use beckon_host::address::host_and_port;
use beckon_proto::{Channel, to_json};
use tokio::net::{TcpStream, lookup_host};
use tokio::sync::mpsc;
use tokio::time::timeout;
use url::Url;

use crate::device::{Heard, Traffic};
use crate::trouble::{Kind, Trouble};

const CONNECT_LIMIT: Duration = Duration::from_secs(10);
const CLOSED: &str = "the relay closed the connection";

pub struct Transport {
    url: Result<Url, Trouble>,
    /// What a Xibo CMS gave for opening a WebSocket.
    key: String,
    channel: Channel,
    attempt: Option<Attempt>,
}

/// Dropping it closes the connection.
struct Attempt {
    /// Ends only with the reason that the connection did.
    talking: Pin<Box<dyn Future<Output = Result<Never>>>>,
    incoming: mpsc::Receiver<Heard>,
    /// The link's windows bound it.
    outgoing: mpsc::UnboundedSender<String>,
    failure: Option<Trouble>,
}

type Never = std::convert::Infallible;

/// A connection's ends of the channels.
struct Ends {
    heard: mpsc::Sender<Heard>,
    to_say: mpsc::UnboundedReceiver<String>,
}

impl Transport {
    pub fn new(url: Result<Url, Trouble>, channel: Channel) -> Self {
        Self { url, key: String::new(), channel, attempt: None }
    }

    /// Takes effect at the next attempt, and returns whether that should be now.
    pub fn relocate(&mut self, url: Result<Url, Trouble>, key: String) -> bool {
        // A connection outlives the key that opened it.
        let has_moved = url != self.url || (key != self.key && self.attempt.is_none());
        (self.url, self.key) = (url, key);
        has_moved
    }

    pub fn carry(&mut self, traffic: Traffic) {
        match traffic {
            Traffic::Connect => {
                let ((heard, incoming), (outgoing, to_say)) = (mpsc::channel(1), mpsc::unbounded_channel());
                let (channel, ends) = (self.channel.clone(), Ends { heard, to_say });
                let talking: Pin<Box<dyn Future<Output = _>>> = match self.url.clone() {
                    Ok(url) if url.scheme() == "tcp" => Box::pin(zeromq::talk(url, channel, ends)),
                    Ok(url) => Box::pin(websocket::talk(url, self.key.clone(), channel, ends)),
                    Err(trouble) => Box::pin(async { Err(trouble.into()) }),
                };
                self.attempt = Some(Attempt { talking, incoming, outgoing, failure: None });
            }
            // If the connection has ended, `hear` is about to say so.
            Traffic::Send(frame) => {
                drop(self.attempt.as_ref().map(|attempt| attempt.outgoing.send(to_json(&frame))))
            }
            Traffic::Disconnect => self.attempt = None,
        }
    }

    /// Drives the connection until there is something to hear. It is safe to cancel.
    pub async fn hear(&mut self) -> Heard {
        let Some(attempt) = &mut self.attempt else { return std::future::pending().await };
        if attempt.failure.is_none() {
            tokio::select! {
                biased;
                Err(error) = &mut attempt.talking => attempt.failure = Some(Trouble::of(&error, Kind::Closed)),
                Some(heard) = attempt.incoming.recv() => return heard,
            }
        }
        let closed =
            |_| Heard::Closed(attempt.failure.clone().unwrap_or_else(|| Kind::Closed.because(CLOSED)));
        attempt.incoming.try_recv().unwrap_or_else(closed)
    }
}

async fn connect_directly(url: &Url) -> Result<TcpStream> {
    let (address, timed_out) = (host_and_port(url), |kind: Kind| kind.because("no answer came in time"));
    let connect = async {
        let found: Vec<_> =
            timeout(CONNECT_LIMIT, lookup_host(&address)).await.map_err(|_| timed_out(Kind::Dns))??.collect();
        anyhow::Ok(
            timeout(CONNECT_LIMIT, TcpStream::connect(&*found))
                .await
                .map_err(|_| timed_out(Kind::TimedOut))??,
        )
    };
    connect.await.with_context(|| format!("cannot connect to {address}"))
}
