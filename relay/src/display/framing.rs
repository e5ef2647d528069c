//! What a connection needs from a transport.

use std::net::IpAddr;

use beckon_proto::{Body, Channel};

use super::End;

pub enum Incoming {
    /// The hops that proxies say it came by, nearest first.
    Forwarded(Vec<IpAddr>),
    /// It has subscribed to something that is no channel, such as the heartbeat.
    Listening,
    /// `key` is what a WebSocket client presented.
    Subscribe {
        channel: Channel,
        key: Option<String>,
    },
    Unsubscribe(Channel),
    /// A frame of the agent link, if it comes from an agent.
    Link(Vec<u8>),
}

/// Turns bytes into [`Incoming`]s, and messages into bytes. It never touches the socket, and each `put_`
/// method appends only whole frames to `out`.
pub trait Framing: Send {
    /// Consumes `input` up to the next thing of interest. Answers go to `out`.
    fn receive(&mut self, input: &mut &[u8], out: &mut Vec<u8>) -> Result<Option<Incoming>, End>;

    fn put_message(&self, out: &mut Vec<u8>, channel: &Channel, body: &Body);

    fn put_link(&self, out: &mut Vec<u8>, channel: &Channel, json: &str);

    /// `offset` is how many bytes come before it in the stream.
    fn put_heartbeat(&self, out: &mut Vec<u8>, offset: u64);

    /// Before the handshake: what TCP acknowledges will not show which messages the display has.
    fn distrust_tcp(&mut self) {}

    /// Where TCP is distrusted: how many bytes the display itself has confirmed.
    fn confirmed(&self) -> Option<u64> {
        None
    }

    /// Where TCP is distrusted: asks the display to confirm the bytes before `offset`.
    fn put_probe(&self, _out: &mut Vec<u8>, _offset: u64) {}
}
