//! Spreads bulk messages over time, because each collection loads the CMS.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use beckon_proto::Qos;

use super::mailbox::MailboxId;
use super::{Pace, Position};

/// Turns that a late timer may make up for at once.
const CATCH_UP: Duration = Duration::from_millis(50);
/// How often the backlog is held against the ceiling. A cluster needs a moment to share out the pace.
const REVIEW_EVERY: Duration = Duration::from_secs(1);

/// The uptime, in milliseconds, by which a message should have had its turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Due(u64);

impl Due {
    /// Three quarters of the way to `deadline`, rounded down by under 2 % of that. The rounding
    /// keeps the number of distinct values small, however many messages wait.
    pub fn between(now: Duration, deadline: Duration) -> Self {
        let span = deadline.saturating_sub(now).as_millis() as u64 / 4 * 3;
        let grain = (span / 128).next_power_of_two();
        Self((now.as_millis() as u64 + span) / grain * grain)
    }
}

/// What the outbox's indexes need to know of a message.
#[derive(Clone, Copy)]
pub struct MessageKey {
    pub mailbox: MailboxId,
    pub qos: Qos,
    pub position: Position,
    pub size: u32,
    pub deadline: Duration,
}

/// The messages that have the same qos and the same [`Due`].
#[derive(Default)]
struct Group {
    messages: BTreeSet<(Position, MailboxId)>,
    last_deadline: Duration,
}

/// Groups that follow each other at one rate.
struct Stretch {
    groups: usize,
    messages: usize,
    rate: f64,
}

/// The bulk messages that wait for a turn. Each is in exactly one group, and in `by_mailbox`; no group is empty.
///
/// After [`Self::insert`], call [`Self::take_turn`] at [`Self::next_turn`], and [`Self::remove`] the message
/// that it names before asking again. Call [`Self::review`] at [`Self::next_review`].
pub struct Pacer {
    pace: Pace,
    /// In the order in which they get their turns.
    groups: BTreeMap<(Reverse<Qos>, Due), Group>,
    by_mailbox: BTreeSet<(MailboxId, Qos, Position)>,
    last_turn: Option<Duration>,
    /// The gap between turns, as last worked out.
    gap: Duration,
    /// Whether messages have waited without a break since the last turn.
    backlogged: bool,
    next_review: Option<Duration>,
    /// How many of the waiting messages a review has found to be too late.
    known_late: usize,
}

impl Pacer {
    pub fn new(pace: Pace) -> Self {
        Self {
            pace,
            groups: BTreeMap::new(),
            by_mailbox: BTreeSet::new(),
            last_turn: None,
            gap: Duration::ZERO,
            backlogged: false,
            next_review: None,
            known_late: 0,
        }
    }

    pub fn set_pace(&mut self, pace: Pace) {
        self.pace = pace;
        // The next turn works the gap out afresh.
        self.gap = Duration::ZERO;
    }

    pub fn len(&self) -> usize {
        self.by_mailbox.len()
    }

    pub fn ceiling(&self) -> f64 {
        self.pace.ceiling.max(self.pace.base)
    }

    /// The rate falls once the most pressing groups have gone, so each stretch is timed at its own rate.
    pub fn time_to_drain(&self, now: Duration) -> Duration {
        let groups: Vec<_> = self.sizes().collect();
        let mut rest = groups.as_slice();
        let mut end = now;
        while !rest.is_empty() {
            let stretch = self.first_stretch(rest.iter().copied(), end);
            end += Duration::from_secs_f64(stretch.messages as f64 / stretch.rate);
            rest = &rest[stretch.groups..];
        }
        end - now
    }

    pub fn insert(&mut self, MessageKey { mailbox, qos, position, deadline, .. }: MessageKey, due: Due) {
        let group = self.groups.entry((Reverse(qos), due)).or_default();
        group.messages.insert((position, mailbox));
        group.last_deadline = group.last_deadline.max(deadline);
        self.by_mailbox.insert((mailbox, qos, position));
    }

    pub fn remove(&mut self, MessageKey { mailbox, qos, position, .. }: MessageKey, due: Due) {
        let key = (Reverse(qos), due);
        if let Some(group) = self.groups.get_mut(&key) {
            group.messages.remove(&(position, mailbox));
            if group.messages.is_empty() {
                self.groups.remove(&key);
            }
        }
        self.by_mailbox.remove(&(mailbox, qos, position));
        if self.groups.is_empty() {
            self.backlogged = false;
        }
    }

    pub fn next_turn(&self) -> Option<Duration> {
        if self.groups.is_empty() {
            return None;
        }
        Some(self.last_turn.map_or(Duration::ZERO, |last| last + self.gap))
    }

    /// The message whose turn it is, if it is time. The caller removes it.
    pub fn take_turn(&mut self, now: Duration) -> Option<Position> {
        let (&(Reverse(qos), _), group) = self.groups.first_key_value()?;
        let &(_, mailbox) = group.messages.first()?;
        self.gap = Duration::from_secs_f64(1.0 / self.rate(now));
        let turn = self.next_turn().filter(|&turn| turn <= now)?;
        self.last_turn = Some(if self.backlogged { turn.max(now.saturating_sub(CATCH_UP)) } else { now });
        self.backlogged = true;
        // A display's older message of the same qos goes first, even if it has more time.
        self.by_mailbox.range((mailbox, qos, Position::MIN)..).next().map(|&(.., position)| position)
    }

    pub fn next_review(&self) -> Option<Duration> {
        self.next_review
    }

    /// How many messages have been found, since the last call, to have no turn before their deadline.
    pub fn review(&mut self, now: Duration) -> usize {
        if self.groups.is_empty() {
            self.next_review = None;
            self.known_late = 0;
            return 0;
        }
        let review_at = *self.next_review.get_or_insert(now + REVIEW_EVERY);
        if now < review_at {
            return 0;
        }
        self.next_review = Some(now + REVIEW_EVERY);
        let newly_late = self.count_late(now).saturating_sub(self.known_late);
        self.known_late += newly_late;
        newly_late
    }

    /// Notes that a message has timed out while it waited here.
    pub fn note_expiry(&mut self) {
        self.known_late = self.known_late.saturating_sub(1);
    }

    fn count_late(&self, now: Duration) -> usize {
        let mut served = 0;
        let mut late = 0;
        for group in self.groups.values() {
            let time_left = group.last_deadline.saturating_sub(now);
            let turns = (time_left.as_secs_f64() * self.ceiling()).ceil() as usize;
            let in_time = group.messages.len().min(turns.saturating_sub(served));
            served += in_time;
            late += group.messages.len() - in_time;
        }
        late
    }

    /// The lowest steady rate at which every group is finished by the time it is due.
    fn rate(&self, now: Duration) -> f64 {
        self.first_stretch(self.sizes(), now).rate
    }

    /// When each group is due, and how many messages it has.
    fn sizes(&self) -> impl Iterator<Item = (Due, usize)> {
        self.groups.iter().map(|(&(_, due), group)| (due, group.messages.len()))
    }

    /// The groups up to the last one that needs the highest rate.
    fn first_stretch(&self, groups: impl Iterator<Item = (Due, usize)>, now: Duration) -> Stretch {
        let mut stretch = Stretch { groups: 0, messages: 0, rate: self.pace.base };
        let mut ahead = 0;
        for (index, (Due(due_ms), size)) in groups.enumerate() {
            ahead += size;
            let time_left = Duration::from_millis(due_ms).saturating_sub(now);
            let needed = ahead as f64 / time_left.as_secs_f64();
            let rate = needed.min(self.pace.ceiling).max(self.pace.base);
            if rate >= stretch.rate {
                stretch = Stretch { groups: index + 1, messages: ahead, rate };
            }
        }
        stretch
    }
}

#[cfg(test)]
mod tests {
    use beckon_proto::Transport;

    use super::*;
    use crate::delivery::mailbox::Mailboxes;

    #[test]
    fn the_time_to_drain_is_what_overlapping_sends_then_take() {
        // Each send has a qos, a size and a timeout in seconds.
        let cases: [&[(i64, usize, u64)]; 4] = [
            &[(5, 300, 120)],
            &[(5, 600, 20), (5, 600, 3600)],
            &[(1, 900, 20), (5, 100, 600), (1, 400, 3600)],
            &[(5, 3000, 10), (5, 2000, 80), (2, 50, 900)],
        ];
        for sends in cases {
            let (mut pacer, mut waiting) = (Pacer::new(Pace::default()), Vec::new());
            let mut mailboxes = Mailboxes::default();
            for &(qos, size, ttl) in sends {
                let (qos, deadline) = (qos.try_into().unwrap(), Duration::from_secs(ttl));
                let due = Due::between(Duration::ZERO, deadline);
                for _ in 0..size {
                    let position = waiting.len() as Position;
                    let mailbox =
                        mailboxes.open(&format!("sign-{position}").parse().unwrap(), Transport::ZeroMq);
                    let key = MessageKey { mailbox, qos, position, size: 1, deadline };
                    pacer.insert(key, due);
                    waiting.push((key, due));
                }
            }

            let forecast = pacer.time_to_drain(Duration::ZERO);
            let mut now = Duration::ZERO;
            while let Some(turn) = pacer.next_turn() {
                now = now.max(turn);
                if let Some(position) = pacer.take_turn(now) {
                    let (key, due) = waiting[position as usize];
                    pacer.remove(key, due);
                }
            }
            assert!(forecast.abs_diff(now) < Duration::from_secs(1), "{sends:?}: {forecast:?} for {now:?}");
        }
    }
}
