//! Summaries of full blocks of messages, written after the fact, so that history can skip most rows.
//!
//! A summary holds the block's range of times, and two bytes of each message's channel's hash.

use std::ops::RangeInclusive;

use rusqlite::{Result, params};
use sha2::{Digest, Sha256};

use super::Journal;
use crate::delivery::Position;

pub const BLOCK_MESSAGES: i64 = 4096;

pub fn span(block: i64) -> RangeInclusive<Position> {
    block * BLOCK_MESSAGES..=(block + 1) * BLOCK_MESSAGES - 1
}

pub fn channel_hash(channel: &[u8]) -> [u8; 2] {
    let hash = Sha256::digest(channel);
    [hash[0], hash[1]]
}

impl Journal {
    pub(super) fn has_full_block(&self) -> bool {
        *span(self.next_block).end() < self.next_position
    }

    pub(super) fn summarise_block(&mut self) -> Result<()> {
        let (first, last) = span(self.next_block).into_inner();
        let mut hashes = vec![[0; 2]; BLOCK_MESSAGES as usize];
        let (mut earliest, mut latest) = (i64::MAX, i64::MIN);
        let mut select = (self.connection).prepare_cached(
            "SELECT position, channel, accepted FROM messages WHERE position BETWEEN ? AND ?",
        )?;
        let mut rows = select.query([first, last])?;
        while let Some(row) = rows.next()? {
            let (position, accepted): (Position, i64) = (row.get(0)?, row.get(2)?);
            hashes[(position - first) as usize] = channel_hash(row.get_ref(1)?.as_bytes()?);
            (earliest, latest) = (earliest.min(accepted), latest.max(accepted));
        }
        self.connection.prepare_cached("INSERT INTO blocks VALUES (?, ?, ?, ?)")?.execute(params![
            self.next_block,
            earliest,
            latest,
            hashes.as_flattened()
        ])?;
        self.next_block += 1;
        Ok(())
    }
}
