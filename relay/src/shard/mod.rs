//! The delivery core joined to its journal. It has no sockets and no clock, so a simulation can drive it.

mod bursts;
mod config;
mod memory;
mod tasks;

use std::borrow::Cow;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use beckon_proto::api::Reply;
use beckon_proto::invite::Join;
use beckon_proto::link::Downstream;
use beckon_proto::rotation::Rekeyed;
use beckon_proto::{Body, Envelope, MessageId, Now, Transport};
use beckon_sys::store::is_damage;
use rusqlite::Result;
use serde::{Deserialize, Serialize};

pub use config::ShardConfig;
pub use tasks::{Lookup, Response, Task, misunderstood};

use crate::delivery::{
    Action, Connected, Core, Delivery, Event, ForwardResult, Notice, Records, SessionId, Ticket,
};
use crate::inquiry::{Activity, Happening, News};
use crate::metrics::METRICS;
use crate::store::{Retention, Store};
pub(crate) use beckon_sys::lock;
use bursts::Bursts;

const TIDY_RETRY: Duration = Duration::from_secs(5);
const UNREADABLE: &str = "the relay cannot read its outbox";

/// What the shell is to do, by who does it.
#[derive(Default)]
pub struct Outputs {
    pub answers: Vec<(Ticket, Reply)>,
    pub orders: Vec<(SessionId, ConnectionCommand)>,
    pub lookups: Vec<(Ticket, Lookup)>,
    pub handovers: Vec<Envelope>,
    pub commit: Option<Commit>,
}

/// Run it on any thread, and give the result to [`Shard::finish_commit`].
pub struct Commit {
    store: Arc<Mutex<Store>>,
    activity: Arc<Mutex<Activity>>,
    records: Box<Records>,
}

pub struct Committed {
    records: Box<Records>,
    result: Result<()>,
}

impl Commit {
    pub fn messages(&self) -> usize {
        self.records.accepted.len() + self.records.progress.len()
    }

    pub fn run(mut self) -> Committed {
        let mut store = lock(&self.store);
        let result = store.commit(&mut self.records).map(|news| {
            log_failures(&store, &news);
            lock(&self.activity).record(news, self.records.at);
        });
        Committed { records: self.records, result }
    }
}

/// Logged here and not in the core, since only the journal knows displays' names.
fn log_failures(store: &Store, news: &News) {
    for event in &news.events {
        if let (Some(channel), Happening::Outcome { id, state, reason }) = (&event.channel, &event.kind)
            && state.is_unsuccessful()
        {
            let (name, reason) =
                (store.reader().name_of(channel.as_str()).unwrap_or_default(), reason.as_deref());
            tracing::info!(id = %id.short(), channel = %channel.short(), name, %state, reason, "did not succeed");
        }
    }
}

/// Something for a display's connection to do.
#[derive(Debug, Serialize, Deserialize)]
pub enum ConnectionCommand {
    /// A WebSocket player's key was good.
    Admitted,
    Deliver {
        seq: u64,
        id: MessageId,
        body: Arc<Body>,
        time_left: Duration,
    },
    Tell(Box<Downstream>),
    Close(Cow<'static, str>),
}

/// An error from any method means that the journal is damaged, and nothing more may be written to it.
pub struct Shard {
    core: Core,
    /// A commit that is under way holds it.
    store: Arc<Mutex<Store>>,
    retention: Retention,
    outputs: Outputs,
    activity: Arc<Mutex<Activity>>,
    bursts: Bursts,
    /// Why commits fail, if they do.
    failure: Option<String>,
    tidy_not_before: Duration,
}

impl Shard {
    pub fn restore(store: Store, config: ShardConfig, now: Now) -> Result<Self> {
        let ShardConfig { limits, retention, max_events } = config;
        let mut core = Core::new(limits, store.next_position());
        store.unfinished(|stored| core.restore(stored, now))?;
        Ok(Self {
            core,
            store: Arc::new(Mutex::new(store)),
            retention,
            outputs: Outputs::default(),
            activity: Arc::new(Mutex::new(Activity::new(max_events))),
            bursts: Bursts::default(),
            failure: None,
            tidy_not_before: Duration::ZERO,
        })
    }

    pub fn core(&mut self) -> &mut Core {
        &mut self.core
    }

    /// Why the journal cannot be written, if it cannot.
    pub fn failure(&self) -> Option<&str> {
        self.failure.as_deref()
    }

    pub fn store(&self) -> MutexGuard<'_, Store> {
        lock(&self.store)
    }

    /// From now on, keeps no more history than this.
    pub fn limit_history(&mut self, bytes: u64) {
        self.retention.bytes = bytes;
        self.store().sweep_now();
    }

    /// A send that spans a cluster's shards is announced once, by [`crate::inquiry::Question::Announce`].
    pub fn leave_announcing_to_the_router(&mut self) {
        lock(&self.activity).announces_new_sends = false;
    }

    /// Nothing, while a [`Commit`] exists.
    pub fn into_journal(self) -> Option<Store> {
        Arc::into_inner(self.store)?.into_inner().ok()
    }

    /// Admits a display. A stock WebSocket player brings the `key` that it presented.
    pub fn connect(&mut self, connected: Connected, key: Option<&str>, now: Now) -> Result<()> {
        let session = connected.session;
        if let Some(key) = key {
            if survive(self.store().knows_key(key, now.wall))? != Ok(true) {
                let (channel, address) = (connected.channel.short(), connected.address);
                tracing::warn!(%channel, %address, "refused a WebSocket player: no CMS has announced its key lately");
                self.outputs.orders.push((session, ConnectionCommand::Close("its key is not known".into())));
                return Ok(());
            }
            self.outputs.orders.push((session, ConnectionCommand::Admitted));
        }
        if let Some(agent) = &connected.agent {
            let notices = self.store().notices(&connected.channel, agent.cms_key);
            // Without its notices, it might reject what the CMS's new key has signed.
            let Ok(notices) = survive(notices)? else {
                self.outputs.orders.push((session, ConnectionCommand::Close(UNREADABLE.into())));
                return Ok(());
            };
            notices.into_iter().for_each(|notice| self.tell(session, notice));
        }
        self.core.handle(Event::Connected(connected), now);
        Ok(())
    }

    /// If it cannot be stored, the agent is asked again when it next connects.
    pub fn answer_rekey(&mut self, answer: &Rekeyed) -> Result<()> {
        survive(self.store().answer_rekey(answer)).map(drop)
    }

    /// Stores a join whose signature has been checked.
    pub fn join(&mut self, session: SessionId, join: &Join, now: Now) -> Result<()> {
        self.answer_join(join, now).map(|answer| self.tell(session, answer))
    }

    fn answer_join(&mut self, join: &Join, now: Now) -> Result<Downstream> {
        let (channel, name) = (join.channel(), join.name.as_str());
        let added = self.store().add_join(join, now.wall);
        let reason = match survive(added)? {
            Ok(Ok(admitted)) => {
                let name_is_taken = admitted.name_is_taken;
                if !admitted.is_repeat {
                    tracing::info!(channel = %channel.short(), name, name_is_taken, "joined");
                }
                return Ok(Downstream::Joined { name_is_taken });
            }
            Ok(Err(reason)) => reason.to_owned(),
            Err(cause) => format!("the relay cannot write its outbox: {cause}"),
        };
        tracing::warn!(channel = %channel.short(), name, reason, "refused a join");
        Ok(Downstream::Refused { reason })
    }

    fn tell(&mut self, session: SessionId, frame: Downstream) {
        self.outputs.orders.push((session, ConnectionCommand::Tell(Box::new(frame))));
    }

    /// Acts on the time and on what has gathered.
    pub fn advance(&mut self, now: Now) -> Result<Outputs> {
        if !self.core.is_committing() {
            self.store().set_uptime(now.uptime);
            self.tidy(now)?;
            self.core.advance(now);
        }
        self.take_outputs(now)
    }

    fn take_outputs(&mut self, now: Now) -> Result<Outputs> {
        while let Some(action) = self.core.next_action() {
            self.carry_out(action, now)?;
        }
        Ok(std::mem::take(&mut self.outputs))
    }

    fn carry_out(&mut self, action: Action, now: Now) -> Result<()> {
        match action {
            Action::Commit(records) => {
                self.outputs.commit =
                    Some(Commit { store: self.store.clone(), activity: self.activity.clone(), records })
            }
            Action::Answer { ticket, reply } => self
                .outputs
                .answers
                .push((ticket, reply.map_or_else(Reply::Refused, |refused| Reply::Accepted { refused }))),
            Action::Close { session, reason } => {
                self.outputs.orders.push((session, ConnectionCommand::Close(reason.into())))
            }
            Action::Notify { session, notice } => self.tell(
                session,
                match notice {
                    Notice::Withdraw(ids) => Downstream::Withdraw { ids },
                    Notice::Stored(id) => Downstream::Stored { id },
                    Notice::Missed(at) => Downstream::Missed { at },
                    Notice::Displaced { by_incumbent } => Downstream::Displaced { by_incumbent },
                },
            ),
            Action::Overrun { messages } => {
                tracing::warn!(messages, "bulk messages will time out before their turn; raise pace_ceiling");
                METRICS.overrun.inc_by(messages as u64);
            }
            Action::Deliver { delivery, to } => {
                let (id, time_left) = (delivery.id, delivery.time_left);
                let body = self.body_of(delivery)?;
                self.outputs.orders.extend(to.into_iter().map(|(session, seq)| match body.clone() {
                    Some(body) => (session, ConnectionCommand::Deliver { seq, id, body, time_left }),
                    // The connection reports what it had written, and the core takes it from there.
                    None => (session, ConnectionCommand::Close(UNREADABLE.into())),
                }));
            }
            Action::Forward { delivery, transport, channel, qos, harmless } => {
                let (id, ttl) = (Some(delivery.id), delivery.ttl_left());
                match self.body_of(delivery)?.map(Arc::unwrap_or_clone) {
                    Some(body) => {
                        let envelope = Envelope {
                            channel,
                            body,
                            qos,
                            transport,
                            id,
                            ttl,
                            harmless,
                            send: None,
                            label: None,
                        };
                        self.outputs.handovers.push(envelope);
                    }
                    None => self.handed_over(transport, ForwardResult::NotTaken, now),
                }
            }
        }
        Ok(())
    }

    pub fn handed_over(&mut self, transport: Transport, handover: ForwardResult, now: Now) {
        self.core.handle(Event::Forwarded { transport, handover }, now);
    }

    fn body_of(&self, delivery: Delivery) -> Result<Option<Arc<Body>>> {
        let body = delivery.body.map_or_else(|| self.store().body(delivery.position).map(Arc::new), Ok);
        Ok(survive(body)?.inspect_err(|cause| tracing::error!(cause, "{UNREADABLE}")).ok())
    }

    pub fn finish_commit(&mut self, Committed { records, result }: Committed, now: Now) -> Result<Outputs> {
        let result = survive(result)?;
        match &result {
            Err(cause) if self.failure.is_none() => {
                tracing::error!(cause, "cannot write the outbox; refusing messages until it can be written");
                self.failure = Some(cause.clone());
            }
            // Only new rows prove that there is room again.
            Ok(()) if self.failure.is_some() && !records.accepted.is_empty() => {
                tracing::info!("the outbox can be written again");
                self.failure = None;
            }
            _ => {}
        }
        self.core.handle(Event::Committed { records, result }, now);
        self.take_outputs(now)
    }

    /// Does one step of upkeep, if any is due.
    fn tidy(&mut self, now: Now) -> Result<()> {
        if self.tidy_at() > now.uptime {
            return Ok(());
        }
        let tidied = self.store().tidy(self.retention, now);
        if let Err(cause) = survive(tidied)? {
            tracing::debug!(cause, "cannot tidy the outbox");
            self.tidy_not_before = now.uptime + TIDY_RETRY;
        }
        Ok(())
    }

    fn tidy_at(&self) -> Duration {
        self.store().tidy_at().max(self.tidy_not_before)
    }

    /// The uptime at which to advance, if nothing happens sooner. During a commit there is none.
    pub fn wake_at(&self) -> Option<Duration> {
        (!self.core.is_committing()).then(|| self.core.wake_at().unwrap_or(Duration::MAX).min(self.tidy_at()))
    }
}

/// Separates damage, which ends the relay, from faults that may pass, such as a full disk.
fn survive<T>(result: Result<T>) -> Result<Result<T, String>> {
    match result {
        Err(error) if is_damage(&error) => Err(error),
        other => Ok(other.map_err(|error| error.to_string())),
    }
}
