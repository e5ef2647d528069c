//! Handing messages and keys to peer relays, as XMR's `relayMessages` and `relayOldMessages` do.

mod http;
mod offer;
mod zeromq;

use std::time::{Duration, Instant};

use anyhow::Result;
use beckon_proto::api::Request;
use beckon_proto::{Envelope, Transport, to_json};
use beckon_sys::address::without_secrets;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use url::Url;

use crate::config::Settings;
use crate::delivery::ForwardResult;
use crate::shard::{Inbox, Input};
use offer::{Failure, REPLY_LIMIT};

/// Keys wait only in memory, since each comes with its CMS's secret. A CMS repeats its key anyway.
const MAX_WAITING_KEYS: usize = 1024;
const KEY_RETRY: Duration = Duration::from_secs(1);

/// The ways to the tasks that speak to each peer.
#[derive(Clone, Default)]
pub struct Peers {
    /// By transport. The core hands each one message at a time.
    messages: [Option<mpsc::UnboundedSender<Envelope>>; 2],
    keys: Option<mpsc::Sender<Request>>,
}

enum Client {
    ZeroMq(Url),
    Http(http::Client),
}

impl Client {
    async fn offer(&self, json: String) -> Result<(), Failure> {
        match self {
            Self::ZeroMq(url) => zeromq::offer(url, &json).await,
            Self::Http(client) => client.offer(json).await,
        }
    }
}

impl Peers {
    pub fn start(settings: &Settings, inbox: &Inbox, tasks: &mut JoinSet<()>) -> Result<Self> {
        let mut peers = Self::default();
        if let Some(url) = &settings.forward_zmq {
            peers.start_messages(Transport::ZeroMq, Client::ZeroMq(url.clone()), url, inbox, tasks);
        }
        if let Some(url) = &settings.forward_http {
            let client = http::Client::new(url)?;
            peers.start_messages(Transport::WebSocket, Client::Http(client.clone()), url, inbox, tasks);
            let (keys, waiting) = mpsc::channel(MAX_WAITING_KEYS);
            peers.keys = Some(keys);
            tasks.spawn(forward_keys(client, waiting));
        }
        Ok(peers)
    }

    fn start_messages(
        &mut self,
        transport: Transport,
        client: Client,
        url: &Url,
        inbox: &Inbox,
        tasks: &mut JoinSet<()>,
    ) {
        let (messages, mut waiting) = mpsc::unbounded_channel::<Envelope>();
        self.messages[transport as usize] = Some(messages);
        let inbox = inbox.clone();
        let peer = without_secrets(url);
        tasks.spawn(async move {
            let mut last = ForwardResult::Accepted;
            while let Some(envelope) = waiting.recv().await {
                let offered = client.offer(to_json(&envelope)).await;
                let (result, cause) = offered.err().unwrap_or((ForwardResult::Accepted, String::new()));
                match result {
                    _ if result == last => {}
                    ForwardResult::Accepted => tracing::info!(peer, "the peer relay takes messages again"),
                    _ => tracing::warn!(peer, cause, "the peer relay is not taking messages"),
                }
                last = result.clone();
                inbox.send(Input::Forwarded(transport, result)).await;
            }
        });
    }

    pub fn forward(&self, envelope: Envelope) {
        if let Some(messages) = &self.messages[envelope.transport as usize] {
            // The task ends only when the relay does.
            drop(messages.send(envelope));
        }
    }

    pub fn share_key(&self, id: String, key: String) {
        if self.keys.as_ref().is_some_and(|keys| keys.try_send(Request::Keys { id, key }).is_err()) {
            tracing::warn!("too many keys are waiting for the peer relay; one was not passed on");
        }
    }
}

async fn forward_keys(client: http::Client, mut waiting: mpsc::Receiver<Request>) {
    let mut lately: Vec<(Request, Instant)> = Vec::new();
    while let Some(request) = waiting.recv().await {
        // A peer that forwards to us would otherwise send each key round for ever.
        lately.retain(|(_, at)| at.elapsed() < REPLY_LIMIT);
        if lately.iter().any(|(earlier, _)| *earlier == request) {
            continue;
        }
        while let Err((result, cause)) = client.offer(request.encode(None)).await {
            if result == ForwardResult::Refused {
                tracing::warn!(cause, "the peer relay refused a key");
                break;
            }
            tokio::time::sleep(KEY_RETRY).await;
        }
        lately.push((request, Instant::now()));
    }
}
