//! ZeroMQ's SUB and REQ sockets.

use beckon_proto::zmtp::put_message;
use beckon_tests::Player;

use super::{Client, ClientEvent, Publisher, message, put_envelopes};

#[derive(Default)]
pub struct Reader {
    is_greeted: bool,
}

impl Reader {
    /// The first and last frames of the next message or command.
    pub fn next<'a>(&mut self, input: &mut &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
        if !self.is_greeted {
            input.split_off(..64)?;
            self.is_greeted = true;
        }
        let (mut rest, mut first) = (*input, None);
        loop {
            let flags = *rest.split_off_first()?;
            let size = rest.split_off(..if flags & 2 == 0 { 1 } else { 8 })?;
            let body = rest.split_off(..size.iter().fold(0, |size, &byte| size << 8 | usize::from(byte)))?;
            let first = *first.get_or_insert(body);
            if flags & 1 == 0 {
                *input = rest;
                return Some((first, body));
            }
        }
    }
}

#[derive(Default)]
pub struct Subscriber {
    reader: Reader,
    subscriptions: Vec<u8>,
}

/// The greeting and the READY command.
const HANDSHAKE_BYTES: usize = 64 + 27;

impl Client for Subscriber {
    fn open(&mut self, channel: &str, out: &mut Vec<u8>) {
        out.extend(Player::opening(channel));
        // libzmq hangs up on a subscription that comes before its own READY has gone.
        self.subscriptions = [&out.split_off(HANDSHAKE_BYTES)[..], b"\0\x02\x01H"].concat();
    }

    fn read(&mut self, input: &mut &[u8], out: &mut Vec<u8>) -> Option<ClientEvent> {
        Some(match self.reader.next(input)? {
            (b"H", _) => ClientEvent::Nothing,
            ([5, b'R', ..], _) => {
                out.append(&mut self.subscriptions);
                ClientEvent::Ready
            }
            (_, payload) => message(payload),
        })
    }
}

#[derive(Default)]
pub struct Requester {
    reader: Reader,
    json: Vec<u8>,
    is_websocket: bool,
}

impl Requester {
    pub fn new(is_websocket: bool) -> Self {
        Self { is_websocket, ..Self::default() }
    }
}

impl Client for Requester {
    fn open(&mut self, _channel: &str, out: &mut Vec<u8>) {
        out.extend(&Player::opening("")[..64]);
        out.extend(b"\x04\x19\x05READY\x0bSocket-Type\0\0\0\x03REQ");
    }

    fn read(&mut self, input: &mut &[u8], _out: &mut Vec<u8>) -> Option<ClientEvent> {
        Some(match self.reader.next(input)? {
            (b"", b"1") => ClientEvent::Accepted,
            (b"", _) => panic!("the relay refused a request"),
            _ => ClientEvent::Ready,
        })
    }
}

impl Publisher for Requester {
    fn publish(&mut self, messages: &[(&str, u64)], out: &mut Vec<u8>) -> usize {
        self.json.clear();
        put_envelopes(&mut self.json, messages, self.is_websocket);
        put_message(out, &[&b""[..], &self.json]);
        1
    }
}
