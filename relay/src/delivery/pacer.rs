//! Spreads bulk messages over time, because each collection loads the CMS.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use beckon_proto::Qos;
use serde::{Deserialize, Serialize};

use super::Position;
use super::mailbox::MailboxId;

/// Turns that a late timer may make up for at once.
const CATCH_UP: Duration = Duration::from_millis(50);
/// How often the backlog is held against the ceiling. A cluster needs a moment to share out the pace.
const REVIEW_EVERY: Duration = Duration::from_secs(1);

/// Bulk messages a second.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pace {
    pub base: f64,
    pub ceiling: f64,
}

impl Default for Pace {
    fn default() -> Self {
        Self { base: 10.0, ceiling: 200.0 }
    }
}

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

#[derive(Clone, Copy)]
pub struct Waiting {
    pub mailbox: MailboxId,
    pub qos: Qos,
    pub position: Position,
    pub size: u32,
    pub deadline: Duration,
}

#[derive(Default)]
struct Group {
    messages: BTreeSet<(Position, MailboxId)>,
    last_deadline: Duration,
}

pub struct Pacer {
    pace: Pace,
    /// In the order in which they get their turns.
    groups: BTreeMap<(Reverse<Qos>, Due), Group>,
    by_display: BTreeSet<(MailboxId, Qos, Position)>,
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
            by_display: BTreeSet::new(),
            last_turn: None,
            gap: Duration::ZERO,
            backlogged: false,
            next_review: None,
            known_late: 0,
        }
    }

    pub fn set_pace(&mut self, pace: Pace) {
        // The next turn works the gap out afresh.
        (self.pace, self.gap) = (pace, Duration::ZERO);
    }

    pub fn len(&self) -> usize {
        self.by_display.len()
    }

    pub fn ceiling(&self) -> f64 {
        self.pace.ceiling.max(self.pace.base)
    }

    pub fn time_to_drain(&self, now: Duration) -> Duration {
        Duration::from_secs_f64(self.len() as f64 / self.rate(now))
    }

    pub fn insert(&mut self, Waiting { mailbox, qos, position, deadline, .. }: Waiting, due: Due) {
        let group = self.groups.entry((Reverse(qos), due)).or_default();
        group.messages.insert((position, mailbox));
        group.last_deadline = group.last_deadline.max(deadline);
        self.by_display.insert((mailbox, qos, position));
    }

    pub fn remove(&mut self, Waiting { mailbox, qos, position, .. }: Waiting, due: Due) {
        let key = (Reverse(qos), due);
        if self
            .groups
            .get_mut(&key)
            .is_some_and(|group| group.messages.remove(&(position, mailbox)) && group.messages.is_empty())
        {
            self.groups.remove(&key);
        }
        self.by_display.remove(&(mailbox, qos, position));
        self.backlogged &= !self.groups.is_empty();
    }

    pub fn next_turn(&self) -> Option<Duration> {
        (!self.groups.is_empty()).then(|| self.last_turn.map_or(Duration::ZERO, |last| last + self.gap))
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
        self.by_display.range((mailbox, qos, Position::MIN)..).next().map(|&(.., position)| position)
    }

    pub fn next_review(&self) -> Option<Duration> {
        self.next_review
    }

    /// How many messages have been found, since the last call, to have no turn before their deadline.
    pub fn review(&mut self, now: Duration) -> usize {
        if self.groups.is_empty() {
            (self.next_review, self.known_late) = (None, 0);
            return 0;
        }
        if now < *self.next_review.get_or_insert(now + REVIEW_EVERY) {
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
        let (mut served, mut late) = (0, 0);
        for group in self.groups.values() {
            let turns =
                (group.last_deadline.saturating_sub(now).as_secs_f64() * self.ceiling()).ceil() as usize;
            let in_time = group.messages.len().min(turns.saturating_sub(served));
            served += in_time;
            late += group.messages.len() - in_time;
        }
        late
    }

    /// The lowest steady rate at which every group is finished by the time it is due.
    fn rate(&self, now: Duration) -> f64 {
        let mut ahead = 0;
        let needed = self.groups.iter().map(|(&(_, Due(due_ms)), group)| {
            ahead += group.messages.len();
            ahead as f64 / Duration::from_millis(due_ms).saturating_sub(now).as_secs_f64()
        });
        needed.fold(0.0, f64::max).min(self.pace.ceiling).max(self.pace.base)
    }
}
