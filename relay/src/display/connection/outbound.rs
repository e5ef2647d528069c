//! What is written to a display: commands wait in a queue, and become frames when the socket has room.

use std::collections::VecDeque;

use beckon_proto::link::{Downstream, MAX_UPSTREAM_BYTES};
use beckon_proto::to_json;
use beckon_sys::wall_clock;

use super::{Connection, QueuedCommand, TOO_LATE, describe};
use crate::delivery::{SessionId, WINDOW};
use crate::display::End;
use crate::display::context::{Millis, ReactorContext, millis};
use crate::shard::ConnectionCommand;

/// Commands stay in their queue, where bodies are shared, while this much is unwritten.
const MAX_UNWRITTEN_BYTES: usize = 64 * 1024;
const USUAL_COMMAND_BYTES: usize = 512;
/// Even a message at the end of its timeout gets this long to cross the link.
const MIN_TRANSIT: Millis = 5000;

impl Connection {
    /// Returns whether it is the first in the queue.
    pub fn queue(&mut self, session: SessionId, command: ConnectionCommand, now: Millis) -> bool {
        // Repeats for an agent that does not read would pile up.
        if let ConnectionCommand::Deliver { seq, .. } = command
            && self.is_agents(session)
            && self.last_queued_seq(session).is_some_and(|last| seq <= last)
        {
            return false;
        }
        self.commands.push_back(QueuedCommand { session, command, queued_at: now });
        self.commands.len() == 1
    }

    fn last_queued_seq(&self, session: SessionId) -> Option<u64> {
        for queued in self.commands.iter().rev() {
            if queued.session == session
                && let ConnectionCommand::Deliver { seq, .. } = queued.command
            {
                return Some(seq);
            }
        }
        None
    }

    /// Everything that is waiting goes in one write.
    pub fn write(&mut self, context: &mut ReactorContext) -> Result<(), End> {
        loop {
            let unacknowledged = self.subscriptions.unacknowledged();
            self.stream.out.reserve(USUAL_COMMAND_BYTES * self.commands.len());
            while self.stream.out.len() < MAX_UNWRITTEN_BYTES
                && let Some(queued) = self.commands.pop_front()
            {
                self.execute(queued, context)?;
            }
            let wrote_to_player = self.subscriptions.unacknowledged() > unacknowledged;
            if wrote_to_player {
                let offset = self.stream.end();
                self.framing.put_probe(&mut self.stream.out, offset);
                self.check_acks_soon(context);
            }
            let is_flushed = self.stream.flush().map_err(describe)?;
            // A busy player's window must not wait for the timer.
            if wrote_to_player && self.subscriptions.unacknowledged() >= WINDOW as usize / 4 {
                self.report_acknowledged(context)?;
            }
            if self.commands.is_empty() {
                // An idle connection holds no buffer.
                self.commands = VecDeque::new();
                return Ok(());
            }
            if !is_flushed {
                return Ok(());
            }
        }
    }

    fn execute(&mut self, queued: QueuedCommand, context: &mut ReactorContext) -> Result<(), End> {
        let QueuedCommand { session, command, queued_at } = queued;
        match command {
            // The reactor does this one, ahead of the queue.
            ConnectionCommand::Close(_) => {}
            ConnectionCommand::Admitted => {
                // Xibo's WebSocket client counts itself inactive until its first frame.
                self.put_heartbeat();
                self.finish_handshake(context);
            }
            ConnectionCommand::Tell(frame) => {
                if matches!(*frame, Downstream::FileStored { .. }) {
                    self.read_allowance = self.read_allowance.saturating_add(MAX_UPSTREAM_BYTES);
                }
                self.put_link_frame(&frame);
            }
            // The report of its end says how far it got, and the core takes back the rest.
            ConnectionCommand::Deliver { .. } if self.leave_at <= context.now => {}
            ConnectionCommand::Deliver { seq, id, body, .. } if self.is_agents(session) => {
                self.agent_written = self.agent_written.max(seq);
                self.read_allowance = self.read_allowance.saturating_add(MAX_UPSTREAM_BYTES);
                self.put_link_frame(&Downstream::Deliver { seq, id, time: wall_clock(), body });
            }
            ConnectionCommand::Deliver { seq, body, time_left, .. } => {
                let Some(channel) = self.subscriptions.channel_of(session) else { return Ok(()) };
                let expires = queued_at + millis(time_left).max(MIN_TRANSIT);
                if expires <= context.now {
                    return Err(TOO_LATE.into());
                }
                let start = self.stream.end();
                self.framing.put_message(&mut self.stream.out, channel, &body);
                self.subscriptions.note_written(session, seq, start..self.stream.end(), expires);
            }
        }
        Ok(())
    }

    /// Only an agent gets it.
    pub(super) fn put_link_frame(&mut self, frame: &Downstream) {
        if let Some(link) = &self.agent {
            self.framing.put_link(&mut self.stream.out, &link.channel, &to_json(frame));
        }
    }

    pub(super) fn put_heartbeat(&mut self) {
        let offset = self.stream.end();
        self.framing.put_heartbeat(&mut self.stream.out, offset);
    }
}
