//! What all connections share: the time, their alarms, and the reports for the engine.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use beckon_proto::Transport;
use beckon_proto::invite::Join;
use beckon_proto::rotation::Rekeyed;
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::proxy;
use crate::config::Port;
use crate::config::Settings;
use crate::delivery::{Connected, SessionEvent, SessionId};
use crate::net::tls::Tls;

/// A session's id ends in its connection's slot, so that an order finds its way with no table.
pub const SLOT_BITS: u32 = 24;

/// Milliseconds since the switchboard started.
pub type Millis = u64;

#[derive(Serialize, Deserialize)]
pub enum ConnectionEvent {
    /// `key` is what a stock WebSocket player presented.
    Connect {
        connected: Connected,
        key: Option<String>,
    },
    Join(SessionId, Box<Join>),
    Rekeyed(Box<Rekeyed>),
    Session(SessionId, SessionEvent),
}

impl ConnectionEvent {
    /// The size of an agent's result. No other report has much.
    pub fn result_bytes(&self) -> usize {
        if let Self::Session(_, SessionEvent::Result { outcome, .. }) = self { outcome.size() } else { 0 }
    }
}

pub struct ReactorContext {
    pub now: Millis,
    pub heartbeat: Duration,
    /// For the WebSocket port.
    pub tls: Tls,
    pub trusted_proxies: Vec<IpNet>,
    proxy_protocol: Vec<Port>,
    pub reports: Vec<ConnectionEvent>,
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
    pub fn new(settings: &Settings, tls: Tls) -> Self {
        Self {
            now: 0,
            heartbeat: settings.heartbeat,
            tls,
            trusted_proxies: settings.trusted_proxies.clone(),
            proxy_protocol: settings.proxy_protocol.clone(),
            reports: Vec::new(),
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

    pub fn report(&mut self, session: SessionId, heard: SessionEvent) {
        self.reports.push(ConnectionEvent::Session(session, heard));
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
