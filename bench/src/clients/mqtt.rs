//! MQTT 3.1.1. A sender's messages are acknowledged, and a display's are not.

use super::{Client, ClientEvent, MESSAGE_BYTES, Publisher, message, put_payload};

pub struct Mqtt {
    pub is_display: bool,
}

fn put_header(out: &mut Vec<u8>, kind: u8, length: usize) {
    match length {
        ..128 => out.extend([kind, length as u8]),
        _ => out.extend([kind, length as u8 | 0x80, (length >> 7) as u8]),
    }
}

fn put_text(out: &mut Vec<u8>, text: &str) {
    out.extend((text.len() as u16).to_be_bytes());
    out.extend(text.as_bytes());
}

impl Client for Mqtt {
    fn open(&mut self, channel: &str, out: &mut Vec<u8>) {
        put_header(out, 0x10, 12 + channel.len());
        out.extend(b"\0\x04MQTT\x04\x02\x0e\x10");
        put_text(out, channel);
        if self.is_display {
            put_header(out, 0x82, 5 + channel.len());
            out.extend([0, 1]);
            put_text(out, channel);
            out.push(0);
        }
    }

    fn read(&mut self, input: &mut &[u8], _out: &mut Vec<u8>) -> Option<ClientEvent> {
        let (kind, length, rest) = match *input {
            [kind, length @ ..128, rest @ ..] => (kind, usize::from(*length), rest),
            [kind, low, high, rest @ ..] => (kind, usize::from(low & 0x7F) | usize::from(*high) << 7, rest),
            _ => return None,
        };
        let body;
        (body, *input) = rest.split_at_checked(length)?;
        Some(match kind >> 4 {
            2 if self.is_display => ClientEvent::Nothing,
            2 | 9 => ClientEvent::Ready,
            3 => message(&body[length - MESSAGE_BYTES..]),
            4 => ClientEvent::Accepted,
            other => panic!("an MQTT packet of type {other} was not expected"),
        })
    }
}

impl Publisher for Mqtt {
    fn publish(&mut self, messages: &[(&str, u64)], out: &mut Vec<u8>) -> usize {
        for (packet, &(channel, number)) in (1u16..).zip(messages) {
            put_header(out, 0x32, 4 + channel.len() + MESSAGE_BYTES);
            put_text(out, channel);
            out.extend(packet.to_be_bytes());
            put_payload(out, number, MESSAGE_BYTES);
        }
        messages.len()
    }
}
