//! The line of messages for a peer relay. They go one at a time, which keeps their order.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use beckon_proto::{Qos, Transport};

use super::{Limits, Position};

#[derive(Default)]
pub struct Peer {
    line: BTreeSet<(Reverse<Qos>, Position)>,
    /// The message that is being handed over.
    pub busy_with: Option<Position>,
    pub resting_until: Duration,
}

impl Peer {
    pub fn insert(&mut self, qos: Qos, position: Position) {
        self.line.insert((rank(qos), position));
    }

    pub fn remove(&mut self, qos: Qos, position: Position) {
        self.line.remove(&(rank(qos), position));
    }

    /// The next message, and the earliest that it may go.
    pub fn next(&self) -> Option<(Position, Duration)> {
        self.line
            .first()
            .filter(|_| self.busy_with.is_none())
            .map(|&(_, position)| (position, self.resting_until))
    }
}

fn rank(qos: Qos) -> Reverse<Qos> {
    Reverse(if qos.is_urgent() { Qos::HIGHEST } else { qos })
}

pub struct Peers([Option<Peer>; 2]);

impl Peers {
    pub const TRANSPORTS: [Transport; 2] = [Transport::ZeroMq, Transport::WebSocket];

    pub fn new(limits: &Limits) -> Self {
        Self([limits.forward_zeromq.then(Peer::default), limits.forward_websocket.then(Peer::default)])
    }

    pub fn get(&self, transport: Transport) -> Option<&Peer> {
        self.0[transport as usize].as_ref()
    }

    pub fn get_mut(&mut self, transport: Transport) -> Option<&mut Peer> {
        self.0[transport as usize].as_mut()
    }
}
