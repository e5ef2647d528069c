//! Which shard of a cluster has what.

use crate::delivery::Position;

pub type ShardId = u8;

/// How many shards hold channels. One more, the control shard, holds what belongs to no channel.
/// It is fixed for the life of a cluster.
#[derive(Clone, Copy, Debug)]
pub struct Layout(pub u8);

impl Layout {
    const POSITIONS_PER_SHARD: Position = 1 << 40;

    pub fn shard_of(self, channel: &str) -> ShardId {
        (crc32fast::hash(channel.as_bytes()) % u32::from(self.0)) as ShardId
    }

    /// Each shard numbers its messages in a range of its own.
    pub fn first_position(shard: ShardId) -> Position {
        Position::from(shard) * Self::POSITIONS_PER_SHARD
    }

    pub fn shard_at(self, position: Position) -> Option<ShardId> {
        let shard = ShardId::try_from(position / Self::POSITIONS_PER_SHARD).ok()?;
        (shard < self.control()).then_some(shard)
    }

    pub fn control(self) -> ShardId {
        self.0
    }

    pub fn channel_shards(self) -> impl Iterator<Item = ShardId> {
        0..self.0
    }

    pub fn all(self) -> impl Iterator<Item = ShardId> {
        0..=self.0
    }
}
