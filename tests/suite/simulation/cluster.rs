//! A cluster: real nodes, routers, logs and shard runners, on a simulated broker and a paused clock.

use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use beckon_proto::api::MessageStatus;
use beckon_proto::standing::AgentReport;
use beckon_proto::{Channel, Timestamp};
use beckon_relay::cluster::{Cluster, Node, NodeConfig, RelayId};
use beckon_relay::delivery::{Limits, Pace};
use beckon_relay::shard::{
    Commands, ConnectionEvent, Inbox, Input, Layout, Request, Router, ShardConfig, Topology,
};
use beckon_sys::lock;
use futures_util::future::BoxFuture;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use tempfile::TempDir;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::broker::{BrokerClient, BrokerState, LinkFault};
use super::cms::id_of;
use super::relay::Relays;
use super::world::{DISPLAYS, START, Steps, World};

pub const NODES: usize = 3;
const LAYOUT: Layout = Layout(2);
const HEARTBEAT: Duration = Duration::from_secs(1);
/// By this long after a fault, every shard is back with its preferred owner.
const SETTLING: Duration = Duration::from_mins(1);

struct RunningNode {
    client: usize,
    inbox: Inbox,
    router: Router,
    is_stopping: bool,
    /// Dropping it kills the relay.
    _task: JoinSet<()>,
}

pub struct SimulatedCluster {
    broker: Arc<Mutex<BrokerState>>,
    nodes: [Option<RunningNode>; NODES],
    folder: TempDir,
    started: Instant,
    pub clock_error_ms: Arc<AtomicI64>,
    /// Until then, a shard may move with a message in flight.
    unsettled_until: Duration,
}

impl SimulatedCluster {
    pub fn new(rng: &mut StdRng, is_fencing: bool, steps: Steps) -> Self {
        let on_commit = move || steps.send(World::expose_if_unsettled);
        let mut broker = BrokerState::new(LAYOUT, StdRng::from_rng(rng), on_commit);
        broker.is_fencing = is_fencing;
        Self {
            broker: Arc::new(Mutex::new(broker)),
            nodes: Default::default(),
            folder: TempDir::new().unwrap(),
            started: Instant::now(),
            clock_error_ms: Arc::default(),
            unsettled_until: Duration::ZERO,
        }
    }

    pub fn status(&self, index: usize) -> Option<MessageStatus> {
        let replicas = &lock(&self.broker).replicas;
        replicas.iter().find_map(|replica| replica.reader().status(&[id_of(index)]).unwrap().pop())
    }

    pub fn report(&self, channel: &Channel) -> Option<AgentReport> {
        let replicas = &lock(&self.broker).replicas;
        replicas.iter().find_map(|replica| replica.reader().report(channel).unwrap())
    }

    pub fn is_running(&self, node: usize) -> bool {
        self.nodes[node].as_ref().is_some_and(|node| !node.is_stopping)
    }

    pub fn tell(&self, node: usize, event: ConnectionEvent) {
        if let Some(node) = &self.nodes[node] {
            let mut events = vec![event];
            node.inbox.offer(&mut events);
            assert!(events.is_empty(), "a node has stopped reading its inbox");
        }
    }

    fn config(&self, id: RelayId) -> NodeConfig {
        let limits = Limits { pace: Pace { base: 0.5, ..Pace::default() }, ..Limits::default() };
        let started = self.started;
        let error_ms = self.clock_error_ms.clone();
        NodeConfig {
            id,
            heartbeat: HEARTBEAT,
            shards: ShardConfig { limits, ..ShardConfig::default() },
            folder: self.folder.path().join(id.to_string()),
            wall_clock: Arc::new(move || {
                Timestamp((START + started.elapsed()).0 + error_ms.load(Ordering::Relaxed))
            }),
            shards_have_threads: false,
        }
    }
}

impl World {
    fn cluster(&mut self) -> &mut SimulatedCluster {
        let Relays::Cluster(cluster) = &mut self.relays else { panic!("this world has a lone relay") };
        cluster
    }

    pub fn start_node(&mut self, node: usize) {
        let id = RelayId(self.rng.random());
        let steps = self.steps.clone();
        let cluster = self.cluster();
        let config = cluster.config(id);
        let broker = BrokerClient::connect(&cluster.broker);
        let client = broker.id;
        let (inbox, inputs) = Inbox::new();
        let (publisher, topology) = watch::channel(Topology::Unavailable("it is starting"));
        let mut task = JoinSet::new();
        task.spawn(async move {
            let sink = steps.clone();
            let displays = Box::new(move |commands| sink.send(|world| world.take_commands(commands)));
            let node = Node::start(Cluster::new(Arc::new(broker), LAYOUT), config, publisher, displays);
            let ended = async { node.await?.run(inputs).await }.await;
            steps.send(|_| ended.unwrap());
        });
        let router = Router::new(inbox.clone(), topology);
        cluster.nodes[node] = Some(RunningNode { client, inbox, router, is_stopping: false, _task: task });
    }

    fn take_commands(&mut self, commands: Commands) {
        for (session, command) in commands {
            self.note_command(&command);
            self.write(session, command);
        }
        self.expose_if_unsettled();
    }

    /// Asks any relay, as through a load balancer.
    pub fn ask_cluster<R: Request>(&mut self, request: R) -> BoxFuture<'static, Option<R::Reply>> {
        let node = self.rng.random_range(0..NODES);
        let router = self.cluster().nodes[node].as_ref().map(|node| node.router.clone());
        Box::pin(async { router?.send(request).await.ok() })
    }

    /// One relay fails, or its way to the broker does. Either is mended later.
    pub fn upset_node(&mut self) {
        let node = self.rng.random_range(0..NODES);
        if !self.cluster().is_running(node) {
            return;
        }
        let mended_at = self.sometime(1000..60_000);
        let cluster = self.cluster();
        cluster.unsettled_until = cluster.unsettled_until.max(mended_at + SETTLING);
        self.expose_if_unsettled();
        if self.strikes("node crash", 0.2) {
            self.kill_node(node);
            self.at(mended_at, move |world| world.start_node(node));
        } else if self.strikes("node stop", 0.15) {
            self.stop_node(node);
            self.at(mended_at, move |world| {
                world.kill_node(node);
                world.start_node(node);
            });
        } else {
            self.upset_link(node, mended_at);
        }
    }

    fn kill_node(&mut self, node: usize) {
        let cluster = self.cluster();
        let killed = cluster.nodes[node].take().unwrap();
        lock(&cluster.broker).faults[killed.client] = Some(LinkFault::Down);
        self.close_all_at(node);
    }

    fn stop_node(&mut self, node: usize) {
        self.close_all_at(node);
        let running = self.cluster().nodes[node].as_mut().unwrap();
        running.is_stopping = true;
        let inbox = running.inbox.clone();
        tokio::spawn(async move { inbox.send(Input::Stop).await });
    }

    fn upset_link(&mut self, node: usize, mended_at: Duration) {
        use LinkFault::{Deaf, Down, Isolated, Lossy, Slow};
        let fault = *[Down, Deaf, Isolated, Lossy, Slow].choose(&mut self.rng).unwrap();
        if !self.strikes(&format!("broker {fault:?}").to_lowercase(), 1.0) {
            return;
        }
        let client = self.cluster().nodes[node].as_ref().unwrap().client;
        lock(&self.cluster().broker).faults[client] = Some(fault);
        self.at(mended_at, move |world| {
            let cluster = world.cluster();
            // A relay that was killed meanwhile stays cut off.
            if cluster.nodes[node].as_ref().is_some_and(|running| running.client == client) {
                lock(&cluster.broker).faults[client] = None;
            }
        });
    }

    fn expose_if_unsettled(&mut self) {
        let unsettled_until = self.cluster().unsettled_until;
        if self.now < unsettled_until {
            for display in 0..DISPLAYS {
                self.expose(display);
            }
        }
    }
}
