//! A video wall: agents whose clocks disagree, told to act at one instant.

use crate::{Agent, Cli, Process, Relay, Sandbox};

/// Returns, for each round, how many milliseconds after the set time each agent's program ran. Earliest first.
pub fn act_together(agents: usize, rounds: usize) -> Vec<Vec<f64>> {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    // The time of a file comes from the kernel, whatever clock its writer has.
    let config = "commands.flip = ['tee', 'flipped']";
    let agents: Vec<_> =
        (0..agents).map(|number| Agent::join(&cli, &format!("tile{number}"), config)).collect();
    let skew = |number: usize| format!("{:+}", (60 * number / (agents.len() - 1)) as i64 - 30);
    let running: Vec<_> = agents
        .iter()
        .enumerate()
        .map(|(number, agent)| Process::start(&mut agent.run_command_at(&skew(number))))
        .collect();
    running.iter().for_each(|process| drop(process.wait_for("online")));
    let lateness = |agent: &Agent<'_>| {
        let set = agent.lines("flipped")[0].parse::<serde_json::Value>().unwrap()["actAt"].as_f64().unwrap();
        let written = agent.folder.join("flipped").metadata().unwrap().modified().unwrap();
        written.duration_since(std::time::UNIX_EPOCH).unwrap().as_secs_f64() * 1000.0 - set
    };
    let round = |_| {
        cli.run("send command flip --all --at +2s --wait").ok();
        let mut late: Vec<_> = agents.iter().map(lateness).collect();
        late.sort_by(f64::total_cmp);
        late
    };
    (0..rounds).map(round).collect()
}
