//! The recent past, in memory only: events for watchers, and figures for plots.

use std::collections::VecDeque;

use beckon_proto::{SendId, Timestamp};
use foldhash::HashSet;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Event, Feed, Happening};
use crate::metrics::METRICS;

const PERIOD_MS: i64 = 10_000;
const HOUR_MS: i64 = 3_600_000;
/// What an event's texts may take, on average.
const EVENT_TEXT_BYTES: usize = 128;
/// A send is announced again if it goes on after this many others have begun.
const MAX_ANNOUNCED: usize = 32_768;
pub const DELAY_BOUNDS_MS: [u32; 15] =
    [5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10_000, 30_000, 60_000, 120_000, 600_000];

/// What one commit changed.
#[derive(Default)]
pub struct News {
    pub accepted: u64,
    /// For each message whose display has just confirmed it, the time since it was accepted.
    pub delays_ms: Vec<u32>,
    pub events: Vec<Event>,
}

/// Ten seconds.
#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct Period {
    pub start: Timestamp,
    pub accepted: u64,
    pub succeeded: u64,
    pub unsuccessful: u64,
    /// How many messages a display confirmed within 5, 10, 25, 50, 100, 250 and 500 ms, within 1, 2.5, 5, 10,
    /// 30, 60, 120 and 600 s, and later. Each counts once.
    pub delays: [u32; 16],
}

impl Period {
    pub fn add(&mut self, other: &Self) {
        self.accepted += other.accepted;
        self.succeeded += other.succeeded;
        self.unsuccessful += other.unsuccessful;
        self.delays.iter_mut().zip(other.delays).for_each(|(ours, theirs)| *ours += theirs);
    }
}

pub struct Activity {
    /// Tells this feed's cursors from those of one before a restart.
    run: u32,
    events: VecDeque<Event>,
    max_events: usize,
    text_bytes: usize,
    pub announces_new_sends: bool,
    /// The newer and the older half of the sends that were announced.
    announced: [HashSet<SendId>; 2],
    /// The number of the first of `events`.
    first: usize,
    periods: VecDeque<Period>,
}

impl Activity {
    pub fn new(max_events: usize) -> Self {
        Self {
            run: rand::random(),
            events: VecDeque::new(),
            max_events,
            text_bytes: 0,
            announces_new_sends: true,
            announced: Default::default(),
            first: 0,
            periods: VecDeque::new(),
        }
    }

    pub fn record(&mut self, News { accepted, delays_ms, events }: News, at: Timestamp) {
        METRICS.count(accepted, &delays_ms, &events);
        let mut period = Period { start: Timestamp(at.0 - at.0 % PERIOD_MS), accepted, ..Period::default() };
        for delay in delays_ms {
            period.delays[DELAY_BOUNDS_MS.partition_point(|&bound| bound < delay)] += 1;
        }
        for event in events {
            match event.kind {
                Happening::Outcome { state, .. } if state.is_unsuccessful() => period.unsuccessful += 1,
                Happening::Outcome { .. } => period.succeeded += 1,
                Happening::Send { .. } if !self.announces_new_sends => continue,
                _ => {}
            }
            self.add(event);
        }
        while self.periods.pop_front_if(|old| old.start.0.abs_diff(at.0) > HOUR_MS as u64).is_some() {}
        match self.periods.back_mut().filter(|last| last.start >= period.start) {
            Some(last) => last.add(&period),
            None => self.periods.push_back(period),
        }
    }

    fn add(&mut self, event: Event) {
        self.text_bytes += event.text_bytes();
        while (self.events.len() == self.max_events || self.text_bytes > self.max_events * EVENT_TEXT_BYTES)
            && let Some(oldest) = self.events.pop_front()
        {
            self.text_bytes -= oldest.text_bytes();
            self.first += 1;
        }
        self.events.push_back(event);
    }

    pub fn announce(&mut self, sends: Vec<(SendId, Box<str>)>, at: Timestamp) {
        for (send, label) in sends {
            let [newer, older] = &mut self.announced;
            if newer.len() == MAX_ANNOUNCED {
                *older = std::mem::take(newer);
            }
            if newer.insert(send) && !older.contains(&send) {
                self.add(Event { at, channel: None, name: None, kind: Happening::Send { send, label } });
            }
        }
    }

    pub fn periods(&self) -> Vec<Period> {
        self.periods.iter().cloned().collect()
    }

    pub fn feed(&self, after: Option<&str>, limit: usize) -> Feed {
        let (end, prefix) = (self.first + self.events.len(), format!("{:x}-", self.run));
        let wanted = after.map_or(Some(end), |cursor| cursor.strip_prefix(&prefix)?.parse().ok());
        let start = wanted.unwrap_or(0).clamp(self.first, end);
        let events: Vec<_> = self.events.range(start - self.first..).take(limit).cloned().collect();
        Feed { next: format!("{prefix}{}", start + events.len()), missed: wanted != Some(start), events }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_that_falls_behind_is_told_so() {
        let mut activity = Activity::new(3);
        let start = activity.feed(None, 9).next;
        let event = |at| Event {
            at: Timestamp(at),
            channel: None,
            name: None,
            kind: Happening::Offline { reason: "".into() },
        };
        activity.record(News { events: (0..5).map(event).collect(), ..News::default() }, Timestamp(0));

        let late = activity.feed(Some(&start), 2);
        assert!(late.missed);
        assert_eq!(late.events.iter().map(|event| event.at.0).collect::<Vec<_>>(), [2, 3]);
        let rest = activity.feed(Some(&late.next), 2);
        assert!(!rest.missed && rest.events.len() == 1);
        assert!(Activity::new(3).feed(Some(&rest.next), 2).missed);
    }
}
