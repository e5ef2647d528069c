//! The agent's end of the link: connecting, proving who it is, and noticing silence.

use std::cmp::Ordering;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use beckon_proto::keys::{SigningKey, VerifyingKey};
use beckon_proto::link::{Downstream, Hello, Nonce, Upstream, VERSION};
use beckon_proto::rotation::{RekeyOrder, Succession};
use beckon_proto::text::show_duration;
use beckon_proto::{Body, MessageId, Now, Timestamp};
use rand::RngExt;
use rand::rngs::StdRng;

use super::relay_clock::RelayClock;
use crate::error::{Kind, LinkError};

const PINGS: u8 = 8;
const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);
/// XMR's, and the one to assume until a relay states its own.
const DEFAULT_HEARTBEAT: Duration = Duration::from_secs(30);

/// From the transport.
#[derive(Clone, Debug)]
pub enum TransportEvent {
    Frame(Downstream),
    /// What a stock XMR sends.
    Heartbeat,
    Bare(Body),
    Closed(LinkError),
}

/// For the transport.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TransportCommand {
    Connect,
    Send(Upstream),
    Disconnect,
}

/// For whoever uses the link.
pub enum LinkEvent {
    Online {
        receipts: bool,
    },
    /// Given once for each kind of trouble, however many attempts fail.
    Offline(LinkError),
    Heartbeat,
    /// Call [`Link::acknowledge`] once it is on disk. `id` is absent behind a stock XMR.
    Delivery {
        id: Option<MessageId>,
        body: Arc<Body>,
    },
    Stored(MessageId),
    Withdraw(Vec<MessageId>),
    Missed(Timestamp),
    Joined {
        name_is_taken: bool,
    },
    Succession(Succession),
    Rekey(RekeyOrder),
    /// Another device has this identity, and had it first.
    Twin,
    /// The estimate of the relay's clock has changed.
    Timed,
    Refused {
        reason: String,
    },
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Resting,
    Connecting,
    /// Connected to a relay that has sent no challenge.
    Stock,
    Answered,
    Linked {
        receipted: u64,
    },
}

pub struct Link {
    pub identity: SigningKey,
    pub cms_key: Option<VerifyingKey>,
    /// Why the device cannot take messages, if it cannot.
    fault: Option<String>,
    /// How many addresses the transport takes in turn.
    pub addresses: usize,
    /// Connections that have failed since the back-off last grew.
    failures: usize,
    was_displaced: bool,
    pings_left: u8,
    rng: StdRng,
    phase: Phase,
    /// When to connect or, once connected, when to give up on a silent relay.
    deadline: Duration,
    backoff: Duration,
    heartbeat: Duration,
    relay_clock: RelayClock,
    has_been_online: bool,
    /// In this outage.
    troubles_told: Vec<Kind>,
    traffic: VecDeque<TransportCommand>,
}

impl Link {
    pub fn new(identity: SigningKey, rng: StdRng) -> Self {
        Self {
            identity,
            cms_key: None,
            fault: None,
            addresses: 1,
            failures: 0,
            was_displaced: false,
            pings_left: 0,
            rng,
            phase: Phase::Resting,
            deadline: Duration::ZERO,
            backoff: FIRST_BACKOFF,
            heartbeat: DEFAULT_HEARTBEAT,
            relay_clock: RelayClock::default(),
            has_been_online: false,
            troubles_told: Vec::new(),
            traffic: VecDeque::new(),
        }
    }

    pub fn wake_at(&self) -> Duration {
        self.deadline
    }

    pub fn next_traffic(&mut self) -> Option<TransportCommand> {
        self.traffic.pop_front()
    }

    pub fn has_been_online(&self) -> bool {
        self.has_been_online
    }

    pub fn takes_results(&self) -> bool {
        matches!(self.phase, Phase::Linked { .. })
    }

    pub fn relay_time(&self, now: Now) -> Option<Timestamp> {
        self.relay_clock.time(now)
    }

    pub fn send(&mut self, frame: Upstream) {
        self.traffic.push_back(TransportCommand::Send(frame));
    }

    fn say_alive(&mut self, now: Now) {
        self.send(Upstream::Alive { time: now.wall, fault: self.fault.clone() });
    }

    pub fn has_fault(&self) -> bool {
        self.fault.is_some()
    }

    /// The relay is told at once, and again with each heartbeat.
    pub fn set_fault(&mut self, fault: Option<String>, now: Now) {
        let is_news = self.fault != fault;
        self.fault = fault;
        if is_news && self.takes_results() {
            self.say_alive(now);
        }
    }

    pub fn acknowledge(&mut self) {
        if let Phase::Linked { receipted } = self.phase {
            self.phase = Phase::Linked { receipted: receipted + 1 };
            self.send(Upstream::Receipt { seq: receipted + 1 });
        }
    }

    /// Ends any connection, and connects again at once.
    pub fn start_again(&mut self, now: Now) {
        (self.phase, self.backoff, self.deadline) = (Phase::Resting, FIRST_BACKOFF, now.uptime);
        self.failures = 0;
        self.traffic = [TransportCommand::Disconnect].into();
    }

    /// Makes no attempt until told to start again.
    pub fn park(&mut self) {
        self.deadline = Duration::MAX;
    }

    /// Acts on the time.
    pub fn advance(&mut self, now: Now) -> Option<LinkEvent> {
        if now.uptime < self.deadline {
            return None;
        }
        if self.phase != Phase::Resting {
            return self.hang_up(
                Kind::Silence.because(format_args!(
                    "the relay was silent for {}",
                    show_duration(self.silence_limit())
                )),
                now,
            );
        }
        (self.phase, self.heartbeat) = (Phase::Connecting, DEFAULT_HEARTBEAT);
        self.deadline = now.uptime + self.silence_limit();
        self.traffic.push_back(TransportCommand::Connect);
        None
    }

    fn silence_limit(&self) -> Duration {
        self.heartbeat * 5 / 2
    }

    fn hang_up(&mut self, trouble: LinkError, now: Now) -> Option<LinkEvent> {
        self.phase = Phase::Resting;
        self.traffic = [TransportCommand::Disconnect].into();
        // Jitter keeps a fleet that lost its relay at once from returning at once.
        self.deadline = now.uptime + self.next_pause().mul_f64(self.rng.random_range(0.25..1.0));
        let is_new = !self.troubles_told.contains(&trouble.kind);
        self.troubles_told.extend(is_new.then_some(trouble.kind));
        is_new.then_some(LinkEvent::Offline(trouble))
    }

    /// Every address gets its turn before the back-off grows.
    fn next_pause(&mut self) -> Duration {
        self.failures += 1;
        if self.failures < self.addresses {
            return FIRST_BACKOFF;
        }
        let pause = self.backoff;
        (self.failures, self.backoff) = (0, (2 * pause).min(LONGEST_BACKOFF));
        pause
    }

    fn come_online(&mut self, phase: Phase) -> Option<LinkEvent> {
        (self.phase, self.backoff, self.failures) = (phase, FIRST_BACKOFF, 0);
        (self.has_been_online, self.was_displaced) = (true, false);
        self.troubles_told.clear();
        Some(LinkEvent::Online { receipts: self.takes_results() })
    }

    pub fn hear(&mut self, heard: TransportEvent, now: Now) -> Option<LinkEvent> {
        let news = match (heard, self.phase) {
            (_, Phase::Resting) => None,
            (TransportEvent::Closed(trouble), _) => self.hang_up(trouble, now),
            (TransportEvent::Frame(frame), _) => self.hear_frame(frame, now),
            (TransportEvent::Heartbeat, Phase::Connecting) => self.come_online(Phase::Stock),
            (TransportEvent::Bare(body), Phase::Connecting | Phase::Stock) => {
                self.has_been_online = true;
                Some(LinkEvent::Delivery { id: None, body: body.into() })
            }
            (TransportEvent::Heartbeat | TransportEvent::Bare(_), _) => None,
        };
        if self.phase != Phase::Resting {
            self.deadline = now.uptime + self.silence_limit();
        }
        news
    }

    fn hear_frame(&mut self, frame: Downstream, now: Now) -> Option<LinkEvent> {
        match (frame, self.phase) {
            (Downstream::Challenge { versions, nonce }, Phase::Connecting | Phase::Stock) => {
                self.answer(&versions, &nonce, now)
            }
            (Downstream::Welcome { time, heartbeat_ms }, Phase::Answered) => {
                self.heartbeat = Duration::from_millis(heartbeat_ms.max(100).into());
                self.relay_clock = RelayClock::default();
                self.note_relay_time(time, now);
                if self.fault.is_some() {
                    self.say_alive(now);
                }
                self.come_online(Phase::Linked { receipted: 0 })
            }
            (Downstream::Refused { reason }, Phase::Linked { .. }) => Some(LinkEvent::Refused { reason }),
            (Downstream::Refused { reason }, _) => {
                self.hang_up(Kind::BadKey.because(format_args!("the relay refused the link: {reason}")), now)
            }
            (Downstream::Deliver { seq, id, time, body }, Phase::Linked { receipted }) => {
                self.note_relay_time(time, now);
                match seq.cmp(&(receipted + 1)) {
                    Ordering::Equal => return Some(LinkEvent::Delivery { id: Some(id), body }),
                    Ordering::Less => self.send(Upstream::Receipt { seq: receipted }),
                    // An earlier one could not be stored. The relay will send both again, in order.
                    Ordering::Greater => {}
                }
                None
            }
            (Downstream::Heartbeat { time }, Phase::Linked { .. }) => {
                self.note_relay_time(time, now);
                self.say_alive(now);
                Some(LinkEvent::Heartbeat)
            }
            (Downstream::Stored { id }, Phase::Linked { .. }) => Some(LinkEvent::Stored(id)),
            (Downstream::Withdraw { ids }, Phase::Linked { .. }) => Some(LinkEvent::Withdraw(ids)),
            (Downstream::Missed { at }, Phase::Linked { .. }) => Some(LinkEvent::Missed(at)),
            (Downstream::Joined { name_is_taken }, Phase::Linked { .. }) => {
                Some(LinkEvent::Joined { name_is_taken })
            }
            (Downstream::Succession(link), Phase::Linked { .. }) => Some(LinkEvent::Succession(link)),
            (Downstream::Rekey(order), Phase::Linked { .. }) => Some(LinkEvent::Rekey(order)),
            // We close each connection before we open the next, so the newcomer is not us.
            (Downstream::Displaced { by_incumbent: true }, Phase::Linked { .. }) => Some(LinkEvent::Twin),
            (Downstream::Displaced { by_incumbent: false }, Phase::Linked { .. }) => {
                self.was_displaced = true;
                self.hang_up(
                    Kind::Device.because("another device has connected with this display's keys"),
                    now,
                )
            }
            (Downstream::Pong { sent, time }, Phase::Linked { .. }) => {
                self.relay_clock.note_round_trip(Duration::from_micros(sent), time, now);
                self.ping(now);
                Some(LinkEvent::Timed)
            }
            _ => self.hang_up(Kind::Other.because("the relay sent a frame out of turn"), now),
        }
    }

    fn answer(&mut self, versions: &[u16], nonce: &Nonce, now: Now) -> Option<LinkEvent> {
        if !versions.contains(&VERSION) {
            return self.hang_up(
                Kind::Other.because(format_args!(
                    "the relay speaks link versions {versions:?}, and this agent {VERSION}"
                )),
                now,
            );
        }
        let version = env!("CARGO_PKG_VERSION").parse().expect("a version is short and printable");
        let hello = Hello::answer(nonce, &self.identity, version, now.wall);
        self.send(Upstream::Hello(Hello {
            cms_key: self.cms_key,
            was_displaced: self.was_displaced,
            can_withdraw: true,
            ..hello
        }));
        self.phase = Phase::Answered;
        None
    }

    pub fn note_relay_time(&mut self, time: Timestamp, now: Now) {
        self.relay_clock.note_stamp(time, self.silence_limit(), now);
    }

    /// Measures the relay's clock with a few pings, one after another.
    pub fn take_timings(&mut self, now: Now) {
        self.pings_left = if self.takes_results() { PINGS } else { 0 };
        self.ping(now);
    }

    fn ping(&mut self, now: Now) {
        if let Some(left) = self.pings_left.checked_sub(1) {
            self.pings_left = left;
            self.send(Upstream::Ping { sent: now.uptime.as_micros() as u64 });
        }
    }
}
