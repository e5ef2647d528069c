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
use super::context::{Millis, ReactorContext, SLOT_BITS, millis, slot_of};
use crate::delivery::SessionId;
use crate::metrics::METRICS;
use crate::net::listen::{ACCEPT_PAUSE, AcceptHealth};
use crate::shard::{Commands, ConnectionCommand, ConnectionEvent, Inbox};

/// How much of each kind of work one turn does, so that a flood of one kind delays the others little.
const TURN: usize = 64;
/// While the shard waits for its disk, the reactor goes on until this much awaits it.
const MAX_UNREAD_BYTES: usize = 4 << 20;
const INBOX_RETRY: Millis = 2;
const WAKER: Token = Token(1 << SLOT_BITS);
const FIRST_PORT: usize = WAKER.0 + 1;

enum ReactorInput {
    Commands(Commands),
    Drain(Duration),
}

/// The way to the displays. The core's windows bound what waits.
#[derive(Clone)]
pub struct ReactorHandle {
    sender: mpsc::Sender<ReactorInput>,
    waker: Arc<Waker>,
}

impl ReactorHandle {
    pub fn send(&self, commands: Commands) {
        self.wake_with(ReactorInput::Commands(commands));
    }

    /// Closes the ports, and the connections one by one over this time. Then the reactor stops.
    pub fn drain(&self, over: Duration) {
        self.wake_with(ReactorInput::Drain(over));
    }

    fn wake_with(&self, input: ReactorInput) {
        if self.sender.send(input).is_ok() {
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

/// A session's events reach its shard in order, and the last is always `Disconnected`.
pub struct Reactor {
    poll: Poll,
    ports: Vec<Port>,
    connections: Slab<Connection>,
    max_connections: usize,
    is_full: bool,
    is_draining: bool,
    inputs: mpsc::Receiver<ReactorInput>,
    /// The slots that have commands, in the order in which each got its first.
    to_write: VecDeque<usize>,
    context: ReactorContext,
    inbox: Inbox,
    /// Of the results that the shard may not have read yet.
    unread_bytes: usize,
    /// How many of the context's events were left there because the inbox was full.
    events_held: usize,
}

impl Reactor {
    pub fn new(
        listeners: Vec<(Transport, std::net::TcpListener)>,
        inbox: Inbox,
        context: ReactorContext,
        max_connections: usize,
    ) -> io::Result<(Self, ReactorHandle)> {
        let poll = Poll::new()?;
        let (sender, inputs) = mpsc::channel();
        let mut ports = Vec::new();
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
            inputs,
            to_write: VecDeque::new(),
            context,
            inbox,
            unread_bytes: 0,
            events_held: 0,
        };
        Ok((reactor, ReactorHandle { sender, waker }))
    }

    pub fn run(mut self) {
        let mut events = Events::with_capacity(TURN);
        let mut buffer = vec![0; 16 * 1024];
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
                    Token(slot) => self
                        .serve(slot, |connection, context| connection.on_ready(event, &mut buffer, context)),
                }
            }
            self.take_inputs();
            for _ in 0..TURN {
                let Some(slot) = self.to_write.pop_front() else { break };
                self.serve(slot, Connection::write);
            }
            for _ in 0..TURN {
                let Some(slot) = self.context.take_alarm() else { break };
                self.serve(slot, Connection::tick);
            }
            for port in 0..self.ports.len() {
                self.accept(port);
            }
            METRICS.connections.set(self.connections.len() as f64);
            self.hand_in_events();
            // With too few cores, a commit that has returned would otherwise wait out our time slice.
            if !self.to_write.is_empty() {
                std::thread::yield_now();
            }
        }
        self.inbox.hand_in(self.context.events);
    }

    fn hand_in_events(&mut self) {
        let events = &mut self.context.events;
        if events.is_empty() {
            return;
        }
        self.unread_bytes +=
            events[self.events_held..].iter().map(ConnectionEvent::result_bytes).sum::<usize>();
        if self.unread_bytes + size_of_val(events.as_slice()) > MAX_UNREAD_BYTES {
            self.inbox.hand_in(std::mem::take(events));
            self.unread_bytes = 0;
        } else {
            self.inbox.offer(events);
        }
        self.events_held = events.len();
    }

    fn wait(&self) -> Option<Duration> {
        let writing = (!self.to_write.is_empty()).then_some(0);
        let offering = (self.events_held > 0).then_some(self.context.now + INBOX_RETRY);
        let accepting = self.ports.iter().map(|port| port.accept_at);
        let next = accepting.chain([writing, offering, self.context.next_alarm()]).flatten().min()?;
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

    fn take_inputs(&mut self) {
        while let Ok(input) = self.inputs.try_recv() {
            match input {
                ReactorInput::Commands(commands) => {
                    for (session, command) in commands {
                        self.take_command(session, command);
                    }
                }
                ReactorInput::Drain(over) => self.drain(millis(over)),
            }
        }
    }

    fn take_command(&mut self, session: SessionId, command: ConnectionCommand) {
        let slot = slot_of(session);
        let Some(connection) = self.connections.get_mut(slot) else { return };
        if !connection.carries(session) {
            return;
        }
        if let ConnectionCommand::Close(reason) = command {
            self.serve(slot, |_, _| Err(reason));
        } else if connection.queue(session, command, self.context.now) {
            self.to_write.push_back(slot);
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
        let limit = self.max_connections;
        let slot = self.connections.vacant_key();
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
