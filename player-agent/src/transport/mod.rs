//! One connection to the relay at a time, over either transport.

mod websocket;
mod zeromq;

use std::pin::Pin;
use std::time::Duration;

use anyhow::Result;
use beckon_proto::{Channel, to_json};
use tokio::sync::mpsc;
use url::Url;

use crate::device::{Heard, Traffic};

const CONNECT_LIMIT: Duration = Duration::from_secs(10);
const CLOSED: &str = "the relay closed the connection";

pub struct Transport {
    url: Option<Url>,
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
    failure: Option<String>,
}

type Never = std::convert::Infallible;

/// A connection's ends of the channels.
struct Ends {
    heard: mpsc::Sender<Heard>,
    to_say: mpsc::UnboundedReceiver<String>,
}

impl Transport {
    pub fn new(url: Option<Url>, channel: Channel) -> Self {
        Self { url, key: String::new(), channel, attempt: None }
    }

    /// Takes effect at the next attempt. If the link should start again, returns whether there is a relay.
    pub fn relocate(&mut self, url: Option<Url>, key: String) -> Option<bool> {
        // A connection outlives the key that opened it.
        let has_moved = url != self.url || (key != self.key && self.attempt.is_none());
        (self.url, self.key) = (url, key);
        has_moved.then_some(self.url.is_some())
    }

    pub fn carry(&mut self, traffic: Traffic) {
        match traffic {
            Traffic::Connect => {
                let Some(url) = self.url.clone() else { return };
                let ((heard, incoming), (outgoing, to_say)) = (mpsc::channel(1), mpsc::unbounded_channel());
                let (channel, ends) = (self.channel.clone(), Ends { heard, to_say });
                let talking: Pin<Box<dyn Future<Output = _>>> = match url.scheme() {
                    "tcp" => Box::pin(zeromq::talk(url, channel, ends)),
                    _ => Box::pin(websocket::talk(url, self.key.clone(), channel, ends)),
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
                Err(error) = &mut attempt.talking => attempt.failure = Some(format!("{error:#}")),
                Some(heard) = attempt.incoming.recv() => return heard,
            }
        }
        attempt
            .incoming
            .try_recv()
            .unwrap_or_else(|_| Heard::Closed { reason: attempt.failure.clone().unwrap_or_default() })
    }
}
