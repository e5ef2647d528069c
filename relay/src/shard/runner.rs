//! Runs a shard: feeds it, commits for it, and carries out what it decides.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use beckon_proto::{Envelope, Now};
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;

use super::connection::Commands;
use super::inbox::{INBOX_SIZE, Input};
use super::responder::AttemptError;
use super::state::{Completion, Outputs, Shard};
use crate::delivery::Event;
use crate::store::ReaderPool;

/// How long a stopping shard waits for acknowledgements of what it has written.
const DRAIN_LIMIT: Duration = Duration::from_secs(3);

/// Where a shard runs: on a lone relay, or in a cluster.
pub trait ShardHost: Send {
    fn now(&self) -> Now;

    /// Returns once the commit with this entry would outlast the loss of the machine.
    fn make_durable(&mut self, log_entry: Vec<u8>) -> impl Future<Output = Result<()>> + Send;

    /// Called in each turn, when all that the shard has written is durable.
    fn between_commits(&mut self, shard: &mut Shard) -> impl Future<Output = Result<()>> + Send;

    fn command(&mut self, commands: Commands);

    fn forward(&mut self, envelope: Envelope);

    /// Waits for inputs, and is safe to cancel. Returns whether the shard is to go on.
    fn receive(&mut self, inputs: &mut Vec<Input>, most: usize) -> impl Future<Output = bool> + Send;
}

/// The shard's one writer. It blocks on the disk, so it needs a thread of its own. What arrives during one
/// commit goes into the next.
pub struct ShardRunner<H> {
    shard: Shard,
    host: H,
    readers: Arc<ReaderPool>,
    /// Their replies go out between commits, since a reader may see a commit that is not yet durable.
    queries: FuturesUnordered<BoxFuture<'static, Result<Completion>>>,
    stop_by: Option<Duration>,
}

impl<H: ShardHost> ShardRunner<H> {
    pub fn new(shard: Shard, readers: Arc<ReaderPool>, host: H) -> Self {
        Self { shard, host, readers, queries: FuturesUnordered::new(), stop_by: None }
    }

    /// Returns after [`Input::Stop`], or with the reason that nothing more may be written.
    pub async fn run(mut self) -> Result<()> {
        let mut inputs = Vec::new();
        loop {
            self.take_turn().await?;
            let now = self.host.now();
            if self.may_stop(now) {
                return Ok(self.shard.into_store().close()?);
            }
            let wake_at = self.shard.wake_at().min(self.stop_by.unwrap_or(Duration::MAX));
            self.wait(&mut inputs, wake_at.saturating_sub(now.uptime)).await?;
            let now = self.host.now();
            for input in inputs.drain(..) {
                self.take_input(input, now)?;
            }
        }
    }

    async fn take_turn(&mut self) -> Result<()> {
        let now = self.host.now();
        let outputs = self.shard.advance(now)?;
        self.carry_out(outputs);
        if let Some(mut committed) = self.shard.commit(now)? {
            self.host.make_durable(std::mem::take(&mut committed.log_entry)).await?;
            // The clock is read again, since what was claimed may have timed out meanwhile.
            let outputs = self.shard.finish_commit(committed, self.host.now())?;
            self.carry_out(outputs);
        }
        self.host.between_commits(&mut self.shard).await
    }

    /// Sends the replies of finished queries, until there are inputs or the time is up.
    async fn wait(&mut self, inputs: &mut Vec<Input>, longest: Duration) -> Result<()> {
        let mut time_up = std::pin::pin!(sleep(longest));
        loop {
            tokio::select! {
                biased;
                Some(completion) = self.queries.next() => completion?(),
                goes_on = self.host.receive(inputs, INBOX_SIZE) => {
                    ensure!(goes_on, "it was given up");
                    return Ok(());
                }
                () = &mut time_up => return Ok(()),
            }
        }
    }

    fn may_stop(&self, now: Now) -> bool {
        let Some(limit) = self.stop_by else { return false };
        let core = &self.shard.core;
        let has_work = core.wake_at().is_some_and(|at| at <= now.uptime) || self.shard.has_writes();
        !has_work && (core.is_at_rest() || limit <= now.uptime)
    }

    fn take_input(&mut self, input: Input, now: Now) -> rusqlite::Result<()> {
        match input {
            Input::Call(_, call) if self.stop_by.is_some() => {
                call.fail(AttemptError::Declined("the relay is stopping".into()));
            }
            Input::Call(_, call) => call.serve(&mut self.shard, now)?,
            Input::Events(events) => {
                for event in events {
                    self.shard.handle(event, now)?;
                }
            }
            Input::Forwarded(transport, result) => {
                self.shard.core.handle(Event::Forwarded { transport, result }, now);
            }
            Input::Pace(pace) => self.shard.core.handle(Event::Paced(pace), now),
            Input::Ping(_) | Input::Leave => {}
            Input::Stop => {
                self.stop_by.get_or_insert(now.uptime + DRAIN_LIMIT);
                self.shard.core.handle(Event::Draining, now);
            }
        }
        Ok(())
    }

    fn carry_out(&mut self, Outputs { commands, replies, queries, forwards }: Outputs) {
        if !commands.is_empty() {
            self.host.command(commands);
        }
        for reply in replies {
            reply();
        }
        for (cost, query) in queries {
            self.queries.push(Box::pin(self.readers.clone().run(cost, query)));
        }
        for envelope in forwards {
            self.host.forward(envelope);
        }
    }
}

/// Tokio's timer would round a wait of nothing up to a millisecond.
async fn sleep(wait: Duration) {
    if !wait.is_zero() {
        tokio::time::sleep(wait).await;
    }
}
