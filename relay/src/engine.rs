//! Runs a shard, on the thread that serves the CMS ports.

use std::time::Duration;

use beckon_host::Clock;
use beckon_proto::Now;
use beckon_proto::api::{Refusal, Reply};
use slab::Slab;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

use crate::delivery::Event;
use crate::display::{Orders, Report};
use crate::forward::Peers;
use crate::shard::{Committed, Outputs, Shard, Task};

/// When this many inputs wait, those who bring more wait too.
const INBOX_SIZE: usize = 1024;
/// A commit this small means a quiet relay, and is made in place to spare it two changes of thread.
/// A larger one goes to another thread, so that the next can gather meanwhile.
const SMALL_COMMIT: usize = 2;
/// How long a stopping relay waits for acknowledgements of what it has written.
const DRAIN_LIMIT: Duration = Duration::from_secs(3);

pub enum Input {
    Task(Task, oneshot::Sender<Reply>),
    Reports(Vec<Report>),
    Stop,
}

/// The network side's way to the shard. If the engine has gone, so is the process about to.
#[derive(Clone)]
pub struct Handle(mpsc::Sender<Input>);

impl Handle {
    pub fn new() -> (Self, mpsc::Receiver<Input>) {
        let (sender, inbox) = mpsc::channel(INBOX_SIZE);
        (Self(sender), inbox)
    }

    pub async fn send(&self, input: Input) {
        drop(self.0.send(input).await);
    }

    pub fn send_from_thread(&self, input: Input) {
        drop(self.0.blocking_send(input));
    }

    pub async fn ask(&self, task: Task) -> Reply {
        let (answer, reply) = oneshot::channel();
        self.send(Input::Task(task, answer)).await;
        reply.await.unwrap_or_else(|_| Reply::Refused(Refusal::unavailable("the relay is stopping")))
    }
}

pub struct Engine {
    shard: Shard,
    clock: Clock,
    displays: Orders,
    peers: Peers,
    askers: Slab<oneshot::Sender<Reply>>,
    committing: JoinSet<Committed>,
    stop_by: Option<Duration>,
}

impl Engine {
    pub fn new(shard: Shard, clock: Clock, displays: Orders, peers: Peers) -> Self {
        Self { shard, clock, displays, peers, askers: Slab::new(), committing: JoinSet::new(), stop_by: None }
    }

    /// Returns after [`Input::Stop`], or with the damage that it found in the journal.
    pub async fn run(mut self, mut inbox: mpsc::Receiver<Input>) -> rusqlite::Result<()> {
        let mut inputs = Vec::new();
        loop {
            self.advance()?;
            // Replies go out, and the requests that came meanwhile come in.
            tokio::task::yield_now().await;
            let now = self.clock.now();
            let wake_at = self.shard.wake_at().map(|at| at.min(self.stop_by.unwrap_or(Duration::MAX)));
            if wake_at.is_some()
                && self.stop_by.is_some_and(|limit| limit <= now.uptime || self.shard.core().is_at_rest())
            {
                return self.stop(now).await;
            }
            tokio::select! {
                biased;
                Some(Ok(committed)) = self.committing.join_next() => self.finish_commit(committed)?,
                _ = inbox.recv_many(&mut inputs, INBOX_SIZE) => {}
                () = sleep(wake_at.map(|at| at.saturating_sub(now.uptime))) => {}
            }
            let now = self.clock.now();
            inputs.drain(..).try_for_each(|input| self.take(input, now))?;
        }
    }

    async fn stop(mut self, now: Now) -> rusqlite::Result<()> {
        self.shard.core().close_all("the relay stopped", now);
        while self.shard.core().wake_at().is_some_and(|at| at <= now.uptime) {
            self.advance()?;
            if let Some(Ok(committed)) = self.committing.join_next().await {
                self.finish_commit(committed)?;
            }
        }
        self.shard.journal().close()
    }

    fn take(&mut self, input: Input, now: Now) -> rusqlite::Result<()> {
        match input {
            // Dropping the sender refuses the request.
            Input::Task(..) if self.stop_by.is_some() => {}
            Input::Task(task, answer) => self.shard.start_task(self.askers.insert(answer), task, now)?,
            Input::Reports(reports) => {
                reports.into_iter().try_for_each(|report| self.take_report(report, now))?
            }
            Input::Stop => {
                self.stop_by = Some(now.uptime + DRAIN_LIMIT);
                self.shard.core().handle(Event::Draining, now);
            }
        }
        Ok(())
    }

    fn take_report(&mut self, report: Report, now: Now) -> rusqlite::Result<()> {
        match report {
            Report::Connect { connected, key } => return self.shard.connect(connected, key.as_deref(), now),
            Report::Join(session, join) => return self.shard.join(session, &join, now),
            Report::Rekeyed(answer) => return self.shard.answer_rekey(&answer),
            Report::Event(event) => self.shard.core().handle(event, now),
        }
        Ok(())
    }

    fn advance(&mut self) -> rusqlite::Result<()> {
        let outputs = self.shard.advance(self.clock.now())?;
        self.carry_out(outputs)
    }

    fn finish_commit(&mut self, committed: Committed) -> rusqlite::Result<()> {
        let outputs = self.shard.finish_commit(committed, self.clock.now())?;
        self.carry_out(outputs)
    }

    fn carry_out(&mut self, Outputs { answers, orders, handovers, commit }: Outputs) -> rusqlite::Result<()> {
        self.displays.send(orders);
        for (ticket, reply) in answers {
            drop(self.askers.remove(ticket).send(reply));
        }
        handovers.into_iter().for_each(|envelope| self.peers.hand_over(envelope));
        match commit {
            Some(commit) if commit.messages() <= SMALL_COMMIT => self.finish_commit(commit.run())?,
            Some(commit) => drop(self.committing.spawn_blocking(|| commit.run())),
            None => {}
        }
        Ok(())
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
