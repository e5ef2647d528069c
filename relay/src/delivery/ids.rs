//! The ids that the relay makes for senders that choose none. Each holds its position, so none needs an index.

use beckon_proto::MessageId;

use super::Position;

const SALT_BITS: u32 = 80;

/// The random `salt` keeps the id secret, and unique even where a restored backup repeats a position.
pub(super) fn make_id(position: Position, salt: u128) -> MessageId {
    MessageId(((position as u128) << SALT_BITS | salt >> (128 - SALT_BITS)).to_be_bytes())
}

/// Where the message is, if the relay made this id.
pub fn position_in(id: MessageId) -> Position {
    (u128::from_be_bytes(id.0) >> SALT_BITS) as Position
}
