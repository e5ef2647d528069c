//! Finding past messages by channel, state and time.

use beckon_proto::api::{HistoryQuery, MAX_PAGE, MessageStatus};
use beckon_proto::{Channel, State};
use foldhash::HashMap;
use rusqlite::{CachedStatement, Result, params};

use super::blocks::{self, BLOCK_MESSAGES};
use super::reader::{SELECT_STATUS, status_of};
use super::{Reader, state_code};
use crate::delivery::Position;

/// With more likely rows than this, reading a whole block beats looking each one up.
const MAX_LOOKUPS_PER_BLOCK: usize = 256;

struct Search<'a> {
    select: CachedStatement<'a>,
    channels: HashMap<&'a str, &'a Channel>,
    states: u16,
    since: i64,
    until: i64,
    last: Position,
    limit: usize,
    found: Vec<MessageStatus>,
}

impl Search<'_> {
    fn is_full(&self) -> bool {
        self.found.len() >= self.limit
    }

    fn read(&mut self, first: Position, last: Position) -> Result<()> {
        let mut rows =
            self.select.query(params![first, last.min(self.last), self.states, self.since, self.until])?;
        while self.found.len() < self.limit
            && let Some(row) = rows.next()?
        {
            if let Some(&channel) = self.channels.get(row.get_ref(10)?.as_str()?) {
                self.found.push(MessageStatus { channel: Some(channel.clone()), ..status_of(row)? });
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
            states: states.iter().fold(0, |mask, &state| mask | 1 << state_code(state)),
            since: query.since.map_or(i64::MIN, |since| since.0),
            until: query.until.map_or(i64::MAX, |until| until.0),
            last: query.before.map_or(Position::MAX, |before| before.saturating_sub(1)),
            limit: query.limit.min(MAX_PAGE) as usize,
            found: Vec::new(),
        };
        let mut wanted = vec![false; 1 << 16];
        for channel in &query.channels {
            wanted[usize::from(u16::from_be_bytes(blocks::channel_hash(channel.as_str().as_bytes())))] = true;
        }

        let next_block =
            snapshot.query_row("SELECT coalesce(max(block) + 1, 0) FROM blocks", [], |row| row.get(0))?;
        search.read(*blocks::span(next_block).start(), Position::MAX)?;

        let mut select_blocks = snapshot.prepare_cached(
            "SELECT block, channel_hashes FROM blocks
             WHERE block <= ? AND latest >= ? AND earliest < ? ORDER BY block DESC",
        )?;
        let mut summaries =
            select_blocks.query([search.last / BLOCK_MESSAGES, search.since, search.until])?;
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
                search.read(*span.start(), *span.end())?;
            } else {
                likely.into_iter().rev().try_for_each(|(position, _)| search.read(position, position))?;
            }
        }
        Ok(search.found)
    }
}

/// Rare states have cheaper ways to their rows.
fn select_for(states: &[State]) -> String {
    let range = if states.iter().all(|state| state.is_unsuccessful()) {
        "INDEXED BY unsuccessful WHERE state > 3 AND position BETWEEN ?1 AND ?2"
    } else if states.iter().all(|state| matches!(state, State::Queued | State::Received)) {
        "WHERE position IN (SELECT position FROM bodies WHERE position BETWEEN ?1 AND ?2)"
    } else {
        "WHERE position BETWEEN ?1 AND ?2"
    };
    format!(
        "{SELECT_STATUS} {range} AND ?3 >> state & 1 AND accepted >= ?4 AND accepted < ?5 ORDER BY position DESC"
    )
}
