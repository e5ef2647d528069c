//! One relay's part in the cluster: it listens to its own ports, to its shards and to the other relays.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use beckon_proto::api::{PaceReport, Refusal};
use beckon_proto::to_json;
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinHandle;
use tokio::time::{Instant, MissedTickBehavior, interval};

use super::bus::{self, Bus, Received};
use super::context::{Cluster, NodeConfig, OUT_OF_REACH, RelayId};
use super::membership::{HEARTBEATS, Heartbeat, Membership, SILENT_HEARTBEATS};
use super::packet::Packet;
use super::reserve;
use super::rpc::Rpc;
use super::session_proxy::{OwnerEpoch, SessionProxy};
use super::supervisor::{ShardSupervisor, SupervisorEvent};
use crate::delivery::Pace;
use crate::metrics::METRICS;
use crate::shard::{AttemptError, Call, ClusterView, CommandSink, Commands, Input, ShardId, Topology};

/// Time for the client to move to another server, before senders are refused.
const RECONNECTION: Duration = Duration::from_secs(1);
/// How much is taken in before what it led to is sent.
const TURN: usize = 256;

/// It never waits for a disk or for the broker, so its heartbeats say only that it runs and can be heard.
pub struct Node {
    id: RelayId,
    cluster: Cluster,
    heartbeat: Duration,
    membership: Membership,
    heartbeats: BoxStream<'static, Bytes>,
    bus: Bus,
    incoming: BoxStream<'static, Bytes>,
    publishing: JoinHandle<()>,
    rpc: Rpc,
    proxy: SessionProxy,
    displays: CommandSink,
    /// In the shards' terms until they go, so that those of an ended attachment use up none of a connection's numbers.
    commands: Commands,
    supervisor: ShardSupervisor,
    pace: Pace,
    topology: watch::Sender<Topology>,
    /// The size of the reserve, while this relay is its keeper.
    reserve_duty: watch::Sender<Option<u64>>,
    last_heartbeat: Instant,
    last_connected: Instant,
    is_draining: bool,
    is_stopping: bool,
}

impl Node {
    pub async fn start(
        cluster: Cluster,
        config: NodeConfig,
        topology: watch::Sender<Topology>,
        displays: CommandSink,
    ) -> Result<Self> {
        let id = config.id;
        let (outgoing, to_publish) = mpsc::unbounded_channel();
        let (reserve_duty, duty) = watch::channel(None);
        tokio::spawn(reserve::watch(cluster.clone(), duty));
        Ok(Self {
            id,
            heartbeat: config.heartbeat,
            membership: Membership::new(cluster.layout, id),
            incoming: cluster.broker.subscribe(bus::subject(id)).await?,
            heartbeats: cluster.broker.subscribe(HEARTBEATS.into()).await?,
            bus: Bus::new(id, outgoing),
            publishing: tokio::spawn(bus::publish_all(cluster.broker.clone(), to_publish)),
            rpc: Rpc::default(),
            proxy: SessionProxy::new(cluster.layout, id),
            displays,
            commands: Vec::new(),
            pace: config.shards.limits.pace,
            supervisor: ShardSupervisor::new(cluster.clone(), config)?,
            topology,
            reserve_duty,
            last_heartbeat: Instant::now(),
            last_connected: Instant::now(),
            is_draining: false,
            is_stopping: false,
            cluster,
        })
    }

    /// Returns after [`Input::Stop`], once it has handed its shards back.
    pub async fn run(mut self, mut inputs: mpsc::Receiver<Input>) -> Result<()> {
        let mut clock = interval(self.heartbeat);
        clock.set_missed_tick_behavior(MissedTickBehavior::Delay);
        while !(self.is_stopping && self.supervisor.is_empty()) {
            for turn in 0..TURN {
                tokio::select! {
                    biased;
                    _ = clock.tick() => self.tick(),
                    Some(json) = self.heartbeats.next() => self.hear_heartbeat(&json)?,
                    event = self.supervisor.next_event() => self.take_supervisor_event(event?),
                    Some((asker, reply)) = self.rpc.next_reply() => self.bus.send(asker, reply),
                    Some(message) = self.incoming.next() => self.receive(&message),
                    Some(input) = inputs.recv() => self.take_input(input),
                    () = async {}, if turn > 0 => break,
                }
            }
            self.flush();
        }
        self.membership.own.is_leaving = true;
        self.membership.own.claims.clear();
        self.send_heartbeat();
        drop(self.bus);
        Ok(self.publishing.await?)
    }

    fn flush(&mut self) {
        // What a relay was about to do before it was paused may be long out of date.
        if self.last_heartbeat.elapsed() > SILENT_HEARTBEATS * self.heartbeat {
            self.last_heartbeat = Instant::now();
            self.membership.listen_again();
            self.proxy.detach(|_, _| true, &mut self.bus);
        }
        self.proxy.flush(&mut self.bus);
        while let packets = self.bus.take_own()
            && !packets.is_empty()
        {
            self.take_packets(self.id, packets);
        }
        self.bus.flush(self.cluster.broker.part_bytes());

        let translated =
            self.commands.drain(..).filter_map(|(remote, command)| self.proxy.translate(remote, command));
        let mut commands: Commands = translated.collect();
        commands.extend(self.proxy.take_closings());
        if !commands.is_empty() {
            (self.displays)(commands);
        }
    }

    fn tick(&mut self) {
        self.flush();
        self.last_heartbeat = Instant::now();
        if self.cluster.broker.is_connected() {
            self.last_connected = Instant::now();
        } else {
            self.membership.listen_again();
        }
        self.rpc.give_up_on_overdue();
        for relay in self.membership.others() {
            self.bus.keep_alive(relay);
        }
        let own = &mut self.membership.own;
        own.is_leaving = self.is_draining || self.supervisor.is_unfit();
        own.claims = self.supervisor.claims();
        own.unreadable = self.supervisor.unreadable();
        METRICS.shards.set(own.claims.len() as f64);
        self.send_heartbeat();

        self.follow_owners();
        for shard in self.cluster.layout.all() {
            self.rebalance(shard);
        }
        self.publish_topology();
        let is_keeper = self.preferred_owner(self.cluster.layout.control()) == Some(self.id);
        let reserve_bytes = reserve::bytes_for(self.membership.claims().map(|claim| claim.bytes));
        self.reserve_duty.send_replace(is_keeper.then_some(reserve_bytes));
    }

    fn send_heartbeat(&self) {
        self.bus.broadcast(HEARTBEATS, to_json(&self.membership.own).into());
    }

    fn publish_topology(&self) {
        if self.last_connected.elapsed() >= RECONNECTION {
            self.topology.send_replace(Topology::Unavailable(OUT_OF_REACH));
            return;
        }
        let paced = self.membership.claims().map(|claim| claim.paced).sum();
        self.topology.send_replace(Topology::Cluster(Arc::new(ClusterView {
            layout: self.cluster.layout,
            own_shards: self.membership.own.claims.iter().map(|claim| claim.shard).collect(),
            pace: PaceReport { ceiling: self.pace.ceiling, paced },
        })));
    }

    fn hear_heartbeat(&mut self, json: &[u8]) -> Result<()> {
        let Some(heartbeat) = Heartbeat::read(json)? else { return Ok(()) };
        for relay in self.membership.hear(heartbeat) {
            tracing::info!(%relay, "another relay has gone");
            self.lose_touch(relay);
            self.bus.forget(relay);
        }
        self.follow_owners();
        Ok(())
    }

    fn follow_owners(&mut self) {
        self.membership.resolve_owners();
        if !self.membership.has_listened() {
            return;
        }
        for shard in self.cluster.layout.channel_shards() {
            let owner = self.membership.owner(shard);
            let owner = owner.map(|owner| OwnerEpoch { relay: owner.relay, epoch: owner.claim.epoch });
            self.proxy.attach(shard, owner, &mut self.bus);
        }
    }

    /// Nothing, until this relay has listened for long enough to know.
    fn preferred_owner(&self, shard: ShardId) -> Option<RelayId> {
        if self.membership.has_listened() { self.membership.preferred_owner(shard) } else { None }
    }

    /// Takes the shard over if it should be here, and lets go of it if it should not.
    fn rebalance(&mut self, shard: ShardId) {
        let owner = self.membership.owner(shard);
        let preferred = self.preferred_owner(shard);
        let pace = self.membership.share_of(self.pace, shard);
        self.supervisor.abandon_if_lost(shard, owner.map_or(0, |owner| owner.claim.epoch));
        self.supervisor.set_pace(shard, pace);
        let belongs_elsewhere = preferred.is_some_and(|relay| relay != self.id);
        if belongs_elsewhere || self.is_stopping || self.supervisor.is_unfit() {
            self.supervisor.release(shard);
        } else if preferred == Some(self.id) && owner.is_none() {
            self.supervisor.take_over(shard, pace);
        }
    }

    /// Something from this relay was lost, so nothing that depended on it can be trusted.
    fn lose_touch(&mut self, relay: RelayId) {
        let shards = self.supervisor.cut_off(relay);
        self.bus.send(relay, Packet::Detached(shards));
        self.proxy.detach(|_, owner| owner == relay, &mut self.bus);
        self.rpc.give_up_on(relay);
    }

    fn take_supervisor_event(&mut self, event: SupervisorEvent) {
        match event {
            SupervisorEvent::Commands(commands) => {
                for (proxy, session, command) in commands {
                    self.bus.send(proxy, Packet::Command(session, command));
                }
            }
            SupervisorEvent::ShardEnded => self.membership.own.claims = self.supervisor.claims(),
        }
    }

    fn receive(&mut self, message: &[u8]) {
        let Some(Received { from, has_gap, packets }) = self.bus.receive(message) else { return };
        if has_gap {
            tracing::info!(relay = %from, "missed something from another relay");
            self.lose_touch(from);
        }
        self.take_packets(from, packets);
    }

    fn take_packets(&mut self, from: RelayId, packets: Vec<Packet>) {
        for packet in packets {
            match packet {
                Packet::Events(shard, events) => {
                    if !self.supervisor.pass_events(shard, from, events) {
                        self.bus.send(from, Packet::Detached(vec![shard]));
                    }
                }
                Packet::Command(session, command) => self.commands.push((session, command)),
                Packet::Detached(shards) => {
                    self.proxy.detach(|shard, owner| owner == from && shards.contains(&shard), &mut self.bus);
                }
                Packet::Request { ticket, shard, name, json } => {
                    if let Some(call) = self.rpc.accept(from, ticket, &name, &json) {
                        self.supervisor.call(shard, call);
                    }
                }
                Packet::Reply { ticket, attempt } => self.rpc.take_reply(ticket, attempt),
            }
        }
    }

    fn take_input(&mut self, input: Input) {
        match input {
            Input::Call(shard, call) => self.take_call(shard, call),
            Input::Events(events) => {
                for event in events {
                    self.proxy.handle(event);
                }
            }
            Input::Pace(pace) => {
                self.pace = pace;
                self.publish_topology();
            }
            Input::Leave => self.is_draining = true,
            Input::Stop => {
                self.is_draining = true;
                self.is_stopping = true;
            }
            Input::Ping(_) | Input::Forwarded(..) => {}
        }
    }

    fn take_call(&mut self, shard: ShardId, call: Box<dyn Call>) {
        if !self.cluster.broker.is_connected() {
            return call.fail(AttemptError::Declined(OUT_OF_REACH.into()));
        }
        match self.membership.owner(shard) {
            Some(owner) if owner.relay == self.id => self.supervisor.call(shard, call),
            Some(owner) => {
                let request = self.rpc.ask(owner.relay, shard, call);
                self.bus.send(owner.relay, request);
            }
            None if self.membership.is_unreadable(shard) => {
                let refusal =
                    Refusal::unavailable(format_args!("no relay can read the log of shard {shard}"));
                call.fail(AttemptError::Refused(refusal));
            }
            None => call.fail(AttemptError::Declined("no relay is running one of the shards".into())),
        }
    }
}
