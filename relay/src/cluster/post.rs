//! What relays say to each other, over core NATS. That may lose messages, so they are numbered, and a gap is reported.

use std::borrow::Cow;

use async_nats::Subject;
use bytes::{Buf, BufMut, Bytes};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use super::nats::Nats;
use super::{RelayId, ShardId};
use crate::delivery::SessionId;
use crate::display::ConnectionEvent;
use crate::shard::{ConnectionCommand, Response, Task};

pub const BEATS: &str = "beckon.beats";
/// The sender, the number, and these two flags.
const HEADER_BYTES: usize = 17;
const FIRST_PART: u8 = 1;
const LAST_PART: u8 = 2;

#[derive(Serialize, Deserialize)]
pub enum Packet {
    Reports(ShardId, Vec<ConnectionEvent>),
    ConnectionCommand(SessionId, ConnectionCommand),
    /// The sender does not have the receiver's displays on these shards.
    Detached(Vec<ShardId>),
    Task {
        ticket: u64,
        shard: ShardId,
        task: Task,
    },
    Attempt {
        ticket: u64,
        attempt: Attempt,
    },
}

/// How one try at a task went.
#[derive(Serialize, Deserialize)]
pub enum Attempt {
    Answered(Response),
    /// It was certainly not begun, for this reason.
    Declined(Cow<'static, str>),
    Lost,
}

pub fn subject(relay: RelayId) -> Subject {
    format!("beckon.relay.{:x}", relay.0).into()
}

#[derive(Default)]
struct Exchange {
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

pub struct Post {
    own: RelayId,
    exchanges: HashMap<RelayId, Exchange>,
    outgoing: mpsc::UnboundedSender<(Subject, Bytes)>,
}

impl Post {
    pub fn new(own: RelayId, outgoing: mpsc::UnboundedSender<(Subject, Bytes)>) -> Self {
        Self { own, exchanges: HashMap::default(), outgoing }
    }

    /// It goes at the next [`Self::flush`].
    pub fn send(&mut self, to: RelayId, packet: Packet) {
        let waiting = &mut self.exchanges.entry(to).or_default().waiting;
        match (waiting.last_mut(), packet) {
            (Some(Packet::Reports(shard, earlier)), Packet::Reports(same, reports)) if *shard == same => {
                earlier.extend(reports)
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
        self.exchanges.remove(&relay);
    }

    /// What this relay has sent to itself.
    pub fn take_own(&mut self) -> Vec<Packet> {
        std::mem::take(&mut self.exchanges.entry(self.own).or_default().waiting)
    }

    pub fn publish(&self, subject: Subject, payload: Bytes) {
        drop(self.outgoing.send((subject, payload)));
    }

    pub fn flush(&mut self, part_bytes: usize) {
        for (&to, exchange) in self.exchanges.iter_mut().filter(|(_, exchange)| !exchange.waiting.is_empty())
        {
            let json = beckon_proto::to_json(&std::mem::take(&mut exchange.waiting));
            let last = (json.len() - 1) / part_bytes;
            for (index, part) in json.as_bytes().chunks(part_bytes).enumerate() {
                let mut message = Vec::with_capacity(HEADER_BYTES + part.len());
                message.put_u64(self.own.0);
                message.put_u64(exchange.sent);
                message.put_u8(
                    if index == 0 { FIRST_PART } else { 0 } | if index == last { LAST_PART } else { 0 },
                );
                message.put_slice(part);
                exchange.sent += 1;
                drop(self.outgoing.send((subject(to), message.into())));
            }
        }
    }

    pub fn receive(&mut self, mut message: &[u8]) -> Option<Received> {
        let (from, number) = (RelayId(message.try_get_u64().ok()?), message.try_get_u64().ok()?);
        let (flags, exchange) = (message.try_get_u8().ok()?, self.exchanges.entry(from).or_default());
        let mut has_gap = std::mem::replace(&mut exchange.received, number.wrapping_add(1)) != number;
        if has_gap || flags & FIRST_PART != 0 {
            exchange.partial = (flags & FIRST_PART != 0).then(Vec::new);
        }
        exchange.partial.iter_mut().for_each(|json| json.extend_from_slice(message));
        let packets = exchange.partial.take_if(|_| flags & LAST_PART != 0).and_then(|json| {
            let packets = serde_json::from_slice(&json);
            has_gap |= packets.is_err();
            packets
                .inspect_err(
                    |error| tracing::error!(kind = ?error.classify(), "cannot read what another relay sent"),
                )
                .ok()
        });
        Some(Received { from, has_gap, packets: packets.unwrap_or_default() })
    }
}

/// Publishing can wait on NATS, and the node must not. What is posted while NATS is away is dropped.
pub async fn carry(nats: Nats, mut outgoing: mpsc::UnboundedReceiver<(Subject, Bytes)>) {
    while let Some((subject, payload)) = outgoing.recv().await {
        if nats.is_connected() {
            drop(nats.client.publish(subject, payload).await);
        }
    }
    if nats.is_connected() {
        drop(nats.client.flush().await);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lost_part_is_reported_and_spoils_only_its_own_packets() {
        let (outgoing, mut wire) = mpsc::unbounded_channel();
        let (mut sender, mut receiver) =
            (Post::new(RelayId(1), outgoing.clone()), Post::new(RelayId(2), outgoing));
        for shard in 0..3 {
            sender.send(RelayId(2), Packet::Detached(vec![shard]));
            sender.flush(7);
        }
        let mut parts: Vec<_> = std::iter::from_fn(|| wire.try_recv().ok()).collect();
        assert_eq!(parts.len(), 9);
        parts.remove(4);
        let received: Vec<_> = parts.iter().filter_map(|(_, part)| receiver.receive(part)).collect();
        assert_eq!(received.iter().map(|each| each.has_gap).position(|has_gap| has_gap), Some(4));
        let packets: Vec<_> = received.into_iter().flat_map(|each| each.packets).collect();
        assert_eq!(beckon_proto::to_json(&packets), r#"[{"Detached":[0]},{"Detached":[2]}]"#);
    }
}
