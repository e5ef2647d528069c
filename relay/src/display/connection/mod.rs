//! One display's connection, from its first byte to the report of why it ended.
//!
//! `inbound` reads, `outbound` writes, and `timers` does what falls due.

mod inbound;
mod outbound;
mod timers;

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;

use beckon_proto::link::MAX_UPSTREAM_BYTES;
use beckon_proto::{Channel, Transport};
use beckon_sys::Backoff;
use mio::net::TcpStream;
use rustls::ServerConnection;

use super::agent::AgentLink;
use super::context::{Millis, ReactorContext};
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
/// Not every player checks the timeout, so a late message must never arrive.
const TOO_LATE: &str = "a message timed out before the display's TCP took it";

/// Each session that it reports as connected is reported as disconnected exactly once, with the last
/// delivery that may have left this machine. The core relies on that number to tell what is safe to send again.
///
/// The reactor calls [`Self::on_ready`] when the socket is ready, [`Self::queue`] and then [`Self::write`] for
/// commands, and [`Self::tick`] at each alarm. After an error from any of them, it must call [`Self::end`].
pub struct Connection {
    /// Its place in the reactor's table.
    slot: usize,
    stream: TrackedStream,
    address: SocketAddr,
    transport: Transport,
    framing: Box<dyn Framing>,
    commands: VecDeque<QueuedCommand>,
    subscriptions: Subscriptions,
    agent: Option<Box<AgentLink>>,
    /// The last sequence number put in the stream for the agent.
    agent_written: u64,
    /// The sequence number in the agent's last receipt.
    agent_acknowledged: u64,
    /// Until it is whole, if one must come.
    proxy_header: Option<Box<proxy::Header>>,
    /// From this time on it is given no more messages, and ends once it has the rest.
    leave_at: Millis,
    in_handshake: bool,
    /// How many more bytes it may send before the next heartbeat.
    read_allowance: usize,
    /// The next heartbeat, or during the handshake its deadline.
    heartbeat_at: Millis,
    last_read_at: Millis,
    /// Boxed, since an idle connection has none.
    ack_check: Option<Box<AckCheck>>,
}

struct QueuedCommand {
    session: SessionId,
    command: ConnectionCommand,
    queued_at: Millis,
}

/// When next to ask how much a stock player has acknowledged, and the pauses after that.
struct AckCheck {
    at: Millis,
    backoff: Backoff,
}

impl Connection {
    pub fn new(
        socket: TcpStream,
        address: SocketAddr,
        transport: Transport,
        slot: usize,
        context: &mut ReactorContext,
    ) -> Result<Self, rustls::Error> {
        tracing::debug!(%address, %transport, "connection opened");
        let tls_config = match transport {
            Transport::ZeroMq => None,
            Transport::WebSocket => context.tls.current(),
        };
        let tls = tls_config.map(ServerConnection::new).transpose()?;
        let trusts_tcp = tls.is_none();
        let mut stream = TrackedStream::new(socket, tls);
        let framing: Box<dyn Framing> = match transport {
            Transport::ZeroMq => Box::new(ZeroMq::start(&mut stream.out)),
            Transport::WebSocket => Box::new(WebSocket::Upgrading { received: Vec::new(), trusts_tcp }),
        };
        let mut connection = Self {
            slot,
            stream,
            address,
            transport,
            framing,
            commands: VecDeque::new(),
            subscriptions: Subscriptions::default(),
            agent: None,
            agent_written: 0,
            agent_acknowledged: 0,
            proxy_header: context.expects_proxy_header(transport, address).then(Box::default),
            leave_at: Millis::MAX,
            in_handshake: true,
            read_allowance: STOCK_ALLOWANCE,
            heartbeat_at: context.now,
            last_read_at: context.now,
            ack_check: None,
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

    /// Tells the core what has arrived, and returns whether everything has.
    fn report_acknowledged(&mut self, context: &mut ReactorContext) -> Result<bool, End> {
        let taken_by_tcp = self.stream.acknowledged().map_err(describe)?;
        let before = self.subscriptions.unacknowledged();
        self.subscriptions.acknowledge(self.framing.confirmed().unwrap_or(taken_by_tcp));
        let all_arrived = taken_by_tcp == self.stream.end() && self.subscriptions.unacknowledged() == 0;
        if self.subscriptions.unacknowledged() < before || all_arrived {
            for (session, count) in self.subscriptions.counts() {
                context.report(session, SessionEvent::Acknowledged { count });
            }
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
        if let Some(last) = self.commands.pop_back()
            && let ConnectionCommand::Tell(frame) = last.command
        {
            self.put_link_frame(&frame);
        }
        if self.subscriptions.unacknowledged() > 0 {
            drop(self.report_acknowledged(context));
        }
        if self.subscriptions.unacknowledged() > 0 {
            drop(self.stream.abandon());
        } else {
            // A last frame, such as a refusal, goes if it can.
            drop(self.stream.flush());
        }
        while let Some(session) = self.subscriptions.last_session() {
            self.unsubscribe(session, self.stream.handed_to_kernel(), reason, context);
        }
        if let Some(link) = &self.agent
            && link.is_proved()
        {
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
