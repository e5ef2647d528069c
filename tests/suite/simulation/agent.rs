//! The real device logic, with the part that sockets and programs play around it.

use std::sync::LazyLock;
use std::time::Duration;

use beckon_agent::device::{
    AgentEvent, Authority, Boot, Device, Input, Job, Output, TransportCommand, Worker,
};
use beckon_agent::state::{FORMAT, Identity, Store};
use beckon_agent_config::Config;
use beckon_proto::keys::SealingKey;
use beckon_proto::rotation::Trust;
use beckon_proto::standing::Application;
use beckon_proto::{Channel, MessageId, Now, Outcome, Timestamp, Verdict};
use jiff::tz::TimeZone;
use rand::SeedableRng;
use rand::rngs::StdRng;

use super::Sabotage;
use super::cms::CMS_KEY;
use super::network::Up;
use super::world::World;

static IDENTITIES: LazyLock<[Identity; 2]> =
    LazyLock::new(|| [0, 1].map(|seed| Identity::generate(&mut StdRng::seed_from_u64(seed))));
static CONFIG: LazyLock<Config> = LazyLock::new(|| {
    toml::from_str("commands.code = ['x']\ncollect.command = ['x']\nhook.command = ['x']").unwrap()
});

pub struct SimulatedAgent {
    identity: &'static Identity,
    device: Option<Device>,
    /// While it is down: all that it had synced, and nothing else.
    disk: Option<Store>,
    started: Duration,
    pub clock_error_ms: i64,
    alarm: Option<Duration>,
    /// The messages that it has started, and whose end is not yet on its disk.
    running: Vec<usize>,
}

impl SimulatedAgent {
    pub fn new(index: usize) -> Self {
        let identity = &IDENTITIES[index];
        let disk = Store::new(FORMAT.open_in_memory().unwrap(), 1000, || identity.clone()).ok();
        Self {
            identity,
            device: None,
            disk,
            started: Duration::ZERO,
            clock_error_ms: 0,
            alarm: None,
            running: Vec::new(),
        }
    }

    pub fn channel(&self) -> Channel {
        self.identity.channel()
    }

    pub fn sealing_key(&self) -> SealingKey {
        self.identity.opening.sealing_key()
    }

    pub fn disk(&self) -> &rusqlite::Connection {
        self.disk.as_ref().unwrap_or_else(|| self.device.as_ref().unwrap().store()).connection()
    }
}

impl World {
    pub fn agent(&mut self, display: usize) -> &mut SimulatedAgent {
        self.displays[display].agent.as_mut().unwrap()
    }

    fn agent_now(&mut self, display: usize) -> Now {
        let (wall, now, agent) = (self.true_time(), self.now, self.agent(display));
        Now { wall: Timestamp(wall.0 + agent.clock_error_ms), uptime: now - agent.started }
    }

    pub fn start_agent(&mut self, display: usize) {
        if self.sabotage == Some(Sabotage::ForgetStart) {
            drop(self.agent(display).disk().execute_batch("UPDATE ledger SET boot_id = NULL"));
        }
        // As when its card is restored from an image. Only its report can tell the relay.
        if !self.now.is_zero()
            && self.strikes("agent loses its slots", 0.15)
            && self.agent(display).disk().execute_batch("DELETE FROM slots").is_ok()
        {
            self.displays[display].slots.forget_versions();
        }
        self.agent(display).started = self.now;
        let boot = Boot {
            id: format!("{:?}", self.now),
            rng: StdRng::from_rng(&mut self.rng),
            ledger_is_durable: true,
            serial: None,
            zone: TimeZone::UTC,
            pushed_config: String::new(),
        };
        let (now, agent) = (self.agent_now(display), self.agent(display));
        let (store, identity) = (agent.disk.take().unwrap(), agent.identity.clone());
        let authority = Authority::Beckon {
            trust: Trust::new(CMS_KEY.verifying_key()),
            channel: identity.channel(),
            keys: vec![identity.opening],
        };
        agent.device = Some(Device::new(store, identity.signing, authority, CONFIG.clone(), boot, now));
        self.run_agent(display);
    }

    pub fn crash_agent(&mut self, display: usize) {
        let agent = self.agent(display);
        let Some(device) = agent.device.take() else { return };
        (agent.disk, agent.alarm) = (Some(device.into_store()), None);
        for index in std::mem::take(&mut agent.running) {
            self.messages[index].was_interrupted = true;
        }
        self.displays[display].slots.restart();
        if self.strikes("power cut", 0.5) {
            self.cut(display);
        }
        self.hang_up(display);
        self.after(1..90_000, move |world| world.start_agent(display));
    }

    pub fn tell_agent(&mut self, display: usize, input: Input) {
        let now = self.agent_now(display);
        if let Some(device) = &mut self.agent(display).device {
            device.handle(input, now);
            self.run_agent(display);
        }
    }

    fn run_agent(&mut self, display: usize) {
        let (now, agent) = (self.agent_now(display), self.agent(display));
        let Some(device) = &mut agent.device else { return };
        device.is_clock_synchronised = agent.clock_error_ms == 0;
        let outputs: Vec<_> = std::iter::from_fn(|| device.poll(now)).collect();
        let wake_at = agent.started + device.wake_at();
        // These tell of what is on its disk, which a crash from here on does not undo.
        for output in &outputs {
            if let Output::Event(event) = output {
                self.note_event(display, event);
            }
        }
        let mut starting = Vec::new();
        for output in outputs {
            if self.strikes("agent crash between steps", 0.008) {
                return self.crash_agent(display);
            }
            match output {
                Output::Event(AgentEvent::Started { ids, .. }) => starting = ids,
                Output::Event(_) => {}
                Output::Configure { .. } => panic!("nobody pushed a configuration"),
                Output::DuplicateIdentity => panic!("an agent took itself for a copy"),
                Output::Start(job) => self.start_job(display, *job, &std::mem::take(&mut starting)),
                Output::Transport(TransportCommand::Connect) => self.dial(display),
                Output::Transport(TransportCommand::Disconnect) => self.hang_up(display),
                Output::Transport(TransportCommand::Send(frame)) => {
                    self.displays[display]
                        .connection
                        .into_iter()
                        .for_each(|open| self.send_up(open, Up::Frame(frame.clone())));
                }
            }
        }
        if self.agent(display).alarm.replace(wake_at) != Some(wake_at) {
            self.at(wake_at, move |world| {
                if world.agent(display).alarm.take_if(|alarm| *alarm == wake_at).is_some() {
                    world.run_agent(display);
                }
            });
        }
    }

    fn note_event(&mut self, display: usize, event: &AgentEvent) {
        let indexes = |ids: &[_]| ids.iter().filter_map(|&id| self.index_of(id)).collect::<Vec<_>>();
        match event {
            AgentEvent::Received { id, .. } => {
                let index = indexes(&[*id])[0];
                self.note_arrival(index);
                if self.strikes("replay", 0.15) {
                    self.replay(index);
                }
            }
            AgentEvent::Started { ids, .. } => {
                let started = indexes(ids);
                self.agent(display).running.extend(started);
            }
            AgentEvent::Finished { ids, .. } => {
                let finished = indexes(ids);
                self.agent(display).running.retain(|index| !finished.contains(index));
            }
            AgentEvent::Standing { slot, version, .. } => {
                self.displays[display].slots.note_version(slot, *version);
                self.displays[display].slots.vacate(slot);
                if self.strikes("replay", 0.3) {
                    self.replay_update(display, slot, *version);
                }
            }
            AgentEvent::Applying { slot, version, .. } => {
                self.displays[display].slots.note_version(slot, *version)
            }
            AgentEvent::Slot { slot, state: Application::Empty, .. } => {
                self.displays[display].slots.vacate(slot)
            }
            _ => {}
        }
    }

    /// `ids` are the messages that it is for.
    fn start_job(&mut self, display: usize, job: Job, ids: &[MessageId]) {
        for &id in ids {
            if let Some(index) = self.index_of(id) {
                self.messages[index].runs.push(self.now);
            }
        }
        if let Worker::Slot(slot) = &job.worker {
            self.displays[display].slots.start(slot, job.instruction.action);
        }
        let boot = self.agent(display).started;
        self.after(1..15_000, move |world| {
            let agent = world.agent(display);
            if agent.started == boot && agent.device.is_some() {
                world.end_job(display, job.worker);
            }
        });
    }

    fn end_job(&mut self, display: usize, worker: Worker) {
        let mut outcome = Outcome::DONE;
        if let Worker::Slot(slot) = &worker {
            if self.strikes("failed application", 0.15) {
                outcome = Outcome::because(Verdict::Failed, "the player is not listening");
            } else {
                self.displays[display].slots.finish(slot);
            }
        }
        self.tell_agent(display, Input::Ended(worker, outcome.into()));
    }
}
