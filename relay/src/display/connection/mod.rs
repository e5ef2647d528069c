//! One display's connection, from its first byte to the report of why it ended.

mod inbound;
mod timers;

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;

use beckon_proto::link::{Downstream, MAX_UPSTREAM_BYTES};
use beckon_proto::{Channel, Transport, to_json};
use beckon_sys::wall_clock;
use mio::net::TcpStream;
use rustls::ServerConnection;

use super::agent::AgentLink;
use super::context::{Millis, ReactorContext, millis};
use super::framing::Framing;
use super::stream::TrackedStream;
use super::subscriptions::Subscriptions;
use super::websocket::WebSocket;
use super::zeromq::ZeroMq;
use super::{End, proxy};
use crate::delivery::{SessionEvent, SessionId, WINDOW};
use crate::shard::ConnectionCommand;

/// Bytes that may come in between two heartbeats. An agent earns more with each message it gets.
const STOCK_ALLOWANCE: usize = 64 * 1024;
const AGENT_ALLOWANCE: usize = 1024 * 1024 + WINDOW as usize * MAX_UPSTREAM_BYTES;
/// Orders stay in their queue, where bodies are shared, while this much is unwritten.
const MAX_UNWRITTEN_BYTES: usize = 64 * 1024;
const USUAL_ORDER_BYTES: usize = 512;
/// Even a message at the end of its timeout gets this long to cross the link.
const MIN_TRANSIT: Millis = 5000;
/// Not every player checks the timeout, so a late message must never arrive.
const TOO_LATE: &str = "a message timed out before the display's TCP took it";

pub struct Connection {
    slot: usize,
    wire: TrackedStream,
    address: SocketAddr,
    transport: Transport,
    framing: Box<dyn Framing>,
    /// Each with the time at which it came.
    orders: VecDeque<(SessionId, ConnectionCommand, Millis)>,
    subscriptions: Subscriptions,
    agent: Option<Box<AgentLink>>,
    /// The last sequence number put in the stream for the agent.
    agent_written: u64,
    agent_receipted: u64,
    /// Until it is whole, if one must come.
    proxy_header: Option<Box<proxy::Header>>,
    /// From this time on it is given no more messages, and ends once it has the rest.
    leave_at: Millis,
    in_handshake: bool,
    allowance: usize,
    /// The next heartbeat, or during the handshake its deadline.
    beat_at: Millis,
    last_heard: Millis,
    /// The next check of acknowledgements, and the wait that led up to it.
    check: Option<(Millis, u16)>,
}

impl Connection {
    pub fn new(
        stream: TcpStream,
        address: SocketAddr,
        transport: Transport,
        slot: usize,
        context: &mut ReactorContext,
    ) -> Result<Self, rustls::Error> {
        tracing::debug!(%address, %transport, "connection opened");
        let tls = (transport == Transport::WebSocket).then(|| context.tls.current()).flatten();
        let (trusts_tcp, mut wire) =
            (tls.is_none(), TrackedStream::new(stream, tls.map(ServerConnection::new).transpose()?));
        let framing: Box<dyn Framing> = match transport {
            Transport::ZeroMq => Box::new(ZeroMq::start(&mut wire.out)),
            Transport::WebSocket => Box::new(WebSocket::Upgrading { received: Vec::new(), trusts_tcp }),
        };
        let mut connection = Self {
            slot,
            wire,
            address,
            transport,
            framing,
            orders: VecDeque::new(),
            subscriptions: Subscriptions::default(),
            agent: None,
            agent_written: 0,
            agent_receipted: 0,
            proxy_header: context.expects_proxy_header(transport, address).then(Box::default),
            leave_at: Millis::MAX,
            in_handshake: true,
            allowance: STOCK_ALLOWANCE,
            beat_at: context.now,
            last_heard: context.now,
            check: None,
        };
        connection.begin_handshake(context);
        Ok(connection)
    }

    pub fn carries(&self, session: SessionId) -> bool {
        self.is_agents(session) || self.subscriptions.channel_of(session).is_some()
    }

    fn is_agents(&self, session: SessionId) -> bool {
        self.agent.as_ref().is_some_and(|link| link.session == session)
    }

    /// Returns whether it is the first in the queue.
    pub fn queue(&mut self, session: SessionId, order: ConnectionCommand, now: Millis) -> bool {
        if self.repeats_a_queued_delivery(session, &order) {
            return false;
        }
        self.orders.push_back((session, order, now));
        self.orders.len() == 1
    }

    /// Repeats for an agent that does not read would pile up.
    fn repeats_a_queued_delivery(&self, session: SessionId, order: &ConnectionCommand) -> bool {
        let seq_of = |order: &ConnectionCommand| {
            if let ConnectionCommand::Deliver { seq, .. } = order { Some(*seq) } else { None }
        };
        let Some(seq) = seq_of(order).filter(|_| self.is_agents(session)) else { return false };
        let mut queued = self.orders.iter().rev().filter(|(other, ..)| *other == session);
        queued.find_map(|(_, order, _)| seq_of(order)).is_some_and(|last| seq <= last)
    }

    fn tell(&mut self, frame: &Downstream) {
        if let Some(link) = &self.agent {
            self.framing.put_link(&mut self.wire.out, &link.channel, &to_json(frame));
        }
    }

    /// Everything that is waiting goes in one write.
    pub fn write(&mut self, context: &mut ReactorContext) -> Result<(), End> {
        loop {
            let unacknowledged = self.subscriptions.unacknowledged();
            self.wire.out.reserve(USUAL_ORDER_BYTES * self.orders.len());
            while self.wire.out.len() < MAX_UNWRITTEN_BYTES
                && let Some((session, order, queued)) = self.orders.pop_front()
            {
                self.obey(session, order, queued, context)?;
            }
            let wrote_to_player = self.subscriptions.unacknowledged() > unacknowledged;
            if wrote_to_player {
                let offset = self.wire.end();
                self.framing.put_probe(&mut self.wire.out, offset);
                self.check_soon(context);
            }
            let is_flushed = self.wire.flush().map_err(describe)?;
            // A busy player's window must not wait for the timer.
            if wrote_to_player && self.subscriptions.unacknowledged() >= WINDOW as usize / 4 {
                self.report_acknowledged(context)?;
            }
            if self.orders.is_empty() {
                self.orders = VecDeque::new();
            }
            if self.orders.is_empty() || !is_flushed {
                return Ok(());
            }
        }
    }

    fn obey(
        &mut self,
        session: SessionId,
        order: ConnectionCommand,
        queued: Millis,
        context: &mut ReactorContext,
    ) -> Result<(), End> {
        match order {
            // The switchboard does this one, ahead of the queue.
            ConnectionCommand::Close(_) => {}
            ConnectionCommand::Admitted => {
                // Xibo's WebSocket client counts itself inactive until its first frame.
                self.put_heartbeat();
                self.finish_handshake(context);
            }
            ConnectionCommand::Tell(frame) => self.tell(&frame),
            // The report of its end says how far it got, and the core takes back the rest.
            ConnectionCommand::Deliver { .. } if self.leave_at <= context.now => {}
            ConnectionCommand::Deliver { seq, id, body, .. } if self.is_agents(session) => {
                self.agent_written = self.agent_written.max(seq);
                self.allowance = self.allowance.saturating_add(MAX_UPSTREAM_BYTES);
                self.tell(&Downstream::Deliver { seq, id, time: wall_clock(), body });
            }
            ConnectionCommand::Deliver { seq, body, time_left, .. } => {
                let Some(channel) = self.subscriptions.channel_of(session) else { return Ok(()) };
                let expires = queued + millis(time_left).max(MIN_TRANSIT);
                if expires <= context.now {
                    return Err(TOO_LATE.into());
                }
                let start = self.wire.end();
                self.framing.put_message(&mut self.wire.out, channel, &body);
                self.subscriptions.note_written(session, seq, start..self.wire.end(), expires);
            }
        }
        Ok(())
    }

    fn put_heartbeat(&mut self) {
        let offset = self.wire.end();
        self.framing.put_heartbeat(&mut self.wire.out, offset);
    }

    /// Tells the core what has arrived, and returns whether everything has.
    fn report_acknowledged(&mut self, context: &mut ReactorContext) -> Result<bool, End> {
        let taken_by_tcp = self.wire.acknowledged().map_err(describe)?;
        let before = self.subscriptions.unacknowledged();
        self.subscriptions.acknowledge(self.framing.confirmed().unwrap_or(taken_by_tcp));
        let all_arrived = taken_by_tcp == self.wire.end() && self.subscriptions.unacknowledged() == 0;
        if self.subscriptions.unacknowledged() < before || all_arrived {
            self.subscriptions
                .counts()
                .for_each(|(session, count)| context.report(session, SessionEvent::Acknowledged { count }));
        }
        Ok(all_arrived)
    }

    fn unsubscribe(
        &mut self,
        session: SessionId,
        sent_bytes: u64,
        reason: &str,
        context: &mut ReactorContext,
    ) {
        if let Some((channel, written)) = self.subscriptions.remove(session, sent_bytes) {
            self.report_end(session, &channel, written, reason, context);
        }
    }

    fn report_end(
        &self,
        session: SessionId,
        channel: &Channel,
        written: u64,
        reason: &str,
        context: &mut ReactorContext,
    ) {
        tracing::debug!(address = %self.address, channel = %channel.short(), session = session.0, "unsubscribed");
        context.report(session, SessionEvent::Disconnected { written, reason: reason.into() });
    }

    pub fn end(mut self, reason: &str, context: &mut ReactorContext) {
        tracing::debug!(address = %self.address, reason, "connection ended");
        if let Some((_, ConnectionCommand::Tell(last_word), _)) = self.orders.pop_back() {
            self.tell(&last_word);
        }
        if self.subscriptions.unacknowledged() > 0 {
            drop(self.report_acknowledged(context));
        }
        if self.subscriptions.unacknowledged() > 0 {
            drop(self.wire.abandon());
        } else {
            // A last word, such as a refusal, goes if it can.
            drop(self.wire.flush());
        }
        while let Some(session) = self.subscriptions.last_session() {
            self.unsubscribe(session, self.wire.handed_to_kernel(), reason, context);
        }
        if let Some(link) = self.agent.as_ref().filter(|link| link.is_proved()) {
            self.report_end(link.session, &link.channel, self.agent_written, reason, context);
        }
    }
}

fn describe(error: io::Error) -> End {
    match error.kind() {
        io::ErrorKind::ConnectionReset | io::ErrorKind::BrokenPipe => "the connection was reset".into(),
        io::ErrorKind::TimedOut => "the link went silent".into(),
        _ => error.to_string().into(),
    }
}
