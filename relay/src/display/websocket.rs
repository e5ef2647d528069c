//! Displays on a WebSocket. The library reads; frames go straight into the connection's own buffer.

use std::io::{self, Read, Write};

use beckon_proto::link::{MAX_UPSTREAM_BYTES, Opening};
use beckon_proto::{Body, Channel};
use tungstenite::handshake::machine::TryParse;
use tungstenite::handshake::server::{Request, create_response, write_response};
use tungstenite::protocol::frame::FrameHeader;
use tungstenite::protocol::frame::coding::{Control, Data, OpCode};
use tungstenite::protocol::{Role, WebSocketConfig, WebSocketContext};
use tungstenite::{Error, Message};

use super::framing::{Framing, Incoming};
use super::{End, proxy};
use crate::net::forwarded::is_proxied;

const MAX_REQUEST_BYTES: usize = 16 * 1024;
/// The library keeps a buffer of this size for each connection.
const READ_BUFFER_BYTES: usize = 64;
const NOT_A_WEBSOCKET: &[u8] = b"HTTP/1.1 426 Upgrade Required\r\nupgrade: websocket\r\n\
    connection: close\r\ncontent-type: text/plain\r\n\r\n\
    This is the relay's WebSocket port, for displays. A proxy must pass on the Upgrade header.\n";

/// Behind a proxy or under TLS, TCP's acknowledgements do not show what the display has. Then each write
/// ends in a ping that carries its offset in the stream, and the pong confirms every byte before that.
pub enum WebSocket {
    Upgrading { received: Vec<u8>, trusts_tcp: bool },
    Open(Box<Open>),
}

pub struct Open {
    reader: WebSocketContext,
    has_init: bool,
    /// Where TCP is distrusted, the highest offset that came back in a pong.
    confirmed: Option<u64>,
}

impl Framing for WebSocket {
    fn receive(&mut self, input: &mut &[u8], out: &mut Vec<u8>) -> Result<Option<Incoming>, End> {
        match self {
            Self::Open(open) => open.receive(input, out),
            Self::Upgrading { received, trusts_tcp } => match upgrade(received, input, out) {
                Ok(Some(request)) => {
                    let trusts_tcp = *trusts_tcp && !is_proxied(request.headers());
                    *self = Self::Open(Box::new(Open::new(trusts_tcp)));
                    Ok(Some(Incoming::Forwarded(proxy::hops_in(request.headers()))))
                }
                Ok(None) => Ok(None),
                Err(error) => {
                    out.extend(NOT_A_WEBSOCKET);
                    Err(error.to_string().into())
                }
            },
        }
    }

    fn put_message(&self, out: &mut Vec<u8>, _channel: &Channel, body: &Body) {
        put_frame(out, OpCode::Data(Data::Text), body.message.as_bytes());
    }

    fn put_link(&self, out: &mut Vec<u8>, _channel: &Channel, json: &str) {
        put_frame(out, OpCode::Data(Data::Text), json.as_bytes());
    }

    fn put_heartbeat(&self, out: &mut Vec<u8>, offset: u64) {
        put_ping(out, offset);
        put_frame(out, OpCode::Data(Data::Text), Channel::HEARTBEAT.as_bytes());
    }

    fn distrust_tcp(&mut self) {
        if let Self::Upgrading { trusts_tcp, .. } = self {
            *trusts_tcp = false;
        }
    }

    fn confirmed(&self) -> Option<u64> {
        match self {
            Self::Open(open) => open.confirmed,
            Self::Upgrading { .. } => None,
        }
    }

    fn put_probe(&self, out: &mut Vec<u8>, offset: u64) {
        if self.confirmed().is_some() {
            put_ping(out, offset);
        }
    }
}

fn upgrade(received: &mut Vec<u8>, input: &mut &[u8], out: &mut Vec<u8>) -> Result<Option<Request>, Error> {
    let earlier = received.len();
    received.extend_from_slice(input);
    let Some((length, request)) = Request::try_parse(received)? else {
        *input = &[];
        return if received.len() > MAX_REQUEST_BYTES { Err(Error::AttackAttempt) } else { Ok(None) };
    };
    *input = &input[length - earlier..];
    write_response(out, &create_response(&request)?)?;
    Ok(Some(request))
}

impl Open {
    fn new(trusts_tcp: bool) -> Self {
        let config = WebSocketConfig::default()
            .read_buffer_size(READ_BUFFER_BYTES)
            .max_frame_size(Some(MAX_UPSTREAM_BYTES))
            .max_message_size(Some(MAX_UPSTREAM_BYTES));
        let reader = WebSocketContext::new(Role::Server, Some(config));
        Self { reader, has_init: false, confirmed: (!trusts_tcp).then_some(0) }
    }

    fn receive(&mut self, input: &mut &[u8], out: &mut Vec<u8>) -> Result<Option<Incoming>, End> {
        let mut buffers = Buffers { input, out };
        loop {
            match self.reader.read(&mut buffers) {
                Ok(Message::Text(text)) if self.has_init => {
                    return Ok(Some(Incoming::Link(text.as_bytes().to_vec())));
                }
                Ok(Message::Text(text)) => {
                    // The parser's message could quote the key.
                    let Opening::Init { key, channel } =
                        serde_json::from_str(&text).map_err(|_| "its first frame is not a valid init")?;
                    self.has_init = true;
                    return Ok(Some(Incoming::Subscribe { channel, key: Some(key) }));
                }
                Ok(Message::Pong(payload)) => {
                    let offset = payload.first_chunk().map_or(0, |offset| u64::from_be_bytes(*offset));
                    if let Some(confirmed) = &mut self.confirmed {
                        *confirmed = offset.max(*confirmed);
                    }
                }
                Ok(_) => {}
                Err(Error::Io(_)) => return Ok(None),
                Err(Error::ConnectionClosed) => return Err("the display closed the connection".into()),
                Err(error) => return Err(error.to_string().into()),
            }
        }
    }
}

fn put_ping(out: &mut Vec<u8>, offset: u64) {
    put_frame(out, OpCode::Control(Control::Ping), &offset.to_be_bytes());
}

fn put_frame(out: &mut Vec<u8>, opcode: OpCode, payload: &[u8]) {
    let header = FrameHeader { opcode, ..FrameHeader::default() };
    let length = payload.len() as u64;
    out.reserve(header.len(length) + payload.len());
    header.format(length, out).expect("writing to memory cannot fail");
    out.extend_from_slice(payload);
}

/// Bytes already read and bytes yet to be written, in the shape of a stream.
struct Buffers<'a, 'b> {
    input: &'a mut &'b [u8],
    out: &'a mut Vec<u8>,
}

impl Read for Buffers<'_, '_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.input.is_empty() { Err(io::ErrorKind::WouldBlock.into()) } else { self.input.read(buffer) }
    }
}

impl Write for Buffers<'_, '_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.out.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
