//! Figures about the outbox, and the counters behind XMR's `stats` request.

use beckon_proto::Qos;
use beckon_proto::api::Stats;

/// The messages that are not final. Those in no other count wait for their display.
#[derive(Clone, Copy, Default)]
pub struct OutboxCounts {
    pub messages: usize,
    /// Bulk messages that wait only for their turn.
    pub paced: usize,
    pub on_their_way: usize,
    /// With an agent that has not reported yet.
    pub running: usize,
    /// How long the paced ones will take.
    pub drain_seconds: f64,
}

#[derive(Default)]
pub(super) struct Counters {
    accepted_by_qos: [u64; 10],
    sent: u64,
    peak_queue: usize,
}

impl Counters {
    pub fn count_accepted(&mut self, qos: Qos, queue: usize) {
        self.accepted_by_qos[usize::from(qos.level() - 1)] += 1;
        self.peak_queue = self.peak_queue.max(queue);
    }

    pub fn count_sent(&mut self) {
        self.sent += 1;
    }

    pub fn take(&mut self, queue: usize) -> Stats {
        let Self { accepted_by_qos, sent, peak_queue } = std::mem::take(self);
        let by_qos = (1..).zip(accepted_by_qos).map(|(level, count)| (format!("qos{level}"), count));
        let totals = [("total".into(), accepted_by_qos.iter().sum()), ("sent".into(), sent)];
        Stats {
            peak_queue_size: peak_queue.max(queue) as u64,
            current_queue_size: queue as u64,
            message_counters: by_qos.chain(totals).collect(),
        }
    }
}
