//! The real shard, with the part that sockets and threads play around it.

use std::collections::BTreeMap;
use std::time::Duration;

use beckon_proto::api::{AgentFacts, MessageStatus};
use beckon_proto::link::{Downstream, Nonce};
use beckon_proto::{Now, State, Timestamp, to_json};
use beckon_relay::delivery::{
    Connected, Detail, Event, Limits, Pace, Progress, Records, SessionEvent, SessionId,
};
use beckon_relay::shard::{Commit, ConnectionCommand, Outputs, Shard, Task};
use beckon_relay::store::{FORMAT, Reader, Retention, Store};
use beckon_relay::{AgentLink, Step};
use rand::RngExt;

use super::Sabotage;
use super::cms::id_of;
use super::network::{Down, Up};
use super::world::{DISPLAYS, World};

const HEARTBEAT: Duration = Duration::from_secs(30);
const COMMIT_TIME: Duration = Duration::from_millis(80);

pub struct SimulatedRelay {
    shard: Option<Shard>,
    /// While it is down: all that it had synced, and nothing else.
    disk: Option<rusqlite::Connection>,
    commit: Option<Commit>,
    started: Duration,
    pub clock_error_ms: i64,
    alarm: Option<Duration>,
    /// Whether it keeps no history, as when a relay is far over its budget.
    pub is_forgetful: bool,
    /// What such a relay last had on record of each message.
    last_seen: BTreeMap<usize, MessageStatus>,
}

impl SimulatedRelay {
    pub fn new(is_forgetful: bool) -> Self {
        Self {
            is_forgetful,
            last_seen: BTreeMap::new(),
            shard: None,
            disk: FORMAT.open_in_memory().ok(),
            commit: None,
            started: Duration::ZERO,
            clock_error_ms: 0,
            alarm: None,
        }
    }

    /// Whether it runs, and its last commit worked.
    pub fn is_up(&self) -> bool {
        self.shard.as_ref().is_some_and(|shard| shard.failure().is_none())
    }

    pub fn with_disk<T>(&self, work: impl FnOnce(&rusqlite::Connection) -> T) -> T {
        match &self.shard {
            Some(shard) => work(shard.store().reader().0),
            None => work(self.disk.as_ref().unwrap()),
        }
    }

    pub fn status(&self, index: usize) -> Option<MessageStatus> {
        self.with_disk(|disk| Reader(disk).status(&[id_of(index)]).unwrap().pop())
            .or_else(|| self.last_seen.get(&index).cloned())
    }

    fn note_statuses(&mut self, messages: usize) {
        for index in 0..messages {
            let is_settled = |seen: &MessageStatus| seen.is_final && seen.state != State::Unconfirmed;
            if !self.last_seen.get(&index).is_some_and(is_settled) {
                self.last_seen.extend(self.status(index).map(|status| (index, status)));
            }
        }
    }
}

impl World {
    fn relay_now(&self) -> Now {
        Now {
            wall: Timestamp(self.true_time().0 + self.relay.clock_error_ms),
            uptime: self.now - self.relay.started,
        }
    }

    pub fn start_relay(&mut self) {
        let mut pace = Pace { base: 0.5, ..Pace::default() };
        let mut store = Store::new(self.relay.disk.take().unwrap()).unwrap();
        match self.sabotage.filter(|_| !self.now.is_zero()) {
            Some(Sabotage::LoseAccepted) => drop(store.reader().0.execute_batch("DELETE FROM pending")),
            Some(Sabotage::DoubtEverything) => {
                let (mut records, sent) = (
                    Records::default(),
                    Progress {
                        state: State::Sent,
                        is_final: false,
                        is_withdrawn: false,
                        detail: Detail::None,
                    },
                );
                store.unfinished(|stored| records.progress.push((stored.position, sent.clone()))).unwrap();
                drop(store.commit(&mut records));
            }
            Some(Sabotage::ForgetCancellation) => {
                drop(store.reader().0.execute_batch("DELETE FROM withdrawn"))
            }
            Some(Sabotage::StallPace) => pace = Pace { base: 0.001, ceiling: 0.001 },
            _ => {}
        }
        self.relay.started = self.now;
        let limits = Limits { pace, ..Limits::default() };
        let mut retention = Retention::default();
        if self.relay.is_forgetful {
            (retention.bytes, retention.age) = (0, Duration::from_secs(5));
        }
        self.relay.shard = Some(
            Shard::restore(
                store,
                beckon_relay::shard::ShardConfig { limits, retention, ..Default::default() },
                self.relay_now(),
            )
            .unwrap(),
        );
        self.with_shard(|_, _| {});
    }

    pub fn crash_relay(&mut self) {
        let Some(shard) = self.relay.shard.take() else { return };
        self.relay.commit = None;
        (self.relay.disk, self.relay.alarm) = (Some(shard.into_journal().unwrap().into_connection()), None);
        (0..DISPLAYS).for_each(|display| self.expose(display));
        (0..self.connections.len()).for_each(|connection| self.close_at_relay(connection));
        self.after(0..30_000, Self::start_relay);
    }

    pub fn ask_relay(&mut self, ticket: usize, task: Task) {
        if self.sabotage == Some(Sabotage::ForgetIds) {
            drop(self.relay.with_disk(|disk| disk.execute_batch("DELETE FROM remembered_ids")));
        }
        self.with_shard(|shard, now| shard.start_task(ticket, task, now).unwrap());
    }

    fn report(&mut self, event: Event) {
        self.with_shard(|shard, now| shard.core().handle(event, now));
    }

    /// Gives the shard an input. Others may join it before the commit, and a crash may come before or after.
    fn with_shard(&mut self, input: impl FnOnce(&mut Shard, Now)) {
        let now = self.relay_now();
        let Some(shard) = &mut self.relay.shard else { return };
        input(shard, now);
        let soon = self.sometime(0..3);
        self.wake_relay_at(soon);
    }

    fn wake_relay_at(&mut self, time: Duration) {
        if self.relay.alarm.is_none_or(|alarm| time < alarm) {
            self.relay.alarm = Some(time);
            self.at(time, move |world| {
                if world.relay.alarm.take_if(|alarm| *alarm == time).is_some() {
                    world.run_relay();
                }
            });
        }
    }

    fn run_relay(&mut self) {
        if self.strikes("relay crash before a commit", 0.003) {
            return self.crash_relay();
        }
        let now = self.relay_now();
        let Some(shard) = &mut self.relay.shard else { return };
        let is_commit = self.relay.commit.is_some();
        let outputs = match self.relay.commit.take() {
            Some(commit) => shard.finish_commit(commit.run(), now),
            None => shard.advance(now),
        };
        let Outputs { answers, mut orders, commit, .. } = outputs.unwrap();
        // Other inputs may come while a commit is under way.
        let wake_at = shard.wake_at().map_or_else(|| self.now + COMMIT_TIME, |at| self.relay.started + at);
        self.relay.commit = commit;
        if is_commit && self.relay.is_forgetful {
            self.relay.note_statuses(self.messages.len());
        }
        if self.sabotage == Some(Sabotage::WriteBackwards) {
            orders.reverse();
        }
        for (_, order) in &orders {
            if let ConnectionCommand::Deliver { id, .. } = order
                && let Some(index) = self.index_of(*id)
            {
                let message = &mut self.messages[index];
                message.was_written = true;
                message.was_written_after_cancel |= message.is_cancel_confirmed;
            }
        }
        for (session, order) in orders {
            if self.strikes("relay crash after a commit", 0.008) {
                return self.crash_relay();
            }
            self.write(session.0 as usize, order);
        }
        answers.iter().for_each(|(ticket, reply)| self.hear_answer(*ticket, reply));
        self.wake_relay_at(wake_at);
    }

    fn write(&mut self, connection: usize, order: ConnectionCommand) {
        let (time, state) = (self.relay_now().wall, &mut self.connections[connection]);
        let packet = match order {
            _ if !state.is_open_at_relay => return,
            ConnectionCommand::Admitted => return,
            ConnectionCommand::Close(_) => return self.close_at_relay(connection),
            ConnectionCommand::Tell(frame) => Down::Frame(*frame),
            ConnectionCommand::Deliver { seq, id, body, .. } => {
                state.written = state.written.max(seq);
                match state.link {
                    Some(_) => Down::Frame(Downstream::Deliver { seq, id, time, body }),
                    None => Down::Message { seq, index: body.message.parse().unwrap() },
                }
            }
        };
        self.send_down(connection, packet);
    }

    pub fn close_at_relay(&mut self, connection: usize) {
        if std::mem::take(&mut self.connections[connection].is_open_at_relay) {
            let (session, written) = (SessionId(connection as u64), self.connections[connection].written);
            self.expose(self.connections[connection].display);
            self.report(Event::Session(
                session,
                SessionEvent::Disconnected { written, reason: String::new() },
            ));
            self.send_down(connection, Down::Closed);
        }
    }

    pub fn arrive_up(&mut self, connection: usize, packet: Up) {
        let (session, now) = (SessionId(connection as u64), self.relay_now().wall);
        let state = &mut self.connections[connection];
        state.last_heard = self.now;
        match packet {
            Up::Opened if self.relay.shard.is_none() => self.send_down(connection, Down::Closed),
            Up::Opened => self.open_at_relay(connection),
            _ if !state.is_open_at_relay => {}
            Up::Closed => self.close_at_relay(connection),
            Up::Acknowledged(count) => {
                self.report(Event::Session(session, SessionEvent::Acknowledged { count }))
            }
            Up::Frame(frame) => match state.link.as_mut().unwrap().receive(to_json(&frame).as_bytes(), now) {
                Ok(Step::Proved(facts)) => {
                    self.send_down(connection, Down::Frame(AgentLink::welcome(now, HEARTBEAT)));
                    self.admit(connection, Some(facts));
                }
                Ok(Step::Event(heard)) => self.report(Event::Session(session, heard)),
                _ => self.close_at_relay(connection),
            },
        }
    }

    fn open_at_relay(&mut self, connection: usize) {
        self.connections[connection].is_open_at_relay = true;
        let display = &self.displays[self.connections[connection].display];
        if display.agent.is_none() {
            return self.admit(connection, None);
        }
        let (link, challenge) = AgentLink::challenge(
            SessionId(connection as u64),
            display.channel.clone(),
            Nonce(self.rng.random()),
        );
        self.connections[connection].link = Some(link);
        self.send_down(connection, Down::Frame(challenge));
        self.at(self.now + HEARTBEAT, move |world| world.beat(connection));
    }

    fn admit(&mut self, connection: usize, agent: Option<Box<AgentFacts>>) {
        let (session, display) =
            (SessionId(connection as u64), &self.displays[self.connections[connection].display]);
        let (channel, transport, address) =
            (display.channel.clone(), display.transport, ([192, 0, 2, 1], 1).into());
        self.with_shard(|shard, now| {
            shard
                .connect(
                    Connected {
                        session,
                        channel,
                        transport,
                        address,
                        agent,
                        since: now.wall,
                        is_resumed: false,
                    },
                    None,
                    now,
                )
                .unwrap()
        });
    }

    fn beat(&mut self, connection: usize) {
        let state = &self.connections[connection];
        let is_alive = state.link.as_ref().is_some_and(AgentLink::is_proved)
            && self.now < state.last_heard + 5 * HEARTBEAT / 2;
        if !state.is_open_at_relay || !is_alive {
            return self.close_at_relay(connection);
        }
        self.send_down(connection, Down::Frame(Downstream::Heartbeat { time: self.relay_now().wall }));
        self.at(self.now + HEARTBEAT, move |world| world.beat(connection));
    }
}
