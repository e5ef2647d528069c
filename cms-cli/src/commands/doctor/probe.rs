//! A throw-away agent, and one message's way to it and back.

use std::time::{Duration, Instant};

use anyhow::Result;
use beckon_link::error::LinkError;
use beckon_link::{self, Link, LinkEvent, Transport, next_news};
use beckon_proto::api::{FleetRequest, Label};
use beckon_proto::keys::SigningKey;
use beckon_proto::link::Upstream;
use beckon_proto::text::show_duration;
use beckon_proto::{Body, Channel, Envelope, MessageId, Outcome, Qos, State, Ttl};
use beckon_sys::address::without_secrets;
use beckon_sys::{Clock, wall_clock};
use tokio::runtime::{Builder, Runtime};
use url::Url;

use super::relay_trouble;
use super::report::Finding;
use crate::client::{RelayClient, RelayError};
use crate::registry::Cms;
use crate::sending::fresh_send_id;

const POLL: Duration = Duration::from_millis(20);
const ONE_RELAY: &str = "check that every address leads to the same relay, or to relays of one cluster";

pub struct Probe {
    link: Link,
    transport: Transport,
    clock: Clock,
    deadline: Duration,
    /// Last, so that the connection is closed first.
    runtime: Runtime,
}

impl From<RelayError> for Finding {
    fn from(error: RelayError) -> Self {
        relay_trouble(&error)
    }
}

impl From<LinkError> for Finding {
    fn from(trouble: LinkError) -> Self {
        Self::trouble(&trouble, trouble.kind.advice())
    }
}

/// The same each time, so that the relay keeps one record however often it is examined.
fn identity(cms: &Cms) -> SigningKey {
    SigningKey::from_secret(&cms.lasting(&[b"doctor"]))
}

impl Probe {
    fn channel_of(cms: &Cms) -> Channel {
        Channel::of_agent(&identity(cms).verifying_key())
    }

    /// A channel that has a label with no name is not listed as a display.
    pub fn hide(cms: &Cms, relay: &mut RelayClient) -> Result<(), RelayError> {
        let labels = vec![Label { channel: Self::channel_of(cms), name: None }];
        relay.tell(FleetRequest::Share { fleet: cms.fleet(), book: cms.book(), records: Vec::new(), labels })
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
        Err(Finding::trouble("it sent no challenge, so it is a stock XMR", advice))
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
        let (id, started) = (MessageId(rand::random()), Instant::now());
        let envelope = envelope(cms, id);
        if let Some(refused) = relay.submit(vec![envelope.clone()])?.pop() {
            let detail = format!("the relay refused the message: {}", refused.reason);
            return Err(Finding::trouble(detail, "see the relay's log, and its outbox's limits"));
        }
        self.wait_for("the relay took the message, and it did not come out here", |link, news| {
            let LinkEvent::Delivery { id: Some(arrived), body } = news else { return false };
            // One that an interrupted run left behind is answered too.
            link.acknowledge();
            link.send(Upstream::Result { id: arrived, outcome: Outcome::DONE });
            arrived == id && *body == envelope.body
        })?;
        self.wait_for(
            "the message arrived, and the relay did not confirm its result",
            |_, news| matches!(news, LinkEvent::Stored(stored) if stored == id),
        )?;
        self.read_back(relay, id)?;
        let ms = (started.elapsed().as_secs_f64() * 1e4).round() / 10.0;
        others.iter_mut().try_for_each(|other| self.read_back(other, id))?;
        let mut finding = Finding::ok(format_args!("a message arrived, and `done` came back, in {ms} ms"));
        finding.round_trip_ms = Some(ms);
        Ok(finding)
    }

    fn wait_for(
        &mut self,
        otherwise: &str,
        is_it: impl Fn(&mut Link, LinkEvent) -> bool,
    ) -> Result<(), Finding> {
        let Self { link, transport, clock, deadline, runtime } = self;
        let waiting = async {
            loop {
                let news = next_news(link, transport, *clock).await;
                if let LinkEvent::Offline(trouble) = news {
                    return Err(trouble.into());
                } else if is_it(link, news) {
                    return Ok(());
                }
            }
        };
        let too_late =
            |_| Finding::trouble(format_args!("{otherwise} within {}", show_duration(*deadline)), ONE_RELAY);
        runtime.block_on(async { tokio::time::timeout(*deadline, waiting).await }).map_err(too_late)?
    }

    fn read_back(&self, relay: &mut RelayClient, id: MessageId) -> Result<(), Finding> {
        let started = Instant::now();
        loop {
            let state = relay.status(&[id])?.pop().map(|status| status.state);
            if state == Some(State::Done) {
                return Ok(());
            } else if started.elapsed() >= self.deadline {
                let (address, state) = (without_secrets(relay.url()), state.map_or("unknown", State::as_str));
                let detail = format!("the result was stored, and at {address} the message is {state}");
                return Err(Finding::trouble(detail, ONE_RELAY));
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
        send: Some(fresh_send_id(wall_clock())),
        label: "doctor".parse().ok(),
    }
}
