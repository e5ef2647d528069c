//! Whether a display dropped off after an instruction, and whether it is back.

use std::ops::RangeInclusive;
use std::time::Duration;

use beckon_proto::api::MessageStatus;
use beckon_proto::{Channel, Timestamp};
use rusqlite::Result;

use super::displays::Unended;
use crate::delivery::{EndedSession, relay_faults};
use crate::store::reader::Reader;

/// A connection that ends later than this after an instruction is not put down to it.
const AFTERMATH: Duration = Duration::from_mins(10);
/// The relay may hear that a message arrived only as the connection ends, and an agent may act a little early.
const SLACK: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Aftermath {
    pub dropped_off: Option<Timestamp>,
    /// Absent while the display is offline.
    pub came_back: Option<Timestamp>,
}

/// One of a display's connections.
struct Span {
    since: Timestamp,
    /// Absent while it is open.
    until: Option<Timestamp>,
    is_ended_by_relay: bool,
}

impl From<EndedSession> for Span {
    fn from(EndedSession { since, until, reason, .. }: EndedSession) -> Self {
        Self { since, until: Some(until), is_ended_by_relay: relay_faults::includes(&reason) }
    }
}

impl Reader<'_> {
    pub(super) fn aftermath(
        self,
        channel: &Channel,
        status: &MessageStatus,
        act_at: Option<Timestamp>,
    ) -> Result<Aftermath> {
        let mut spans: Vec<_> =
            self.departures(channel, status.accepted)?.into_iter().map(Span::from).collect();
        match self.unended_session(channel)? {
            Some(Unended::Open { since }) => {
                spans.push(Span { since, until: None, is_ended_by_relay: false })
            }
            Some(Unended::Lost(lost)) if lost.until >= status.accepted => spans.push(lost.into()),
            Some(Unended::Lost(_)) | None => {}
        }
        spans.sort_unstable_by_key(|span| span.since);
        Ok(judge(&spans, &window(channel.is_agent(), status, act_at), status.updated))
    }
}

/// The time in which a drop is put down to the instruction.
fn window(is_agent: bool, status: &MessageStatus, act_at: Option<Timestamp>) -> RangeInclusive<Timestamp> {
    // An agent reports on a reboot only afterwards, so its result says nothing of when it began.
    let began = if is_agent { act_at.unwrap_or(status.accepted) } else { status.updated };
    let first = status.accepted.max(began - SLACK);
    let last = if status.is_final { status.updated.max(began) + AFTERMATH } else { Timestamp(i64::MAX) };
    first..=last
}

/// `spans` are those that lasted until the message was accepted or began later, oldest first.
fn judge(spans: &[Span], window: &RangeInclusive<Timestamp>, updated: Timestamp) -> Aftermath {
    let dropped_off = first_drop(spans, window, updated);
    if spans.iter().all(|span| span.until.is_some()) {
        // Whoever ended the last connection, and however early, the display has not been seen since.
        let last_end = spans.iter().filter_map(|span| span.until).max();
        let dropped_off = dropped_off.or(last_end.filter(|end| end <= window.end()));
        return Aftermath { dropped_off, came_back: None };
    }
    let Some(dropped_off) = dropped_off else { return Aftermath::default() };
    match spans.iter().find(|span| span.since >= dropped_off) {
        Some(next) => Aftermath { dropped_off: Some(dropped_off), came_back: Some(next.since) },
        // Another player on the same channel has left, and this one never did.
        None => Aftermath::default(),
    }
}

/// A player that loses power closes nothing, so its return may be the first sign that it was gone.
fn first_drop(spans: &[Span], window: &RangeInclusive<Timestamp>, updated: Timestamp) -> Option<Timestamp> {
    let first = spans.first()?;
    if first.since > updated && window.contains(&first.since) {
        return Some(first.since);
    }
    for (index, span) in spans.iter().enumerate() {
        let next_since = spans.get(index + 1).map(|next| next.since);
        let gone_at = [span.until, next_since].into_iter().flatten().min();
        if !span.is_ended_by_relay && gone_at.is_some_and(|at| window.contains(&at)) {
            return gone_at;
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use beckon_proto::admin::LinkState::{self, Away, Back, Stayed};
    use serde_json::json;

    use super::*;

    fn minute(number: i64) -> Timestamp {
        Timestamp(number * 60_000)
    }

    fn open(since: i64) -> Span {
        Span { since: minute(since), until: None, is_ended_by_relay: false }
    }

    fn closed(since: i64, until: i64) -> Span {
        Span { until: Some(minute(until)), ..open(since) }
    }

    fn cut(since: i64, until: i64) -> Span {
        Span { is_ended_by_relay: true, ..closed(since, until) }
    }

    /// For a message to an agent that was accepted at minute 1.
    fn link(act_at: Option<i64>, finished: Option<i64>, spans: &[Span]) -> LinkState {
        let status = json!({"id": "0".repeat(32), "position": 1, "qos": 8, "state": "done",
            "final": finished.is_some(), "accepted": minute(1), "updated": minute(finished.unwrap_or(1))});
        let status: MessageStatus = serde_json::from_value(status).unwrap();
        let found = judge(spans, &window(true, &status, act_at.map(minute)), status.updated);
        LinkState::of(found.dropped_off, found.came_back)
    }

    #[test]
    fn a_display_is_back_only_while_it_is_online() {
        assert_eq!(link(None, Some(1), &[open(0)]), Stayed);
        assert_eq!(link(None, Some(3), &[closed(0, 2), open(3)]), Back);
        assert_eq!(link(None, Some(3), &[closed(0, 2), closed(3, 4)]), Away);
        assert_eq!(link(None, Some(1), &[closed(0, 12)]), Stayed);
        // It lost power, and its old connection lingers.
        assert_eq!(link(None, Some(1), &[open(3)]), Back);
        assert_eq!(link(None, Some(1), &[closed(0, 30), open(3)]), Back);
    }

    #[test]
    fn a_set_time_moves_the_window() {
        assert_eq!(link(Some(12), None, &[closed(0, 12)]), Away);
        assert_eq!(link(Some(12), Some(14), &[closed(0, 12), open(14)]), Back);
        assert_eq!(link(Some(12), Some(12), &[closed(0, 5), open(6)]), Stayed);
        assert_eq!(link(Some(12), None, &[closed(0, 5)]), Away);
    }

    #[test]
    fn a_restart_of_the_relay_counts_only_against_those_that_stay_away() {
        assert_eq!(link(None, Some(1), &[cut(0, 2), open(3)]), Stayed);
        assert_eq!(link(None, Some(1), &[cut(0, 2)]), Away);
        assert_eq!(link(None, Some(1), &[cut(0, 2), closed(3, 4), open(5)]), Back);
        assert_eq!(link(None, Some(1), &[cut(0, 2), closed(3, 60)]), Stayed);
        assert_eq!(link(Some(12), None, &[cut(0, 5)]), Away);
    }
}
