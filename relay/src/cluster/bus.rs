//! Packets between relays. The broker may lose a message, so each is numbered, and a gap is reported.
//!
//! A message is the format's version, its sender, its number, its flags, and one part of a batch of packets.

use std::collections::BTreeMap;
use std::mem::take;
use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};
use tokio::sync::mpsc;

use super::broker::Broker;
use super::context::{FORMAT_VERSION, RelayId};
use super::packet::Packet;
use super::wire;

const HEADER_BYTES: usize = 18;
const FIRST_PART: u8 = 1;
const LAST_PART: u8 = 2;

/// A subject, and what to publish on it.
type Outgoing = (String, Bytes);

pub fn subject(relay: RelayId) -> String {
    format!("beckon.relay.{relay}")
}

#[derive(Default)]
struct Peer {
    waiting: Vec<Packet>,
    sent: u64,
    received: u64,
    /// The parts so far, unless the first was lost.
    partial: Option<Vec<u8>>,
}

pub struct Received {
    pub from: RelayId,
    /// Whether something was lost before these.
    pub has_gap: bool,
    pub packets: Vec<Packet>,
}

/// From one relay to another, packets arrive in order, and none arrives after a loss that was not reported.
pub struct Bus {
    own: RelayId,
    peers: BTreeMap<RelayId, Peer>,
    outgoing: mpsc::UnboundedSender<Outgoing>,
}

impl Bus {
    pub fn new(own: RelayId, outgoing: mpsc::UnboundedSender<Outgoing>) -> Self {
        Self { own, peers: BTreeMap::new(), outgoing }
    }

    /// It goes at the next [`Self::flush`].
    pub fn send(&mut self, to: RelayId, packet: Packet) {
        let waiting = &mut self.peers.entry(to).or_default().waiting;
        match (waiting.last_mut(), packet) {
            (Some(Packet::Events(shard, earlier)), Packet::Events(same, events)) if *shard == same => {
                earlier.extend(events);
            }
            (_, packet) => waiting.push(packet),
        }
    }

    /// Lets a relay notice that the last message for it was lost.
    pub fn keep_alive(&mut self, to: RelayId) {
        self.send(to, Packet::Detached(Vec::new()));
    }

    /// Starts the numbers again, so that both ends see a gap if they ever speak again.
    pub fn forget(&mut self, relay: RelayId) {
        self.peers.remove(&relay);
    }

    /// What this relay has sent to itself.
    pub fn take_own(&mut self) -> Vec<Packet> {
        take(&mut self.peers.entry(self.own).or_default().waiting)
    }

    /// Sends at once, with no number.
    pub fn broadcast(&self, subject: &str, payload: Bytes) {
        drop(self.outgoing.send((subject.into(), payload)));
    }

    pub fn flush(&mut self, part_bytes: usize) {
        for (&to, peer) in &mut self.peers {
            if peer.waiting.is_empty() {
                continue;
            }
            let batch = wire::encode(&take(&mut peer.waiting));
            let last_index = (batch.len() - 1) / part_bytes;
            for (index, part) in batch.chunks(part_bytes).enumerate() {
                let first = if index == 0 { FIRST_PART } else { 0 };
                let last = if index == last_index { LAST_PART } else { 0 };
                let mut message = Vec::with_capacity(HEADER_BYTES + part.len());
                message.put_u8(FORMAT_VERSION);
                message.put_u64(self.own.0);
                message.put_u64(peer.sent);
                message.put_u8(first | last);
                message.put_slice(part);
                peer.sent += 1;
                drop(self.outgoing.send((subject(to), message.into())));
            }
        }
    }

    /// Nothing, for a message that is not of this format.
    pub fn receive(&mut self, mut message: &[u8]) -> Option<Received> {
        if message.len() < HEADER_BYTES || message.get_u8() != FORMAT_VERSION {
            return None;
        }
        let from = RelayId(message.get_u64());
        let number = message.get_u64();
        let flags = message.get_u8();

        let peer = self.peers.entry(from).or_default();
        let mut received = Received { from, has_gap: number != peer.received, packets: Vec::new() };
        peer.received = number.wrapping_add(1);
        if flags & FIRST_PART != 0 {
            peer.partial = Some(Vec::new());
        } else if received.has_gap {
            peer.partial = None;
        }
        if let Some(batch) = &mut peer.partial {
            batch.extend_from_slice(message);
        }
        if flags & LAST_PART != 0
            && let Some(batch) = peer.partial.take()
        {
            match wire::decode(&batch) {
                Ok(packets) => received.packets = packets,
                // The cause is left out, since it may quote a key.
                Err(_) => {
                    tracing::error!(relay = %from, "cannot read what another relay sent");
                    received.has_gap = true;
                }
            }
        }
        Some(received)
    }
}

/// Publishing can wait on the broker, and the node must not. Returns once the bus is dropped and all has left.
pub async fn publish_all(broker: Arc<dyn Broker>, mut outgoing: mpsc::UnboundedReceiver<Outgoing>) {
    while let Some((subject, payload)) = outgoing.recv().await {
        broker.publish(subject, payload).await;
    }
    broker.flush().await;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lost_part_is_reported_and_spoils_only_its_own_packets() {
        let (outgoing, mut published) = mpsc::unbounded_channel();
        let mut sender = Bus::new(RelayId(1), outgoing.clone());
        let mut receiver = Bus::new(RelayId(2), outgoing);
        for shard in 0..3 {
            sender.send(RelayId(2), Packet::Detached(vec![shard; 3]));
            sender.flush(2);
        }
        let mut parts: Vec<_> = std::iter::from_fn(|| published.try_recv().ok()).collect();
        assert_eq!(parts.len(), 9);
        parts.remove(4);
        let received: Vec<_> = parts.iter().filter_map(|(_, part)| receiver.receive(part)).collect();
        assert_eq!(received.iter().position(|each| each.has_gap), Some(4));
        let packets: Vec<_> = received.into_iter().flat_map(|each| each.packets).collect();
        assert!(
            matches!(&packets[..], [Packet::Detached(first), Packet::Detached(last)] if first[0] == 0 && last[0] == 2)
        );
    }
}
