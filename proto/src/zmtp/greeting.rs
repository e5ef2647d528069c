//! The opening exchange. It goes in stages, since what we send depends on the peer's version.

use super::Error;
use super::frame::{put_command, put_message, split_name, take_up_to};

pub(super) const MAX_READY_BYTES: usize = 1024;

/// The signature, then major version 3.
const OPENING: [u8; 11] = [0xFF, 0, 0, 0, 0, 0, 0, 0, 1, 0x7F, 3];
const NULL_MECHANISM: &[u8; 20] = b"NULL\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0";
const LENGTH_TWO: usize = 12;
const LENGTH_THREE: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SocketType {
    Pub,
    Rep,
    Req,
}

/// A socket type's number in ZMTP 2.0, and its name in ZMTP 3.
type Spelling = (u8, &'static str);

impl SocketType {
    fn spelling(self) -> Spelling {
        match self {
            Self::Pub => (1, "PUB"),
            Self::Req => (3, "REQ"),
            Self::Rep => (4, "REP"),
        }
    }

    fn peers(self) -> [Spelling; 2] {
        match self {
            Self::Pub => [(2, "SUB"), (10, "XSUB")],
            Self::Req => [(4, "REP"), (6, "ROUTER")],
            Self::Rep => [(3, "REQ"), (5, "DEALER")],
        }
    }
}

pub(super) enum Revision {
    Two,
    Three,
}

pub(super) struct Greeting {
    received: Vec<u8>,
}

impl Greeting {
    pub fn start(out: &mut Vec<u8>) -> Self {
        out.extend(OPENING);
        Self { received: Vec::new() }
    }

    pub fn receive(
        &mut self,
        ours: SocketType,
        input: &mut &[u8],
        out: &mut Vec<u8>,
    ) -> Result<Option<Revision>, Error> {
        if self.received.len() < OPENING.len() {
            let complete = self.fill(OPENING.len(), input);
            let wrong =
                |at: usize, rule: fn(u8) -> bool| self.received.get(at).is_some_and(|&byte| !rule(byte));
            if wrong(0, |byte| byte == 0xFF) || wrong(9, |byte| byte & 1 == 1) {
                return Err(Error::NotZmtp);
            }
            if !complete {
                return Ok(None);
            }
            answer(ours, self.received[10], out)?;
        }
        if self.received[10] == 1 {
            if !self.fill(LENGTH_TWO, input) {
                return Ok(None);
            }
            let fits = ours.peers().iter().any(|&(number, _)| number == self.received[11]);
            return if fits { Ok(Some(Revision::Two)) } else { Err(Error::SocketType) };
        }
        if !self.fill(LENGTH_THREE, input) {
            return Ok(None);
        }
        if self.received[12..32] != *NULL_MECHANISM {
            return Err(Error::Mechanism);
        }
        let name = ours.spelling().1.as_bytes();
        put_command(out, "READY", &[b"\x0bSocket-Type\0\0\0", &[name.len() as u8][..], name].concat());
        Ok(Some(Revision::Three))
    }

    fn fill(&mut self, length: usize, input: &mut &[u8]) -> bool {
        self.received.extend_from_slice(take_up_to(input, length - self.received.len()));
        self.received.len() == length
    }
}

fn answer(ours: SocketType, their_major: u8, out: &mut Vec<u8>) -> Result<(), Error> {
    match their_major {
        1 => {
            out.push(ours.spelling().0);
            put_message(out, &[b""]);
        }
        3.. => {
            // Minor version 0, so that every client may subscribe by message.
            out.push(0);
            out.extend(NULL_MECHANISM);
            out.extend([0; 32]);
        }
        _ => return Err(Error::NotZmtp),
    }
    Ok(())
}

pub(super) fn check_ready(ours: SocketType, command: &[u8]) -> Result<(), Error> {
    let (b"READY", mut properties) = split_name(command)? else { return Err(Error::Malformed) };
    while !properties.is_empty() {
        let (name, rest) = split_name(properties)?;
        let (size, rest) = rest.split_first_chunk().ok_or(Error::Malformed)?;
        let (value, rest) =
            rest.split_at_checked(u32::from_be_bytes(*size) as usize).ok_or(Error::Malformed)?;
        if name.eq_ignore_ascii_case(b"Socket-Type")
            && ours.peers().iter().any(|peer| peer.1.as_bytes() == value)
        {
            return Ok(());
        }
        properties = rest;
    }
    Err(Error::SocketType)
}
