//! ZMTP 2.0, 3.0 and 3.1 with the NULL mechanism: as much of ZeroMQ as a relay needs.

mod error;
mod frame;
mod greeting;

pub use error::Error;
pub use frame::{put_message, put_message_head};
pub use greeting::SocketType;

use error::MAX_FRAMES;
use frame::{Frame, FrameReader, Read};
use greeting::{Greeting, Revision};

#[derive(Debug, PartialEq, Eq)]
pub enum Event {
    /// The handshake is complete.
    Ready,
    Message(Vec<Vec<u8>>),
    /// A message passed the size limit after these frames. The rest of it will be skipped.
    Oversized(Vec<Vec<u8>>),
    Subscribe(Vec<u8>),
    Cancel(Vec<u8>),
}

enum ConnectionState {
    Greeting(Greeting),
    AwaitingIdentity,
    AwaitingReady,
    Open,
    Skipping,
}

/// One end of a connection. Between messages it holds no buffer.
pub struct Connection {
    ours: SocketType,
    stage: ConnectionState,
    reader: FrameReader,
    frames: Vec<Vec<u8>>,
    max_message_bytes: usize,
}

impl Connection {
    /// Starts a connection, and appends the first bytes to send to `out`.
    pub fn new(ours: SocketType, max_message_bytes: usize, out: &mut Vec<u8>) -> Self {
        let stage = ConnectionState::Greeting(Greeting::start(out));
        Self { ours, stage, reader: FrameReader::default(), frames: Vec::new(), max_message_bytes }
    }

    /// Consumes `input` up to the next event, and appends to `out` whatever the protocol answers.
    pub fn receive(&mut self, input: &mut &[u8], out: &mut Vec<u8>) -> Result<Option<Event>, Error> {
        if let ConnectionState::Greeting(greeting) = &mut self.stage {
            self.stage = match greeting.receive(self.ours, input, out)? {
                Some(Revision::Two) => ConnectionState::AwaitingIdentity,
                Some(Revision::Three) => ConnectionState::AwaitingReady,
                None => return Ok(None),
            };
        }
        loop {
            let event = match self.reader.read(input, self.room())? {
                Read::Incomplete => return Ok(None),
                Read::Frame(frame) => self.take_frame(frame, out)?,
                Read::Skipping { more } => self.skip_frame(more)?,
            };
            if event.is_some() {
                return Ok(event);
            }
        }
    }

    /// The bytes held for a message that is still arriving.
    pub fn buffered_bytes(&self) -> usize {
        self.reader.buffered_bytes() + self.frames.iter().map(Vec::len).sum::<usize>()
    }

    fn room(&self) -> usize {
        match self.stage {
            ConnectionState::Open => {
                self.max_message_bytes.saturating_sub(self.frames.iter().map(Vec::len).sum())
            }
            ConnectionState::Skipping => 0,
            _ => greeting::MAX_READY_BYTES,
        }
    }

    fn take_frame(&mut self, frame: Frame, out: &mut Vec<u8>) -> Result<Option<Event>, Error> {
        match self.stage {
            ConnectionState::Open if frame.is_command => return take_command(&frame.body, out),
            ConnectionState::Open => return self.take_part(frame),
            ConnectionState::Skipping => return self.skip_frame(frame.more),
            ConnectionState::AwaitingReady if frame.is_command => {
                greeting::check_ready(self.ours, &frame.body)?
            }
            ConnectionState::AwaitingIdentity if !frame.is_command => {}
            _ => return Err(Error::Malformed),
        }
        self.stage = ConnectionState::Open;
        Ok(Some(Event::Ready))
    }

    fn take_part(&mut self, frame: Frame) -> Result<Option<Event>, Error> {
        if self.ours == SocketType::Pub && self.frames.is_empty() && !frame.more {
            match frame.body.split_first() {
                Some((1, topic)) => return Ok(Some(Event::Subscribe(topic.to_vec()))),
                Some((0, topic)) => return Ok(Some(Event::Cancel(topic.to_vec()))),
                _ => {}
            }
        }
        if self.frames.len() == MAX_FRAMES {
            return Err(Error::TooManyFrames);
        }
        self.frames.push(frame.body);
        Ok((!frame.more).then(|| Event::Message(std::mem::take(&mut self.frames))))
    }

    fn skip_frame(&mut self, more: bool) -> Result<Option<Event>, Error> {
        let next = if more { ConnectionState::Skipping } else { ConnectionState::Open };
        match std::mem::replace(&mut self.stage, next) {
            ConnectionState::Open => Ok(Some(Event::Oversized(std::mem::take(&mut self.frames)))),
            ConnectionState::Skipping => Ok(None),
            _ => Err(Error::Malformed),
        }
    }
}

fn take_command(command: &[u8], out: &mut Vec<u8>) -> Result<Option<Event>, Error> {
    let (name, data) = frame::split_name(command)?;
    Ok(match name {
        b"SUBSCRIBE" => Some(Event::Subscribe(data.to_vec())),
        b"CANCEL" => Some(Event::Cancel(data.to_vec())),
        b"PING" => {
            let context = data.get(2..).filter(|context| context.len() <= 16).ok_or(Error::Malformed)?;
            frame::put_command(out, "PONG", context);
            None
        }
        _ => None,
    })
}

#[cfg(test)]
mod tests;
