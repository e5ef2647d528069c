//! The delivery core joined to its journal. It has no sockets and no clock, so a simulation can drive it.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use beckon_host::store::is_damage;
use beckon_proto::api::{FleetRequest, InviteTerms, Refusal, Reply};
use beckon_proto::invite::Join;
use beckon_proto::link::Downstream;
use beckon_proto::rotation::Rekeyed;
use beckon_proto::{Body, Channel, Envelope, MessageId, Now, Transport};
use foldhash::HashSet;
use rand::RngExt;
use rusqlite::Result;

use crate::delivery::{
    Action, Arrival, Connected, Core, Delivery, Event, Handover, Notice, Records, Rules, SessionId,
    Submission, Ticket,
};
use crate::journal::{Journal, Retention};

const TIDY_RETRY: Duration = Duration::from_secs(5);
const UNREADABLE: &str = "the relay cannot read its outbox";

/// A request that needs the core, or the connection that writes.
pub enum Task {
    Submit { envelopes: Vec<Envelope>, whole: bool },
    Cancel(Vec<MessageId>),
    Presence(Vec<Channel>),
    Stats,
    AddKey(String),
    AddInvite(InviteTerms),
    Fleet(FleetRequest),
}

/// What the shell is to do, by who does it.
#[derive(Default)]
pub struct Outputs {
    pub answers: Vec<(Ticket, Reply)>,
    pub orders: Vec<(SessionId, Order)>,
    pub handovers: Vec<Envelope>,
    pub commit: Option<Commit>,
}

/// Run it on any thread, and give the result to [`Shard::finish_commit`].
pub struct Commit {
    journal: Arc<Mutex<Journal>>,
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
        let result = lock(&self.journal).commit(&mut self.records);
        Committed { records: self.records, result }
    }
}

fn lock(journal: &Mutex<Journal>) -> MutexGuard<'_, Journal> {
    journal.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Something for a display's connection to do.
#[derive(Debug)]
pub enum Order {
    /// A WebSocket player's key was good.
    Admitted,
    Deliver {
        seq: u64,
        id: MessageId,
        body: Arc<Body>,
        time_left: Duration,
    },
    Tell(Box<Downstream>),
    Close(&'static str),
}

/// An error from any method means that the journal is damaged, and nothing more may be written to it.
pub struct Shard {
    core: Core,
    /// A commit that is under way holds it.
    journal: Arc<Mutex<Journal>>,
    retention: Retention,
    outputs: Outputs,
    is_failing: bool,
    tidy_not_before: Duration,
}

impl Shard {
    pub fn restore(journal: Journal, rules: Rules, retention: Retention, now: Now) -> Result<Self> {
        let mut core = Core::new(rules, journal.next_position());
        journal.unfinished(|stored| core.restore(stored, now))?;
        Ok(Self {
            core,
            journal: Arc::new(Mutex::new(journal)),
            retention,
            outputs: Outputs::default(),
            is_failing: false,
            tidy_not_before: Duration::ZERO,
        })
    }

    pub fn core(&mut self) -> &mut Core {
        &mut self.core
    }

    pub fn journal(&self) -> MutexGuard<'_, Journal> {
        lock(&self.journal)
    }

    /// Nothing, while a [`Commit`] exists.
    pub fn into_journal(self) -> Option<Journal> {
        Arc::into_inner(self.journal)?.into_inner().ok()
    }

    pub fn start_task(&mut self, ticket: Ticket, task: Task, now: Now) -> Result<()> {
        let accepted =
            |stored: Result<(), Refusal>| Some(stored.map_or_else(Reply::Refused, |()| Reply::ACCEPTED));
        let reply = match task {
            Task::Submit { envelopes, whole } => self.submit(ticket, envelopes, whole, now).map(|()| None),
            Task::Cancel(ids) => {
                self.core.handle(Event::Cancelled { ticket, ids }, now);
                Ok(None)
            }
            Task::Presence(channels) => {
                let known = channels.iter().map(|channel| self.core.presence(channel)).collect();
                self.journal()
                    .reader()
                    .presence(&channels, known)
                    .map(|displays| Some(Reply::Presence { displays }))
            }
            Task::Fleet(request) => self.serve_fleet(&request, now).map(Some),
            Task::Stats => Ok(Some(Reply::Stats(self.core.take_stats()))),
            Task::AddKey(key) => self.journal().add_key(&key, now.wall).map(accepted),
            Task::AddInvite(terms) => self.journal().add_invite(terms, now.wall).map(accepted),
        };
        reply.transpose().map_or(Ok(()), |reply| self.answer(ticket, reply))
    }

    fn answer(&mut self, ticket: Ticket, reply: Result<Reply>) -> Result<()> {
        let reply = survive(reply)?.unwrap_or_else(|cause| {
            Reply::Refused(Refusal::unavailable(format_args!("the relay cannot use its outbox: {cause}")))
        });
        self.outputs.answers.push((ticket, reply));
        Ok(())
    }

    fn submit(&mut self, ticket: Ticket, envelopes: Vec<Envelope>, whole: bool, now: Now) -> Result<()> {
        // With no ids to look up, there is no need to wait for a commit that is under way.
        let has_ids = envelopes.iter().any(|envelope| envelope.id.is_some());
        let stored =
            if has_ids { self.journal().channels_of(&envelopes)? } else { vec![None; envelopes.len()] };
        let mut rng = rand::rng();
        let arrival = |(envelope, stored_for)| Arrival { envelope, salt: rng.random(), stored_for };
        let arrivals = envelopes.into_iter().zip(stored).map(arrival).collect();
        self.core.handle(Event::Submitted(Submission { ticket, arrivals, whole }), now);
        Ok(())
    }

    /// Admits a display. A stock WebSocket player brings the `key` that it presented.
    pub fn connect(&mut self, connected: Connected, key: Option<&str>, now: Now) -> Result<()> {
        let session = connected.session;
        if let Some(key) = key {
            if survive(self.journal().knows_key(key, now.wall))? != Ok(true) {
                let (channel, address) = (connected.channel.short(), connected.address);
                tracing::warn!(%channel, %address, "refused a WebSocket player: no CMS has announced its key lately");
                self.outputs.orders.push((session, Order::Close("its key is not known")));
                return Ok(());
            }
            self.outputs.orders.push((session, Order::Admitted));
        }
        if let Some(agent) = &connected.agent {
            let notices = self.journal().notices(&connected.channel, agent.cms_key);
            // Without its notices, it might reject what the CMS's new key has signed.
            let Ok(notices) = survive(notices)? else {
                self.outputs.orders.push((session, Order::Close(UNREADABLE)));
                return Ok(());
            };
            notices.into_iter().for_each(|notice| self.tell(session, notice));
        }
        self.core.handle(Event::Connected(connected), now);
        Ok(())
    }

    /// Agents that are connected hear of a change of key at once.
    fn serve_fleet(&mut self, request: &FleetRequest, now: Now) -> Result<Reply> {
        let reply = self.journal().serve_fleet(request, now.wall)?;
        let ordered: HashSet<_> = match request {
            FleetRequest::Rekey { orders } => orders.iter().map(|order| &order.channel).collect(),
            FleetRequest::Succeed { .. } => HashSet::default(),
            _ => return Ok(reply),
        };
        for (session, channel, cms_key) in
            self.core.agents().filter(|agent| ordered.is_empty() || ordered.contains(agent.1))
        {
            let notices = lock(&self.journal).notices(channel, cms_key)?;
            self.outputs
                .orders
                .extend(notices.into_iter().map(|notice| (session, Order::Tell(Box::new(notice)))));
        }
        Ok(reply)
    }

    /// If it cannot be stored, the agent is asked again when it next connects.
    pub fn answer_rekey(&mut self, answer: &Rekeyed) -> Result<()> {
        survive(self.journal().answer_rekey(answer)).map(drop)
    }

    /// Stores a join whose signature has been checked.
    pub fn join(&mut self, session: SessionId, join: &Join, now: Now) -> Result<()> {
        let (channel, name) = (join.channel(), join.name.as_str());
        let added = self.journal().add_join(join, now.wall);
        let reason = match survive(added)? {
            Ok(Ok(name_is_taken)) => {
                tracing::info!(channel = %channel.short(), name, name_is_taken, "joined");
                self.tell(session, Downstream::Joined { name_is_taken });
                return Ok(());
            }
            Ok(Err(reason)) => reason.to_owned(),
            Err(cause) => format!("the relay cannot write its outbox: {cause}"),
        };
        tracing::warn!(channel = %channel.short(), name, reason, "refused a join");
        self.tell(session, Downstream::Refused { reason });
        Ok(())
    }

    fn tell(&mut self, session: SessionId, frame: Downstream) {
        self.outputs.orders.push((session, Order::Tell(Box::new(frame))));
    }

    /// Acts on the time and on what has gathered.
    pub fn advance(&mut self, now: Now) -> Result<Outputs> {
        if !self.core.is_committing() {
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
                self.outputs.commit = Some(Commit { journal: self.journal.clone(), records })
            }
            Action::Answer { ticket, reply } => self.outputs.answers.push((ticket, reply)),
            Action::Close { session, reason } => self.outputs.orders.push((session, Order::Close(reason))),
            Action::Notify { session, notice } => self.tell(
                session,
                match notice {
                    Notice::Stored(id) => Downstream::Stored { id },
                    Notice::Missed(at) => Downstream::Missed { at },
                    Notice::Displaced { by_incumbent } => Downstream::Displaced { by_incumbent },
                },
            ),
            Action::Deliver { delivery, to } => {
                let (id, time_left) = (delivery.id, delivery.time_left);
                let body = self.body_of(delivery)?;
                self.outputs.orders.extend(to.into_iter().map(|(session, seq)| match body.clone() {
                    Some(body) => (session, Order::Deliver { seq, id, body, time_left }),
                    // The connection reports what it had written, and the core takes it from there.
                    None => (session, Order::Close(UNREADABLE)),
                }));
            }
            Action::HandOver { delivery, transport, channel, qos, harmless } => {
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
                    None => self.handed_over(transport, Handover::NotTaken, now),
                }
            }
        }
        Ok(())
    }

    pub fn handed_over(&mut self, transport: Transport, handover: Handover, now: Now) {
        self.core.handle(Event::HandedOver { transport, handover }, now);
    }

    fn body_of(&self, delivery: Delivery) -> Result<Option<Arc<Body>>> {
        let body = delivery.body.map_or_else(|| self.journal().body(delivery.position).map(Arc::new), Ok);
        Ok(survive(body)?.inspect_err(|cause| tracing::error!(cause, "{UNREADABLE}")).ok())
    }

    pub fn finish_commit(&mut self, Committed { records, result }: Committed, now: Now) -> Result<Outputs> {
        let result = survive(result)?;
        match &result {
            Err(cause) if !self.is_failing => {
                tracing::error!(cause, "cannot write the outbox; refusing messages until it can be written");
                self.is_failing = true;
            }
            // Only new rows prove that there is room again.
            Ok(()) if self.is_failing && !records.accepted.is_empty() => {
                tracing::info!("the outbox can be written again");
                self.is_failing = false;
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
        let tidied = self.journal().tidy(self.retention, self.core.backlog_bytes(), now);
        if let Err(cause) = survive(tidied)? {
            tracing::debug!(cause, "cannot tidy the outbox");
            self.tidy_not_before = now.uptime + TIDY_RETRY;
        }
        Ok(())
    }

    fn tidy_at(&self) -> Duration {
        self.journal().tidy_at().max(self.tidy_not_before)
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
