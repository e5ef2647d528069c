//! The recent past, in memory only: events for watchers, and figures for plots.

use std::collections::VecDeque;

use beckon_proto::admin::{Bucket, DELAY_BOUNDS_MS, EventKind, Feed, FeedEvent};
use beckon_proto::{SendId, State, Timestamp};
use foldhash::HashSet;

use crate::store::{CommitEffects, FinishedMessage, PresenceEvent};

const BUCKET_MS: i64 = 10_000;
const HOUR_MS: u64 = 3_600_000;
/// What an event's texts may take, on average.
const EVENT_TEXT_BYTES: usize = 128;
/// A send is announced again if it goes on after this many others have begun.
const MAX_ANNOUNCED: usize = 32_768;

/// Events are numbered without gaps, and the oldest make way for new ones.
pub struct Activity {
    /// Tells this feed's cursors from those of one before a restart.
    run: u32,
    events: VecDeque<FeedEvent>,
    /// The number of the first of `events`.
    first: usize,
    max_events: usize,
    text_bytes: usize,
    /// The newer and the older half of the sends that were announced.
    announced: [HashSet<SendId>; 2],
    buckets: VecDeque<Bucket>,
    pub counted_since: Timestamp,
}

impl Activity {
    pub fn new(max_events: usize, now: Timestamp) -> Self {
        Self {
            run: rand::random(),
            events: VecDeque::new(),
            first: 0,
            max_events,
            text_bytes: 0,
            announced: Default::default(),
            buckets: VecDeque::new(),
            counted_since: now,
        }
    }

    pub fn record(&mut self, effects: CommitEffects, at: Timestamp) {
        self.count(&effects, at);
        for send in effects.new_sends {
            self.add_send(send.id, send.label, send.at);
        }
        for FinishedMessage { id, channel, state, reason } in effects.finished {
            let kind = EventKind::Outcome { id, state, reason };
            self.add(FeedEvent { at, channel: Some(channel), name: None, kind });
        }
        for (channel, at, event) in effects.presence {
            let kind = match event {
                PresenceEvent::CameOnline(address) => EventKind::Online { address },
                PresenceEvent::WentOffline(reason) => EventKind::Offline { reason },
            };
            self.add(FeedEvent { at, channel: Some(channel), name: None, kind });
        }
    }

    fn count(&mut self, effects: &CommitEffects, at: Timestamp) {
        if effects.accepted == 0 && effects.delays_ms.is_empty() && effects.finished.is_empty() {
            return;
        }
        let start = Timestamp(at.0 - at.0 % BUCKET_MS);
        let mut bucket = Bucket { start, accepted: effects.accepted, ..Bucket::default() };
        for &delay in &effects.delays_ms {
            bucket.delays[DELAY_BOUNDS_MS.partition_point(|&bound| bound < delay)] += 1;
        }
        for message in &effects.finished {
            if message.state.is_unsuccessful() {
                bucket.unsuccessful += 1;
            } else if message.state != State::Replaced {
                bucket.succeeded += 1;
            }
        }
        while self.buckets.pop_front_if(|old| old.start.0.abs_diff(at.0) > HOUR_MS).is_some() {}
        match self.buckets.back_mut() {
            Some(last) if last.start >= start => last.add(&bucket),
            _ => self.buckets.push_back(bucket),
        }
    }

    fn add(&mut self, event: FeedEvent) {
        self.text_bytes += text_bytes(&event);
        while (self.events.len() == self.max_events || self.text_bytes > self.max_events * EVENT_TEXT_BYTES)
            && let Some(oldest) = self.events.pop_front()
        {
            self.text_bytes -= text_bytes(&oldest);
            self.first += 1;
        }
        self.events.push_back(event);
    }

    fn add_send(&mut self, send: SendId, label: Box<str>, at: Timestamp) {
        self.add(FeedEvent { at, channel: None, name: None, kind: EventKind::Send { send, label } });
    }

    /// Adds an event for a send that has had none.
    pub fn announce(&mut self, send: SendId, label: Box<str>, at: Timestamp) {
        let [newer, older] = &mut self.announced;
        if newer.len() == MAX_ANNOUNCED {
            *older = std::mem::take(newer);
        }
        if newer.insert(send) && !older.contains(&send) {
            self.add_send(send, label, at);
        }
    }

    pub fn buckets(&self) -> Vec<Bucket> {
        self.buckets.iter().cloned().collect()
    }

    /// With no cursor, it only finds where the feed ends.
    pub fn feed(&self, after: Option<&str>, limit: usize) -> Feed {
        let end = self.first + self.events.len();
        let prefix = format!("{:x}-", self.run);
        let wanted = match after {
            Some(cursor) => cursor.strip_prefix(&prefix).and_then(|number| number.parse().ok()),
            None => Some(end),
        };
        let start = wanted.unwrap_or(0).clamp(self.first, end);
        let events: Vec<_> = self.events.range(start - self.first..).take(limit).cloned().collect();
        Feed { next: format!("{prefix}{}", start + events.len()), missed: wanted != Some(start), events }
    }
}

fn text_bytes(event: &FeedEvent) -> usize {
    let text = match &event.kind {
        EventKind::Offline { reason: text } | EventKind::Send { label: text, .. } => text,
        EventKind::Outcome { reason, .. } => reason.as_deref().unwrap_or_default(),
        EventKind::Online { .. } => "",
    };
    text.len() + event.channel.as_ref().map_or(0, |channel| channel.as_str().len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_that_falls_behind_is_told_so() {
        let mut activity = Activity::new(3, Timestamp(0));
        let start = activity.feed(None, 9).next;
        for at in 0..5 {
            activity.add_send(SendId([0; 8]), "".into(), Timestamp(at));
        }

        let late = activity.feed(Some(&start), 2);
        assert!(late.missed);
        assert_eq!(late.events.iter().map(|event| event.at.0).collect::<Vec<_>>(), [2, 3]);
        let rest = activity.feed(Some(&late.next), 2);
        assert!(!rest.missed && rest.events.len() == 1);
        assert!(Activity::new(3, Timestamp(0)).feed(Some(&rest.next), 2).missed);
    }
}
