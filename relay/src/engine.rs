//! Runs a shard: feeds it, commits for it, and carries out what it decides.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use beckon_proto::api::{Refusal, Reply};
use beckon_proto::{Envelope, Now, Transport};
use beckon_sys::Clock;
use rusqlite::Connection;
use slab::Slab;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

use crate::delivery::{Event, ForwardResult, Pace, SessionId, Ticket};
use crate::display::ConnectionEvent;
use crate::inquiry::{Finding, Question};
use crate::shard::{Committed, ConnectionCommand, Lookup, Outputs, Response, Shard, Task, lock};
use crate::store::Reader;

/// When this many inputs wait, those who bring more wait too.
const INBOX_SIZE: usize = 1024;
/// A commit this small means a quiet relay, and is made in place to spare it two changes of thread.
/// A larger one goes to another thread, so that the next can gather meanwhile.
const SMALL_COMMIT: usize = 2;
/// How long a stopping shard waits for acknowledgements of what it has written.
const DRAIN_LIMIT: Duration = Duration::from_secs(3);

pub enum Input {
    /// If the sender is dropped unused, the task may not have been done.
    Task(Task, oneshot::Sender<Response>),
    Reports(Vec<ConnectionEvent>),
    Forwarded(Transport, ForwardResult),
    Pace(Pace),
    /// Dropped as soon as it is read.
    Ping(#[expect(dead_code, reason = "dropping it is the answer")] oneshot::Sender<()>),
    /// The relay will stop before long.
    Leave,
    Stop,
}

/// The network side's way to the outbox: to the one shard, or to a cluster's many.
#[derive(Clone)]
pub struct Handle(mpsc::Sender<Input>);

impl Handle {
    pub fn new() -> (Self, mpsc::Receiver<Input>) {
        let (sender, inbox) = mpsc::channel(INBOX_SIZE);
        (Self(sender), inbox)
    }

    /// If the other end has gone, so is the process about to.
    pub async fn send(&self, input: Input) {
        drop(self.0.send(input).await);
    }

    pub fn send_from_thread(&self, input: Input) {
        drop(self.0.blocking_send(input));
    }

    pub async fn ping(&self) {
        let (answer, reply) = oneshot::channel();
        self.send(Input::Ping(answer)).await;
        drop(reply.await);
    }

    pub fn ping_from_thread(&self) {
        let (answer, reply) = oneshot::channel();
        self.send_from_thread(Input::Ping(answer));
        drop(reply.blocking_recv());
    }

    async fn respond_to(&self, task: Task) -> Response {
        let (answer, response) = oneshot::channel();
        self.send(Input::Task(task, answer)).await;
        response.await.unwrap_or_else(|_| Refusal::unavailable("the relay is stopping").into())
    }

    pub async fn ask(&self, task: Task) -> Reply {
        self.respond_to(task).await.into_reply()
    }

    pub async fn inquire(&self, question: Question) -> Result<Finding, Refusal> {
        self.respond_to(Task::Ask(question)).await.into_finding()
    }
}

/// Where a shard runs: alone, or in a cluster.
pub trait Surroundings: Send {
    /// Whether the journal is only a working copy, whose commits do not wait for a disk.
    const HAS_LOG: bool;

    /// Returns once all that the journal holds is durable. Nothing leaves the shard before then.
    fn secure(&mut self, shard: &mut Shard) -> impl Future<Output = Result<()>> + Send;

    fn order(&mut self, orders: Vec<(SessionId, ConnectionCommand)>);

    fn hand_over(&mut self, envelope: Envelope);

    /// Waits for inputs, and is safe to cancel. Returns whether the shard is to go on.
    fn receive(&mut self, inputs: &mut Vec<Input>, most: usize) -> impl Future<Output = bool> + Send;
}

pub struct Engine<S> {
    shard: Shard,
    reader: Arc<Mutex<Connection>>,
    clock: Clock,
    surroundings: S,
    askers: Slab<oneshot::Sender<Response>>,
    committing: JoinSet<Committed>,
    looking_up: JoinSet<(Ticket, Response)>,
    looked_up: Vec<(Ticket, Response)>,
    stop_by: Option<Duration>,
}

impl<S: Surroundings> Engine<S> {
    pub fn new(shard: Shard, reader: Connection, clock: Clock, surroundings: S) -> Self {
        let (askers, committing, looking_up, looked_up) = Default::default();
        let reader = Arc::new(Mutex::new(reader));
        Self { shard, reader, clock, surroundings, askers, committing, looking_up, looked_up, stop_by: None }
    }

    /// Returns after [`Input::Stop`], or with the reason that nothing more may be written.
    pub async fn run(mut self) -> Result<()> {
        let mut inputs = Vec::new();
        loop {
            let outputs = self.shard.advance(self.clock.now())?;
            self.carry_out(outputs).await?;
            // Replies go out, and the requests that came meanwhile come in.
            tokio::task::yield_now().await;
            let now = self.clock.now();
            let wake_at = self.shard.wake_at().map(|at| at.min(self.stop_by.unwrap_or(Duration::MAX)));
            if wake_at.is_some() && self.may_stop(now) {
                return Ok(self.shard.store().close()?);
            }
            tokio::select! {
                biased;
                Some(Ok(committed)) = self.committing.join_next() => {
                    let outputs = self.shard.finish_commit(committed, self.clock.now())?;
                    self.carry_out(outputs).await?;
                }
                Some(Ok(found)) = self.looking_up.join_next() => self.looked_up.push(found),
                goes_on = self.surroundings.receive(&mut inputs, INBOX_SIZE) => anyhow::ensure!(goes_on, "it was given up"),
                () = sleep(wake_at.map(|at| at.saturating_sub(now.uptime))) => {}
            }
            let now = self.clock.now();
            inputs.drain(..).try_for_each(|input| self.take(input, now))?;
        }
    }

    fn may_stop(&mut self, now: Now) -> bool {
        let core = self.shard.core();
        self.stop_by.is_some_and(|limit| limit <= now.uptime || core.is_at_rest())
            && core.wake_at().is_none_or(|at| at > now.uptime)
    }

    fn take(&mut self, input: Input, now: Now) -> rusqlite::Result<()> {
        match input {
            Input::Task(..) if self.stop_by.is_some() => {}
            Input::Task(task, answer) => self.shard.start_task(self.askers.insert(answer), task, now)?,
            Input::Reports(reports) => {
                reports.into_iter().try_for_each(|report| self.take_report(report, now))?
            }
            Input::Forwarded(transport, handover) => self.shard.handed_over(transport, handover, now),
            Input::Pace(pace) => self.shard.core().handle(Event::Paced(pace), now),
            Input::Ping(_) | Input::Leave => {}
            Input::Stop => {
                self.stop_by.get_or_insert(now.uptime + DRAIN_LIMIT);
                self.shard.core().handle(Event::Draining, now);
            }
        }
        Ok(())
    }

    fn take_report(&mut self, report: ConnectionEvent, now: Now) -> rusqlite::Result<()> {
        match report {
            ConnectionEvent::Connect { connected, key } => {
                return self.shard.connect(connected, key.as_deref(), now);
            }
            ConnectionEvent::Join(session, join) => return self.shard.join(session, &join, now),
            ConnectionEvent::Rekeyed(answer) => return self.shard.answer_rekey(&answer),
            ConnectionEvent::Session(session, heard) => {
                self.shard.core().handle(Event::Session(session, heard), now)
            }
        }
        Ok(())
    }

    async fn carry_out(&mut self, mut outputs: Outputs) -> Result<()> {
        self.surroundings.secure(&mut self.shard).await?;
        loop {
            let Outputs { answers, orders, lookups, handovers, commit } = outputs;
            self.surroundings.order(orders);
            let replies = answers.into_iter().map(|(ticket, reply)| (ticket, Response::Reply(reply)));
            for (ticket, response) in replies.chain(self.looked_up.drain(..)) {
                drop(self.askers.remove(ticket).send(response));
            }
            lookups.into_iter().for_each(|(ticket, lookup)| self.look_up(ticket, lookup));
            handovers.into_iter().for_each(|envelope| self.surroundings.hand_over(envelope));
            let Some(commit) = commit else { return Ok(()) };
            if !S::HAS_LOG && commit.messages() > SMALL_COMMIT {
                self.committing.spawn_blocking(|| commit.run());
                return Ok(());
            }
            let committed = commit.run();
            // First, since this can take so long that what was claimed has timed out.
            self.surroundings.secure(&mut self.shard).await?;
            outputs = self.shard.finish_commit(committed, self.clock.now())?;
        }
    }

    fn look_up(&mut self, ticket: Ticket, lookup: Lookup) {
        let reader = self.reader.clone();
        let unreadable =
            |cause| Refusal::unavailable(format_args!("the relay cannot read its outbox: {cause}")).into();
        self.looking_up
            .spawn_blocking(move || (ticket, lookup(Reader(&lock(&reader))).unwrap_or_else(unreadable)));
    }
}

/// Tokio's timer would round a wait of nothing up to a millisecond.
async fn sleep(wait: Option<Duration>) {
    match wait {
        Some(Duration::ZERO) => {}
        Some(wait) => tokio::time::sleep(wait).await,
        None => std::future::pending().await,
    }
}
