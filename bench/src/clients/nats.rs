//! NATS, with and without JetStream.

use std::io::Write;

use super::{Client, ClientEvent, MESSAGE_BYTES, Publisher, message, parse, put_payload, take_until};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Display,
    /// Takes the PONG after its messages as their acceptance.
    Sender,
    /// Waits for the stream to acknowledge each message.
    StreamSender,
}

pub struct Nats {
    role: Role,
    inbox: String,
    is_ready: bool,
}

impl Nats {
    pub fn new(role: Role) -> Self {
        Self { role, inbox: String::new(), is_ready: false }
    }
}

impl Client for Nats {
    fn open(&mut self, channel: &str, out: &mut Vec<u8>) {
        out.extend(b"CONNECT {\"verbose\":false}\r\n");
        match self.role {
            Role::Display => write!(out, "SUB d.{channel} 1\r\nPING\r\n"),
            Role::Sender => write!(out, "PING\r\n"),
            Role::StreamSender => {
                self.inbox = format!(" i.{:x}", rand::random::<u32>());
                let (inbox, stream) = (&self.inbox, r#"{"name":"S","subjects":["d.*"],"storage":"file"}"#);
                write!(
                    out,
                    "SUB{inbox} 1\r\nPUB $JS.API.STREAM.CREATE.S{inbox} {}\r\n{stream}\r\n",
                    stream.len()
                )
            }
        }
        .unwrap();
    }

    fn read(&mut self, input: &mut &[u8], out: &mut Vec<u8>) -> Option<ClientEvent> {
        let mut rest = *input;
        let line = take_until(&mut rest, b"\r\n")?;
        let mut payload = None;
        if line.starts_with(b"MSG") {
            let length = parse(line.rsplit(|&byte| byte == b' ').next()?) as usize;
            payload = Some(&rest.split_off(..length + 2)?[..length]);
        }
        *input = rest;
        Some(match (line, payload) {
            (_, Some(payload)) if self.role == Role::Display => message(payload),
            (b"PONG", _) | (_, Some(_)) => {
                assert!(
                    memchr::memmem::find(payload.unwrap_or_default(), b"\"error\"").is_none(),
                    "JetStream refused"
                );
                if std::mem::replace(&mut self.is_ready, true) {
                    ClientEvent::Accepted
                } else {
                    ClientEvent::Ready
                }
            }
            (b"PING", _) => {
                out.extend(b"PONG\r\n");
                ClientEvent::Nothing
            }
            _ => ClientEvent::Nothing,
        })
    }
}

impl Publisher for Nats {
    fn publish(&mut self, messages: &[(&str, u64)], out: &mut Vec<u8>) -> usize {
        for &(channel, number) in messages {
            write!(out, "PUB d.{channel}{} {MESSAGE_BYTES}\r\n", self.inbox).unwrap();
            put_payload(out, number, MESSAGE_BYTES);
            out.extend(b"\r\n");
        }
        if self.role == Role::StreamSender {
            return messages.len();
        }
        out.extend(b"PING\r\n");
        1
    }
}
