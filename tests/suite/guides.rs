//! The guides to standing instructions and roll-outs, followed step by step with the real programs.

use std::collections::VecDeque;
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;

use beckon_tests::{Agent, Cli, Process, Relay, Sandbox, WebServer, run, until};
use jiff::civil::Weekday;

use crate::docs::{blocks, blocks_in, page, path_with_programs};

/// Stands in for the upload, by copying the store to the folder `cdn`.
const RSYNC: (&str, &str) =
    ("rsync", r#"[ "$2" != --delete ] || rm -r cdn; mkdir -p cdn && cp -a www/. cdn"#);

fn install(sandbox: &Sandbox, (program, script): (&str, &str)) {
    let stand_in = sandbox.write(&format!("bin/{program}"), format!("#!/bin/sh\n{script}\n"));
    std::fs::set_permissions(stand_in, Permissions::from_mode(0o755)).unwrap();
}

/// Leaves out what differs from one run to the next: ids, and which display a stage admits.
fn without_chance(output: &str) -> String {
    let is_id = |word: &str| word.len() == 16 && word.chars().all(|digit| digit.is_ascii_hexdigit());
    let mut lines = Vec::new();
    for line in output.trim().lines() {
        let line = line.split_once("  stage ").map_or(line, |(_, rest)| rest);
        let words: Vec<_> = line.split(' ').filter(|word| !is_id(word)).collect();
        lines.push(words.join(" "));
    }
    lines.join("\n")
}

/// A guide, and a home in which to type its commands. Each of its headings begins a step.
struct Guide<'a> {
    cli: &'a Cli<'a>,
    config: String,
    steps: VecDeque<String>,
}

impl<'a> Guide<'a> {
    /// `stand_in` is the name and the script of the program that the guide's configuration runs.
    fn open(cli: &'a Cli<'a>, name: &str, stand_in: (&str, &str)) -> Self {
        install(cli.sandbox, stand_in);
        let file = format!("docs/guides/{name}.md");
        let steps =
            page(&file).split("\n## ").filter(|step| step.contains("```sh")).map(Into::into).collect();
        Self { cli, config: blocks(&file, "toml").concat(), steps }
    }

    /// Puts one of the test's own addresses in place of the guide's example.
    fn replace(&mut self, example: &str, address: &str) {
        for text in self.steps.iter_mut().chain([&mut self.config]) {
            *text = text.replace(example, address);
        }
    }

    /// Starts the web server to which the guide copies its store.
    fn serve_store(&mut self) -> WebServer {
        let server = WebServer::start(self.cli.sandbox, "cdn");
        self.replace("https://cdn.example/beckon/", &server.url(""));
        server
    }

    fn path(&self) -> String {
        format!("{}:{}", self.cli.sandbox.path("bin").display(), path_with_programs())
    }

    fn join(&self, name: &str) -> Agent<'a> {
        Agent::join(self.cli, name, &self.config)
    }

    fn start(&self, agent: &Agent) -> Process {
        Process::start(agent.run_command().env("PATH", self.path()))
    }

    /// A roll-out does not wait for a display that is offline, so its test does.
    fn start_online(&self, agent: &Agent) -> Process {
        let process = self.start(agent);
        process.wait_for(r#""event":"online""#);
        process
    }

    /// Runs a step's commands, checks any output that the step shows, and returns what they print.
    #[track_caller]
    fn follow(&self, step: &str, status: i32) -> String {
        let mut shell = self.cli.sandbox.command("bash");
        shell.env("PATH", self.path());
        shell.env("BECKON_HOME", &self.cli.home).env("BECKON_DEADLINE", "2m");
        let output = run(shell.args(["-ec", &blocks_in(step, "sh").concat()])).exits(status).stdout;
        for shown in blocks_in(step, "text") {
            let is_shown = without_chance(&output).contains(&without_chance(&shown));
            assert!(is_shown, "the guide shows\n{shown}\nbut the output is\n{output}");
        }
        output
    }

    /// Takes the next step that has commands.
    #[track_caller]
    fn next_step(&mut self, title: &str) -> String {
        let step = self.steps.pop_front().unwrap();
        assert!(step.lines().next().unwrap().ends_with(title), "the next step is {step}");
        step
    }

    /// Follows the next step, which must succeed, and returns that step.
    #[track_caller]
    fn follow_next(&mut self, title: &str) -> String {
        let step = self.next_step(title);
        self.follow(&step, 0);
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
    assert!(guide.follow(&setting_the_hours, 0).contains("2 applied"));
    assert_eq!(should_hold("lobby"), hours);
    wait_until_it_keeps_the_hours(&lobby);

    guide.follow_next("Stop using the hours");
    assert!(guide.steps.is_empty());
    for agent in [&lobby, &canteen] {
        assert_eq!(agent.lines("ran").last().unwrap(), SCREEN_ON);
    }
    assert_eq!(cli.json("standing", 0), serde_json::json!([]));
}

/// Notes each page that it is told to load, and fails for one whose heading is never closed.
const RELOAD_PLAYER: &str = "cat state/library/index.html >> loaded
grep -q '</h1>' state/library/index.html || { echo 'cannot load index.html' >&2; exit 1; }";

#[test]
fn the_guide_to_rolling_out_content_works_as_written() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let mut guide = Guide::open(&cli, "roll-out-content", ("reload-player", RELOAD_PLAYER));
    install(&sandbox, RSYNC);
    let server = guide.serve_store();
    let agents = ["lobby", "canteen", "harbour"].map(|name| guide.join(name));
    let _running = agents.each_ref().map(|agent| guide.start_online(agent));
    let pages = || agents.each_ref().map(|agent| agent.lines("state/library/index.html").concat());
    let [soup, salad, fish] = ["<h1>Soup</h1>", "<h1>Salad</h1>", "<h1>Fish</h1>"];

    guide.follow_next("Add a release");
    guide.follow_next("Assign it");
    assert_eq!(pages(), [soup; 3]);
    guide.follow_next("Roll out the next release in stages");
    assert_eq!(pages(), [salad; 3]);

    let bad_release = guide.next_step("Try a bad release");
    guide.follow(&bad_release, 3);
    assert_eq!(pages(), [salad; 3]);
    guide.follow_next("Abort the roll-out");

    guide.follow_next("Give one shop its own content");
    assert_eq!(pages(), [salad, salad, fish]);
    server.take_requests();
    guide.follow_next("Roll back");
    assert_eq!(pages(), [salad; 3]);
    assert!(server.take_requests().is_empty());

    guide.follow_next("Prune the store");
    assert!(guide.steps.is_empty());
    assert_eq!(sandbox.path("cdn/releases").read_dir().unwrap().count(), 3);
    let canaries = agents.iter().filter(|agent| agent.lines("loaded").concat().contains("Stew"));
    assert_eq!(canaries.count(), 1);
}

#[test]
fn the_guide_to_pushing_a_configuration_works_as_written() {
    let sandbox = Sandbox::default();
    let mut old_relay = Relay::start(&sandbox, &[]);
    let new_relay = Relay::join(&sandbox, "new-relay", "off", &[]);
    let cli = Cli::init(&sandbox, &old_relay);
    let mut guide = Guide::open(&cli, "push-a-configuration", RSYNC);
    let _server = guide.serve_store();
    // Nothing listens on this port of the test's own address.
    guide.replace("tcp://wrong.example:9505", &format!("tcp://{}:1", sandbox.ip));
    guide.replace("tcp://new.example:9505", &new_relay.url("display_zmq"));
    guide.replace("tcp://new.example:50001", &new_relay.url("cms_zmq"));
    let agents = ["lobby", "canteen"].map(|name| guide.join(name));
    let start_with = |guide: &Guide, setting: &str| {
        agents.each_ref().map(|agent| {
            agent.configure(&format!("{setting}\n{}", guide.config));
            guide.start_online(agent)
        })
    };
    let have_the_command =
        || agents.each_ref().map(|agent| cli.outcome("command disk", &agent.name)["state"] == "done");

    let running = start_with(&guide, "");
    guide.follow_next("Put the file into the store");
    guide.follow_next("Push it");

    // Only the trial that is meant to fail is short, so a busy machine cannot fail the others.
    drop(running);
    let running = start_with(&guide, r#"remote_config_trial = "2s""#);
    let wrong_address = guide.next_step("Try a wrong relay address");
    let output = guide.follow(&wrong_address, 3);
    let reason = "undone, since the relay was not reached";
    assert!(wrong_address.contains(reason) && output.contains(reason), "{output}");
    assert!(output.contains("1 failed, 1 waiting"), "{output}");
    assert_eq!(have_the_command(), [true; 2]);
    guide.follow_next("Abort the roll-out");

    drop(running);
    let _running = start_with(&guide, "");
    guide.follow_next("Take the configuration away");
    assert_eq!(have_the_command(), [false; 2]);

    guide.follow_next("Move to another relay");
    assert!(guide.steps.is_empty());
    until("both have moved", || {
        (cli.run("standing --json").json()[0]["states"]["applied"] == 2).then_some(())
    });
    old_relay.process.kill();
    assert_eq!(have_the_command(), [true; 2]);
}

/// `tests/installed/check` follows this guide with the real unit, and an agent that does come back as another version.
#[test]
fn the_guide_to_upgrading_agents_works_as_written() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let mut guide = Guide::open(&cli, "upgrade-agents", ("systemctl", r#"echo "$@" >> ran"#));
    let agents = ["lobby", "canteen"].map(|name| guide.join(name));
    let _running = agents.each_ref().map(|agent| guide.start_online(agent));

    let upgrade = guide.next_step("Upgrade in stages");
    let output = guide.follow(&upgrade, 0);
    let reason = "the agent still has version";
    assert!(upgrade.contains(reason) && output.contains(&format!("stage 2  done  {reason}")), "{output}");
    for agent in &agents {
        assert_eq!(agent.lines("ran"), ["start beckon-agent-upgrade.service"]);
    }
    let check = guide.next_step("Check the versions");
    assert!(guide.follow(&check, 0).contains("lobby"));
    assert!(guide.steps.is_empty());
}
