//! The shards that this relay runs, and which relay each of their displays is connected to.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use beckon_sys::files;
use beckon_sys::store::Unreadable;
use foldhash::HashMap;
use tempfile::TempDir;
use tokio::runtime;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

use super::log::Gap;
use super::members::Claim;
use super::nats::Nats;
use super::tenancy::{self, Status, Terms};
use super::{RelayId, SHARDS, ShardId};
use crate::config::Settings;
use crate::delivery::{Limits, Pace, SessionEvent, SessionId};
use crate::display::ConnectionEvent;
use crate::engine::Input;
use crate::shard::{ConnectionCommand, Response, Task, lock};
use crate::store::Retention;

/// A shard whose write has taken this long takes no more tasks, so that their refusal can be certain.
const STALLED: Duration = Duration::from_secs(1);
/// One that has taken this long is given up, with all that has queued behind it. It outlasts an election in NATS.
const STUCK: Duration = Duration::from_secs(12);
/// How long a relay leaves the others a shard that it cannot read, or all shards if its disk has failed.
const REST: Duration = Duration::from_secs(30);
const MAX_GAPS: u32 = 3;
/// Of the results that wait for a stalled shard. An agent repeats, at its next heartbeat, any that is left out.
const MAX_UNREAD_BYTES: usize = 2 << 20;

type Orders = (ShardId, Vec<(SessionId, ConnectionCommand)>);

struct Held {
    inbox: mpsc::UnboundedSender<Input>,
    status: Arc<Mutex<Status>>,
    edges: HashMap<SessionId, RelayId>,
    pace: Option<Pace>,
    is_stopping: bool,
    /// Dropping it ends the tenancy at once.
    lease: Option<oneshot::Sender<()>>,
    _folder: TempDir,
}

impl Held {
    /// If it has ended, that is about to be noticed.
    fn send(&self, input: Input) {
        drop(self.inbox.send(input));
    }
}

pub enum News {
    ReactorHandle(Vec<(RelayId, SessionId, ConnectionCommand)>),
    Ended,
}

pub struct Tenancies {
    nats: Nats,
    settings: Settings,
    held: BTreeMap<ShardId, Held>,
    running: JoinSet<(ShardId, Result<()>)>,
    order_sender: mpsc::UnboundedSender<Orders>,
    orders: mpsc::UnboundedReceiver<Orders>,
    disk_failed_at: Option<Instant>,
    /// With the time of the last try.
    unreadable: BTreeMap<ShardId, Instant>,
    /// How many takeovers in a row have found a gap.
    gaps: BTreeMap<ShardId, u32>,
}

impl Tenancies {
    pub fn new(nats: Nats, settings: Settings) -> Result<Self> {
        let folder = settings.data_dir.join(SHARDS);
        if folder.exists() {
            std::fs::remove_dir_all(&folder).with_context(|| format!("cannot clear {}", folder.display()))?;
        }
        files::make_private_folder(&folder)?;
        let (order_sender, orders) = mpsc::unbounded_channel();
        Ok(Self {
            nats,
            settings,
            held: BTreeMap::new(),
            running: JoinSet::new(),
            order_sender,
            orders,
            disk_failed_at: None,
            unreadable: BTreeMap::new(),
            gaps: BTreeMap::new(),
        })
    }

    pub fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    pub fn is_unfit(&self) -> bool {
        self.disk_failed_at.is_some_and(|at| at.elapsed() < REST)
    }

    fn note_disk_failure(&mut self, cause: &dyn std::fmt::Display) {
        if !self.is_unfit() {
            tracing::error!(%cause, "cannot write a shard's working copy; leaving the shards to other relays for a while");
            self.disk_failed_at = Some(Instant::now());
        }
    }

    pub fn unreadable(&self) -> Vec<ShardId> {
        self.unreadable.iter().filter(|(_, at)| at.elapsed() < REST).map(|(&shard, _)| shard).collect()
    }

    fn note_failure(&mut self, shard: ShardId, error: &anyhow::Error) {
        let (of_sqlite, cause) = (error.downcast_ref::<rusqlite::Error>(), format!("{error:#}"));
        let gaps = self.gaps.entry(shard).or_default();
        *gaps = if error.is::<Gap>() { *gaps + 1 } else { 0 };
        let has_lasting_gap = *gaps >= MAX_GAPS;
        if of_sqlite.is_some_and(tenancy::is_of_machine) || error.is::<std::io::Error>() {
            self.note_disk_failure(error);
        } else if of_sqlite.is_some() || error.is::<Unreadable>() || has_lasting_gap {
            tracing::error!(shard, cause, "cannot read a shard's log; the other shards go on");
            self.unreadable.insert(shard, Instant::now());
        } else {
            tracing::warn!(shard, cause, "gave up a shard");
        }
    }

    pub fn claims(&self) -> Vec<Claim> {
        let claim = |(&shard, held): (&ShardId, &Held)| {
            let Status { epoch, paced, bytes, .. } = *lock(&held.status);
            Some(Claim { shard, epoch: epoch.filter(|_| held.lease.is_some())?, paced, bytes })
        };
        self.held.iter().filter_map(claim).collect()
    }

    /// Does nothing if it is held already.
    pub fn take_over(&mut self, shard: ShardId, pace: Pace) {
        if self.held.contains_key(&shard) || self.unreadable().contains(&shard) {
            return;
        }
        let folder = match TempDir::new_in(self.settings.data_dir.join(SHARDS)) {
            Ok(folder) => folder,
            Err(error) => return self.note_disk_failure(&error),
        };
        let ((sender, inbox), (lease, lease_ended)) = (mpsc::unbounded_channel(), oneshot::channel());
        let mut config = crate::shard::ShardConfig::new(&self.settings).divided_by(self.nats.layout.0);
        config.limits.pace = pace;
        let terms = Terms {
            nats: self.nats.clone(),
            shard,
            folder: folder.path().into(),
            config,
            status: Arc::default(),
            inbox,
            orders: self.order_sender.clone(),
        };
        let (status, edges, lease) = (terms.status.clone(), HashMap::default(), Some(lease));
        self.held.insert(
            shard,
            Held { inbox: sender, status, edges, pace: None, is_stopping: false, lease, _folder: folder },
        );
        let serving = async move {
            tokio::select! {
                ended = tenancy::serve(terms) => ended,
                _ = lease_ended => Ok(()),
            }
        };
        self.running.spawn_blocking(move || (shard, runtime::Handle::current().block_on(serving)));
    }

    /// Lets what is on its way arrive first.
    pub fn release(&mut self, shard: ShardId) {
        let Some(held) = self.held.get_mut(&shard) else { return };
        let Status { epoch, writing_since, .. } = *lock(&held.status);
        if epoch.is_none() || writing_since.is_some_and(|since| since.elapsed() > 3 * STALLED) {
            held.lease = None;
        } else if !std::mem::replace(&mut held.is_stopping, true) {
            held.send(Input::Stop);
        }
    }

    /// For a shard that another relay has taken since `epoch`.
    pub fn abandon_if_before(&mut self, shard: ShardId, epoch: u64) {
        if let Some(held) = self.held.get_mut(&shard) {
            held.lease.take_if(|_| lock(&held.status).epoch.is_some_and(|ours| ours < epoch));
        }
    }

    pub fn abandon_if_stuck(&mut self, shard: ShardId) {
        if let Some(held) = self.held.get_mut(&shard) {
            held.lease
                .take_if(|_| lock(&held.status).writing_since.is_some_and(|since| since.elapsed() > STUCK));
        }
    }

    pub fn set_pace(&mut self, shard: ShardId, pace: Pace) {
        if let Some(held) = self.held.get_mut(&shard)
            && held.pace.replace(pace) != Some(pace)
        {
            held.send(Input::Pace(pace));
        }
    }

    fn serving(&mut self, shard: ShardId) -> Option<&mut Held> {
        self.held.get_mut(&shard).filter(|held| held.lease.is_some() && lock(&held.status).epoch.is_some())
    }

    /// An error says why the task was certainly not begun.
    pub fn start_task(
        &mut self,
        shard: ShardId,
        task: Task,
    ) -> Result<oneshot::Receiver<Response>, &'static str> {
        if !self.nats.room.is_known() {
            return Err("the relay is starting");
        }
        let held =
            self.serving(shard).filter(|held| !held.is_stopping).ok_or("a shard is moving between relays")?;
        if lock(&held.status).writing_since.is_some_and(|since| since.elapsed() > STALLED) {
            return Err("JetStream is not acknowledging writes");
        }
        let (answer, response) = oneshot::channel();
        held.send(Input::Task(task, answer));
        Ok(response)
    }

    /// Returns whether this relay has the shard.
    pub fn report(&mut self, shard: ShardId, edge: RelayId, mut reports: Vec<ConnectionEvent>) -> bool {
        let Some(held) = self.serving(shard) else { return false };
        let mut status = lock(&held.status);
        if status.unread_bytes > MAX_UNREAD_BYTES {
            reports.retain(|report| report.result_bytes() == 0);
        }
        status.unread_bytes += reports.iter().map(ConnectionEvent::result_bytes).sum::<usize>();
        drop(status);
        for report in &reports {
            match report {
                ConnectionEvent::Connect { connected, .. } => {
                    drop(held.edges.insert(connected.session, edge))
                }
                ConnectionEvent::Session(session, SessionEvent::Disconnected { .. }) => {
                    drop(held.edges.remove(session))
                }
                _ => {}
            }
        }
        held.send(Input::Reports(reports));
        true
    }

    /// Ends the sessions of the displays on a relay that has not been heard properly. Returns the shards that are held.
    pub fn cut_off(&mut self, edge: RelayId) -> Vec<ShardId> {
        for held in self.held.values_mut() {
            let end = || SessionEvent::Disconnected {
                written: u64::MAX,
                reason: "its relay stopped answering".into(),
            };
            let lost = held.edges.extract_if(|_, relay| *relay == edge);
            let reports = lost.map(|(session, _)| ConnectionEvent::Session(session, end())).collect();
            held.send(Input::Reports(reports));
        }
        self.held.keys().copied().collect()
    }

    /// Safe to cancel.
    pub async fn next(&mut self) -> Result<News> {
        tokio::select! {
            biased;
            Some((shard, orders)) = self.orders.recv() => {
                let edge_of = |session| self.held.get(&shard)?.edges.get(&session).copied();
                let routed = orders.into_iter().filter_map(|(session, order)| Some((edge_of(session)?, session, order)));
                Ok(News::ReactorHandle(routed.collect()))
            }
            Some(ended) = self.running.join_next() => {
                let (shard, result) = ended?;
                self.held.remove(&shard);
                match result {
                    Err(error) => self.note_failure(shard, &error),
                    Ok(()) => {
                        self.gaps.remove(&shard);
                        tracing::debug!(shard, "released a shard");
                    }
                }
                Ok(News::Ended)
            }
        }
    }
}
