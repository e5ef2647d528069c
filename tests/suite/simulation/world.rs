//! Everything in one simulation, and the loop that jumps from one moment to the next.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use beckon_proto::{Channel, Timestamp, Transport};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::Sabotage;
use super::agent::SimulatedAgent;
use super::cms::Message;
use super::network::Connection;
use super::relay::SimulatedRelay;
use super::rules::Broken;

/// Faults strike until this time. Their effects are over a few minutes later.
pub const STORM: Duration = Duration::from_mins(6);
pub const CALM: Duration = Duration::from_mins(12);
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

type Step = Box<dyn FnOnce(&mut World)>;

pub struct World {
    pub rng: StdRng,
    pub now: Duration,
    pub sabotage: Option<Sabotage>,
    pub relay: SimulatedRelay,
    pub displays: Vec<Display>,
    pub connections: Vec<Connection>,
    pub messages: Vec<Message>,
    pub faults: BTreeMap<String, usize>,
    agenda: BTreeMap<(Duration, u64), Step>,
    steps_planned: u64,
}

impl World {
    pub fn new(seed: u64, sabotage: Option<Sabotage>) -> Self {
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
        Self {
            rng: StdRng::seed_from_u64(seed),
            now: Duration::ZERO,
            sabotage,
            relay: SimulatedRelay::new(seed.is_multiple_of(3)),
            displays: (0..DISPLAYS).map(display).collect(),
            connections: Vec::new(),
            messages: Vec::new(),
            faults: BTreeMap::new(),
            agenda: BTreeMap::new(),
            steps_planned: 0,
        }
    }

    /// Returns how many messages ended in each state, and how many faults of each kind struck.
    pub fn run(mut self) -> Result<BTreeMap<String, usize>, Broken> {
        self.start_relay();
        (0..DISPLAYS).for_each(|display| self.start_display(display));
        self.plan_sends();
        self.plan_faults();
        while let Some(((at, _), step)) = self.agenda.pop_first().filter(|((at, _), _)| *at < END) {
            self.now = at;
            step(&mut self);
        }
        self.judge()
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
        Timestamp(1_800_000_000_000) + self.now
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
