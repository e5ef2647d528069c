//! The load generator's sockets: many connections on one thread.

use std::io::{ErrorKind, Read, Write};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use mio::net::TcpStream;
use mio::{Events, Interest, Poll, Token};

use crate::clients::{Client, ClientEvent};

/// Fewer handshakes at once than any of the servers' listen queues hold.
pub const HANDSHAKES_AT_ONCE: usize = 90;
const STALL_LIMIT: Duration = Duration::from_secs(300);

pub struct Connection<C: ?Sized> {
    stream: TcpStream,
    pub client: Box<C>,
    unread: Vec<u8>,
    pub out: Vec<u8>,
}

impl<C: ?Sized> Connection<C> {
    pub fn flush(&mut self) {
        while !self.out.is_empty() {
            match self.stream.write(&self.out) {
                Ok(written) => drop(self.out.drain(..written)),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                Err(error) => panic!("a connection broke: {error}"),
            }
        }
    }
}

/// Nothing is read, and no heartbeat is answered, except during [`Self::poll`].
pub struct ConnectionPool<C: ?Sized> {
    poller: Poll,
    events: Events,
    buffer: Vec<u8>,
    pub connections: Vec<Connection<C>>,
}

impl<C: Client + ?Sized> ConnectionPool<C> {
    /// Returns once the server has answered every handshake.
    pub fn connect<'a>(
        address: SocketAddr,
        at_once: usize,
        clients: impl IntoIterator<Item = (&'a str, Box<C>)>,
    ) -> Self {
        let mut pool = Self {
            poller: Poll::new().unwrap(),
            events: Events::with_capacity(1024),
            buffer: vec![0; 1 << 16],
            connections: Vec::new(),
        };
        let mut clients = clients.into_iter();
        let mut ready = 0;
        loop {
            let in_handshake = pool.connections.len() - ready;
            for (channel, client) in clients.by_ref().take(at_once - in_handshake) {
                pool.add(address, channel, client);
            }
            if ready == pool.connections.len() {
                return pool;
            }
            pool.poll(|_, _, event| ready += usize::from(matches!(event, ClientEvent::Ready)));
        }
    }

    fn add(&mut self, address: SocketAddr, channel: &str, client: Box<C>) {
        let mut connection = Connection {
            stream: TcpStream::connect(address).unwrap(),
            client,
            unread: Vec::new(),
            out: Vec::new(),
        };
        connection.stream.set_nodelay(true).unwrap();
        connection.client.open(channel, &mut connection.out);
        let interest = Interest::READABLE | Interest::WRITABLE;
        self.poller
            .registry()
            .register(&mut connection.stream, Token(self.connections.len()), interest)
            .unwrap();
        self.connections.push(connection);
    }

    /// Waits for the server, and passes on what each connection receives.
    pub fn poll(&mut self, on_event: impl FnMut(usize, &mut Connection<C>, ClientEvent)) {
        let started = Instant::now();
        self.poll_within(STALL_LIMIT, on_event);
        assert!(started.elapsed() < STALL_LIMIT, "the server has stalled, or has lost a message");
    }

    pub fn poll_within(
        &mut self,
        limit: Duration,
        mut on_event: impl FnMut(usize, &mut Connection<C>, ClientEvent),
    ) {
        self.poller.poll(&mut self.events, Some(limit)).unwrap();
        for readiness in &self.events {
            let index = readiness.token().0;
            let Some(connection) = self.connections.get_mut(index) else { continue };
            let mut has_more = readiness.is_readable();
            while has_more {
                let read = match connection.stream.read(&mut self.buffer) {
                    Ok(0) => panic!("the server closed a connection"),
                    Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                    read => read.unwrap(),
                };
                has_more = read == self.buffer.len();
                let mut joined = std::mem::take(&mut connection.unread);
                let mut input = &self.buffer[..read];
                if !joined.is_empty() {
                    joined.extend(input);
                    input = &joined;
                }
                while let Some(event) = connection.client.read(&mut input, &mut connection.out) {
                    on_event(index, connection, event);
                }
                connection.unread = input.to_vec();
            }
            connection.flush();
        }
    }
}
