//! One connection to the relay at a time, over either transport, and each to the next of its addresses.

mod websocket;
mod zeromq;

use std::pin::Pin;
use std::time::Duration;

use anyhow::{Context, Result};
use beckon_proto::{Channel, to_json};
use beckon_sys::address::{Addresses, host_and_port, without_secrets};
use tokio::net::{TcpStream, lookup_host};
use tokio::sync::mpsc;
use tokio::time::timeout;
use url::Url;

use crate::error::{Kind, LinkError};
use crate::{TransportCommand, TransportEvent};

const CONNECT_LIMIT: Duration = Duration::from_secs(10);
/// While another address has yet to be tried. A slow link gets the full limit on the second round.
const HASTY_LIMIT: Duration = Duration::from_millis(1500);
const CLOSED: &str = "the relay closed the connection";

pub struct Transport {
    urls: Result<Addresses, LinkError>,
    /// Picks the address. It starts at random, to spread a fleet over its relays.
    turn: usize,
    /// Attempts since a relay was last heard.
    unanswered: usize,
    /// What a Xibo CMS gave for opening a WebSocket.
    key: String,
    channel: Channel,
    attempt: Option<Attempt>,
}

/// Dropping it closes the connection.
struct Attempt {
    /// Ends only with the reason that the connection did.
    talking: Pin<Box<dyn Future<Output = Result<Never>>>>,
    incoming: mpsc::Receiver<TransportEvent>,
    /// The link's windows bound it.
    outgoing: mpsc::UnboundedSender<String>,
    failure: Option<LinkError>,
}

type Never = std::convert::Infallible;

/// A connection's ends of the channels.
struct Ends {
    heard: mpsc::Sender<TransportEvent>,
    to_say: mpsc::UnboundedReceiver<String>,
}

impl Transport {
    pub fn new(urls: Result<Addresses, LinkError>, channel: Channel) -> Self {
        let turn = rand::random::<u16>().into();
        Self { urls, turn, unanswered: 0, key: String::new(), channel, attempt: None }
    }

    pub fn addresses(&self) -> usize {
        self.urls.as_ref().map_or(1, |urls| urls.len())
    }

    fn url(&self) -> Result<Url, LinkError> {
        self.urls.clone().map(|urls| urls[self.turn % urls.len()].clone())
    }

    /// Takes effect at the next attempt, and returns whether that should be now.
    pub fn relocate(&mut self, urls: Result<Addresses, LinkError>, key: String) -> bool {
        // A connection outlives the key that opened it.
        let has_moved = urls != self.urls || (key != self.key && self.attempt.is_none());
        (self.urls, self.key) = (urls, key);
        has_moved
    }

    pub fn carry(&mut self, traffic: TransportCommand) {
        match traffic {
            TransportCommand::Connect => {
                let ((heard, incoming), (outgoing, to_say)) = (mpsc::channel(1), mpsc::unbounded_channel());
                let (channel, ends) = (self.channel.clone(), Ends { heard, to_say });
                let is_hasty = self.addresses() > 1 && self.unanswered < self.addresses();
                let limit = if is_hasty { HASTY_LIMIT } else { CONNECT_LIMIT };
                (self.turn, self.unanswered) = (self.turn + 1, self.unanswered + 1);
                let talking: Pin<Box<dyn Future<Output = _>>> = match self.url() {
                    Ok(url) if url.scheme() == "tcp" => Box::pin(zeromq::talk(url, channel, limit, ends)),
                    Ok(url) => Box::pin(websocket::talk(url, self.key.clone(), channel, limit, ends)),
                    Err(trouble) => Box::pin(async { Err(trouble.into()) }),
                };
                self.attempt = Some(Attempt { talking, incoming, outgoing, failure: None });
            }
            // If the connection has ended, `hear` is about to say so.
            TransportCommand::Send(frame) => {
                drop(self.attempt.as_ref().map(|attempt| attempt.outgoing.send(to_json(&frame))))
            }
            TransportCommand::Disconnect => self.attempt = None,
        }
    }

    /// Drives the connection until there is something to hear. It is safe to cancel.
    pub async fn hear(&mut self) -> TransportEvent {
        match (self.next_heard().await, self.url()) {
            (TransportEvent::Closed(trouble), Ok(url)) if self.addresses() > 1 => TransportEvent::Closed(
                trouble.kind.because(format_args!("{}: {trouble}", without_secrets(&url))),
            ),
            (closed @ TransportEvent::Closed(_), _) => closed,
            (heard, _) => {
                self.unanswered = 0;
                heard
            }
        }
    }

    async fn next_heard(&mut self) -> TransportEvent {
        let Some(attempt) = &mut self.attempt else { return std::future::pending().await };
        if attempt.failure.is_none() {
            tokio::select! {
                biased;
                Err(error) = &mut attempt.talking => attempt.failure = Some(LinkError::of(&error, Kind::Closed)),
                Some(heard) = attempt.incoming.recv() => return heard,
            }
        }
        let closed = |_| {
            TransportEvent::Closed(attempt.failure.clone().unwrap_or_else(|| Kind::Closed.because(CLOSED)))
        };
        attempt.incoming.try_recv().unwrap_or_else(closed)
    }
}

async fn connect_directly(url: &Url, limit: Duration) -> Result<TcpStream> {
    let (address, timed_out) = (host_and_port(url), |kind: Kind| kind.because("no answer came in time"));
    let connect = async {
        let found: Vec<_> =
            timeout(limit, lookup_host(&address)).await.map_err(|_| timed_out(Kind::Dns))??.collect();
        anyhow::Ok(timeout(limit, TcpStream::connect(&*found)).await.map_err(|_| timed_out(Kind::TimedOut))??)
    };
    connect.await.with_context(|| format!("cannot connect to {address}"))
}
