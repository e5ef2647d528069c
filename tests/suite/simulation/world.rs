//! Everything in one simulation, and the loop that jumps from one moment to the next.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use beckon_proto::{Channel, Timestamp, Transport};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use super::Sabotage;
use super::agent::SimulatedAgent;
use super::cluster::{NODES, SimulatedCluster};
use super::cms::Message;
use super::network::Connection;
use super::relay::Relays;
use super::rules::Broken;
use super::standalone::SimulatedStandalone;

pub const START: Timestamp = Timestamp(1_800_000_000_000);
/// Faults strike until this time. Their effects are over a few minutes later.
pub const STORM: Duration = Duration::from_mins(6);
pub const CALM: Duration = Duration::from_mins(12);
const SETTLED_AFTER: Duration = Duration::from_mins(3);
const END: Duration = Duration::from_mins(40);
pub const DISPLAYS: usize = 4;

pub struct Display {
    pub channel: Channel,
    pub transport: Transport,
    /// A stock player has none.
    pub agent: Option<SimulatedAgent>,
    /// The one that the display believes in.
    pub connection: Option<usize>,
    pub cut_off_until: Duration,
    /// Messages, in the order in which each first arrived.
    pub arrivals: Vec<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deployment {
    Standalone,
    Cluster,
}

/// How many messages ended in each state, and how many faults of each kind struck.
pub type Counts = BTreeMap<String, usize>;

type Step = Box<dyn FnOnce(&mut World)>;
type SentStep = Box<dyn FnOnce(&mut World) + Send>;

/// How a task has the world take a step at once.
#[derive(Clone)]
pub struct Steps(mpsc::UnboundedSender<SentStep>);

impl Steps {
    pub fn send(&self, step: impl FnOnce(&mut World) + Send + 'static) {
        drop(self.0.send(Box::new(step)));
    }
}

pub struct World {
    pub rng: StdRng,
    pub now: Duration,
    pub sabotage: Option<Sabotage>,
    pub relays: Relays,
    pub relay_clock_error_ms: i64,
    pub steps: Steps,
    pub displays: Vec<Display>,
    pub connections: Vec<Connection>,
    pub messages: Vec<Message>,
    pub faults: Counts,
    agenda: BTreeMap<(Duration, u64), Step>,
    steps_planned: u64,
}

impl World {
    /// All tasks share one thread and a clock that jumps, so a seed always gives the same run.
    pub fn simulate(deployment: Deployment, seed: u64, sabotage: Option<Sabotage>) -> Result<Counts, Broken> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        let (sender, sent_steps) = mpsc::unbounded_channel();
        runtime
            .unwrap()
            .block_on(async { Self::new(deployment, seed, sabotage, Steps(sender)).run(sent_steps).await })
    }

    fn new(deployment: Deployment, seed: u64, sabotage: Option<Sabotage>, steps: Steps) -> Self {
        let display = |index: usize| {
            let agent = (index < 2).then(|| SimulatedAgent::new(index));
            Display {
                channel: agent
                    .as_ref()
                    .map_or_else(|| format!("stock {index}").parse().unwrap(), SimulatedAgent::channel),
                transport: [Transport::ZeroMq, Transport::WebSocket][index % 2],
                agent,
                connection: None,
                cut_off_until: Duration::ZERO,
                arrivals: Vec::new(),
            }
        };
        let mut rng = StdRng::seed_from_u64(seed);
        let relays = match deployment {
            Deployment::Standalone => {
                Relays::Standalone(Box::new(SimulatedStandalone::new(seed.is_multiple_of(3))))
            }
            Deployment::Cluster => {
                let is_fencing = sabotage != Some(Sabotage::NoFencing);
                Relays::Cluster(Box::new(SimulatedCluster::new(&mut rng, is_fencing, steps.clone())))
            }
        };
        Self {
            rng,
            now: Duration::ZERO,
            sabotage,
            relays,
            relay_clock_error_ms: 0,
            steps,
            displays: (0..DISPLAYS).map(display).collect(),
            connections: Vec::new(),
            messages: Vec::new(),
            faults: BTreeMap::new(),
            agenda: BTreeMap::new(),
            steps_planned: 0,
        }
    }

    async fn run(mut self, mut sent_steps: mpsc::UnboundedReceiver<SentStep>) -> Result<Counts, Broken> {
        match self.relays {
            Relays::Standalone(_) => self.start_standalone(),
            Relays::Cluster(_) => (0..NODES).for_each(|node| self.start_node(node)),
        }
        for display in 0..DISPLAYS {
            self.start_display(display);
        }
        self.plan_sends();
        self.plan_faults();
        self.at(CALM + SETTLED_AFTER, Self::end_if_settled);

        let started = Instant::now();
        while let Some(&(at, _)) = self.agenda.keys().next().filter(|(at, _)| *at < END) {
            tokio::select! {
                biased;
                Some(step) = sent_steps.recv() => {
                    self.now = self.now.max(started.elapsed().min(at));
                    step(&mut self);
                }
                () = sleep_until(started + at) => {
                    let (_, step) = self.agenda.pop_first().unwrap();
                    self.now = at;
                    step(&mut self);
                }
            }
        }
        self.judge()
    }

    /// A cluster's heartbeats make idle minutes costly.
    fn end_if_settled(&mut self) {
        let is_final = |index| self.relays.status(index).is_some_and(|status| status.is_final);
        if matches!(self.relays, Relays::Cluster(_)) && (0..self.messages.len()).all(is_final) {
            self.agenda.clear();
        }
    }

    /// The relay that a display reaches when it dials.
    pub fn choose_node(&mut self) -> usize {
        match self.relays {
            Relays::Standalone(_) => 0,
            Relays::Cluster(_) => self.rng.random_range(0..NODES),
        }
    }

    pub fn at(&mut self, time: Duration, step: impl FnOnce(&mut Self) + 'static) {
        self.steps_planned += 1;
        self.agenda.insert((time.max(self.now), self.steps_planned), Box::new(step));
    }

    pub fn after(&mut self, milliseconds: Range<u64>, step: impl FnOnce(&mut Self) + 'static) {
        let time = self.sometime(milliseconds);
        self.at(time, step);
    }

    pub fn sometime(&mut self, milliseconds: Range<u64>) -> Duration {
        self.now + Duration::from_millis(self.rng.random_range(milliseconds))
    }

    pub fn true_time(&self) -> Timestamp {
        START + self.now
    }

    /// Whether a fault of this kind strikes now. None does once the storm is over.
    pub fn strikes(&mut self, kind: &str, chance: f64) -> bool {
        let strikes = self.now < STORM && self.rng.random_bool(chance);
        if strikes {
            *self.faults.entry(format!("fault: {kind}")).or_default() += 1;
        }
        strikes
    }

    fn start_display(&mut self, display: usize) {
        match self.displays[display].agent {
            Some(_) => self.start_agent(display),
            None => self.after(0..60_000, move |world| world.dial(display)),
        }
    }
}
