//! A WebSocket player, and a CMS on HTTP.

use std::io::Write;

use super::{Client, ClientEvent, Publisher, message, put_envelopes, take_until};

pub const CMS_KEY: &str = "xmr_benchmark";
const TEXT: u8 = 0x81;
const PING: u8 = 0x89;
const PONG: u8 = 0x8A;

#[derive(Default)]
pub struct Player {
    /// Until the upgrade has been answered.
    init: Option<String>,
    is_admitted: bool,
}

/// Masked with zeros, which leaves a short payload as it is.
fn put_frame(out: &mut Vec<u8>, opcode: u8, payload: &[u8]) {
    out.extend([opcode, 0x80 | payload.len() as u8, 0, 0, 0, 0]);
    out.extend(payload);
}

impl Client for Player {
    fn open(&mut self, channel: &str, out: &mut Vec<u8>) {
        self.init = Some(format!(r#"{{"type":"init","key":"{CMS_KEY}","channel":"{channel}"}}"#));
        out.extend(
            b"GET /xmr HTTP/1.1\r\nHost: relay\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\
              Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nSec-WebSocket-Version: 13\r\n\r\n",
        );
    }

    fn read(&mut self, input: &mut &[u8], out: &mut Vec<u8>) -> Option<ClientEvent> {
        if self.init.is_some() {
            take_until(input, b"\r\n\r\n")?;
            put_frame(out, TEXT, self.init.take()?.as_bytes());
        }
        let (opcode, length, rest) = match *input {
            [opcode, 126, high, low, rest @ ..] => (*opcode, u16::from_be_bytes([*high, *low]), rest),
            [opcode, length @ ..126, rest @ ..] => (*opcode, u16::from(*length), rest),
            _ => return None,
        };
        let payload;
        (payload, *input) = rest.split_at_checked(length.into())?;
        Some(match (opcode, payload) {
            (PING, _) => {
                put_frame(out, PONG, payload);
                ClientEvent::Nothing
            }
            (_, b"H") if std::mem::replace(&mut self.is_admitted, true) => ClientEvent::Nothing,
            (_, b"H") => ClientEvent::Ready,
            _ => message(payload),
        })
    }
}

pub struct Poster {
    json: Vec<u8>,
    is_websocket: bool,
}

impl Poster {
    pub fn new(is_websocket: bool) -> Self {
        Self { json: Vec::new(), is_websocket }
    }
}

impl Client for Poster {
    /// Something to be answered, so that the connection is known to be served before the clock starts.
    fn open(&mut self, _channel: &str, out: &mut Vec<u8>) {
        out.extend(b"HEAD / HTTP/1.1\r\nHost: relay\r\n\r\n");
    }

    fn read(&mut self, input: &mut &[u8], _out: &mut Vec<u8>) -> Option<ClientEvent> {
        Some(match &take_until(input, b"\r\n\r\n")?[9..12] {
            b"201" => ClientEvent::Accepted,
            b"405" => ClientEvent::Ready,
            _ => panic!("the relay refused a request"),
        })
    }
}

impl Publisher for Poster {
    fn publish(&mut self, messages: &[(&str, u64)], out: &mut Vec<u8>) -> usize {
        self.json.clear();
        put_envelopes(&mut self.json, messages, self.is_websocket);
        let length = self.json.len();
        write!(out, "POST / HTTP/1.1\r\nHost: relay\r\nContent-Type: application/json\r\nContent-Length: {length}\r\n\r\n").unwrap();
        out.extend(&self.json);
        1
    }
}
