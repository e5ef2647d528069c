//! The load: a fleet of displays, and numbered messages sent to them round robin.

use std::time::{Duration, Instant};

use crate::clients::{Client, ClientEvent, Publisher};
use crate::connections::{Connection, ConnectionPool, HANDSHAKES_AT_ONCE};
use crate::servers::{Server, random_channel};

pub struct Fleet<'a> {
    server: &'a Server,
    channels: Vec<String>,
    displays: ConnectionPool<dyn Client>,
    /// Message `n` is for display `n % channels.len()`.
    next_number: u64,
}

impl<'a> Fleet<'a> {
    /// Also returns how long connecting took, up to the first message for the last display.
    pub fn connect(server: &'a Server, size: usize, at_once: usize) -> (Self, Duration) {
        let (channels, clients): (Vec<_>, Vec<_>) = (0..size).map(|_| server.kind.display()).unzip();
        let mut sender = senders(server, 1);
        let started = Instant::now();
        let mut displays = ConnectionPool::connect(
            server.for_displays,
            at_once,
            channels.iter().map(String::as_str).zip(clients),
        );
        // A PUB socket does not say when a subscription has taken effect.
        let mut has_arrived = false;
        while !has_arrived {
            publish(&mut sender.connections[0], &channels, size as u64 - 1..size as u64);
            await_acceptance(&mut sender);
            displays.poll_within(Duration::from_millis(20), |_, _, event| {
                has_arrived |= matches!(event, ClientEvent::Message(_))
            });
        }
        let elapsed = started.elapsed();
        (Self { server, channels, displays, next_number: size as u64 }, elapsed)
    }

    /// Messages a second, from the first submission to the last arrival. Each must arrive once, at its own display.
    pub fn throughput(&mut self, sender_count: usize, batch: u64, total: u64) -> f64 {
        let first = self.next_number;
        let size = self.channels.len() as u64;
        self.next_number += total;
        let mut senders = senders(self.server, sender_count);
        let channels = &self.channels;
        let started = Instant::now();
        std::thread::scope(|scope| {
            scope.spawn(move || {
                let mut batches = (first..first + total)
                    .step_by(batch as usize)
                    .map(|start| start..(start + batch).min(first + total));
                let mut send =
                    |sender: &mut _| batches.next().map_or(0, |numbers| publish(sender, channels, numbers));
                let mut awaited: Vec<_> = senders.connections.iter_mut().map(&mut send).collect();
                while awaited.iter().any(|&count| count > 0) {
                    senders.poll(|index, sender, event| {
                        if matches!(event, ClientEvent::Accepted) {
                            awaited[index] -= 1;
                            if awaited[index] == 0 {
                                awaited[index] = send(sender);
                            }
                        }
                    });
                }
            });
            let mut has_arrived = vec![false; total as usize];
            let mut left = total;
            while left > 0 {
                self.displays.poll(|display, _, event| {
                    if let ClientEvent::Message(number) = event
                        && number >= first
                    {
                        assert_eq!(number % size, display as u64, "a message went to the wrong display");
                        assert!(
                            !std::mem::replace(&mut has_arrived[(number - first) as usize], true),
                            "a message came twice"
                        );
                        left -= 1;
                    }
                });
            }
        });
        total as f64 / started.elapsed().as_secs_f64()
    }

    /// Answers heartbeats, and sends nothing.
    pub fn idle(&mut self, length: Duration) {
        let started = Instant::now();
        while started.elapsed() < length {
            self.displays.poll_within(Duration::from_millis(100), |_, _, _| {});
        }
    }

    /// From submission to arrival, one message at a time for as long as `go_on` says. Shortest first.
    pub fn delays(&mut self, mut go_on: impl FnMut(usize) -> bool) -> Vec<Duration> {
        let mut sender = senders(self.server, 1);
        let mut delays = Vec::new();
        while go_on(delays.len()) {
            let size = self.channels.len() as u64;
            if self.next_number % size >= self.displays.connections.len() as u64 {
                self.next_number = self.next_number.next_multiple_of(size);
            }
            let number = self.next_number;
            let started = Instant::now();
            let mut has_arrived = false;
            self.next_number += 1;
            publish(&mut sender.connections[0], &self.channels, number..number + 1);
            while !has_arrived {
                self.displays.poll(|_, _, event| {
                    has_arrived |= matches!(event, ClientEvent::Message(arrived) if arrived == number)
                });
            }
            delays.push(started.elapsed());
            await_acceptance(&mut sender);
        }
        delays.sort_unstable();
        delays
    }

    /// The longest delay to the others, from when a tenth of the displays drop until all has been quiet a while.
    pub fn worst_delay_as_some_drop(&mut self) -> Duration {
        let dropping = self.displays.connections.split_off(self.channels.len() * 9 / 10);
        let mut dropping = Some(dropping);
        let mut closer = None;
        let mut afterwards = 0;
        let delays = self.delays(|_| {
            let closer = closer.get_or_insert_with(|| {
                let dropping = dropping.take();
                std::thread::spawn(move || drop(dropping))
            });
            afterwards += usize::from(closer.is_finished());
            afterwards < 500
        });
        delays[delays.len() - 1]
    }
}

fn senders(server: &Server, count: usize) -> ConnectionPool<dyn Publisher> {
    let names: Vec<_> = (0..count).map(|_| random_channel()).collect();
    ConnectionPool::connect(
        server.for_senders,
        HANDSHAKES_AT_ONCE,
        names.iter().map(|name| (name.as_str(), server.kind.sender())),
    )
}

fn publish(
    sender: &mut Connection<dyn Publisher>,
    channels: &[String],
    numbers: std::ops::Range<u64>,
) -> usize {
    let messages: Vec<_> =
        numbers.map(|number| (channels[number as usize % channels.len()].as_str(), number)).collect();
    let awaited = sender.client.publish(&messages, &mut sender.out);
    sender.flush();
    awaited
}

fn await_acceptance(sender: &mut ConnectionPool<dyn Publisher>) {
    let mut is_accepted = false;
    while !is_accepted {
        sender.poll(|_, _, event| is_accepted |= matches!(event, ClientEvent::Accepted));
    }
}
