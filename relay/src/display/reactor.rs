//! One thread that serves every display.
//!
//! A task, a timer and a queue for each connection cost a kilobyte and several wake-ups a message.
//! Here a connection is one slot in a table, and whatever it has waiting goes in one write.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::mpsc;
use std::time::Duration;

use beckon_proto::Transport;
use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Poll, Token, Waker};
use slab::Slab;

use super::End;
use super::connection::Connection;
use super::context::{ConnectionEvent, Millis, ReactorContext, SLOT_BITS, millis, slot_of};
use crate::delivery::SessionId;
use crate::engine::{Handle, Input};
use crate::metrics::METRICS;
use crate::net::listen::{ACCEPT_PAUSE, AcceptHealth};
use crate::shard::ConnectionCommand;

/// How much of each kind of work one turn does, so that a flood of one kind delays the others little.
const TURN: usize = 64;
const MAX_UNREAD_BYTES: usize = 4 << 20;
const WAKER: Token = Token(1 << SLOT_BITS);
const FIRST_PORT: usize = WAKER.0 + 1;

type Batch = Vec<(SessionId, ConnectionCommand)>;

enum Command {
    ReactorHandle(Batch),
    Drain(Duration),
}

/// The way to the displays. The core's windows bound what waits.
#[derive(Clone)]
pub struct ReactorHandle {
    sender: mpsc::Sender<Command>,
    waker: Arc<Waker>,
}

impl ReactorHandle {
    pub fn send(&self, orders: Batch) {
        if !orders.is_empty() {
            self.command(Command::ReactorHandle(orders));
        }
    }

    /// Closes the ports, and the connections one by one over this time. Then the switchboard stops.
    pub fn drain(&self, over: Duration) {
        self.command(Command::Drain(over));
    }

    fn command(&self, command: Command) {
        if self.sender.send(command).is_ok() {
            drop(self.waker.wake());
        }
    }
}

struct Port {
    transport: Transport,
    listener: TcpListener,
    /// Set while connections may be waiting.
    accept_at: Option<Millis>,
    health: AcceptHealth,
}

pub struct Reactor {
    poll: Poll,
    ports: Vec<Port>,
    connections: Slab<Connection>,
    max_connections: usize,
    is_full: bool,
    is_draining: bool,
    commands: mpsc::Receiver<Command>,
    /// The slots that have orders, in the order in which each got its first.
    to_write: VecDeque<usize>,
    context: ReactorContext,
    engine: Handle,
    /// Of the results that the engine may not have read yet.
    unread_bytes: usize,
}

impl Reactor {
    pub fn new(
        listeners: Vec<(Transport, std::net::TcpListener)>,
        engine: Handle,
        context: ReactorContext,
        max_connections: usize,
    ) -> io::Result<(Self, ReactorHandle)> {
        let (poll, (sender, commands), mut ports) = (Poll::new()?, mpsc::channel(), Vec::new());
        let waker = Arc::new(Waker::new(poll.registry(), WAKER)?);
        for (transport, listener) in listeners {
            let mut listener = TcpListener::from_std(listener);
            poll.registry().register(&mut listener, Token(FIRST_PORT + ports.len()), Interest::READABLE)?;
            ports.push(Port { transport, listener, accept_at: None, health: AcceptHealth::default() });
        }
        let reactor = Self {
            poll,
            ports,
            connections: Slab::new(),
            max_connections: max_connections.min(WAKER.0),
            is_full: false,
            is_draining: false,
            commands,
            to_write: VecDeque::new(),
            context,
            engine,
            unread_bytes: 0,
        };
        Ok((reactor, ReactorHandle { sender, waker }))
    }

    pub fn run(mut self) {
        let (mut events, mut buffer) = (Events::with_capacity(TURN), vec![0; 16 * 1024]);
        while !(self.is_draining && self.connections.is_empty()) {
            let wait = self.wait();
            // Only a signal can make it fail, and then there are no events.
            drop(self.poll.poll(&mut events, wait));
            self.context.read_clock();
            // Reading comes first, so that nothing is written to a display that has already left.
            for event in &events {
                match event.token() {
                    WAKER => {}
                    Token(port @ FIRST_PORT..) => self.ports[port - FIRST_PORT].accept_at = Some(0),
                    Token(slot) => {
                        self.serve(slot, |connection, context| connection.stir(event, &mut buffer, context))
                    }
                }
            }
            self.take_commands();
            for _ in 0..TURN {
                let Some(slot) = self.to_write.pop_front() else { break };
                self.serve(slot, Connection::write);
            }
            for _ in 0..TURN {
                let Some(slot) = self.context.take_alarm() else { break };
                self.serve(slot, Connection::tick);
            }
            (0..self.ports.len()).for_each(|port| self.accept(port));
            METRICS.connections.set(self.connections.len() as f64);
            self.hand_in_reports();
            // With too few cores, a commit that has returned would otherwise wait out our time slice.
            if !self.to_write.is_empty() {
                std::thread::yield_now();
            }
        }
    }

    fn hand_in_reports(&mut self) {
        if self.context.reports.is_empty() {
            return;
        }
        self.unread_bytes += self.context.reports.iter().map(ConnectionEvent::result_bytes).sum::<usize>();
        self.engine.send_from_thread(Input::Reports(std::mem::take(&mut self.context.reports)));
        if self.unread_bytes > MAX_UNREAD_BYTES {
            self.engine.ping_from_thread();
            self.unread_bytes = 0;
        }
    }

    fn wait(&self) -> Option<Duration> {
        let writing = (!self.to_write.is_empty()).then_some(0);
        let next = self
            .ports
            .iter()
            .map(|port| port.accept_at)
            .chain([writing, self.context.next_alarm()])
            .flatten()
            .min()?;
        Some(Duration::from_millis(next.saturating_sub(self.context.now)))
    }

    fn serve(
        &mut self,
        slot: usize,
        work: impl FnOnce(&mut Connection, &mut ReactorContext) -> Result<(), End>,
    ) {
        if let Some(Err(reason)) =
            self.connections.get_mut(slot).map(|connection| work(connection, &mut self.context))
        {
            self.connections.remove(slot).end(&reason, &mut self.context);
        }
    }

    fn take_commands(&mut self) {
        while let Ok(command) = self.commands.try_recv() {
            match command {
                Command::ReactorHandle(batch) => {
                    batch.into_iter().for_each(|(session, order)| self.take_order(session, order))
                }
                Command::Drain(over) => self.drain(millis(over)),
            }
        }
    }

    fn take_order(&mut self, session: SessionId, order: ConnectionCommand) {
        let slot = slot_of(session);
        match (self.connections.get_mut(slot).filter(|connection| connection.carries(session)), order) {
            (None, _) => {}
            (Some(_), ConnectionCommand::Close(reason)) => self.serve(slot, |_, _| Err(reason)),
            (Some(connection), order) => {
                self.to_write.extend(connection.queue(session, order, self.context.now).then_some(slot))
            }
        }
    }

    fn drain(&mut self, over: Millis) {
        self.is_draining = true;
        self.ports.clear();
        let count = self.connections.len() as Millis;
        for (turn, (_, connection)) in (0..).zip(&mut self.connections) {
            connection.leave_by(self.context.now + over * turn / count, &mut self.context);
        }
    }

    fn accept(&mut self, port: usize) {
        for _ in 0..TURN {
            let Port { transport, listener, accept_at, health } = &mut self.ports[port];
            if accept_at.is_none_or(|at| at > self.context.now) {
                return;
            }
            match listener.accept() {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => *accept_at = None,
                accepted => match (health.check(accepted), *transport) {
                    (Some((stream, address)), transport) => self.open(stream, address, transport),
                    (None, _) => *accept_at = Some(self.context.now + millis(ACCEPT_PAUSE)),
                },
            }
        }
    }

    fn open(&mut self, mut stream: TcpStream, address: SocketAddr, transport: Transport) {
        let (limit, slot) = (self.max_connections, self.connections.vacant_key());
        let was_full = std::mem::replace(&mut self.is_full, self.connections.len() >= limit);
        if self.is_full && !was_full {
            tracing::error!(
                limit,
                "refusing displays: too many are connected; raise the limit on open files"
            );
        }
        // A new socket is writable, so its first event starts the handshake.
        let interest = Interest::READABLE | Interest::WRITABLE;
        if !self.is_full
            && self.poll.registry().register(&mut stream, Token(slot), interest).is_ok()
            && let Ok(connection) = Connection::new(stream, address, transport, slot, &mut self.context)
        {
            self.connections.insert(connection);
        }
    }
}
