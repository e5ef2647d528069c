//! Displays on a ZeroMQ SUB or XSUB socket.

use beckon_proto::link::{MAX_UPSTREAM_BYTES, ZMTP_MARKER};
use beckon_proto::zmtp::{self, Event, SocketType, put_message};
use beckon_proto::{Body, Channel};

use super::End;
use super::framing::{Framing, Incoming};

pub struct ZeroMq(zmtp::Connection);

/// Channels match exactly. Any other topic, the heartbeat's included, subscribes to nothing.
fn channel(topic: &[u8]) -> Option<Channel> {
    str::from_utf8(topic).ok()?.parse().ok()
}

impl ZeroMq {
    pub fn start(out: &mut Vec<u8>) -> Self {
        Self(zmtp::Connection::new(SocketType::Pub, MAX_UPSTREAM_BYTES, out))
    }
}

impl Framing for ZeroMq {
    fn receive(&mut self, input: &mut &[u8], out: &mut Vec<u8>) -> Result<Option<Incoming>, End> {
        while let Some(event) = self.0.receive(input, out).map_err(|error| error.to_string())? {
            let incoming = match event {
                Event::Ready => None,
                Event::Subscribe(topic) => match channel(&topic) {
                    Some(channel) => Some(Incoming::Subscribe { channel, key: None }),
                    None => Some(Incoming::Listening),
                },
                Event::Cancel(topic) => channel(&topic).map(Incoming::Unsubscribe),
                Event::Message(mut frames) => frames.pop().map(Incoming::Link),
                Event::Oversized(_) => return Err("it sent a frame past the size limit".into()),
            };
            if incoming.is_some() {
                return Ok(incoming);
            }
        }
        Ok(None)
    }

    fn put_message(&self, out: &mut Vec<u8>, channel: &Channel, body: &Body) {
        put_message(out, &[channel.as_str(), &body.key, &body.message]);
    }

    fn put_link(&self, out: &mut Vec<u8>, channel: &Channel, json: &str) {
        put_message(out, &[channel.as_str(), ZMTP_MARKER, json]);
    }

    fn put_heartbeat(&self, out: &mut Vec<u8>, _offset: u64) {
        put_message(out, &[Channel::HEARTBEAT, "", ""]);
    }
}
