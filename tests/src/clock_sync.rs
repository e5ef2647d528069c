//! Agents whose clocks disagree, told to act at one instant.

use crate::{Agent, Cli, Process, Relay, Sandbox};

/// A relay and its running agents, whose clocks are spread evenly from 30 s behind to 30 s ahead.
pub struct SkewedFleet<'a> {
    cli: Cli<'a>,
    agents: Vec<Agent<'a>>,
    _running: Vec<Process>,
    _relay: Relay,
}

impl<'a> SkewedFleet<'a> {
    /// Returns once every agent is online.
    pub fn start(sandbox: &'a Sandbox, size: usize) -> Self {
        let relay = Relay::start(sandbox, &[]);
        let cli = Cli::init(sandbox, &relay);
        let mut agents = Vec::new();
        let mut running = Vec::new();
        for number in 0..size {
            let agent = Agent::join(&cli, &format!("tile{number}"), "commands.flip = ['tee', 'flipped']");
            let skew_seconds = (60 * number / (size - 1)) as i64 - 30;
            running.push(Process::start(&mut agent.run_command_at(&format!("{skew_seconds:+}"))));
            agents.push(agent);
        }
        for process in &running {
            process.wait_for("online");
        }
        Self { cli, agents, _running: running, _relay: relay }
    }

    /// Sends one timed command, and returns how many milliseconds late each agent ran it. Earliest first.
    pub fn act(&self) -> Vec<f64> {
        self.cli.run("send command flip --all --at +2s --wait").ok();
        let mut lateness: Vec<_> = self.agents.iter().map(|agent| agent.lateness_ms("flipped")).collect();
        lateness.sort_by(f64::total_cmp);
        lateness
    }
}

/// What [`SkewedFleet::act`] returns in each round.
pub fn act_together(agents: usize, rounds: usize) -> Vec<Vec<f64>> {
    let sandbox = Sandbox::default();
    let fleet = SkewedFleet::start(&sandbox, agents);
    (0..rounds).map(|_| fleet.act()).collect()
}
