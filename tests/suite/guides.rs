//! The guides to standing instructions, followed step by step with the real programs.

use std::collections::VecDeque;
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;

use beckon_tests::{Agent, Cli, Process, Relay, Sandbox, run, until};
use jiff::civil::Weekday;

use crate::docs::{blocks, blocks_in, page, path_with_programs};

/// A guide, and a home in which to type its commands. Each of its headings begins a step.
struct Guide<'a> {
    cli: &'a Cli<'a>,
    config: String,
    steps: VecDeque<String>,
}

impl<'a> Guide<'a> {
    /// `stand_in` is the name and the script of the program that the guide's configuration runs.
    fn open(cli: &'a Cli<'a>, name: &str, (program, script): (&str, &str)) -> Self {
        let stand_in = cli.sandbox.write(&format!("bin/{program}"), format!("#!/bin/sh\n{script}\n"));
        std::fs::set_permissions(stand_in, Permissions::from_mode(0o755)).unwrap();
        let file = format!("docs/guides/{name}.md");
        let steps =
            page(&file).split("\n## ").filter(|step| step.contains("```sh")).map(Into::into).collect();
        Self { cli, config: blocks(&file, "toml").concat(), steps }
    }

    fn join(&self, name: &str) -> Agent<'a> {
        Agent::join(self.cli, name, &self.config)
    }

    fn start(&self, agent: &Agent) -> Process {
        let path = format!("{}:{}", self.cli.sandbox.path("bin").display(), path_with_programs());
        Process::start(agent.run_command().env("PATH", path))
    }

    /// Runs a step's commands, checks any output that the step shows, and returns what they print.
    #[track_caller]
    fn follow(&self, step: &str) -> String {
        let mut shell = self.cli.sandbox.command("bash");
        shell.env("PATH", path_with_programs());
        shell.env("BECKON_HOME", &self.cli.home).env("BECKON_DEADLINE", "2m");
        let output = run(shell.args(["-ec", &blocks_in(step, "sh").concat()])).ok();
        for shown in blocks_in(step, "text") {
            assert!(output.contains(shown.trim()), "the guide shows\n{shown}\nbut the output is\n{output}");
        }
        output
    }

    /// Follows the next step that has commands, and returns that step.
    #[track_caller]
    fn follow_next(&mut self, title: &str) -> String {
        let step = self.steps.pop_front().unwrap();
        assert!(step.lines().next().unwrap().ends_with(title), "the next step is {step}");
        self.follow(&step);
        step
    }
}

fn actions(agent: &Agent) -> Vec<String> {
    agent.ran().iter().map(|instruction| instruction["action"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn the_guide_to_an_emergency_message_works_as_written() {
    let sandbox = Sandbox::default();
    let mut relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let mut guide = Guide::open(&cli, "emergency-message", ("tell-player", "cat >> ran"));
    let [lobby, canteen, yard] = ["lobby", "canteen", "yard"].map(|name| guide.join(name));
    let [mut in_lobby, _in_canteen, _in_yard] = [&lobby, &canteen, &yard].map(|agent| guide.start(agent));

    guide.follow_next("Choose the displays");
    assert_eq!(cli.json("standing", 0), serde_json::json!([]));
    guide.follow_next("Raise the alarm");
    assert_eq!(actions(&lobby), ["changeLayout"]);
    assert_eq!(lobby.ran()[0]["layoutId"], 7);

    in_lobby.kill();
    relay.process.kill();
    let in_lobby = guide.start(&lobby);
    in_lobby.wait_for(r#""state":"applied""#);
    assert_eq!(actions(&lobby), ["changeLayout", "changeLayout"]);
    relay.revive();
    in_lobby.wait_for(r#""event":"online""#);
    until("both have reported", || {
        (cli.run("standing --json").json()[0]["states"]["applied"] == 2).then_some(())
    });
    guide.follow_next("See that it stays");

    guide.follow_next("Give the all-clear");
    guide.follow_next("Empty the slot");
    assert!(guide.steps.is_empty());
    assert_eq!(actions(&lobby), ["changeLayout", "changeLayout", "revertToSchedule"]);
    assert_eq!(actions(&canteen), ["changeLayout", "revertToSchedule"]);
    assert!(actions(&yard).is_empty());
    assert_eq!(cli.json("standing", 0), serde_json::json!([]));
}

const SCREEN_ON: &str = "display_power 1";
const SCREEN_OFF: &str = "display_power 0";

fn wait_until_it_keeps_the_hours(agent: &Agent) {
    until("the screen keeps the hours", || {
        let now = jiff::Timestamp::now().in_tz("Europe/Oslo").unwrap();
        let is_open = now.weekday() != Weekday::Sunday && (6..22).contains(&now.hour());
        let wanted = if is_open { SCREEN_ON } else { SCREEN_OFF };
        (agent.lines("ran").last()? == wanted).then_some(())
    });
}

#[test]
fn the_guide_to_opening_hours_works_as_written() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let mut guide = Guide::open(&cli, "opening-hours", ("vcgencmd", r#"echo "$@" >> ran"#));
    let [lobby, canteen] = ["lobby", "canteen"].map(|name| guide.join(name));
    let _running = [&lobby, &canteen].map(|agent| guide.start(agent));
    let should_hold =
        |name: &str| cli.json(&format!("display show {name}"), 0)["slots"][0]["should_hold"].clone();
    let hours = "mon-sat 06:00 command screen-on; 22:00 command screen-off";

    guide.follow_next("Set the time zone");
    let setting_the_hours = guide.follow_next("Set the hours");
    wait_until_it_keeps_the_hours(&lobby);
    wait_until_it_keeps_the_hours(&canteen);
    guide.follow_next("Check the displays");

    guide.follow_next("Make an exception");
    assert_eq!(lobby.lines("ran").last().unwrap(), SCREEN_ON);
    assert_eq!(should_hold("lobby"), "command screen-on");
    assert_eq!(should_hold("canteen"), hours);
    assert!(guide.follow(&setting_the_hours).contains("2 applied"));
    assert_eq!(should_hold("lobby"), hours);
    wait_until_it_keeps_the_hours(&lobby);

    guide.follow_next("Stop using the hours");
    assert!(guide.steps.is_empty());
    for agent in [&lobby, &canteen] {
        assert_eq!(agent.lines("ran").last().unwrap(), SCREEN_ON);
    }
    assert_eq!(cli.json("standing", 0), serde_json::json!([]));
}
