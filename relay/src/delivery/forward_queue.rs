//! The messages that wait to be forwarded to an upstream relay. They go one at a time, which keeps their order.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use beckon_proto::{Qos, Transport};

use super::{Limits, Position};

#[derive(Default)]
pub struct ForwardQueue {
    waiting: BTreeSet<(Reverse<Qos>, Position)>,
    /// The message that is being forwarded.
    pub in_flight: Option<Position>,
    /// Set after a failure.
    pub paused_until: Duration,
}

impl ForwardQueue {
    pub fn insert(&mut self, qos: Qos, position: Position) {
        self.waiting.insert((rank(qos), position));
    }

    pub fn remove(&mut self, qos: Qos, position: Position) {
        self.waiting.remove(&(rank(qos), position));
    }

    /// The next message, and the earliest that it may go.
    pub fn next(&self) -> Option<(Position, Duration)> {
        if self.in_flight.is_some() {
            return None;
        }
        let &(_, position) = self.waiting.first()?;
        Some((position, self.paused_until))
    }
}

fn rank(qos: Qos) -> Reverse<Qos> {
    Reverse(if qos.is_urgent() { Qos::HIGHEST } else { qos })
}

/// One for each transport whose messages are forwarded.
pub struct ForwardQueues([Option<ForwardQueue>; 2]);

impl ForwardQueues {
    pub const TRANSPORTS: [Transport; 2] = [Transport::ZeroMq, Transport::WebSocket];

    pub fn new(limits: &Limits) -> Self {
        Self([
            limits.forward_zeromq.then(ForwardQueue::default),
            limits.forward_websocket.then(ForwardQueue::default),
        ])
    }

    pub fn get(&self, transport: Transport) -> Option<&ForwardQueue> {
        self.0[transport as usize].as_ref()
    }

    pub fn get_mut(&mut self, transport: Transport) -> Option<&mut ForwardQueue> {
        self.0[transport as usize].as_mut()
    }
}
