//! Ids that need no coordination: between processes or homes, or between a first try and a second.

use beckon_proto::{MessageId, SendId, Timestamp};

use crate::registry::{Cms, Display};

/// Begins with the time, so that the relay's index of ids grows at its end.
pub fn fresh(now: Timestamp) -> SendId {
    let seconds = (now.0 / 1000) as u64;
    let random = u64::from(rand::random::<u32>());
    SendId((seconds << 32 | random).to_be_bytes())
}

pub fn keyed(cms: &Cms, key: &str) -> SendId {
    SendId(cms.derive_lasting(&[b"send", key.as_bytes()]))
}

/// The send's id, then eight bytes that nobody can work out from another display's.
pub fn message(cms: &Cms, send: SendId, display: &Display) -> MessageId {
    let tail: [u8; 8] = cms.derive_lasting(&[b"message", &send.0, &display.subject()]);
    let mut id = [0; 16];
    id[..8].copy_from_slice(&send.0);
    id[8..].copy_from_slice(&tail);
    MessageId(id)
}

/// The send that a message belongs to, if a home made its id.
pub fn send_of(message: MessageId) -> SendId {
    SendId(std::array::from_fn(|index| message.0[index]))
}
