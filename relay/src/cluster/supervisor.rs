//! The shards that this relay runs, and which relay each of their displays is connected to.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use beckon_sys::store::Unreadable;
use beckon_sys::{files, lock};
use foldhash::HashMap;
use tempfile::TempDir;
use tokio::runtime;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::context::{Cluster, NodeConfig, RelayId};
use super::log::Gap;
use super::membership::Claim;
use super::owner::{self, Assignment, ShardStatus};
use super::working_copy;
use crate::delivery::{Pace, SessionEvent, SessionId, relay_faults};
use crate::shard::{AttemptError, Call, Commands, ConnectionCommand, ConnectionEvent, Input, ShardId};

/// A shard whose write has taken this long takes no more calls, so that their refusal can be certain.
const STALLED: Duration = Duration::from_secs(1);
/// One whose write has taken this long is not waited for when it is to move.
const TOO_SLOW_TO_DRAIN: Duration = Duration::from_secs(3);
/// One that has taken this long is given up, with all that has queued behind it. It outlasts an election in NATS.
const STUCK: Duration = Duration::from_secs(12);
/// How long a relay leaves the others a shard that it cannot read, or all shards if its disk has failed.
const REST: Duration = Duration::from_secs(30);
const MAX_GAPS: u32 = 3;
/// Of the results that wait for a stalled shard. An agent repeats, at its next heartbeat, any that is left out.
const MAX_UNREAD_BYTES: usize = 2 << 20;

struct RunningShard {
    inputs: mpsc::UnboundedSender<Input>,
    status: Arc<Mutex<ShardStatus>>,
    /// The relay that has each session's connection.
    proxies: HashMap<SessionId, RelayId>,
    pace: Option<Pace>,
    is_stopping: bool,
    /// Dropping it ends the shard at once.
    keep_running: Option<oneshot::Sender<()>>,
    _folder: TempDir,
}

impl RunningShard {
    /// If it has ended, that is about to be noticed.
    fn send(&self, input: Input) {
        drop(self.inputs.send(input));
    }

    fn abandon(&mut self) {
        self.keep_running = None;
    }

    /// Nothing, until it has taken the log over, and once it is abandoned.
    fn epoch(&self) -> Option<u64> {
        self.keep_running.as_ref()?;
        lock(&self.status).epoch
    }

    fn has_been_writing_for(&self, duration: Duration) -> bool {
        lock(&self.status).writing_since.is_some_and(|since| since.elapsed() > duration)
    }
}

pub enum SupervisorEvent {
    /// Each with the relay that has the connection.
    Commands(Vec<(RelayId, SessionId, ConnectionCommand)>),
    ShardEnded,
}

/// A shard stays here until its runner has ended, so this relay never runs one shard twice at once.
pub struct ShardSupervisor {
    cluster: Cluster,
    config: NodeConfig,
    shards: BTreeMap<ShardId, RunningShard>,
    runners: JoinSet<(ShardId, Result<()>)>,
    command_sender: mpsc::UnboundedSender<(ShardId, Commands)>,
    commands: mpsc::UnboundedReceiver<(ShardId, Commands)>,
    disk_failed_at: Option<Instant>,
    /// With the time of the last try.
    unreadable: BTreeMap<ShardId, Instant>,
    /// How many takeovers in a row have found a gap.
    gaps: BTreeMap<ShardId, u32>,
}

impl ShardSupervisor {
    pub fn new(cluster: Cluster, config: NodeConfig) -> Result<Self> {
        let folder = &config.folder;
        if folder.exists() {
            std::fs::remove_dir_all(folder).with_context(|| format!("cannot clear {}", folder.display()))?;
        }
        files::make_private_folder(folder)?;
        let (command_sender, commands) = mpsc::unbounded_channel();
        Ok(Self {
            cluster,
            config,
            shards: BTreeMap::new(),
            runners: JoinSet::new(),
            command_sender,
            commands,
            disk_failed_at: None,
            unreadable: BTreeMap::new(),
            gaps: BTreeMap::new(),
        })
    }

    pub fn is_empty(&self) -> bool {
        self.shards.is_empty()
    }

    pub fn is_unfit(&self) -> bool {
        self.disk_failed_at.is_some_and(|at| at.elapsed() < REST)
    }

    pub fn unreadable(&self) -> Vec<ShardId> {
        self.unreadable.iter().filter(|(_, at)| at.elapsed() < REST).map(|(&shard, _)| shard).collect()
    }

    pub fn claims(&self) -> Vec<Claim> {
        let mut claims = Vec::new();
        for (&shard, running) in &self.shards {
            if let Some(epoch) = running.epoch() {
                let ShardStatus { paced, bytes, .. } = *lock(&running.status);
                claims.push(Claim { shard, epoch, paced, bytes });
            }
        }
        claims
    }

    /// Does nothing if the shard is here already.
    pub fn take_over(&mut self, shard: ShardId, pace: Pace) {
        if self.shards.contains_key(&shard) || self.unreadable().contains(&shard) {
            return;
        }
        let folder = match TempDir::new_in(&self.config.folder) {
            Ok(folder) => folder,
            Err(error) => return self.note_disk_failure(&error),
        };
        let mut config = self.config.shards.divided_by(self.cluster.layout.0);
        config.limits.pace = pace;
        let status = Arc::<Mutex<ShardStatus>>::default();
        let (input_sender, inputs) = mpsc::unbounded_channel();
        let keep_running = self.spawn(Assignment {
            cluster: self.cluster.clone(),
            shard,
            folder: folder.path().into(),
            config,
            wall_clock: self.config.wall_clock.clone(),
            status: status.clone(),
            inputs,
            commands: self.command_sender.clone(),
        });
        let running = RunningShard {
            inputs: input_sender,
            status,
            proxies: HashMap::default(),
            pace: None,
            is_stopping: false,
            keep_running: Some(keep_running),
            _folder: folder,
        };
        self.shards.insert(shard, running);
    }

    fn spawn(&mut self, assignment: Assignment) -> oneshot::Sender<()> {
        let shard = assignment.shard;
        let (keep_running, abandoned) = oneshot::channel();
        let running = async move {
            tokio::select! {
                biased;
                _ = abandoned => (shard, Ok(())),
                ended = owner::take_over_and_run(assignment) => (shard, ended),
            }
        };
        if self.config.shards_have_threads {
            self.runners.spawn_blocking(|| runtime::Handle::current().block_on(running));
        } else {
            self.runners.spawn(running);
        }
        keep_running
    }

    /// Lets what is on its way arrive first.
    pub fn release(&mut self, shard: ShardId) {
        let Some(running) = self.shards.get_mut(&shard) else { return };
        if running.epoch().is_none() || running.has_been_writing_for(TOO_SLOW_TO_DRAIN) {
            running.abandon();
        } else if !running.is_stopping {
            running.is_stopping = true;
            running.send(Input::Stop);
        }
    }

    /// Gives the shard up if it is stuck, or if another relay has taken it over at `latest_epoch`.
    pub fn abandon_if_lost(&mut self, shard: ShardId, latest_epoch: u64) {
        let Some(running) = self.shards.get_mut(&shard) else { return };
        let is_replaced = running.epoch().is_some_and(|ours| ours < latest_epoch);
        if is_replaced || running.has_been_writing_for(STUCK) {
            running.abandon();
        }
    }

    pub fn set_pace(&mut self, shard: ShardId, pace: Pace) {
        if let Some(running) = self.shards.get_mut(&shard)
            && running.pace != Some(pace)
        {
            running.pace = Some(pace);
            running.send(Input::Pace(pace));
        }
    }

    pub fn call(&self, shard: ShardId, call: Box<dyn Call>) {
        match self.ready_for_calls(shard) {
            Ok(running) => running.send(Input::Call(shard, call)),
            Err(reason) => call.fail(AttemptError::Declined(reason.into())),
        }
    }

    fn ready_for_calls(&self, shard: ShardId) -> Result<&RunningShard, &'static str> {
        if !self.cluster.room.is_known() {
            return Err("the relay is starting");
        }
        let running =
            self.shards.get(&shard).filter(|running| running.epoch().is_some() && !running.is_stopping);
        let running = running.ok_or("a shard is moving between relays")?;
        if running.has_been_writing_for(STALLED) {
            return Err("JetStream is not acknowledging writes");
        }
        Ok(running)
    }

    /// Passes on events from the connections at the relay `proxy`. Returns whether this relay has the shard.
    pub fn pass_events(&mut self, shard: ShardId, proxy: RelayId, mut events: Vec<ConnectionEvent>) -> bool {
        let Some(running) = self.shards.get_mut(&shard).filter(|running| running.epoch().is_some()) else {
            return false;
        };
        let mut status = lock(&running.status);
        if status.unread_bytes > MAX_UNREAD_BYTES {
            events.retain(|event| event.result_bytes() == 0);
        }
        status.unread_bytes += events.iter().map(ConnectionEvent::result_bytes).sum::<usize>();
        drop(status);
        for event in &events {
            if let ConnectionEvent::Connect { connected, .. } = event {
                running.proxies.insert(connected.session, proxy);
            } else if let ConnectionEvent::Session(session, SessionEvent::Disconnected { .. }) = event {
                running.proxies.remove(session);
            }
        }
        running.send(Input::Events(events));
        true
    }

    /// Ends the sessions of the displays on a relay that has not been heard properly. Returns the shards here.
    pub fn cut_off(&mut self, proxy: RelayId) -> Vec<ShardId> {
        for running in self.shards.values_mut() {
            let lost = running.proxies.extract_if(|_, relay| *relay == proxy);
            let mut sessions: Vec<_> = lost.map(|(session, _)| session).collect();
            sessions.sort_unstable();
            let end = SessionEvent::Disconnected { written: u64::MAX, reason: relay_faults::SILENT.into() };
            let events = sessions.into_iter().map(|session| ConnectionEvent::Session(session, end.clone()));
            running.send(Input::Events(events.collect()));
        }
        self.shards.keys().copied().collect()
    }

    /// Safe to cancel.
    pub async fn next_event(&mut self) -> Result<SupervisorEvent> {
        tokio::select! {
            biased;
            Some((shard, commands)) = self.commands.recv() => Ok(self.address(shard, commands)),
            Some(ended) = self.runners.join_next() => {
                let (shard, result) = ended?;
                self.note_end(shard, result);
                Ok(SupervisorEvent::ShardEnded)
            }
        }
    }

    fn address(&self, shard: ShardId, commands: Commands) -> SupervisorEvent {
        let mut addressed = Vec::with_capacity(commands.len());
        if let Some(running) = self.shards.get(&shard) {
            for (session, command) in commands {
                if let Some(&proxy) = running.proxies.get(&session) {
                    addressed.push((proxy, session, command));
                }
            }
        }
        SupervisorEvent::Commands(addressed)
    }

    fn note_end(&mut self, shard: ShardId, result: Result<()>) {
        self.shards.remove(&shard);
        let Err(error) = result else {
            self.gaps.remove(&shard);
            return tracing::debug!(shard, "released a shard");
        };
        let gaps = self.gaps.entry(shard).or_default();
        *gaps = if error.is::<Gap>() { *gaps + 1 } else { 0 };
        let has_lasting_gap = *gaps >= MAX_GAPS;
        let cause = format!("{error:#}");
        if working_copy::is_local_fault(&error) {
            self.note_disk_failure(&error);
        } else if error.is::<rusqlite::Error>() || error.is::<Unreadable>() || has_lasting_gap {
            tracing::error!(shard, cause, "cannot read a shard's log; the other shards go on");
            self.unreadable.insert(shard, Instant::now());
        } else {
            tracing::warn!(shard, cause, "gave up a shard");
        }
    }

    fn note_disk_failure(&mut self, cause: &dyn std::fmt::Display) {
        if !self.is_unfit() {
            tracing::error!(%cause, "cannot write a shard's working copy; leaving the shards to other relays for a while");
            self.disk_failed_at = Some(Instant::now());
        }
    }
}
