//! Finding messages by channel, send, state and time.

use std::ops::{ControlFlow, Range, RangeInclusive};

use beckon_proto::admin::MessageDetail;
use beckon_proto::api::MessageStatus;
use beckon_proto::{Channel, MessageId, SendId, State, Timestamp};
use foldhash::HashSet;
use rusqlite::{CachedStatement, Connection, Error, Result};

use super::found::FoundMessage;
use super::sends;
use super::skip_index::{self, BLOCK_MESSAGES};
use crate::delivery::Position;
use crate::store::reader::Reader;
use crate::store::rows::{PackedMessage, PackedRow, StateCode, possible_starts, state_bits};

/// With more likely messages than this, reading a whole block beats looking each one up.
const MAX_LOOKUPS_PER_BLOCK: usize = 64;

/// A message must match every field that is set.
#[derive(Default)]
pub struct MessageFilter<'a> {
    pub id: Option<MessageId>,
    pub channels: Option<&'a [Channel]>,
    pub send: Option<SendId>,
    /// Empty for every state.
    pub states: &'a [State],
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    /// Whether `since` and `until` are times of the last change of state, and not of acceptance.
    pub is_by_update: bool,
    pub before: Option<Position>,
}

/// A filter in the terms of the rows.
struct Criteria<'a> {
    channels: Option<HashSet<&'a str>>,
    send_key: Option<Position>,
    state_bits: u16,
    times: Range<i64>,
    update_times: Range<i64>,
    positions: RangeInclusive<Position>,
}

impl<'a> Criteria<'a> {
    /// Returns nothing if the filter names a message or a send that is not on record.
    fn new(connection: &Connection, filter: &MessageFilter<'a>) -> Result<Option<Self>> {
        let (mut first, mut last, mut send_key) = (0, Position::MAX, None);
        if let Some(id) = filter.id {
            let Some((row, index)) = PackedRow::with_id(connection, id)? else { return Ok(None) };
            first = row.first + index as Position;
            last = first;
        } else if let Some(send) = filter.send {
            let Some(span) = sends::span(connection, send)? else { return Ok(None) };
            (first, last) = span;
            send_key = Some(first);
        }
        if let Some(before) = filter.before {
            last = last.min(before.saturating_sub(1));
        }
        let states = if filter.states.is_empty() { &State::ALL } else { filter.states };
        let since = filter.since.map_or(i64::MIN, |since| since.0);
        let until = filter.until.map_or(i64::MAX, |until| until.0);
        Ok(Some(Self {
            channels: filter.channels.map(|channels| channels.iter().map(Channel::as_str).collect()),
            send_key,
            state_bits: state_bits(states.iter().copied()),
            times: if filter.is_by_update { i64::MIN..i64::MAX } else { since..until },
            update_times: if filter.is_by_update { since..until } else { i64::MIN..i64::MAX },
            positions: first..=last,
        }))
    }

    fn matches(&self, message: &PackedMessage<'_>, position: Position) -> bool {
        state_bits([message.state()]) & self.state_bits != 0
            && self.times.contains(&message.accepted().0)
            && self.update_times.contains(&message.updated().0)
            && self.send_key.is_none_or(|key| message.send(position) == Some(key))
            && self.channels.as_ref().is_none_or(|channels| channels.contains(message.channel))
    }

    /// Rare states have cheaper ways to their rows.
    fn select(&self) -> String {
        let first_indexed = StateCode::FIRST_INDEXED.bit();
        let never_final = state_bits([State::Queued, State::Received]);
        let finished = if self.state_bits.is_multiple_of(first_indexed) {
            format!("INDEXED BY unsuccessful WHERE states >= {first_indexed}")
        } else if self.state_bits & !never_final == 0 {
            "WHERE false".into()
        } else {
            "WHERE true".into()
        };
        format!(
            "SELECT first, entries FROM pending WHERE first BETWEEN ?1 AND ?2 UNION ALL
             SELECT first, entries FROM history {finished} AND first BETWEEN ?1 AND ?2 AND updated >= ?4 AND states & ?3
             ORDER BY first DESC"
        )
    }

    /// By a channel's hash in the skip index: whether the channel may be one of those wanted.
    fn wanted_hashes(&self) -> Vec<bool> {
        let mut wanted = vec![self.channels.is_none(); 1 << 16];
        for channel in self.channels.iter().flatten() {
            wanted[usize::from(skip_index::channel_hash(channel))] = true;
        }
        wanted
    }
}

struct Scan<'a, V> {
    reader: Reader<'a>,
    select: CachedStatement<'a>,
    criteria: Criteria<'a>,
    visit: V,
}

impl<V: FnMut(FoundMessage<'_>) -> Result<ControlFlow<()>>> Scan<'_, V> {
    fn run(mut self) -> Result<()> {
        let connection = self.reader.0;
        if self.read(skip_index::end(connection)?..=Position::MAX)?.is_break() {
            return Ok(());
        }
        let wanted = self.criteria.wanted_hashes();
        let first_block = self.criteria.positions.start() / BLOCK_MESSAGES;
        let last_block = self.criteria.positions.end() / BLOCK_MESSAGES;
        let times = &self.criteria.times;
        let mut select = connection.prepare_cached(
            "SELECT block, channel_hashes FROM blocks
             WHERE block BETWEEN ? AND ? AND latest >= ? AND earliest < ? ORDER BY block DESC",
        )?;
        let mut summaries = select.query([first_block, last_block, times.start, times.end])?;
        while let Some(summary) = summaries.next()? {
            for positions in likely_positions(summary.get(0)?, summary.get_ref(1)?.as_blob()?, &wanted) {
                if self.read(positions)?.is_break() {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    fn read(&mut self, positions: RangeInclusive<Position>) -> Result<ControlFlow<()>> {
        let first = *positions.start().max(self.criteria.positions.start());
        let last = *positions.end().min(self.criteria.positions.end());
        let bounds = (
            *possible_starts(first).start(),
            last,
            self.criteria.state_bits,
            self.criteria.update_times.start,
        );
        for row in self.select.query_map(bounds, PackedRow::read)? {
            let row = row?;
            for (index, message) in row.messages()?.iter().enumerate().rev() {
                let position = row.first + index as Position;
                if !(first..=last).contains(&position) || !self.criteria.matches(message, position) {
                    continue;
                }
                if (self.visit)(FoundMessage { reader: self.reader, message, position })?.is_break() {
                    return Ok(ControlFlow::Break(()));
                }
            }
            if row.first <= first {
                break;
            }
        }
        Ok(ControlFlow::Continue(()))
    }
}

/// The parts of a block that are worth reading, newest first.
fn likely_positions(block: i64, hashes: &[u8], wanted: &[bool]) -> Vec<RangeInclusive<Position>> {
    let (hashes, _) = hashes.as_chunks();
    let mut likely = Vec::new();
    for (position, &hash) in skip_index::span(block).zip(hashes) {
        if wanted[usize::from(u16::from_be_bytes(hash))] {
            likely.push(position..=position);
        }
        if likely.len() == MAX_LOOKUPS_PER_BLOCK {
            return vec![skip_index::span(block)];
        }
    }
    likely.reverse();
    likely
}

impl Reader<'_> {
    /// Newest first, until `visit` breaks. Call it within a snapshot.
    pub fn visit_messages(
        self,
        filter: &MessageFilter<'_>,
        visit: impl FnMut(FoundMessage<'_>) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let Some(criteria) = Criteria::new(self.0, filter)? else { return Ok(()) };
        let select = self.0.prepare_cached(&criteria.select())?;
        Scan { reader: self, select, criteria, visit }.run()
    }

    /// For a position that a search has found in the same snapshot.
    pub fn message_at(self, position: Position) -> Result<MessageDetail> {
        let row = PackedRow::near(self.0, position)?.ok_or(Error::QueryReturnedNoRows)?;
        let messages = row.messages()?;
        let message = messages.get((position - row.first) as usize).ok_or(Error::QueryReturnedNoRows)?;
        FoundMessage { reader: self, message, position }.describe()
    }

    /// Ids that are not on record are left out.
    pub fn status(self, ids: &[MessageId]) -> Result<Vec<MessageStatus>> {
        self.in_snapshot(|reader| ids.iter().filter_map(|&id| reader.status_of(id).transpose()).collect())
    }

    pub fn status_of(self, id: MessageId) -> Result<Option<MessageStatus>> {
        let Some((row, index)) = PackedRow::with_id(self.0, id)? else { return Ok(None) };
        row.messages()?[index].status(row.first + index as Position).map(Some)
    }
}
