//! One relay's part in the cluster: it listens to its own ports, to its shards and to the other relays.

use std::time::Duration;

use anyhow::Result;
use async_nats::Subscriber;
use beckon_proto::api::{PaceReport, Refusal, Reply};
use beckon_proto::to_json;
use foldhash::HashMap;
use futures_util::StreamExt;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{Instant, MissedTickBehavior, interval};

use super::edge::Edge;
use super::members::{Members, SILENT_BEATS};
use super::nats::Nats;
use super::post::{self, Attempt, Packet, Post, Received};
use super::router::{Errand, Router};
use super::tenancies::{News, Tenancies};
use super::{OUT_OF_REACH, RelayId, reserve};
use crate::config::Settings;
use crate::delivery::{Pace, SessionId};
use crate::display::{ConnectionEvent, ReactorHandle};
use crate::engine::Input;
use crate::metrics::METRICS;
use crate::shard::{ConnectionCommand, Response, Task};

const BEAT: Duration = Duration::from_millis(250);
/// Time for the client to move to another server, before senders are refused.
const RECONNECTION: Duration = Duration::from_secs(1);
/// How much is taken in before what it led to is sent.
const TURN: usize = 256;

pub struct Node {
    id: RelayId,
    nats: Nats,
    members: Members,
    post: Post,
    carrying: JoinHandle<()>,
    mail: Subscriber,
    beats: Subscriber,
    edge: Edge,
    displays: ReactorHandle,
    /// In the shards' terms until they go, so that those of an ended attachment use up none of a connection's numbers.
    orders: Vec<(SessionId, ConnectionCommand)>,
    tenancies: Tenancies,
    pace: Pace,
    /// The size of the reserve, while this relay is its keeper.
    reserve_duty: watch::Sender<Option<u64>>,
    router: Router,
    errands: mpsc::UnboundedReceiver<Errand>,
    /// By ticket: who was asked, and who waits.
    asked: HashMap<u64, (RelayId, oneshot::Sender<Attempt>)>,
    answering: JoinSet<(RelayId, Packet)>,
    last_beat: Instant,
    last_connected: Instant,
    is_draining: bool,
    is_stopping: bool,
}

impl Node {
    pub async fn start(nats: Nats, settings: Settings, pace: Pace, displays: ReactorHandle) -> Result<Self> {
        let (id, (outgoing, to_carry)) = (RelayId(rand::random()), mpsc::unbounded_channel());
        let (router, errands) = Router::new(nats.layout);
        let (reserve_duty, duty) = watch::channel(None);
        tokio::spawn(reserve::watch(nats.clone(), duty));
        Ok(Self {
            id,
            reserve_duty,
            members: Members::new(nats.layout, id),
            post: Post::new(id, outgoing),
            carrying: tokio::spawn(post::carry(nats.clone(), to_carry)),
            mail: nats.client.subscribe(post::subject(id)).await?,
            beats: nats.client.subscribe(post::BEATS).await?,
            edge: Edge::new(nats.layout),
            displays,
            orders: Vec::new(),
            tenancies: Tenancies::new(nats.clone(), settings)?,
            pace,
            router,
            errands,
            asked: HashMap::default(),
            answering: JoinSet::new(),
            last_beat: Instant::now(),
            last_connected: Instant::now(),
            is_draining: false,
            is_stopping: false,
            nats,
        })
    }

    pub async fn run(mut self, mut inbox: mpsc::Receiver<Input>) -> Result<()> {
        let mut clock = interval(BEAT);
        clock.set_missed_tick_behavior(MissedTickBehavior::Delay);
        while !(self.is_stopping && self.tenancies.is_empty()) {
            for turn in 0..TURN {
                tokio::select! {
                    biased;
                    _ = clock.tick() => self.beat(),
                    Some(message) = self.beats.next() => self.hear_beat(&message.payload),
                    news = self.tenancies.next() => self.take_news(news?),
                    Some(Ok((asker, answer))) = self.answering.join_next() => self.post.send(asker, answer),
                    Some(message) = self.mail.next() => self.read_mail(&message.payload),
                    Some(errand) = self.errands.recv() => self.run_errand(errand),
                    Some(input) = inbox.recv() => self.take_input(input),
                    () = async {}, if turn > 0 => break,
                }
            }
            self.flush();
        }
        (self.members.own.is_leaving, self.members.own.claims) = (true, Vec::new());
        self.announce();
        drop(self.post);
        Ok(self.carrying.await?)
    }

    fn flush(&mut self) {
        // What a relay was about to do before it was paused may be long out of date.
        if self.last_beat.elapsed() > SILENT_BEATS * BEAT {
            self.last_beat = Instant::now();
            self.members.listen_again();
            self.edge.detach(|_, _| true, &mut self.post);
        }
        self.edge.flush(&mut self.post);
        while let packets = self.post.take_own()
            && !packets.is_empty()
        {
            packets.into_iter().for_each(|packet| self.take_packet(self.id, packet));
        }
        self.post.flush(self.nats.part_bytes());
        let orders = self.orders.drain(..).filter_map(|(session, order)| self.edge.translate(session, order));
        let mut orders: Vec<_> = orders.collect();
        orders.extend(self.edge.take_closings());
        self.displays.send(orders);
    }

    fn announce(&self) {
        self.post.publish(post::BEATS.into(), to_json(&self.members.own).into());
    }

    fn beat(&mut self) {
        self.flush();
        self.last_beat = Instant::now();
        if self.nats.is_connected() {
            self.last_connected = Instant::now();
        } else {
            self.members.listen_again();
        }
        self.asked.retain(|_, (_, waiting)| !waiting.is_closed());
        self.members.others().for_each(|relay| self.post.keep_alive(relay));
        self.members.own.is_leaving = self.is_draining || self.tenancies.is_unfit();
        self.members.own.claims = self.tenancies.claims();
        self.members.own.unreadable = self.tenancies.unreadable();
        METRICS.shards.set(self.members.own.claims.len() as f64);
        self.announce();
        self.settle();
        let is_keeper =
            self.members.has_listened() && self.members.heir(self.nats.layout.home()) == Some(self.id);
        let reserve_bytes = reserve::bytes_for(self.members.claims().map(|claim| claim.bytes));
        self.reserve_duty.send_replace(is_keeper.then_some(reserve_bytes));
    }

    fn hear_beat(&mut self, json: &[u8]) {
        let Ok(beat) = serde_json::from_slice(json) else { return };
        for relay in self.members.hear(beat) {
            tracing::info!(relay = format!("{:x}", relay.0), "another relay has gone");
            self.lose_touch(relay);
            self.post.forget(relay);
        }
        self.follow_owners();
    }

    fn follow_owners(&mut self) {
        self.members.weigh_claims();
        for shard in self.nats.layout.channel_shards().filter(|_| self.members.has_listened()) {
            let tenure = self.members.owner(shard).map(|owner| (owner.relay, owner.claim.epoch));
            self.edge.attach(shard, tenure, &mut self.post);
        }
    }

    /// Takes over the shards that should be here, and lets go of the rest.
    fn settle(&mut self) {
        self.follow_owners();
        for shard in self.nats.layout.all() {
            let (owner, heir) = (self.members.owner(shard), self.members.heir(shard));
            let pace = self.members.share_of(self.pace, shard);
            self.tenancies.abandon_if_before(shard, owner.map_or(0, |owner| owner.claim.epoch));
            self.tenancies.abandon_if_stuck(shard);
            self.tenancies.set_pace(shard, pace);
            if self.is_stopping
                || self.tenancies.is_unfit()
                || (self.members.has_listened() && heir.is_some_and(|heir| heir != self.id))
            {
                self.tenancies.release(shard);
            } else if self.members.has_listened() && heir == Some(self.id) && owner.is_none() {
                self.tenancies.take_over(shard, pace);
            }
        }
    }

    /// Something from this relay was lost, so nothing that depended on it can be trusted.
    fn lose_touch(&mut self, relay: RelayId) {
        let shards = self.tenancies.cut_off(relay);
        self.post.send(relay, Packet::Detached(shards));
        self.edge.detach(|_, owner| owner == relay, &mut self.post);
        self.asked.retain(|_, (asked, _)| *asked != relay);
    }

    fn take_news(&mut self, news: News) {
        match news {
            News::ReactorHandle(orders) => orders.into_iter().for_each(|(edge, session, order)| {
                self.post.send(edge, Packet::ConnectionCommand(session, order))
            }),
            News::Ended => self.members.own.claims = self.tenancies.claims(),
        }
    }

    fn read_mail(&mut self, message: &[u8]) {
        let Some(Received { from, has_gap, packets }) = self.post.receive(message) else { return };
        if has_gap {
            tracing::info!(relay = format!("{:x}", from.0), "missed something from another relay");
            self.lose_touch(from);
        }
        packets.into_iter().for_each(|packet| self.take_packet(from, packet));
    }

    fn take_packet(&mut self, from: RelayId, packet: Packet) {
        match packet {
            Packet::Reports(shard, reports) => {
                if !self.tenancies.report(shard, from, reports) {
                    self.post.send(from, Packet::Detached(vec![shard]));
                }
            }
            Packet::ConnectionCommand(session, order) => self.orders.push((session, order)),
            Packet::Detached(shards) => {
                self.edge.detach(|shard, owner| owner == from && shards.contains(&shard), &mut self.post)
            }
            Packet::Task { ticket, shard, task } => match self.tenancies.start_task(shard, task) {
                Ok(response) => drop(self.answering.spawn(async move {
                    (
                        from,
                        Packet::Attempt {
                            ticket,
                            attempt: response.await.map_or(Attempt::Lost, Attempt::Answered),
                        },
                    )
                })),
                Err(reason) => self
                    .post
                    .send(from, Packet::Attempt { ticket, attempt: Attempt::Declined(reason.into()) }),
            },
            Packet::Attempt { ticket, attempt } => {
                drop(self.asked.remove(&ticket).map(|(_, waiting)| waiting.send(attempt)))
            }
        }
    }

    fn run_errand(&mut self, Errand { shard, task, attempt }: Errand) {
        match self.members.owner(shard) {
            _ if !self.nats.is_connected() => drop(attempt.send(Attempt::Declined(OUT_OF_REACH.into()))),
            None if self.members.is_unreadable(shard) => {
                let refusal =
                    Refusal::unavailable(format_args!("no relay can read the log of shard {shard}"));
                drop(attempt.send(Attempt::Answered(refusal.into())));
            }
            None => drop(attempt.send(Attempt::Declined("no relay is running one of the shards".into()))),
            Some(owner) => {
                let ticket = rand::random();
                self.asked.insert(ticket, (owner.relay, attempt));
                self.post.send(owner.relay, Packet::Task { ticket, shard, task });
            }
        }
    }

    fn take_input(&mut self, input: Input) {
        match input {
            Input::Task(_, answer)
                if self.last_connected.elapsed() > RECONNECTION && !self.nats.is_connected() =>
            {
                drop(answer.send(Refusal::unavailable(OUT_OF_REACH).into()))
            }
            Input::Task(Task::Probe, answer) => {
                let (router, own) =
                    (self.router.clone(), self.members.own.claims.iter().map(|claim| claim.shard).collect());
                tokio::spawn(async move { answer.send(router.probe(own).await) });
            }
            Input::Task(Task::Pace, answer) => {
                let paced = self.members.claims().map(|claim| claim.paced).sum();
                drop(
                    answer
                        .send(Response::Reply(Reply::Pace(PaceReport { ceiling: self.pace.ceiling, paced }))),
                );
            }
            Input::Task(task, answer) => {
                let router = self.router.clone();
                tokio::spawn(async move { answer.send(router.respond_to(task).await) });
            }
            Input::Reports(reports) => reports.into_iter().for_each(|report| self.take_report(report)),
            Input::Pace(pace) => self.pace = pace,
            Input::Leave => self.is_draining = true,
            Input::Stop => (self.is_draining, self.is_stopping) = (true, true),
            Input::Ping(_) | Input::Forwarded(..) => {}
        }
    }

    fn take_report(&mut self, report: ConnectionEvent) {
        match report {
            ConnectionEvent::Connect { connected, key } => self.edge.connect(connected, key),
            ConnectionEvent::Session(session, heard) => self.edge.hear(session, heard),
            ConnectionEvent::Rekeyed(ref answer) => {
                self.edge.tell_shard(self.nats.layout.shard_of(answer.channel().as_str()), report)
            }
            ConnectionEvent::Join(session, join) => {
                let (router, displays) = (self.router.clone(), self.displays.clone());
                tokio::spawn(async move { displays.send(vec![(session, router.join(join).await)]) });
            }
        }
    }
}
