//! What all connections share: the time, their alarms, and their events for the shards.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use beckon_proto::Transport;
use beckon_proto::invite::Join;
use ipnet::IpNet;
use tokio::sync::mpsc;

use super::proxy;
use crate::config::{Port, Settings};
use crate::delivery::{SessionEvent, SessionId};
use crate::net::tls::Tls;
use crate::shard::ConnectionEvent;

/// A session's id ends in its connection's slot, so that a command finds its way with no table.
pub const SLOT_BITS: u32 = 24;

/// Milliseconds since the reactor started.
pub type Millis = u64;

/// A join whose signature has been checked, and the session to answer.
pub type JoinRequest = (SessionId, Box<Join>);

pub struct ReactorContext {
    pub now: Millis,
    pub heartbeat: Duration,
    /// For the WebSocket port.
    pub tls: Tls,
    pub trusted_proxies: Vec<IpNet>,
    proxy_protocol: Vec<Port>,
    pub events: Vec<ConnectionEvent>,
    pub joins: mpsc::Sender<JoinRequest>,
    started: Instant,
    /// Times and slots. An alarm is never taken back: a connection that has nothing due ignores it.
    alarms: BinaryHeap<Reverse<(Millis, usize)>>,
    sessions_opened: u64,
}

pub fn millis(duration: Duration) -> Millis {
    duration.as_millis() as Millis
}

pub fn slot_of(session: SessionId) -> usize {
    (session.0 % (1 << SLOT_BITS)) as usize
}

impl ReactorContext {
    pub fn new(settings: &Settings, tls: Tls, joins: mpsc::Sender<JoinRequest>) -> Self {
        Self {
            now: 0,
            heartbeat: settings.heartbeat,
            tls,
            trusted_proxies: settings.trusted_proxies.clone(),
            proxy_protocol: settings.proxy_protocol.clone(),
            events: Vec::new(),
            joins,
            started: Instant::now(),
            alarms: BinaryHeap::new(),
            sessions_opened: 0,
        }
    }

    pub fn expects_proxy_header(&self, transport: Transport, peer: SocketAddr) -> bool {
        self.proxy_protocol.contains(&Port::Display(transport))
            && proxy::is_trusted(&self.trusted_proxies, peer.ip())
    }

    pub fn read_clock(&mut self) {
        self.now = millis(self.started.elapsed());
    }

    pub fn new_session(&mut self, slot: usize) -> SessionId {
        self.sessions_opened += 1;
        SessionId(self.sessions_opened << SLOT_BITS | slot as u64)
    }

    pub fn report(&mut self, session: SessionId, event: SessionEvent) {
        self.events.push(ConnectionEvent::Session(session, event));
    }

    pub fn set_alarm(&mut self, at: Millis, slot: usize) {
        self.alarms.push(Reverse((at, slot)));
    }

    pub fn next_alarm(&self) -> Option<Millis> {
        self.alarms.peek().map(|&Reverse((at, _))| at)
    }

    /// The slot of an alarm that is due.
    pub fn take_alarm(&mut self) -> Option<usize> {
        self.next_alarm().filter(|&at| at <= self.now)?;
        self.alarms.pop().map(|Reverse((_, slot))| slot)
    }
}
