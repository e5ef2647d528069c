//! A throw-away agent, and one message's way to it and back.

use std::time::{Duration, Instant};

use anyhow::Result;
use beckon_link::{self, Link, LinkEvent, Transport, next_event};
use beckon_proto::api::Label;
use beckon_proto::keys::SigningKey;
use beckon_proto::link::Upstream;
use beckon_proto::text::show_duration;
use beckon_proto::{Body, Channel, Envelope, MessageId, Outcome, Qos, State, Ttl};
use beckon_sys::address::without_secrets;
use beckon_sys::{Clock, wall_clock};
use tokio::runtime::{Builder, Runtime};
use url::Url;

use super::finding::Finding;
use crate::client::{RelayClient, RelayError};
use crate::fleet::sends::ids;
use crate::registry::Cms;

const POLL: Duration = Duration::from_millis(20);
const ONE_RELAY: &str = "check that every address leads to the same relay, or to relays of one cluster";

/// Stands in for an agent at one display port. Call `connect` before `round_trip`.
pub struct Probe {
    link: Link,
    transport: Transport,
    clock: Clock,
    deadline: Duration,
    /// Last, so that the connection is closed first.
    runtime: Runtime,
}

/// The same each time, so that the relay keeps one record however often it is examined.
fn identity(cms: &Cms) -> SigningKey {
    SigningKey::from_secret(&cms.derive_lasting(&[b"doctor"]))
}

impl Probe {
    fn channel_of(cms: &Cms) -> Channel {
        Channel::of_agent(&identity(cms).verifying_key())
    }

    /// A channel that has a label with no name is not listed as a display.
    pub fn hide(cms: &Cms, relay: &mut RelayClient) -> Result<(), RelayError> {
        let labels = vec![Label { channel: Self::channel_of(cms), name: None, groups: None }];
        relay.share(cms.fleet(), cms.sync_namespace(), Vec::new(), labels)
    }

    pub fn new(cms: &Cms, url: &Url, deadline: Duration) -> Result<Self> {
        Ok(Self {
            link: Link::new(identity(cms), rand::make_rng()),
            transport: Transport::new(Ok(url.clone().into()), Self::channel_of(cms)),
            clock: Clock::start(),
            deadline,
            runtime: Builder::new_current_thread().enable_all().build()?,
        })
    }

    pub fn connect(&mut self) -> Result<(), Finding> {
        self.runtime.block_on(beckon_link::probe(&mut self.link, &mut self.transport, self.clock))?;
        if self.link.takes_results() {
            return Ok(());
        }
        let advice = "agents work through it, with no receipts or results; the rest needs beckon-relay";
        Err(Finding::error("it sent no challenge, so it is a stock XMR", advice))
    }

    /// How far the relay's clock is ahead of this machine's.
    pub fn relay_ahead_ms(&self) -> Option<i64> {
        let now = self.clock.now();
        Some(self.link.relay_time(now)?.ahead_of_ms(now.wall))
    }

    /// Sends through `relay`, and reads the outcome from it and from the `others`.
    pub fn round_trip(
        &mut self,
        cms: &Cms,
        relay: &mut RelayClient,
        others: &mut [RelayClient],
    ) -> Result<Finding, Finding> {
        let id = MessageId(rand::random());
        let started = Instant::now();
        let envelope = envelope(cms, id);
        if let Some(refused) = relay.submit(vec![envelope.clone()])?.pop() {
            let detail = format!("the relay refused the message: {}", refused.reason);
            return Err(Finding::error(detail, "see the relay's log, and its outbox's limits"));
        }
        self.wait_for("the relay took the message, and it did not come out here", |link, event| {
            let LinkEvent::Delivery { id: Some(arrived), body } = event else { return false };
            // One that an interrupted run left behind is answered too.
            link.acknowledge();
            link.send(Upstream::Result { id: arrived, outcome: Outcome::DONE });
            arrived == id && *body == envelope.body
        })?;
        self.wait_for(
            "the message arrived, and the relay did not confirm its result",
            |_, event| matches!(event, LinkEvent::Stored(stored) if stored == id),
        )?;
        self.read_back(relay, id)?;
        let ms = (started.elapsed().as_secs_f64() * 1e4).round() / 10.0;
        for other in others {
            self.read_back(other, id)?;
        }
        let mut finding = Finding::ok(format_args!("a message arrived, and `done` came back, in {ms} ms"));
        finding.round_trip_ms = Some(ms);
        Ok(finding)
    }

    fn wait_for(
        &mut self,
        otherwise: &str,
        is_awaited: impl Fn(&mut Link, LinkEvent) -> bool,
    ) -> Result<(), Finding> {
        let Self { link, transport, clock, deadline, runtime } = self;
        let waiting = async {
            loop {
                let event = next_event(link, transport, *clock).await;
                if let LinkEvent::Offline(error) = event {
                    return Err(error.into());
                }
                if is_awaited(link, event) {
                    return Ok(());
                }
            }
        };
        let too_late =
            |_| Finding::error(format_args!("{otherwise} within {}", show_duration(*deadline)), ONE_RELAY);
        runtime.block_on(async { tokio::time::timeout(*deadline, waiting).await }).map_err(too_late)?
    }

    fn read_back(&self, relay: &mut RelayClient, id: MessageId) -> Result<(), Finding> {
        let started = Instant::now();
        loop {
            let state = relay.status(&[id])?.pop().map(|status| status.state);
            if state == Some(State::Done) {
                return Ok(());
            }
            if started.elapsed() >= self.deadline {
                let address = without_secrets(relay.url());
                let state = state.map_or("unknown", State::as_str);
                let detail = format!("the result was stored, and at {address} the message is {state}");
                return Err(Finding::error(detail, ONE_RELAY));
            }
            std::thread::sleep(POLL);
        }
    }
}

/// It holds no instruction, and only the probe can listen on its channel.
fn envelope(cms: &Cms, id: MessageId) -> Envelope {
    Envelope {
        channel: Probe::channel_of(cms),
        body: Body { key: "doctor".into(), message: id.to_string() },
        qos: Qos::HIGHEST,
        transport: beckon_proto::Transport::ZeroMq,
        id: Some(id),
        ttl: Ttl::DEFAULT,
        harmless: true,
        send: Some(ids::fresh(wall_clock())),
        label: "doctor".parse().ok(),
        act_at: None,
    }
}
