//! Frames: a flags byte, a size and a body.

use super::Error;
use crate::buffer::append_capped;

const MORE: u8 = 0x01;
const LONG: u8 = 0x02;
const COMMAND: u8 = 0x04;

pub(super) struct Frame {
    pub more: bool,
    pub is_command: bool,
    pub body: Vec<u8>,
}

pub(super) enum Read {
    Incomplete,
    Frame(Frame),
    /// The next frame is larger than the room given, and its body will be thrown away.
    Skipping {
        more: bool,
    },
}

/// The part of a frame that is being read. It keeps no body larger than the room given, however the input is cut.
pub(super) enum FrameReader {
    Header { bytes: [u8; 9], filled: usize },
    Body { flags: u8, size: usize, body: Vec<u8> },
    Skip { left: u64 },
}

impl Default for FrameReader {
    fn default() -> Self {
        Self::Header { bytes: [0; 9], filled: 0 }
    }
}

impl FrameReader {
    pub fn read(&mut self, input: &mut &[u8], room: usize) -> Result<Read, Error> {
        loop {
            match self {
                Self::Header { bytes, filled } => {
                    let Some(&byte) = input.split_off_first() else { return Ok(Read::Incomplete) };
                    bytes[*filled] = byte;
                    *filled += 1;
                    let [flags, size @ ..] = *bytes;
                    if flags & !(MORE | LONG | COMMAND) != 0 {
                        return Err(Error::Malformed);
                    }
                    let size = match (flags & LONG, *filled) {
                        (0, 2) => size[0].into(),
                        (LONG, 9) => u64::from_be_bytes(size),
                        _ => continue,
                    };
                    // The body grows as it arrives, so a stated size alone reserves nothing.
                    match usize::try_from(size) {
                        Ok(size) if size <= room => *self = Self::Body { flags, size, body: Vec::new() },
                        _ => {
                            *self = Self::Skip { left: size };
                            return Ok(Read::Skipping { more: flags & MORE != 0 });
                        }
                    }
                }
                Self::Body { flags, size, body } => {
                    let piece = take_up_to(input, *size - body.len());
                    let to_come = *size - body.len() - piece.len();
                    append_capped(body, piece, to_come);
                    if body.len() < *size {
                        return Ok(Read::Incomplete);
                    }
                    let more = *flags & MORE != 0;
                    let is_command = *flags & COMMAND != 0;
                    let frame = Frame { more, is_command, body: std::mem::take(body) };
                    *self = Self::default();
                    return Ok(Read::Frame(frame));
                }
                Self::Skip { left } => {
                    let skipped = take_up_to(input, usize::try_from(*left).unwrap_or(usize::MAX));
                    *left -= skipped.len() as u64;
                    if *left > 0 {
                        return Ok(Read::Incomplete);
                    }
                    *self = Self::default();
                }
            }
        }
    }

    pub fn buffered_bytes(&self) -> usize {
        match self {
            Self::Body { body, .. } => body.len(),
            _ => 0,
        }
    }
}

pub(super) fn take_up_to<'a>(input: &mut &'a [u8], most: usize) -> &'a [u8] {
    let (taken, rest) = input.split_at(most.min(input.len()));
    *input = rest;
    taken
}

/// Splits off a name that follows its own one-byte length.
pub(super) fn split_name(bytes: &[u8]) -> Result<(&[u8], &[u8]), Error> {
    let (&length, rest) = bytes.split_first().ok_or(Error::Malformed)?;
    rest.split_at_checked(length.into()).ok_or(Error::Malformed)
}

/// Appends a message of these frames to `out`.
pub fn put_message(out: &mut Vec<u8>, frames: &[impl AsRef<[u8]>]) {
    out.reserve(frames.iter().map(|frame| 9 + frame.as_ref().len()).sum());
    for (index, frame) in frames.iter().enumerate() {
        put_frame(out, if index + 1 < frames.len() { MORE } else { 0 }, frame.as_ref());
    }
}

/// Appends a message of these frames and one more, but for the `size` bytes of that one's body.
pub fn put_message_head(out: &mut Vec<u8>, frames: &[impl AsRef<[u8]>], size: usize) {
    for frame in frames {
        put_frame(out, MORE, frame.as_ref());
    }
    put_header(out, 0, size);
}

pub(super) fn put_command(out: &mut Vec<u8>, name: &str, data: &[u8]) {
    put_frame(out, COMMAND, &[&[name.len() as u8], name.as_bytes(), data].concat());
}

fn put_frame(out: &mut Vec<u8>, flags: u8, body: &[u8]) {
    put_header(out, flags, body.len());
    out.extend_from_slice(body);
}

fn put_header(out: &mut Vec<u8>, flags: u8, size: usize) {
    match u8::try_from(size) {
        Ok(size) => out.extend([flags, size]),
        Err(_) => {
            out.push(flags | LONG);
            out.extend((size as u64).to_be_bytes());
        }
    }
}
