//! Messages that their sender has rejected. They go straight to the history, and never into the outbox.

use std::sync::Arc;

use beckon_proto::api::Rejection;
use beckon_proto::text::clip;
use beckon_proto::{Body, Now, Outcome, State, Transport, Ttl};

use super::Core;
use crate::delivery::{Accepted, Detail, Progress, Ticket};

impl Core {
    pub(super) fn record_rejections(&mut self, ticket: Ticket, rejections: Vec<Rejection>, now: Now) {
        for Rejection { id, channel, send, label, qos, reason } in rejections {
            if self.outbox.find(id).is_some() || !self.gathering.rejected.insert(id) {
                continue;
            }
            let reason = clip(reason, Outcome::MAX_REASON_BYTES);
            self.gathering.records.accepted.push(Accepted {
                position: self.outbox.next_position(),
                id,
                channel,
                transport: Transport::ZeroMq,
                qos,
                harmless: false,
                accepted: now.wall,
                expires: now.wall + Ttl::DEFAULT.duration(),
                body: Arc::new(Body { key: String::new(), message: String::new() }),
                send: Some(send),
                label: Some(label),
                progress: Progress::ended(State::Rejected, Detail::Reason(reason.into())),
            });
        }
        self.gathering.answers.push((ticket, Ok(Vec::new())));
    }
}
