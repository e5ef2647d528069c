//! One connection to the relay at a time, over either transport, and each to the next of its addresses.

mod connection;
mod websocket;
mod zeromq;

use std::pin::Pin;
use std::time::Duration;

use anyhow::Result;
use beckon_proto::{Channel, to_json};
use beckon_sys::address::{Addresses, without_secrets};
use tokio::sync::mpsc;
use url::Url;

use crate::error::{ErrorKind, LinkError};
use crate::{TransportCommand, TransportEvent};
use connection::{CLOSED, Never, Queues};

const CONNECT_LIMIT: Duration = Duration::from_secs(10);
/// While another address has yet to be tried. A slow link gets the full limit on the second round.
const HASTY_LIMIT: Duration = Duration::from_millis(1500);

/// Holds at most one connection, which makes progress only while [`Self::next_event`] is awaited.
/// A connection that ends by itself gives all that it received, and then `Closed` until it is replaced.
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
    task: Task,
    incoming: mpsc::Receiver<TransportEvent>,
    /// The link's windows bound it.
    outgoing: mpsc::UnboundedSender<String>,
    failure: Option<LinkError>,
}

/// Ends only with the reason that the connection did.
type Task = Pin<Box<dyn Future<Output = Result<Never>>>>;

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
        self.urls = urls;
        self.key = key;
        has_moved
    }

    pub fn execute(&mut self, command: TransportCommand) {
        match command {
            TransportCommand::Connect => self.connect(),
            TransportCommand::Send(frame) => {
                if let Some(attempt) = &self.attempt {
                    // If the connection has ended, `next_event` is about to say so.
                    drop(attempt.outgoing.send(to_json(&frame)));
                }
            }
            TransportCommand::Disconnect => self.attempt = None,
        }
    }

    fn connect(&mut self) {
        let is_hasty = self.addresses() > 1 && self.unanswered < self.addresses();
        let limit = if is_hasty { HASTY_LIMIT } else { CONNECT_LIMIT };
        self.turn += 1;
        self.unanswered += 1;

        let (events, incoming) = mpsc::channel(1);
        let (outgoing, frames) = mpsc::unbounded_channel();
        let queues = Queues { events, frames };
        let channel = self.channel.clone();
        let task: Task = match self.url() {
            Ok(url) if url.scheme() == "tcp" => Box::pin(zeromq::run(url, channel, limit, queues)),
            Ok(url) => Box::pin(websocket::run(url, self.key.clone(), channel, limit, queues)),
            Err(error) => Box::pin(async { Err(error.into()) }),
        };
        self.attempt = Some(Attempt { task, incoming, outgoing, failure: None });
    }

    /// Drives the connection until it has an event. It is safe to cancel.
    pub async fn next_event(&mut self) -> TransportEvent {
        let Some(attempt) = &mut self.attempt else { return std::future::pending().await };
        match attempt.next_event().await {
            TransportEvent::Closed(error) => TransportEvent::Closed(self.with_address(error)),
            event => {
                self.unanswered = 0;
                event
            }
        }
    }

    /// Where there are several addresses, an error says which one failed.
    fn with_address(&self, error: LinkError) -> LinkError {
        match self.url() {
            Ok(url) if self.addresses() > 1 => {
                error.kind.because(format_args!("{}: {error}", without_secrets(&url)))
            }
            _ => error,
        }
    }
}

impl Attempt {
    async fn next_event(&mut self) -> TransportEvent {
        if self.failure.is_none() {
            tokio::select! {
                biased;
                Err(error) = &mut self.task => self.failure = Some(LinkError::of(&error, ErrorKind::Closed)),
                Some(event) = self.incoming.recv() => return event,
            }
        }
        // What arrived before the failure comes first.
        if let Ok(event) = self.incoming.try_recv() {
            return event;
        }
        TransportEvent::Closed(self.failure.clone().unwrap_or_else(|| ErrorKind::Closed.because(CLOSED)))
    }
}
