//! A Xibo CMS posts one envelope for each display, with nothing to say that they belong together.
//! Those that look alike and follow each other closely are taken for one send.

use std::collections::VecDeque;
use std::time::Duration;

use beckon_proto::{Code, Qos, SendId};
use foldhash::{HashMap, HashSet};
use tokio::time::Instant;

const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// A busy CMS may never pause.
const LONGEST_BURST: Duration = Duration::from_mins(5);
const MAX_OPEN: usize = 64;

struct Burst {
    label: Option<Code>,
    qos: Qos,
    send: SendId,
    began: Duration,
    last: Duration,
}

#[derive(Default)]
pub struct Bursts(VecDeque<Burst>);

impl Bursts {
    pub fn join(&mut self, label: &Option<Code>, qos: Qos, now: Duration) -> SendId {
        let is_open = |burst: &Burst| now <= (burst.last + LONGEST_PAUSE).min(burst.began + LONGEST_BURST);
        if let Some(burst) =
            self.0.iter_mut().find(|burst| is_open(burst) && (&burst.label, burst.qos) == (label, qos))
        {
            burst.last = now;
            return burst.send;
        }
        self.0.retain(is_open);
        self.0.truncate(MAX_OPEN - 1);
        let send = SendId(rand::random());
        self.0.push_front(Burst { label: label.clone(), qos, send, began: now, last: now });
        send
    }
}

/// What a cluster's control shard has lately said or been told, so that it is not asked for each envelope.
#[derive(Default)]
pub struct RecentSends {
    /// By label and level of qos: the burst's send, and when the control shard named it.
    pub bursts: HashMap<(Option<Code>, u8), (SendId, Instant)>,
    pub announced: HashSet<SendId>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_ends_at_a_pause_and_holds_one_kind_of_envelope() {
        let mut bursts = Bursts::default();
        let mut join =
            |qos: i64, second| bursts.join(&None, qos.try_into().unwrap(), Duration::from_secs(second));
        let first = join(8, 0);
        assert_ne!(join(5, 1), first);
        assert_eq!([join(8, 2), join(8, 4)], [first; 2]);
        let second = join(8, 7);
        assert_ne!(second, first);
        assert_eq!((8..400).find(|&time| join(8, time) != second), Some(308));
    }
}
