//! Summaries of full blocks of messages, so that history can skip most rows.
//!
//! A summary holds the block's range of times, and the low two bytes of each channel's CRC-32.

use std::ops::RangeInclusive;

use rusqlite::{Connection, Result, params};

use super::runs::Run;
use crate::delivery::Position;

pub const BLOCK_MESSAGES: i64 = 4096;

pub fn span(block: i64) -> RangeInclusive<Position> {
    block * BLOCK_MESSAGES..=(block + 1) * BLOCK_MESSAGES - 1
}

pub fn channel_hash(channel: &str) -> u16 {
    crc32fast::hash(channel.as_bytes()) as u16
}

pub fn summarise(connection: &Connection, block: i64) -> Result<()> {
    let (first, last) = span(block).into_inner();
    let mut hashes = vec![[0; 2]; BLOCK_MESSAGES as usize];
    let (mut earliest, mut latest) = (i64::MAX, i64::MIN);
    let mut select = connection.prepare_cached(
        "SELECT first, entries FROM pending WHERE first BETWEEN ?1 AND ?2 UNION ALL
             SELECT first, entries FROM history WHERE first BETWEEN ?1 AND ?2",
    )?;
    for run in select.query_map([first, last], Run::read)? {
        let run = run?;
        for (hash, entry) in hashes[(run.first - first) as usize..].iter_mut().zip(run.entries()?) {
            *hash = channel_hash(entry.channel).to_be_bytes();
            (earliest, latest) = (earliest.min(entry.accepted.0), latest.max(entry.accepted.0));
        }
    }
    let values = params![block, earliest, latest, hashes.as_flattened()];
    connection.prepare_cached("INSERT INTO blocks VALUES (?, ?, ?, ?)")?.execute(values).map(drop)
}
