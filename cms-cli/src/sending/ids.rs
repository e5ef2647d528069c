//! Ids that need no coordination: between processes, or between a first try and a second.

use beckon_proto::keys::SigningKey;
use beckon_proto::{MessageId, SendId, Timestamp};
use sha2::{Digest, Sha256};

use crate::registry::Display;

/// Begins with the time, so that the relay's index of ids grows at its end.
pub fn fresh(now: Timestamp) -> SendId {
    SendId((((now.0 / 1000) as u64) << 32 | u64::from(rand::random::<u32>())).to_be_bytes())
}

pub fn keyed(cms: &SigningKey, key: &str) -> SendId {
    SendId(secret_hash(cms, &[b"send", key.as_bytes()]))
}

/// The send's id, then eight bytes that nobody can work out from another display's.
pub fn message(cms: &SigningKey, send: SendId, display: &Display) -> MessageId {
    let tail =
        secret_hash(cms, &[b"message", &send.0, display.channel.as_str().as_bytes(), &display.public_key]);
    MessageId(
        (u128::from(u64::from_be_bytes(send.0)) << 64 | u128::from(u64::from_be_bytes(tail))).to_be_bytes(),
    )
}

fn secret_hash(cms: &SigningKey, parts: &[&[u8]]) -> [u8; 8] {
    let hash = parts.iter().fold(Sha256::new_with_prefix(cms.secret()), Sha256::chain_update).finalize();
    std::array::from_fn(|index| hash[index])
}
