//! Finding past messages by channel, send, state and time.

use std::ops::{Range, RangeInclusive};

use beckon_proto::State;
use beckon_proto::api::MessageStatus;
use foldhash::HashSet;
use rusqlite::{CachedStatement, Result, params};

use super::blocks::{self, BLOCK_MESSAGES};
use super::runs::{self, Entry, Run};
use super::{Reader, sends};
use crate::delivery::Position;
use crate::inquiry::{Message, MessageSearch, Page};

/// With more likely messages than this, reading a whole block beats looking each one up.
const MAX_LOOKUPS_PER_BLOCK: usize = 64;

struct Scan<'a, V> {
    reader: Reader<'a>,
    select: CachedStatement<'a>,
    channels: Option<HashSet<&'a str>>,
    send: Option<Position>,
    states: u16,
    times: Range<i64>,
    positions: RangeInclusive<Position>,
    /// Returns whether it wants more.
    visit: V,
    wants_more: bool,
}

impl<V: FnMut(Message) -> bool> Scan<'_, V> {
    fn read(&mut self, positions: RangeInclusive<Position>) -> Result<()> {
        let first = *positions.start().max(self.positions.start());
        let last = *positions.end().min(self.positions.end());
        let mut rows = self.select.query(params![runs::possible_starts(first).start(), last, self.states])?;
        while self.wants_more
            && let Some(row) = rows.next()?
        {
            let run = Run::read(row)?;
            for (index, entry) in run.entries()?.into_iter().enumerate().rev() {
                let position = run.first + index as Position;
                if self.wants_more
                    && (first..=last).contains(&position)
                    && runs::state_bits([entry.state]) & self.states != 0
                    && self.times.contains(&entry.accepted.0)
                    && self.send.is_none_or(|send| entry.send(position) == Some(send))
                    && self.channels.as_ref().is_none_or(|channels| channels.contains(entry.channel))
                {
                    self.wants_more = (self.visit)(self.reader.message(&entry, position)?);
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
    pub fn messages(&self, search: &MessageSearch) -> Result<Page<Message>> {
        let mut found = Vec::new();
        self.visit_messages(search, |message| {
            found.extend(
                Some(message).filter(|message| search.link.is_none() || message.link() == search.link),
            );
            found.len() < search.limit
        })?;
        Ok(Page::of(found, search.limit, Message::cursor))
    }

    /// Newest first, for as long as `visit` returns true.
    pub(super) fn visit_messages(
        &self,
        search: &MessageSearch,
        visit: impl FnMut(Message) -> bool,
    ) -> Result<()> {
        let snapshot = self.0.unchecked_transaction()?;
        let Some((first, last, send)) = self.bounds(search)? else { return Ok(()) };
        let states = if search.states.is_empty() { &State::ALL[..] } else { &search.states };
        let mut scan = Scan {
            reader: Reader(&snapshot),
            select: snapshot.prepare_cached(&select_for(states))?,
            channels: search
                .channels
                .as_ref()
                .map(|all| all.iter().map(|channel| channel.as_str()).collect()),
            send,
            states: runs::state_bits(states.iter().copied()),
            times: search.since.map_or(i64::MIN, |since| since.0)
                ..search.until.map_or(i64::MAX, |until| until.0),
            positions: first
                ..=last.min(search.before.map_or(Position::MAX, |before| before.saturating_sub(1))),
            visit,
            wants_more: true,
        };
        let mut wanted = vec![scan.channels.is_none(); 1 << 16];
        for channel in scan.channels.iter().flatten() {
            wanted[usize::from(blocks::channel_hash(channel))] = true;
        }

        let next_block =
            snapshot.query_row("SELECT coalesce(max(block) + 1, 0) FROM blocks", [], |row| row.get(0))?;
        scan.read(*blocks::span(next_block).start()..=Position::MAX)?;

        let mut select_blocks = snapshot.prepare_cached(
            "SELECT block, channel_hashes FROM blocks
             WHERE block BETWEEN ? AND ? AND latest >= ? AND earliest < ? ORDER BY block DESC",
        )?;
        let [first, last] =
            [scan.positions.start(), scan.positions.end()].map(|position| position / BLOCK_MESSAGES);
        let mut summaries = select_blocks.query([first, last, scan.times.start, scan.times.end])?;
        while scan.wants_more
            && let Some(summary) = summaries.next()?
        {
            let span = blocks::span(summary.get(0)?);
            let (hashes, _) = summary.get_ref(1)?.as_blob()?.as_chunks();
            let is_likely =
                |(_, hash): &(Position, &[u8; 2])| wanted[usize::from(u16::from_be_bytes(**hash))];
            let likely: Vec<_> =
                span.clone().zip(hashes).filter(is_likely).take(MAX_LOOKUPS_PER_BLOCK).collect();
            if likely.len() == MAX_LOOKUPS_PER_BLOCK {
                scan.read(span)?;
            } else {
                likely.into_iter().rev().try_for_each(|(position, _)| scan.read(position..=position))?;
            }
        }
        Ok(())
    }

    /// The first and last position that can match, and the key of the send that is asked for.
    fn bounds(&self, search: &MessageSearch) -> Result<Option<(Position, Position, Option<Position>)>> {
        Ok(match (search.id, search.send) {
            (Some(id), _) => Run::with_id(self.0, id)?
                .map(|(run, index)| run.first + index as Position)
                .map(|at| (at, at, None)),
            (None, Some(send)) => sends::span(self.0, send)?.map(|(first, last)| (first, last, Some(first))),
            (None, None) => Some((0, Position::MAX, None)),
        })
    }

    fn message(&self, entry: &Entry<'_>, position: Position) -> Result<Message> {
        let (send, label) = sends::identify(self.0, entry.send(position))?;
        let ((label, guessed), channel) = (sends::label_or_guess(label, entry.qos()?), entry.channel()?);
        let mut message = Message {
            status: MessageStatus { channel: Some(channel.clone()), ..entry.status(position)? },
            name: self.name_of(entry.channel)?,
            send,
            label,
            guessed,
            dropped_off: None,
            came_back: None,
        };
        if message.may_have_arrived() {
            [message.dropped_off, message.came_back] = self.aftermath(&channel, &message.status)?;
        }
        Ok(message)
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
