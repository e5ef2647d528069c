//! Ids that need no coordination: between processes or homes, or between a first try and a second.

use beckon_proto::{MessageId, SendId, Timestamp};

use crate::registry::{Cms, Display};

/// Begins with the time, so that the relay's index of ids grows at its end.
pub fn fresh(now: Timestamp) -> SendId {
    SendId((((now.0 / 1000) as u64) << 32 | u64::from(rand::random::<u32>())).to_be_bytes())
}

pub fn keyed(cms: &Cms, key: &str) -> SendId {
    SendId(cms.lasting(&[b"send", key.as_bytes()]))
}

/// The send's id, then eight bytes that nobody can work out from another display's.
pub fn message(cms: &Cms, send: SendId, display: &Display) -> MessageId {
    let tail = cms.lasting(&[b"message", &send.0, &display.subject()]);
    MessageId(
        (u128::from(u64::from_be_bytes(send.0)) << 64 | u128::from(u64::from_be_bytes(tail))).to_be_bytes(),
    )
}
