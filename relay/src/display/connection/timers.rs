//! What a connection does by the clock: the handshake's limit, heartbeats, and asking what has arrived.

use std::time::Duration;

use beckon_proto::Transport;
use beckon_proto::link::Downstream;
use beckon_sys::{Backoff, wall_clock};

use super::{AGENT_ALLOWANCE, AckCheck, Connection, STOCK_ALLOWANCE, TOO_LATE};
use crate::delivery::relay_faults;
use crate::display::End;
use crate::display::context::{Millis, ReactorContext, millis};

const HANDSHAKE_LIMIT: Millis = 30_000;
/// The waits before asking the kernel what a stock player has acknowledged.
const CHECK_BACKOFF: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(1));
/// Checks fall on multiples of this, so that what they find shares one commit.
const CHECK_GRID: Millis = 25;
/// How long a connection that is to end waits for what was written to it to arrive.
const LEAVE_LIMIT: Millis = 3000;

impl Connection {
    pub(super) fn begin_handshake(&mut self, context: &mut ReactorContext) {
        self.in_handshake = true;
        self.schedule_heartbeat(context.now + HANDSHAKE_LIMIT, context);
    }

    pub(super) fn finish_handshake(&mut self, context: &mut ReactorContext) {
        self.in_handshake = false;
        // A fleet that connected at once must not get its heartbeats at once.
        let jitter = rand::random_range(0..millis(context.heartbeat));
        self.schedule_heartbeat(context.now + jitter, context);
    }

    fn schedule_heartbeat(&mut self, at: Millis, context: &mut ReactorContext) {
        self.heartbeat_at = at;
        context.set_alarm(at, self.slot);
    }

    pub(super) fn check_acks_soon(&mut self, context: &mut ReactorContext) {
        self.schedule_ack_check(CHECK_BACKOFF, context);
    }

    /// A check that is already scheduled stands.
    fn schedule_ack_check(&mut self, mut backoff: Backoff, context: &mut ReactorContext) {
        if self.ack_check.is_none() {
            let at = (context.now + millis(backoff.next_pause())).next_multiple_of(CHECK_GRID);
            self.ack_check = Some(Box::new(AckCheck { at, backoff }));
            context.set_alarm(at, self.slot);
        }
    }

    fn check_acks(&mut self, mut backoff: Backoff, context: &mut ReactorContext) -> Result<(), End> {
        let before = self.subscriptions.unacknowledged();
        let all_arrived = self.report_acknowledged(context)?;
        if !all_arrived {
            if self.subscriptions.unacknowledged() < before {
                backoff.reset();
            }
            self.schedule_ack_check(backoff, context);
        }
        if self.subscriptions.has_expired(context.now) {
            return Err(TOO_LATE.into());
        }
        Ok(())
    }

    /// The relay is stopping: from `at` on, this connection is given no more messages.
    pub fn leave_by(&mut self, at: Millis, context: &mut ReactorContext) {
        self.leave_at = self.leave_at.min(at);
        context.set_alarm(self.leave_at, self.slot);
    }

    fn leave(&mut self, context: &mut ReactorContext) -> Result<(), End> {
        self.report_acknowledged(context)?;
        let has_everything =
            self.subscriptions.unacknowledged() == 0 && self.agent_acknowledged >= self.agent_written;
        if has_everything || self.leave_at + LEAVE_LIMIT <= context.now {
            return Err(relay_faults::STOPPED.into());
        }
        context.set_alarm(context.now + CHECK_GRID, self.slot);
        Ok(())
    }

    /// Does whatever is due.
    pub fn tick(&mut self, context: &mut ReactorContext) -> Result<(), End> {
        if self.leave_at <= context.now {
            self.leave(context)?;
        }
        if let Some(check) = self.ack_check.take_if(|check| check.at <= context.now) {
            self.check_acks(check.backoff, context)?;
        }
        if self.heartbeat_at <= context.now {
            self.send_heartbeat(context)?;
        }
        Ok(())
    }

    fn send_heartbeat(&mut self, context: &mut ReactorContext) -> Result<(), End> {
        if self.in_handshake {
            return Err("it did not finish its handshake in time".into());
        }
        // Old ZeroMQ clients have no way to answer.
        let must_answer = self.transport == Transport::WebSocket || self.agent.is_some();
        let heartbeat = millis(context.heartbeat);
        let silence_limit = if must_answer { self.last_read_at + heartbeat * 5 / 2 } else { Millis::MAX };
        if silence_limit <= context.now {
            return Err("it stopped answering heartbeats".into());
        }
        self.schedule_heartbeat(silence_limit.min(context.now + heartbeat), context);
        if self.agent.is_some() {
            self.read_allowance = AGENT_ALLOWANCE;
            self.put_link_frame(&Downstream::Heartbeat { time: wall_clock() });
        } else {
            self.read_allowance = STOCK_ALLOWANCE;
            self.put_heartbeat();
            self.check_acks_soon(context);
        }
        self.write(context)
    }
}
