//! The load: a fleet of displays, and numbered messages sent to them round robin.

use std::time::{Duration, Instant};

use crate::clients::{Client, Heard, Publisher};
use crate::crowd::{Crowd, Member, POLITE};
use crate::servers::{Server, random_channel};

pub struct Fleet<'a> {
    server: &'a Server,
    channels: Vec<String>,
    displays: Crowd<dyn Client>,
    /// Message `n` is for display `n % channels.len()`.
    next_number: u64,
}

impl<'a> Fleet<'a> {
    /// Also returns how long connecting took, up to the first message for the last display.
    pub fn connect(server: &'a Server, size: usize, at_once: usize) -> (Self, Duration) {
        let (channels, clients): (Vec<_>, Vec<_>) = (0..size).map(|_| server.kind.display()).unzip();
        let mut sender = senders(server, 1);
        let started = Instant::now();
        let mut displays =
            Crowd::connect(server.for_displays, at_once, channels.iter().map(String::as_str).zip(clients));
        // A PUB socket does not say when a subscription has taken effect.
        let mut has_arrived = false;
        while !has_arrived {
            publish(&mut sender.members[0], &channels, size as u64 - 1..size as u64);
            await_acceptance(&mut sender);
            displays.turn_within(Duration::from_millis(20), |_, _, heard| {
                has_arrived |= matches!(heard, Heard::Message(_))
            });
        }
        let elapsed = started.elapsed();
        (Self { server, channels, displays, next_number: size as u64 }, elapsed)
    }

    /// Messages a second, from the first submission to the last arrival. Each must arrive once, at its own display.
    pub fn throughput(&mut self, sender_count: usize, batch: u64, total: u64) -> f64 {
        let (first, size) = (self.next_number, self.channels.len() as u64);
        self.next_number += total;
        let (mut senders, channels) = (senders(self.server, sender_count), &self.channels);
        let started = Instant::now();
        std::thread::scope(|scope| {
            scope.spawn(move || {
                let mut batches = (first..first + total)
                    .step_by(batch as usize)
                    .map(|start| start..(start + batch).min(first + total));
                let mut send =
                    |sender: &mut _| batches.next().map_or(0, |numbers| publish(sender, channels, numbers));
                let mut awaited: Vec<_> = senders.members.iter_mut().map(&mut send).collect();
                while awaited.iter().any(|&count| count > 0) {
                    senders.turn(|index, sender, heard| {
                        if matches!(heard, Heard::Accepted) {
                            awaited[index] -= 1;
                            if awaited[index] == 0 {
                                awaited[index] = send(sender);
                            }
                        }
                    });
                }
            });
            let (mut has_arrived, mut left) = (vec![false; total as usize], total);
            while left > 0 {
                self.displays.turn(|display, _, heard| {
                    if let Heard::Message(number) = heard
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
            self.displays.turn_within(Duration::from_millis(100), |_, _, _| {});
        }
    }

    /// From submission to arrival, one message at a time for as long as `go_on` says. Shortest first.
    pub fn delays(&mut self, mut go_on: impl FnMut(usize) -> bool) -> Vec<Duration> {
        let (mut sender, mut delays) = (senders(self.server, 1), Vec::new());
        while go_on(delays.len()) {
            let size = self.channels.len() as u64;
            if self.next_number % size >= self.displays.members.len() as u64 {
                self.next_number = self.next_number.next_multiple_of(size);
            }
            let (number, started, mut has_arrived) = (self.next_number, Instant::now(), false);
            self.next_number += 1;
            publish(&mut sender.members[0], &self.channels, number..number + 1);
            while !has_arrived {
                self.displays.turn(|_, _, heard| {
                    has_arrived |= matches!(heard, Heard::Message(arrived) if arrived == number)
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
        let dropping = self.displays.members.split_off(self.channels.len() * 9 / 10);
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

fn senders(server: &Server, count: usize) -> Crowd<dyn Publisher> {
    let names: Vec<_> = (0..count).map(|_| random_channel()).collect();
    Crowd::connect(server.for_senders, POLITE, names.iter().map(|name| (name.as_str(), server.kind.sender())))
}

fn publish(sender: &mut Member<dyn Publisher>, channels: &[String], numbers: std::ops::Range<u64>) -> usize {
    let messages: Vec<_> =
        numbers.map(|number| (channels[number as usize % channels.len()].as_str(), number)).collect();
    let awaited = sender.client.publish(&messages, &mut sender.out);
    sender.flush();
    awaited
}

fn await_acceptance(sender: &mut Crowd<dyn Publisher>) {
    let mut is_accepted = false;
    while !is_accepted {
        sender.turn(|_, _, heard| is_accepted |= matches!(heard, Heard::Accepted));
    }
}
