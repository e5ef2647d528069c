//! Runs a shard on a thread of its own, so that waiting for the disk holds up no socket.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::Duration;

use beckon_host::Clock;
use beckon_proto::Now;
use beckon_proto::api::{Refusal, Reply};
use beckon_proto::invite::Join;
use foldhash::HashMap;
use slab::Slab;
use tokio::sync::oneshot;

use crate::delivery::{Connected, Event, SessionId};
use crate::display::Outlet;
use crate::forward::Peers;
use crate::shard::{Output, Shard, Task};

/// When this many inputs wait, the network side waits too.
const INBOX_SIZE: usize = 8192;
/// How long a stopping relay waits for acknowledgements of what it has written.
const DRAIN_LIMIT: Duration = Duration::from_secs(3);
const STOPPING: &str = "the relay is stopping";

pub enum Input {
    Task(Box<Task>, oneshot::Sender<Reply>),
    Connect(Box<Subscriber>),
    Join(SessionId, Box<Join>),
    Acknowledged(SessionId, u64),
    Event(Box<Event>),
    Stop,
}

pub struct Subscriber {
    pub connected: Connected,
    pub key: Option<String>,
    pub outlet: Arc<Outlet>,
}

/// The network side's way to the shard.
#[derive(Clone)]
pub struct Handle(SyncSender<Input>);

impl Handle {
    pub fn new() -> (Self, Receiver<Input>) {
        let (sender, inbox) = sync_channel(INBOX_SIZE);
        (Self(sender), inbox)
    }

    pub fn send(&self, input: Input) {
        // If the engine has gone, so is the process about to.
        drop(self.0.send(input));
    }

    pub fn report(&self, event: Event) {
        self.send(Input::Event(Box::new(event)));
    }

    pub async fn ask(&self, task: Task) -> Reply {
        let (answer, reply) = oneshot::channel();
        self.send(Input::Task(Box::new(task), answer));
        reply.await.unwrap_or_else(|_| Reply::Refused(Refusal::unavailable(STOPPING)))
    }
}

pub struct Engine {
    shard: Shard,
    clock: Clock,
    peers: Peers,
    askers: Slab<oneshot::Sender<Reply>>,
    outlets: HashMap<SessionId, Arc<Outlet>>,
    stop_by: Option<Duration>,
}

impl Engine {
    pub fn new(shard: Shard, clock: Clock, peers: Peers) -> Self {
        Self { shard, clock, peers, askers: Slab::new(), outlets: HashMap::default(), stop_by: None }
    }

    /// Returns after [`Input::Stop`], or with the damage that it found in the journal.
    pub fn run(mut self, inbox: &Receiver<Input>) -> rusqlite::Result<()> {
        loop {
            self.flush()?;
            let now = self.clock.now();
            if self.stop_by.is_some_and(|limit| limit <= now.uptime || self.shard.core().is_at_rest()) {
                self.shard.core().close_all("the relay stopped", now);
                self.flush()?;
                return self.shard.into_journal().close();
            }
            self.shard.tidy(now)?;
            let wake_at = self.shard.wake_at().min(self.stop_by.unwrap_or(Duration::MAX));
            let first = inbox.recv_timeout(wake_at.saturating_sub(self.clock.now().uptime)).ok();
            let now = self.clock.now();
            for input in first.into_iter().chain(inbox.try_iter().take(INBOX_SIZE)) {
                self.take(input, now)?;
            }
        }
    }

    fn take(&mut self, input: Input, now: Now) -> rusqlite::Result<()> {
        match input {
            // Dropping the sender refuses the request.
            Input::Task(..) if self.stop_by.is_some() => {}
            Input::Task(task, answer) => self.shard.start_task(self.askers.insert(answer), *task, now)?,
            Input::Connect(subscriber) => {
                let Subscriber { connected, key, outlet } = *subscriber;
                self.outlets.insert(connected.session, outlet);
                self.shard.connect(connected, key.as_deref(), now)?;
            }
            Input::Join(session, join) => self.shard.join(session, &join, now)?,
            Input::Acknowledged(session, count) => {
                self.shard.core().handle(Event::Acknowledged { session, count }, now)
            }
            Input::Event(event) => {
                if let Event::Disconnected { session, .. } = *event {
                    self.outlets.remove(&session);
                }
                self.shard.core().handle(*event, now);
            }
            Input::Stop => {
                self.stop_by = Some(now.uptime + DRAIN_LIMIT);
                self.shard.core().handle(Event::Draining, now);
            }
        }
        Ok(())
    }

    fn flush(&mut self) -> rusqlite::Result<()> {
        let clock = self.clock;
        while let Some(output) = self.shard.poll(&|| clock.now())? {
            match output {
                Output::Answer { ticket, reply } => drop(self.askers.remove(ticket).send(reply)),
                Output::Order { session, order } => {
                    if let Some(outlet) = self.outlets.get(&session) {
                        outlet.push(session, order);
                    }
                }
                Output::Close { session, reason } => {
                    if let Some(outlet) = self.outlets.remove(&session) {
                        outlet.close(reason);
                    }
                }
                Output::HandOver(envelope) => self.peers.hand_over(envelope),
            }
        }
        Ok(())
    }
}
