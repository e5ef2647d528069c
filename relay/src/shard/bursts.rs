//! A Xibo CMS posts one envelope for each display, with nothing to say that they belong together.
//! Those that look alike and follow each other closely are taken for one send.

use std::collections::VecDeque;
use std::time::Duration;

use beckon_proto::{Code, Envelope, SendId, Transport};
use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// A busy CMS may never pause.
const LONGEST_BURST: Duration = Duration::from_mins(5);
const MAX_OPEN: usize = 64;

/// What the envelopes of one burst have in common.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct BurstKind {
    label: Option<Code>,
    level: u8,
    /// Xibo seals an action for ZeroMQ players and not for WebSocket players, so only some of it has a label.
    may_be_from_xibo: bool,
}

impl BurstKind {
    pub fn of(envelope: &Envelope) -> Self {
        let may_be_from_xibo = envelope.label.is_none() || envelope.transport == Transport::WebSocket;
        Self { may_be_from_xibo, ..Self::of_slot(envelope) }
    }

    pub fn of_slot(envelope: &Envelope) -> Self {
        Self { label: envelope.label.clone(), level: envelope.qos.level(), may_be_from_xibo: false }
    }

    fn admits(&self, other: &Self) -> bool {
        let is_either_sealed = self.label.is_none() || other.label.is_none();
        let may_be_one_action = is_either_sealed && self.may_be_from_xibo && other.may_be_from_xibo;
        self.level == other.level && (self.label == other.label || may_be_one_action)
    }
}

struct Burst {
    kind: BurstKind,
    send: SendId,
    began: Duration,
    last: Duration,
}

/// Newest first.
#[derive(Default)]
pub struct Bursts(VecDeque<Burst>);

impl Bursts {
    pub fn join(&mut self, kind: &BurstKind, now: Duration) -> SendId {
        let is_open = |burst: &Burst| now <= (burst.last + LONGEST_PAUSE).min(burst.began + LONGEST_BURST);
        if let Some(burst) = self.0.iter_mut().find(|burst| is_open(burst) && burst.kind.admits(kind)) {
            if burst.kind.label.is_none() {
                burst.kind.label.clone_from(&kind.label);
            }
            burst.last = now;
            return burst.send;
        }
        self.0.retain(is_open);
        self.0.truncate(MAX_OPEN - 1);
        let send = SendId(rand::random());
        self.0.push_front(Burst { kind: kind.clone(), send, began: now, last: now });
        send
    }
}

/// What a cluster's control shard has lately said or been told, so that it is not asked for each envelope.
#[derive(Default)]
pub struct RecentSends {
    /// The burst's send, and when the control shard named it.
    pub bursts: HashMap<BurstKind, (SendId, Instant)>,
    pub announced: HashSet<SendId>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_ends_at_a_pause_and_holds_one_kind_of_envelope() {
        let mut bursts = Bursts::default();
        let mut join = |level, second| {
            bursts
                .join(&BurstKind { label: None, level, may_be_from_xibo: true }, Duration::from_secs(second))
        };
        let first = join(8, 0);
        assert_ne!(join(5, 1), first);
        assert_eq!([join(8, 2), join(8, 4)], [first; 2]);
        let second = join(8, 7);
        assert_ne!(second, first);
        assert_eq!((8..400).find(|&time| join(8, time) != second), Some(308));
    }

    #[test]
    fn sealed_envelopes_go_with_one_unsealed_action() {
        let mut bursts = Bursts::default();
        let mut join = |label: &str, may_be_from_xibo| {
            bursts.join(&BurstKind { label: label.parse().ok(), level: 8, may_be_from_xibo }, Duration::ZERO)
        };
        let sealed = join("", true);
        assert_ne!(join("unset alarm", false), sealed);
        assert_eq!([join("command reboot", true), join("", true)], [sealed; 2]);
        assert_ne!(join("command wipe", true), sealed);
    }
}
