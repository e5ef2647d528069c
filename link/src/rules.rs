//! The agent's end of the link: connecting, proving who it is, and noticing silence.

use std::cmp::Ordering;
use std::collections::VecDeque;
use std::time::Duration;

use beckon_proto::health::Health;
use beckon_proto::keys::{SigningKey, VerifyingKey};
use beckon_proto::link::{Downstream, Hello, Nonce, Upstream, VERSION};
use beckon_proto::text::show_duration;
use beckon_proto::{Now, Timestamp};
use beckon_sys::Backoff;
use rand::rngs::StdRng;

use crate::error::{ErrorKind, LinkError};
use crate::interface::{LinkEvent, TransportCommand, TransportEvent};
use crate::relay_clock::RelayClock;

const PINGS: u8 = 8;
const BACKOFF: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(30));
/// XMR's, and the one to assume until a relay states its own.
const DEFAULT_HEARTBEAT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Disconnected,
    Connecting,
    /// Connected to a relay that has sent no challenge.
    Stock,
    /// Waiting for the relay to accept our answer to its challenge.
    Answered,
    Linked {
        /// How many deliveries have been acknowledged on this connection.
        receipted: u64,
    },
}

/// The rules of one display's link. It has at most one connection, and passes on a relay's deliveries in
/// order: the next only after [`Self::acknowledge`] of the last.
///
/// Call [`Self::handle`] with each event from the transport, and [`Self::advance`] at [`Self::wake_at`].
/// After any call, give the transport all that [`Self::next_command`] returns.
pub struct Link {
    pub identity: SigningKey,
    pub cms_key: Option<VerifyingKey>,
    /// Why the device cannot take messages, if it cannot.
    fault: Option<String>,
    /// It goes with each answer to a heartbeat.
    pub health: Option<Box<Health>>,
    /// How many addresses the transport takes in turn.
    pub addresses: usize,
    /// Connections that have failed since the back-off last grew.
    failures: usize,
    was_displaced: bool,
    /// By the word of the relay that last welcomed it.
    takes_reports: bool,
    takes_files: bool,
    pings_left: u8,
    rng: StdRng,
    phase: Phase,
    /// When to connect or, once connected, when to give up on a silent relay.
    deadline: Duration,
    backoff: Backoff,
    heartbeat: Duration,
    relay_clock: RelayClock,
    has_been_online: bool,
    /// The kinds that have been reported in this outage.
    reported_errors: Vec<ErrorKind>,
    commands: VecDeque<TransportCommand>,
}

impl Link {
    pub fn new(identity: SigningKey, rng: StdRng) -> Self {
        Self {
            identity,
            cms_key: None,
            fault: None,
            health: None,
            addresses: 1,
            failures: 0,
            was_displaced: false,
            takes_reports: false,
            takes_files: false,
            pings_left: 0,
            rng,
            phase: Phase::Disconnected,
            deadline: Duration::ZERO,
            backoff: BACKOFF,
            heartbeat: DEFAULT_HEARTBEAT,
            relay_clock: RelayClock::default(),
            has_been_online: false,
            reported_errors: Vec::new(),
            commands: VecDeque::new(),
        }
    }

    pub fn wake_at(&self) -> Duration {
        self.deadline
    }

    pub fn next_command(&mut self) -> Option<TransportCommand> {
        self.commands.pop_front()
    }

    pub fn has_been_online(&self) -> bool {
        self.has_been_online
    }

    pub fn takes_results(&self) -> bool {
        matches!(self.phase, Phase::Linked { .. })
    }

    pub fn takes_reports(&self) -> bool {
        self.takes_results() && self.takes_reports
    }

    pub fn takes_files(&self) -> bool {
        self.takes_results() && self.takes_files
    }

    pub fn relay_time(&self, now: Now) -> Option<Timestamp> {
        self.relay_clock.time(now)
    }

    pub fn send(&mut self, frame: Upstream) {
        self.commands.push_back(TransportCommand::Send(frame));
    }

    fn send_alive(&mut self, now: Now) {
        self.send(Upstream::Alive { time: now.wall, fault: self.fault.clone(), health: self.health.clone() });
    }

    pub fn has_fault(&self) -> bool {
        self.fault.is_some()
    }

    /// The relay is told at once, and again with each heartbeat.
    pub fn set_fault(&mut self, fault: Option<String>, now: Now) {
        let has_changed = self.fault != fault;
        self.fault = fault;
        if has_changed && self.takes_results() {
            self.send_alive(now);
        }
    }

    pub fn acknowledge(&mut self) {
        if let Phase::Linked { receipted } = self.phase {
            self.phase = Phase::Linked { receipted: receipted + 1 };
            self.send(Upstream::Receipt { seq: receipted + 1 });
        }
    }

    /// Ends any connection, and connects again at once.
    pub fn reconnect(&mut self, now: Now) {
        self.phase = Phase::Disconnected;
        self.deadline = now.uptime;
        self.reset_backoff();
        self.commands = [TransportCommand::Disconnect].into();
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
        if self.phase != Phase::Disconnected {
            let silence = show_duration(self.silence_limit());
            let error = ErrorKind::Silence.because(format_args!("the relay was silent for {silence}"));
            return self.disconnect(error, now);
        }
        self.phase = Phase::Connecting;
        self.heartbeat = DEFAULT_HEARTBEAT;
        self.deadline = now.uptime + self.silence_limit();
        self.commands.push_back(TransportCommand::Connect);
        None
    }

    fn silence_limit(&self) -> Duration {
        self.heartbeat * 5 / 2
    }

    fn disconnect(&mut self, error: LinkError, now: Now) -> Option<LinkEvent> {
        self.phase = Phase::Disconnected;
        self.commands = [TransportCommand::Disconnect].into();
        self.deadline = now.uptime + self.next_pause();
        if self.reported_errors.contains(&error.kind) {
            return None;
        }
        self.reported_errors.push(error.kind);
        Some(LinkEvent::Offline(error))
    }

    /// Jitter keeps a fleet that lost its relay at once from returning at once.
    fn next_pause(&mut self) -> Duration {
        const LEAST_SHARE: f64 = 0.25;
        self.failures += 1;
        // Every address gets its turn before the back-off grows.
        if self.failures < self.addresses {
            let mut shortest = BACKOFF;
            return shortest.next_jittered(LEAST_SHARE, &mut self.rng);
        }
        self.failures = 0;
        self.backoff.next_jittered(LEAST_SHARE, &mut self.rng)
    }

    fn reset_backoff(&mut self) {
        self.backoff.reset();
        self.failures = 0;
    }

    fn come_online(&mut self, phase: Phase) -> Option<LinkEvent> {
        self.phase = phase;
        self.has_been_online = true;
        self.was_displaced = false;
        self.reset_backoff();
        self.reported_errors.clear();
        Some(LinkEvent::Online { receipts: self.takes_results() })
    }

    pub fn handle(&mut self, event: TransportEvent, now: Now) -> Option<LinkEvent> {
        let link_event = match (event, self.phase) {
            (_, Phase::Disconnected) => None,
            (TransportEvent::Closed(error), _) => self.disconnect(error, now),
            (TransportEvent::Frame(frame), _) => self.handle_frame(frame, now),
            (TransportEvent::Heartbeat, Phase::Connecting) => self.come_online(Phase::Stock),
            (TransportEvent::Bare(body), Phase::Connecting | Phase::Stock) => {
                self.has_been_online = true;
                Some(LinkEvent::Delivery { id: None, body: body.into() })
            }
            (TransportEvent::Heartbeat | TransportEvent::Bare(_), _) => None,
        };
        if self.phase != Phase::Disconnected {
            self.deadline = now.uptime + self.silence_limit();
        }
        link_event
    }

    fn handle_frame(&mut self, frame: Downstream, now: Now) -> Option<LinkEvent> {
        match (frame, self.phase) {
            (Downstream::Challenge { versions, nonce }, Phase::Connecting | Phase::Stock) => {
                self.answer(&versions, &nonce, now)
            }
            (Downstream::Welcome { time, heartbeat_ms, takes_reports, takes_files }, Phase::Answered) => {
                self.takes_reports = takes_reports;
                self.takes_files = takes_files;
                self.heartbeat = Duration::from_millis(heartbeat_ms.max(100).into());
                self.relay_clock = RelayClock::default();
                self.note_relay_time(time, now);
                if self.fault.is_some() || self.health.is_some() {
                    self.send_alive(now);
                }
                self.come_online(Phase::Linked { receipted: 0 })
            }
            (Downstream::Refused { reason }, Phase::Linked { .. }) => Some(LinkEvent::Refused { reason }),
            (Downstream::Refused { reason }, _) => self.disconnect(
                ErrorKind::BadKey.because(format_args!("the relay refused the link: {reason}")),
                now,
            ),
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
                self.send_alive(now);
                Some(LinkEvent::Heartbeat)
            }
            (Downstream::Stored { id }, Phase::Linked { .. }) => Some(LinkEvent::Stored(id)),
            (Downstream::Withdraw { ids }, Phase::Linked { .. }) => Some(LinkEvent::Withdraw(ids)),
            (Downstream::Reported { number, outdated, has_slots }, Phase::Linked { .. }) => {
                Some(LinkEvent::Reported { number, outdated, has_slots })
            }
            (Downstream::FileStored { id, bytes }, Phase::Linked { .. }) => {
                Some(LinkEvent::FileStored { id, bytes })
            }
            (Downstream::FileRefused { id, reason }, Phase::Linked { .. }) => {
                Some(LinkEvent::FileRefused { id, reason })
            }
            (Downstream::Missed { at }, Phase::Linked { .. }) => Some(LinkEvent::Missed(at)),
            (Downstream::Joined { name_is_taken }, Phase::Linked { .. }) => {
                Some(LinkEvent::Joined { name_is_taken })
            }
            (Downstream::Succession(link), Phase::Linked { .. }) => Some(LinkEvent::Succession(link)),
            (Downstream::Rekey(order), Phase::Linked { .. }) => Some(LinkEvent::Rekey(order)),
            // We close each connection before we open the next, so the newcomer is not us.
            (Downstream::Displaced { by_incumbent: true }, Phase::Linked { .. }) => {
                Some(LinkEvent::DuplicateIdentity)
            }
            (Downstream::Displaced { by_incumbent: false }, Phase::Linked { .. }) => {
                self.was_displaced = true;
                self.disconnect(
                    ErrorKind::Device.because("another device has connected with this display's keys"),
                    now,
                )
            }
            (Downstream::Pong { sent, time }, Phase::Linked { .. }) => {
                self.relay_clock.note_round_trip(Duration::from_micros(sent), time, now);
                self.ping(now);
                Some(LinkEvent::ClockMeasured)
            }
            _ => self.disconnect(ErrorKind::Other.because("the relay sent a frame out of turn"), now),
        }
    }

    fn answer(&mut self, versions: &[u16], nonce: &Nonce, now: Now) -> Option<LinkEvent> {
        if !versions.contains(&VERSION) {
            let reason = format!("the relay speaks link versions {versions:?}, and this agent {VERSION}");
            return self.disconnect(ErrorKind::Other.because(reason), now);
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
    pub fn measure_relay_clock(&mut self, now: Now) {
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
