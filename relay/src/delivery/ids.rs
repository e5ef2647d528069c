//! A message's position, and the id that the relay makes for a sender that chooses none. Such an id holds
//! its position, so it needs no index.

use beckon_proto::MessageId;

/// A message's place in the order of acceptance, and its key in the records.
pub type Position = i64;

const SALT_BITS: u32 = 80;

/// The random `salt` keeps the id secret, and unique even where a restored backup repeats a position.
pub(super) fn make_id(position: Position, salt: u128) -> MessageId {
    let high = (position as u128) << SALT_BITS;
    let low = salt >> (128 - SALT_BITS);
    MessageId((high | low).to_be_bytes())
}

/// Where the message is, if the relay made this id.
pub fn position_in(id: MessageId) -> Position {
    (u128::from_be_bytes(id.0) >> SALT_BITS) as Position
}
