//! Summaries of full blocks of messages, so that a search can skip most rows.
//!
//! A summary holds the block's range of times, and the low two bytes of each channel's CRC-32.

use std::ops::RangeInclusive;

use rusqlite::{Connection, Result, params};

use crate::delivery::Position;
use crate::store::rows::PackedRow;

pub const BLOCK_MESSAGES: i64 = 4096;

pub fn span(block: i64) -> RangeInclusive<Position> {
    block * BLOCK_MESSAGES..=(block + 1) * BLOCK_MESSAGES - 1
}

pub fn channel_hash(channel: &str) -> u16 {
    crc32fast::hash(channel.as_bytes()) as u16
}

/// The first position that no summary covers.
pub fn end(connection: &Connection) -> Result<Position> {
    let select = "SELECT coalesce(max(block) + 1, 0) FROM blocks";
    let next_block = connection.query_row(select, [], |row| row.get(0))?;
    Ok(*span(next_block).start())
}

pub fn summarise(connection: &Connection, block: i64) -> Result<()> {
    let (first, last) = span(block).into_inner();
    let mut hashes = vec![[0; 2]; BLOCK_MESSAGES as usize];
    let (mut earliest, mut latest) = (i64::MAX, i64::MIN);
    let mut select = connection.prepare_cached(
        "SELECT first, entries FROM pending WHERE first BETWEEN ?1 AND ?2 UNION ALL
         SELECT first, entries FROM history WHERE first BETWEEN ?1 AND ?2",
    )?;
    for row in select.query_map([first, last], PackedRow::read)? {
        let row = row?;
        let offset = (row.first - first) as usize;
        for (hash, message) in hashes[offset..].iter_mut().zip(row.messages()?) {
            *hash = channel_hash(message.channel).to_be_bytes();
            earliest = earliest.min(message.accepted().0);
            latest = latest.max(message.accepted().0);
        }
    }
    let mut insert = connection.prepare_cached("INSERT INTO blocks VALUES (?, ?, ?, ?)")?;
    insert.execute(params![block, earliest, latest, hashes.as_flattened()])?;
    Ok(())
}
