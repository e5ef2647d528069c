//! Finding past messages by channel, state and time.

use std::ops::{Range, RangeInclusive};

use beckon_proto::api::{HistoryQuery, MAX_PAGE, MessageStatus};
use beckon_proto::{Channel, State};
use foldhash::HashMap;
use rusqlite::{CachedStatement, Result, params};

use super::Reader;
use super::blocks::{self, BLOCK_MESSAGES};
use super::runs::{self, Run};
use crate::delivery::Position;

/// With more likely messages than this, reading a whole block beats looking each one up.
const MAX_LOOKUPS_PER_BLOCK: usize = 64;

struct Search<'a> {
    select: CachedStatement<'a>,
    channels: HashMap<&'a str, &'a Channel>,
    states: u16,
    times: Range<i64>,
    last: Position,
    limit: usize,
    found: Vec<MessageStatus>,
}

impl Search<'_> {
    fn is_full(&self) -> bool {
        self.found.len() >= self.limit
    }

    fn read(&mut self, positions: RangeInclusive<Position>) -> Result<()> {
        let (first, last) = (*positions.start(), self.last.min(*positions.end()));
        let mut rows = self.select.query(params![runs::possible_starts(first).start(), last, self.states])?;
        while self.found.len() < self.limit
            && let Some(row) = rows.next()?
        {
            let run = Run::read(row)?;
            for (index, entry) in run.entries()?.into_iter().enumerate().rev() {
                let position = run.first + index as Position;
                if self.found.len() < self.limit
                    && (first..=last).contains(&position)
                    && runs::state_bits([entry.state]) & self.states != 0
                    && self.times.contains(&entry.accepted.0)
                    && let Some(&channel) = self.channels.get(entry.channel)
                {
                    self.found
                        .push(MessageStatus { channel: Some(channel.clone()), ..entry.status(position)? });
                }
            }
            if run.first <= first {
                break;
            }
        }
        Ok(())
    }
}

impl Reader<'_> {
    pub fn history(&self, query: &HistoryQuery) -> Result<Vec<MessageStatus>> {
        let snapshot = self.0.unchecked_transaction()?;
        let states = if query.states.is_empty() { &State::ALL[..] } else { &query.states };
        let mut search = Search {
            select: snapshot.prepare_cached(&select_for(states))?,
            channels: query.channels.iter().map(|channel| (channel.as_str(), channel)).collect(),
            states: runs::state_bits(states.iter().copied()),
            times: query.since.map_or(i64::MIN, |since| since.0)
                ..query.until.map_or(i64::MAX, |until| until.0),
            last: query.before.map_or(Position::MAX, |before| before.saturating_sub(1)),
            limit: query.limit.min(MAX_PAGE) as usize,
            found: Vec::new(),
        };
        let mut wanted = vec![false; 1 << 16];
        for channel in &query.channels {
            wanted[usize::from(blocks::channel_hash(channel.as_str()))] = true;
        }

        let next_block =
            snapshot.query_row("SELECT coalesce(max(block) + 1, 0) FROM blocks", [], |row| row.get(0))?;
        search.read(*blocks::span(next_block).start()..=Position::MAX)?;

        let mut select_blocks = snapshot.prepare_cached(
            "SELECT block, channel_hashes FROM blocks
             WHERE block <= ? AND latest >= ? AND earliest < ? ORDER BY block DESC",
        )?;
        let mut summaries =
            select_blocks.query([search.last / BLOCK_MESSAGES, search.times.start, search.times.end])?;
        while !search.is_full()
            && let Some(summary) = summaries.next()?
        {
            let span = blocks::span(summary.get(0)?);
            let (hashes, _) = summary.get_ref(1)?.as_blob()?.as_chunks();
            let is_likely =
                |(_, hash): &(Position, &[u8; 2])| wanted[usize::from(u16::from_be_bytes(**hash))];
            let likely: Vec<_> =
                span.clone().zip(hashes).filter(is_likely).take(MAX_LOOKUPS_PER_BLOCK).collect();
            if likely.len() == MAX_LOOKUPS_PER_BLOCK {
                search.read(span)?;
            } else {
                likely.into_iter().rev().try_for_each(|(position, _)| search.read(position..=position))?;
            }
        }
        Ok(search.found)
    }
}

/// Rare states have cheaper ways to their runs.
fn select_for(states: &[State]) -> String {
    let finished = if states.iter().all(|state| state.is_unsuccessful()) {
        "INDEXED BY unsuccessful WHERE states >= 16"
    } else if states.iter().all(|state| matches!(state, State::Queued | State::Received)) {
        "WHERE false"
    } else {
        "WHERE true"
    };
    format!(
        "SELECT first, entries FROM pending WHERE first BETWEEN ?1 AND ?2 UNION ALL
         SELECT first, entries FROM history {finished} AND first BETWEEN ?1 AND ?2 AND states & ?3
         ORDER BY first DESC"
    )
}
