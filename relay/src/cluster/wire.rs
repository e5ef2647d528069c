//! Packets as bytes, in postcard. The order of every field and variant here is part of the cluster's format.
//!
//! What has a form of its own on another wire, such as a frame of the agent link, travels as that JSON.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use beckon_proto::{Body, MessageId, Timestamp, Transport, to_json};
use serde::{Deserialize, Serialize};
use serde_json::from_str;

use super::packet::Packet;
use crate::delivery::{Connected, SessionEvent, SessionId};
use crate::shard::{AttemptError, ConnectionCommand, ConnectionEvent};

#[derive(Serialize, Deserialize)]
enum WirePacket<'a> {
    Events { shard: u8, events: Vec<WireEvent<'a>> },
    Detached { shards: &'a [u8] },
    Admitted { session: u64 },
    Deliver { session: u64, seq: u64, id: [u8; 16], key: &'a str, message: &'a str, time_left_ms: u64 },
    Tell { session: u64, frame: String },
    Close { session: u64, reason: &'a str },
    Request { ticket: u64, shard: u8, name: &'a str, json: &'a str },
    Replied { ticket: u64, json: &'a str },
    Refused { ticket: u64, refusal: String },
    Declined { ticket: u64, reason: &'a str },
    Lost { ticket: u64 },
}

#[derive(Serialize, Deserialize)]
enum WireEvent<'a> {
    Connect(#[serde(borrow)] WireConnection<'a>),
    Rekeyed { answer: String },
    Acknowledged { session: u64, count: u64 },
    Alive { session: u64, agent_time: i64, fault: Option<&'a str>, health: Option<String> },
    Content { session: u64, version: u64 },
    Result { session: u64, id: [u8; 16], outcome: String },
    Disconnected { session: u64, written: u64, reason: &'a str },
    Report { session: u64, number: u64, report: String },
    File { session: u64, part: String },
}

#[derive(Serialize, Deserialize)]
struct WireConnection<'a> {
    session: u64,
    channel: &'a str,
    is_websocket: bool,
    address: SocketAddr,
    agent: Option<String>,
    since: i64,
    is_resumed: bool,
    key: Option<&'a str>,
}

pub fn encode(packets: &[Packet]) -> Vec<u8> {
    let packets: Vec<_> = packets.iter().map(WirePacket::new).collect();
    postcard::to_extend(&packets, Vec::new()).expect("writing to memory cannot fail")
}

pub fn decode(bytes: &[u8]) -> Result<Vec<Packet>> {
    let packets: Vec<WirePacket<'_>> = postcard::from_bytes(bytes)?;
    packets.into_iter().map(WirePacket::read).collect()
}

impl<'a> WirePacket<'a> {
    fn new(packet: &'a Packet) -> Self {
        match *packet {
            Packet::Events(shard, ref events) => {
                Self::Events { shard, events: events.iter().map(WireEvent::new).collect() }
            }
            Packet::Detached(ref shards) => Self::Detached { shards },
            Packet::Command(SessionId(session), ref command) => match command {
                ConnectionCommand::Admitted => Self::Admitted { session },
                ConnectionCommand::Deliver { seq, id, body, time_left } => {
                    let Body { key, message } = &**body;
                    let time_left_ms = time_left.as_millis() as u64;
                    Self::Deliver { session, seq: *seq, id: id.0, key, message, time_left_ms }
                }
                ConnectionCommand::Tell(frame) => Self::Tell { session, frame: to_json(frame) },
                ConnectionCommand::Close(reason) => Self::Close { session, reason },
            },
            Packet::Request { ticket, shard, ref name, ref json } => {
                Self::Request { ticket, shard, name, json }
            }
            Packet::Reply { ticket, ref attempt } => match attempt {
                Ok(json) => Self::Replied { ticket, json },
                Err(AttemptError::Refused(refusal)) => Self::Refused { ticket, refusal: to_json(refusal) },
                Err(AttemptError::Declined(reason)) => Self::Declined { ticket, reason },
                Err(AttemptError::Lost) => Self::Lost { ticket },
            },
        }
    }

    fn read(self) -> Result<Packet> {
        let command = |session, command| Packet::Command(SessionId(session), command);
        let failure = |ticket, error| Packet::Reply { ticket, attempt: Err(error) };
        Ok(match self {
            Self::Events { shard, events } => {
                Packet::Events(shard, events.into_iter().map(WireEvent::read).collect::<Result<_>>()?)
            }
            Self::Detached { shards } => Packet::Detached(shards.into()),
            Self::Admitted { session } => command(session, ConnectionCommand::Admitted),
            Self::Deliver { session, seq, id, key, message, time_left_ms } => {
                let body = Arc::new(Body { key: key.into(), message: message.into() });
                let time_left = Duration::from_millis(time_left_ms);
                command(session, ConnectionCommand::Deliver { seq, id: MessageId(id), body, time_left })
            }
            Self::Tell { session, frame } => command(session, ConnectionCommand::Tell(from_str(&frame)?)),
            Self::Close { session, reason } => {
                command(session, ConnectionCommand::Close(reason.to_owned().into()))
            }
            Self::Request { ticket, shard, name, json } => {
                Packet::Request { ticket, shard, name: name.into(), json: json.into() }
            }
            Self::Replied { ticket, json } => Packet::Reply { ticket, attempt: Ok(json.into()) },
            Self::Refused { ticket, refusal } => failure(ticket, AttemptError::Refused(from_str(&refusal)?)),
            Self::Declined { ticket, reason } => {
                failure(ticket, AttemptError::Declined(reason.to_owned().into()))
            }
            Self::Lost { ticket } => failure(ticket, AttemptError::Lost),
        })
    }
}

impl<'a> WireEvent<'a> {
    fn new(event: &'a ConnectionEvent) -> Self {
        match *event {
            ConnectionEvent::Connect { ref connected, ref key } => Self::Connect(WireConnection {
                session: connected.session.0,
                channel: connected.channel.as_str(),
                is_websocket: connected.transport == Transport::WebSocket,
                address: connected.address,
                agent: connected.agent.as_ref().map(to_json),
                since: connected.since.0,
                is_resumed: connected.is_resumed,
                key: key.as_deref(),
            }),
            ConnectionEvent::Report { session, number, ref report } => {
                Self::Report { session: session.0, number, report: to_json(report) }
            }
            ConnectionEvent::File { session, ref part } => {
                Self::File { session: session.0, part: to_json(part) }
            }
            ConnectionEvent::Rekeyed(ref answer) => Self::Rekeyed { answer: to_json(answer) },
            ConnectionEvent::Session(SessionId(session), ref event) => match *event {
                SessionEvent::Acknowledged { count } => Self::Acknowledged { session, count },
                SessionEvent::Alive { agent_time, ref fault, ref health } => {
                    let health = health.as_ref().map(to_json);
                    Self::Alive { session, agent_time: agent_time.0, fault: fault.as_deref(), health }
                }
                SessionEvent::Content { version } => Self::Content { session, version },
                SessionEvent::Result { id, ref outcome } => {
                    Self::Result { session, id: id.0, outcome: to_json(outcome) }
                }
                SessionEvent::Disconnected { written, ref reason } => {
                    Self::Disconnected { session, written, reason }
                }
            },
        }
    }

    fn read(self) -> Result<ConnectionEvent> {
        let (session, event) = match self {
            Self::Connect(connection) => return connection.read(),
            Self::Report { session, number, report } => {
                return Ok(ConnectionEvent::Report {
                    session: SessionId(session),
                    number,
                    report: from_str(&report)?,
                });
            }
            Self::File { session, part } => {
                return Ok(ConnectionEvent::File { session: SessionId(session), part: from_str(&part)? });
            }
            Self::Rekeyed { answer } => return Ok(ConnectionEvent::Rekeyed(from_str(&answer)?)),
            Self::Acknowledged { session, count } => (session, SessionEvent::Acknowledged { count }),
            Self::Alive { session, agent_time, fault, health } => {
                let fault = fault.map(Into::into);
                let health = health.as_deref().map(from_str).transpose()?;
                (session, SessionEvent::Alive { agent_time: Timestamp(agent_time), fault, health })
            }
            Self::Content { session, version } => (session, SessionEvent::Content { version }),
            Self::Result { session, id, outcome } => {
                (session, SessionEvent::Result { id: MessageId(id), outcome: from_str(&outcome)? })
            }
            Self::Disconnected { session, written, reason } => {
                (session, SessionEvent::Disconnected { written, reason: reason.into() })
            }
        };
        Ok(ConnectionEvent::Session(SessionId(session), event))
    }
}

impl WireConnection<'_> {
    fn read(self) -> Result<ConnectionEvent> {
        let connected = Connected {
            session: SessionId(self.session),
            channel: self.channel.parse()?,
            transport: if self.is_websocket { Transport::WebSocket } else { Transport::ZeroMq },
            address: self.address,
            agent: self.agent.as_deref().map(from_str).transpose()?,
            since: Timestamp(self.since),
            is_resumed: self.is_resumed,
        };
        Ok(ConnectionEvent::Connect { connected, key: self.key.map(Into::into) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_packed_form_is_fixed() {
        let packed = [
            &b"\x07"[..],
            // Shard 3 hears that session 5 has connected, had two deliveries, and gone.
            b"\x00\x03\x03",
            b"\x00\x05\x01c\x01\x00\x7f\x00\x00\x01\x50\x00\x08\x00\x01\x01k",
            b"\x02\x05\x02",
            b"\x06\x05\x02\x01r",
            b"\x01\x02\x00\x01",
            // A delivery with 100 ms left.
            b"\x03\x05\x01",
            &[7; 16],
            b"\x01k\x01m\x64",
            b"\x05\x05\x01r",
            b"\x06\x09\x03\x05probe\x04null",
            b"\x07\x09\x04null",
            b"\x0a\x09",
        ]
        .concat();
        let packets = decode(&packed).unwrap();
        let Packet::Events(3, events) = &packets[0] else { panic!("the first is not shard 3's events") };
        let ConnectionEvent::Connect { connected, key } = &events[0] else { panic!("nothing connected") };
        assert_eq!((connected.transport, connected.since), (Transport::WebSocket, Timestamp(4)));
        assert_eq!((connected.address.to_string(), key.as_deref()), ("127.0.0.1:80".into(), Some("k")));
        assert!(matches!(
            events[1],
            ConnectionEvent::Session(SessionId(5), SessionEvent::Acknowledged { count: 2 })
        ));
        assert!(matches!(
            packets[2],
            Packet::Command(SessionId(5), ConnectionCommand::Deliver { seq: 1, .. })
        ));
        assert!(matches!(packets[6], Packet::Reply { ticket: 9, attempt: Err(AttemptError::Lost) }));
        assert_eq!(encode(&packets), packed);
    }
}
