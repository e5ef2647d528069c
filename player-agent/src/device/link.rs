//! The agent's end of the link: connecting, proving who it is, and noticing silence.

use std::cmp::Ordering;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use beckon_proto::keys::SigningKey;
use beckon_proto::link::{Downstream, Hello, Nonce, Upstream, VERSION};
use beckon_proto::text::show_duration;
use beckon_proto::{Body, MessageId, Now, Timestamp};
use rand::RngExt;
use rand::rngs::StdRng;

const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);
/// XMR's, and the one to assume until a relay states its own.
const DEFAULT_HEARTBEAT: Duration = Duration::from_secs(30);

/// From the transport.
#[derive(Clone, Debug)]
pub enum Heard {
    Frame(Downstream),
    /// What a stock XMR sends.
    Heartbeat,
    Bare(Body),
    Closed {
        reason: String,
    },
}

/// For the transport.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Traffic {
    Connect,
    Send(Upstream),
    Disconnect,
}

/// For whoever uses the link.
pub enum News {
    Online {
        receipts: bool,
    },
    /// Given once, however many attempts fail after it.
    Offline {
        reason: String,
    },
    Heartbeat,
    /// Call [`Link::acknowledge`] once it is on disk. `id` is absent behind a stock XMR.
    Delivery {
        id: Option<MessageId>,
        body: Arc<Body>,
    },
    Stored(MessageId),
    Missed(Timestamp),
    Joined,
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
    identity: SigningKey,
    rng: StdRng,
    phase: Phase,
    /// When to connect or, once connected, when to give up on a silent relay.
    deadline: Duration,
    backoff: Duration,
    heartbeat: Duration,
    /// The relay's clock, and our uptime when it showed that.
    relay_clock: Option<(Timestamp, Duration)>,
    has_been_online: bool,
    said_offline: bool,
    traffic: VecDeque<Traffic>,
}

impl Link {
    pub fn new(identity: SigningKey, rng: StdRng) -> Self {
        Self {
            identity,
            rng,
            phase: Phase::Resting,
            deadline: Duration::ZERO,
            backoff: FIRST_BACKOFF,
            heartbeat: DEFAULT_HEARTBEAT,
            relay_clock: None,
            has_been_online: false,
            said_offline: false,
            traffic: VecDeque::new(),
        }
    }

    pub fn wake_at(&self) -> Duration {
        self.deadline
    }

    pub fn next_traffic(&mut self) -> Option<Traffic> {
        self.traffic.pop_front()
    }

    pub fn has_been_online(&self) -> bool {
        self.has_been_online
    }

    pub fn takes_results(&self) -> bool {
        matches!(self.phase, Phase::Linked { .. })
    }

    pub fn relay_time(&self, now: Now) -> Option<Timestamp> {
        self.relay_clock.map(|(time, at)| time + now.uptime.saturating_sub(at))
    }

    pub fn send(&mut self, frame: Upstream) {
        self.traffic.push_back(Traffic::Send(frame));
    }

    pub fn acknowledge(&mut self) {
        if let Phase::Linked { receipted } = self.phase {
            self.phase = Phase::Linked { receipted: receipted + 1 };
            self.send(Upstream::Receipt { seq: receipted + 1 });
        }
    }

    /// Ends any connection. With a relay to go to, it connects at once; with none, never.
    pub fn relocate(&mut self, has_relay: bool, now: Now) {
        (self.phase, self.backoff) = (Phase::Resting, FIRST_BACKOFF);
        self.traffic = [Traffic::Disconnect].into();
        self.deadline = if has_relay { now.uptime } else { Duration::MAX };
    }

    /// Acts on the time.
    pub fn advance(&mut self, now: Now) -> Option<News> {
        if now.uptime < self.deadline {
            return None;
        }
        if self.phase != Phase::Resting {
            return self
                .hang_up(format!("the relay was silent for {}", show_duration(self.silence_limit())), now);
        }
        (self.phase, self.heartbeat) = (Phase::Connecting, DEFAULT_HEARTBEAT);
        self.deadline = now.uptime + self.silence_limit();
        self.traffic.push_back(Traffic::Connect);
        None
    }

    fn silence_limit(&self) -> Duration {
        self.heartbeat * 5 / 2
    }

    fn hang_up(&mut self, reason: String, now: Now) -> Option<News> {
        self.phase = Phase::Resting;
        self.traffic = [Traffic::Disconnect].into();
        // Jitter keeps a fleet that lost its relay at once from returning at once.
        self.deadline = now.uptime + self.backoff.mul_f64(self.rng.random_range(0.25..1.0));
        self.backoff = (2 * self.backoff).min(LONGEST_BACKOFF);
        (!std::mem::replace(&mut self.said_offline, true)).then_some(News::Offline { reason })
    }

    fn come_online(&mut self, phase: Phase) -> Option<News> {
        (self.phase, self.backoff) = (phase, FIRST_BACKOFF);
        (self.has_been_online, self.said_offline) = (true, false);
        Some(News::Online { receipts: self.takes_results() })
    }

    pub fn hear(&mut self, heard: Heard, now: Now) -> Option<News> {
        let news = match (heard, self.phase) {
            (_, Phase::Resting) => None,
            (Heard::Closed { reason }, _) => self.hang_up(reason, now),
            (Heard::Frame(frame), _) => self.hear_frame(frame, now),
            (Heard::Heartbeat, Phase::Connecting) => self.come_online(Phase::Stock),
            (Heard::Bare(body), Phase::Connecting | Phase::Stock) => {
                self.has_been_online = true;
                Some(News::Delivery { id: None, body: body.into() })
            }
            (Heard::Heartbeat | Heard::Bare(_), _) => None,
        };
        if self.phase != Phase::Resting {
            self.deadline = now.uptime + self.silence_limit();
        }
        news
    }

    fn hear_frame(&mut self, frame: Downstream, now: Now) -> Option<News> {
        match (frame, self.phase) {
            (Downstream::Challenge { versions, nonce }, Phase::Connecting | Phase::Stock) => {
                self.answer(&versions, &nonce, now)
            }
            (Downstream::Welcome { time, heartbeat_ms }, Phase::Answered) => {
                self.heartbeat = Duration::from_millis(heartbeat_ms.max(100).into());
                self.relay_clock = Some((time, now.uptime));
                self.come_online(Phase::Linked { receipted: 0 })
            }
            (Downstream::Refused { reason }, Phase::Linked { .. }) => Some(News::Refused { reason }),
            (Downstream::Refused { reason }, _) => {
                self.hang_up(format!("the relay refused the link: {reason}"), now)
            }
            (Downstream::Deliver { seq, id, time, body }, Phase::Linked { receipted }) => {
                self.note_relay_time(time, now);
                match seq.cmp(&(receipted + 1)) {
                    Ordering::Equal => return Some(News::Delivery { id: Some(id), body }),
                    Ordering::Less => self.send(Upstream::Receipt { seq: receipted }),
                    // An earlier one could not be stored. The relay will send both again, in order.
                    Ordering::Greater => {}
                }
                None
            }
            (Downstream::Heartbeat { time }, Phase::Linked { .. }) => {
                self.note_relay_time(time, now);
                self.send(Upstream::Alive { time: now.wall });
                Some(News::Heartbeat)
            }
            (Downstream::Stored { id }, Phase::Linked { .. }) => Some(News::Stored(id)),
            (Downstream::Missed { at }, Phase::Linked { .. }) => Some(News::Missed(at)),
            (Downstream::Joined, Phase::Linked { .. }) => Some(News::Joined),
            _ => self.hang_up("the relay sent a frame out of turn".into(), now),
        }
    }

    fn answer(&mut self, versions: &[u16], nonce: &Nonce, now: Now) -> Option<News> {
        if !versions.contains(&VERSION) {
            return self.hang_up(
                format!("the relay speaks link versions {versions:?}, and this agent {VERSION}"),
                now,
            );
        }
        let version = env!("CARGO_PKG_VERSION").parse().expect("a version is short and printable");
        self.send(Upstream::Hello(Hello::answer(nonce, &self.identity, version, now.wall)));
        self.phase = Phase::Answered;
        None
    }

    /// A frame that was held up shows an old time. Only a step back longer than any delay is believed.
    pub fn note_relay_time(&mut self, time: Timestamp, now: Now) {
        let behind = self.relay_time(now).map_or(Duration::ZERO, |expected| expected.since(time));
        if behind.is_zero() || behind > self.silence_limit() {
            self.relay_clock = Some((time, now.uptime));
        }
    }
}
