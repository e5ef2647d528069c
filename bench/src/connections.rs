//! Many connections on one thread.

use std::io::{ErrorKind, Read, Write};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use mio::net::TcpStream;
use mio::{Events, Interest, Poll, Token};

use crate::clients::{Client, Heard};

/// Fewer handshakes at once than any of the servers' listen queues hold.
pub const POLITE: usize = 90;
const STALL_LIMIT: Duration = Duration::from_secs(300);

pub struct Member<C: ?Sized> {
    stream: TcpStream,
    pub client: Box<C>,
    unread: Vec<u8>,
    pub out: Vec<u8>,
}

impl<C: ?Sized> Member<C> {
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

pub struct Crowd<C: ?Sized> {
    poll: Poll,
    events: Events,
    buffer: Vec<u8>,
    pub members: Vec<Member<C>>,
}

impl<C: Client + ?Sized> Crowd<C> {
    /// Returns once the server has answered every handshake.
    pub fn connect<'a>(
        address: SocketAddr,
        at_once: usize,
        clients: impl IntoIterator<Item = (&'a str, Box<C>)>,
    ) -> Self {
        let (poll, events) = (Poll::new().unwrap(), Events::with_capacity(1024));
        let mut crowd = Self { poll, events, buffer: vec![0; 1 << 16], members: Vec::new() };
        let (mut clients, mut ready) = (clients.into_iter(), 0);
        loop {
            for (channel, client) in clients.by_ref().take(ready + at_once - crowd.members.len()) {
                crowd.add(address, channel, client);
            }
            if ready == crowd.members.len() {
                return crowd;
            }
            crowd.turn(|_, _, heard| ready += usize::from(matches!(heard, Heard::Ready)));
        }
    }

    fn add(&mut self, address: SocketAddr, channel: &str, client: Box<C>) {
        let mut member = Member {
            stream: TcpStream::connect(address).unwrap(),
            client,
            unread: Vec::new(),
            out: Vec::new(),
        };
        member.stream.set_nodelay(true).unwrap();
        member.client.open(channel, &mut member.out);
        let interest = Interest::READABLE | Interest::WRITABLE;
        self.poll.registry().register(&mut member.stream, Token(self.members.len()), interest).unwrap();
        self.members.push(member);
    }

    /// Waits for the server, and passes on what each member hears.
    pub fn turn(&mut self, hear: impl FnMut(usize, &mut Member<C>, Heard)) {
        let started = Instant::now();
        self.turn_within(STALL_LIMIT, hear);
        assert!(started.elapsed() < STALL_LIMIT, "the server has stalled, or has lost a message");
    }

    pub fn turn_within(&mut self, limit: Duration, mut hear: impl FnMut(usize, &mut Member<C>, Heard)) {
        self.poll.poll(&mut self.events, Some(limit)).unwrap();
        for event in &self.events {
            let Some(member) = self.members.get_mut(event.token().0) else { continue };
            let mut has_more = event.is_readable();
            while has_more {
                let read = match member.stream.read(&mut self.buffer) {
                    Ok(0) => panic!("the server closed a connection"),
                    Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                    read => read.unwrap(),
                };
                has_more = read == self.buffer.len();
                let mut joined = std::mem::take(&mut member.unread);
                let mut input = &self.buffer[..read];
                if !joined.is_empty() {
                    joined.extend(input);
                    input = &joined;
                }
                while let Some(heard) = member.client.read(&mut input, &mut member.out) {
                    hear(event.token().0, member, heard);
                }
                member.unread = input.to_vec();
            }
            member.flush();
        }
    }
}
