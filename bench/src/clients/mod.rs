//! The least of each protocol that a display or a sender needs, so that the load costs every server alike.

pub mod agent;
pub mod mqtt;
pub mod nats;
pub mod web;
pub mod zmtp;

use std::io::Write;

/// The size of a message. Xibo's seal for a 1024-bit key comes to about this.
pub const MESSAGE_BYTES: usize = 330;
const NUMBER_DIGITS: usize = 12;

pub enum ClientEvent {
    /// The server has answered the whole handshake.
    Ready,
    /// The message with this number.
    Message(u64),
    /// One of the acceptances that a sender waits for.
    Accepted,
    Nothing,
}

pub trait Client: Send {
    /// The first bytes to send.
    fn open(&mut self, channel: &str, out: &mut Vec<u8>);

    /// Takes one whole frame off the front of `input`, if there is one. Answers go to `out`.
    fn read(&mut self, input: &mut &[u8], out: &mut Vec<u8>) -> Option<ClientEvent>;
}

pub trait Publisher: Client {
    /// Writes numbered messages as one request, and returns how many acceptances will come.
    fn publish(&mut self, messages: &[(&str, u64)], out: &mut Vec<u8>) -> usize;
}

/// Writes `length` bytes that begin with `number`.
fn put_payload(out: &mut Vec<u8>, number: u64, length: usize) {
    write!(out, "{number:0NUMBER_DIGITS$}").unwrap();
    out.resize(out.len() + length - NUMBER_DIGITS, b'x');
}

fn message(payload: &[u8]) -> ClientEvent {
    assert_eq!(payload.last(), Some(&b'x'), "a message is not as it was sent");
    ClientEvent::Message(parse(&payload[..NUMBER_DIGITS]))
}

fn parse(digits: &[u8]) -> u64 {
    str::from_utf8(digits).unwrap().parse().unwrap()
}

/// Takes everything up to and including `end`, and returns what came before it.
fn take_until<'a>(input: &mut &'a [u8], end: &[u8]) -> Option<&'a [u8]> {
    let length = memchr::memmem::find(input, end)?;
    input.split_off(..length + end.len()).map(|taken| &taken[..length])
}

/// Xibo's JSON: a bare envelope for one message, and `multi` for several.
fn put_envelopes(out: &mut Vec<u8>, messages: &[(&str, u64)], is_websocket: bool) {
    const KEY: [u8; 172] = [b'k'; 172];
    let (key, length) =
        if is_websocket { (&b"none"[..], MESSAGE_BYTES) } else { (&KEY[..], MESSAGE_BYTES - KEY.len()) };
    let is_batch = messages.len() > 1;
    out.extend(if is_batch { &br#"{"type":"multi","messages":["#[..] } else { b"" });
    for &(channel, number) in messages {
        for part in [br#"{"channel":""#, channel.as_bytes(), br#"","key":""#, key, br#"","message":""#] {
            out.extend_from_slice(part);
        }
        put_payload(out, number, length);
        write!(out, r#"","qos":10,"isWebSocket":{is_websocket}}},"#).unwrap();
    }
    out.pop();
    out.extend(if is_batch { &b"]}"[..] } else { b"" });
}
