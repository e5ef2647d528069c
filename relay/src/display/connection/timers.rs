//! What a connection does by the clock: the handshake's limit, heartbeats, and asking what has arrived.

use beckon_proto::Transport;
use beckon_proto::link::Downstream;
use beckon_sys::wall_clock;

use super::{AGENT_ALLOWANCE, Connection, STOCK_ALLOWANCE, TOO_LATE};
use crate::display::End;
use crate::display::context::{Millis, ReactorContext, millis};

const HANDSHAKE_LIMIT: Millis = 30_000;
/// The first and longest waits before asking the kernel what a stock player has acknowledged.
const FIRST_CHECK: u16 = 50;
const LONGEST_CHECK: u16 = 1000;
/// Checks fall on multiples of this, so that what they find shares one commit.
const CHECK_GRID: Millis = 25;
/// How long a connection that is to end waits for what was written to it to arrive.
const LEAVE_LIMIT: Millis = 3000;

impl Connection {
    pub(super) fn begin_handshake(&mut self, context: &mut ReactorContext) {
        self.in_handshake = true;
        self.set_beat(context.now + HANDSHAKE_LIMIT, context);
    }

    pub(super) fn finish_handshake(&mut self, context: &mut ReactorContext) {
        self.in_handshake = false;
        // A fleet that connected at once must not beat at once.
        self.set_beat(context.now + rand::random_range(0..millis(context.heartbeat)), context);
    }

    fn set_beat(&mut self, at: Millis, context: &mut ReactorContext) {
        self.beat_at = at;
        context.set_alarm(at, self.slot);
    }

    pub(super) fn check_soon(&mut self, context: &mut ReactorContext) {
        self.check_after(FIRST_CHECK, context);
    }

    fn check_after(&mut self, wait: u16, context: &mut ReactorContext) {
        if self.check.is_none() {
            let at = (context.now + Millis::from(wait)).next_multiple_of(CHECK_GRID);
            self.check = Some((at, wait));
            context.set_alarm(at, self.slot);
        }
    }

    pub fn leave_by(&mut self, at: Millis, context: &mut ReactorContext) {
        self.leave_at = self.leave_at.min(at);
        context.set_alarm(self.leave_at, self.slot);
    }

    fn leave(&mut self, context: &mut ReactorContext) -> Result<(), End> {
        self.report_acknowledged(context)?;
        let has_everything =
            self.subscriptions.unacknowledged() == 0 && self.agent_receipted >= self.agent_written;
        if has_everything || self.leave_at + LEAVE_LIMIT <= context.now {
            return Err("the relay stopped".into());
        }
        context.set_alarm(context.now + CHECK_GRID, self.slot);
        Ok(())
    }

    /// Does whatever is due.
    pub fn tick(&mut self, context: &mut ReactorContext) -> Result<(), End> {
        if self.leave_at <= context.now {
            self.leave(context)?;
        }
        if let Some((_, waited)) = self.check.take_if(|(at, _)| *at <= context.now) {
            let before = self.subscriptions.unacknowledged();
            if !self.report_acknowledged(context)? {
                let is_moving = self.subscriptions.unacknowledged() < before;
                self.check_after(
                    if is_moving { FIRST_CHECK } else { (2 * waited).min(LONGEST_CHECK) },
                    context,
                );
            }
            if self.subscriptions.has_expired(context.now) {
                return Err(TOO_LATE.into());
            }
        }
        if self.beat_at <= context.now { self.beat(context) } else { Ok(()) }
    }

    fn beat(&mut self, context: &mut ReactorContext) -> Result<(), End> {
        if self.in_handshake {
            return Err("it did not finish its handshake in time".into());
        }
        // Old ZeroMQ clients have no way to answer.
        let must_answer = self.transport == Transport::WebSocket || self.agent.is_some();
        let heartbeat = millis(context.heartbeat);
        let silence_limit = if must_answer { self.last_heard + heartbeat * 5 / 2 } else { Millis::MAX };
        if silence_limit <= context.now {
            return Err("it stopped answering heartbeats".into());
        }
        self.set_beat(silence_limit.min(context.now + heartbeat), context);
        if self.agent.is_some() {
            self.allowance = AGENT_ALLOWANCE;
            self.tell(&Downstream::Heartbeat { time: wall_clock() });
        } else {
            self.allowance = STOCK_ALLOWANCE;
            self.put_heartbeat();
            self.check_soon(context);
        }
        self.write(context)
    }
}
