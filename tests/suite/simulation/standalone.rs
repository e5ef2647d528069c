//! A lone relay: the real shard, with the part that its runner plays around it.

use std::collections::BTreeMap;
use std::time::Duration;

use beckon_proto::api::MessageStatus;
use beckon_proto::{Now, State};
use beckon_relay::delivery::{Detail, Limits, Pace, Progress, Records};
use beckon_relay::shard::{Committed, Outputs, Request, Responder, Shard, ShardConfig};
use beckon_relay::store::{FORMAT, Reader, Retention, Store};
use futures_util::future::BoxFuture;

use super::Sabotage;
use super::cms::id_of;
use super::relay::Relays;
use super::world::{DISPLAYS, World};

const COMMIT_TIME: Duration = Duration::from_millis(80);

type Input = Box<dyn FnOnce(&mut Shard, Now)>;

pub struct SimulatedStandalone {
    shard: Option<Shard>,
    /// What waits for the shard's next turn.
    inbox: Vec<Input>,
    /// The commit that it is blocked on. That is on the disk already, but nobody has been told.
    writing: Option<Committed>,
    /// While it is down: all that it had synced, and nothing else.
    disk: Option<rusqlite::Connection>,
    started: Duration,
    alarm: Option<Duration>,
    /// Whether it keeps no history, as when a relay is far over its budget.
    pub is_forgetful: bool,
    /// What such a relay last had on record of each message.
    last_seen: BTreeMap<usize, MessageStatus>,
}

impl SimulatedStandalone {
    pub fn new(is_forgetful: bool) -> Self {
        Self {
            shard: None,
            inbox: Vec::new(),
            writing: None,
            disk: FORMAT.open_in_memory().ok(),
            started: Duration::ZERO,
            alarm: None,
            is_forgetful,
            last_seen: BTreeMap::new(),
        }
    }

    pub fn is_running(&self) -> bool {
        self.shard.is_some()
    }

    /// Whether it runs, and its last commit worked.
    pub fn is_up(&self) -> bool {
        self.shard.as_ref().is_some_and(|shard| shard.failure().is_none())
    }

    pub fn disk(&self) -> &rusqlite::Connection {
        match &self.shard {
            Some(shard) => shard.reader().0,
            None => self.disk.as_ref().unwrap(),
        }
    }

    pub fn status(&self, index: usize) -> Option<MessageStatus> {
        let on_record = Reader(self.disk()).status(&[id_of(index)]).unwrap().pop();
        on_record.or_else(|| self.last_seen.get(&index).cloned())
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
    pub fn standalone(&mut self) -> &mut SimulatedStandalone {
        let Relays::Standalone(relay) = &mut self.relays else { panic!("this world has a cluster") };
        relay
    }

    fn standalone_now(&mut self) -> Now {
        Now { wall: self.relay_time(), uptime: self.now - self.standalone().started }
    }

    pub fn start_standalone(&mut self) {
        let mut pace = Pace { base: 0.5, ..Pace::default() };
        let mut store = Store::new(self.standalone().disk.take().unwrap()).unwrap();
        match self.sabotage.filter(|_| !self.now.is_zero()) {
            Some(Sabotage::LoseAccepted) => drop(store.reader().0.execute_batch("DELETE FROM pending")),
            Some(Sabotage::DoubtEverything) => mark_all_as_sent(&mut store),
            Some(Sabotage::ForgetCancellation) => {
                drop(store.reader().0.execute_batch("DELETE FROM withdrawn"))
            }
            Some(Sabotage::ForgetSlots) => drop(store.reader().0.execute_batch("DELETE FROM slots")),
            Some(Sabotage::StallPace) => pace = Pace { base: 0.001, ceiling: 0.001 },
            _ => {}
        }
        let mut config =
            ShardConfig { limits: Limits { pace, ..Limits::default() }, ..ShardConfig::default() };
        if self.standalone().is_forgetful {
            config.retention = Retention { bytes: 0, age: Duration::from_secs(5), ..config.retention };
        }
        self.standalone().started = self.now;
        let now = self.standalone_now();
        self.standalone().shard = Some(Shard::restore(store, config, now).unwrap());
        self.with_shard(|_, _| {});
    }

    pub fn crash_standalone(&mut self) {
        let relay = self.standalone();
        let Some(shard) = relay.shard.take() else { return };
        relay.disk = Some(shard.into_store().into_connection());
        relay.alarm = None;
        relay.writing = None;
        relay.inbox.clear();
        for display in 0..DISPLAYS {
            self.expose(display);
        }
        self.close_all_at(0);
        self.after(0..30_000, Self::start_standalone);
    }

    pub fn ask_standalone<R: Request>(&mut self, request: R) -> BoxFuture<'static, Option<R::Reply>> {
        if self.sabotage == Some(Sabotage::ForgetIds) {
            drop(self.standalone().disk().execute_batch("DELETE FROM remembered_ids"));
        }
        let (responder, attempt) = Responder::new();
        self.with_shard(move |shard, now| request.serve(shard, responder, now).unwrap());
        Box::pin(async { attempt.await.ok() })
    }

    /// Gives the shard an input. Others may join it before the next turn, and a crash may come before or after.
    pub fn with_shard(&mut self, input: impl FnOnce(&mut Shard, Now) + 'static) {
        let relay = self.standalone();
        if relay.shard.is_none() {
            return;
        }
        relay.inbox.push(Box::new(input));
        if relay.writing.is_none() {
            let soon = self.sometime(0..3);
            self.wake_shard_at(soon);
        }
    }

    fn wake_shard_at(&mut self, time: Duration) {
        if self.standalone().alarm.is_none_or(|alarm| time < alarm) {
            self.standalone().alarm = Some(time);
            self.at(time, move |world| {
                if world.standalone().alarm.take_if(|alarm| *alarm == time).is_some() {
                    world.run_shard();
                }
            });
        }
    }

    fn run_shard(&mut self) {
        match self.standalone().writing.take() {
            Some(committed) => self.finish_turn(committed),
            None => self.begin_turn(),
        }
        let relay = self.standalone();
        let Some(shard) = &relay.shard else { return };
        if relay.writing.is_some() {
            // Nothing wakes it before the write is over.
            relay.alarm = None;
            self.wake_shard_at(self.now + COMMIT_TIME);
        } else if relay.inbox.is_empty() {
            let wake_at = relay.started + shard.wake_at();
            self.wake_shard_at(wake_at);
        } else {
            self.wake_shard_at(self.now);
        }
    }

    fn begin_turn(&mut self) {
        let now = self.standalone_now();
        let relay = self.standalone();
        let Some(shard) = &mut relay.shard else { return };
        for input in relay.inbox.drain(..) {
            input(shard, now);
        }
        let outputs = shard.advance(now).unwrap();
        self.carry_out(outputs);
        if self.strikes("relay crash before a commit", 0.005) {
            return self.crash_standalone();
        }
        let messages = self.messages.len();
        let relay = self.standalone();
        let Some(shard) = &mut relay.shard else { return };
        relay.writing = shard.commit(now).unwrap();
        if relay.writing.is_some() && relay.is_forgetful {
            relay.note_statuses(messages);
        }
    }

    fn finish_turn(&mut self, committed: Committed) {
        let now = self.standalone_now();
        let shard = self.standalone().shard.as_mut().unwrap();
        let outputs = shard.finish_commit(committed, now).unwrap();
        self.carry_out(outputs);
    }

    fn carry_out(&mut self, Outputs { mut commands, replies, .. }: Outputs) {
        if self.sabotage == Some(Sabotage::WriteBackwards) {
            commands.reverse();
        }
        for (_, command) in &commands {
            self.note_command(command);
        }
        for (session, command) in commands {
            if self.strikes("relay crash after a commit", 0.008) {
                return self.crash_standalone();
            }
            self.write(session, command);
        }
        for reply in replies {
            reply();
        }
    }
}

fn mark_all_as_sent(store: &mut Store) {
    let sent = Progress { state: State::Sent, is_final: false, is_withdrawn: false, detail: Detail::None };
    let mut records = Records::default();
    store.reader().visit_unfinished(|stored| records.progress.push((stored.position, sent.clone()))).unwrap();
    drop(store.commit(&mut records, |_| Ok(())));
}
