//! What a release stored and said must go on working. `tests/released/freeze` made the fixtures.

use std::collections::BTreeSet;
use std::path::PathBuf;

use beckon_proto::keys::SigningKey;
use beckon_proto::link::{Hello, Nonce};
use beckon_proto::{Timestamp, to_json};
use beckon_tests::{
    Agent, Cli, NatsServer, Process, Program, Recorded, Relay, Sandbox, Subscriber, WebPlayer, WebServer,
    copy_tree, repository, run, until,
};
use serde_json::{Value, json};

use crate::{assert_outcome, column};

const RELEASE: &str = "f6fca78";

fn fixture(name: &str) -> PathBuf {
    repository().join("tests/released").join(RELEASE).join(name)
}

fn sandbox_with(stores: &[&str]) -> Sandbox {
    let sandbox = Sandbox::default();
    for name in stores.iter().chain(&["lobby", "site", "invite"]) {
        copy_tree(&fixture(name), &sandbox.path(name));
    }
    sandbox
}

/// The released agent's state, with this checkout's agent to run it.
fn lobby<'a>(sandbox: &'a Sandbox, relay: &Relay, web: &WebServer) -> Agent<'a> {
    let (relay, manifest) = (relay.url("display_zmq"), web.url("manifest.json"));
    let config = format!(
        "relay = '{relay}'\nserial_file = 'serial'\ncollect.manifest = '{manifest}'
         commands.note = ['sh', '-c', 'cat >> ran']\ncommands.hang = ['touch', 'ran-twice']"
    );
    let agent = Agent::new(sandbox, "lobby", &config);
    agent.write("serial", "0001");
    agent
}

#[track_caller]
fn states(cli: &Cli<'_>, key: &str) -> Vec<String> {
    column(&cli.run(&format!("status {key} --wait --json")).json()["displays"], "state")
}

/// Goes on from where the release stopped, and checks that nothing was lost and that nothing runs twice.
fn assert_the_fleet_carries_on(sandbox: &Sandbox, relay: &Relay) {
    let cli = Cli::init(sandbox, relay);
    assert_eq!(column(&cli.json("group show shops", 0), "name"), ["lobby", "till"]);
    assert_eq!(cli.json("status done", 0)["displays"][0]["output"], "noted\n");
    assert_eq!(cli.json("status failed", 3)["displays"][0]["exit_status"], 7);
    assert_eq!(states(&cli, "cancelled"), ["cancelled"; 2]);
    assert_eq!(column(&cli.json("status waiting", 0)["displays"], "state"), ["queued"; 2]);

    let web = WebServer::start(sandbox, "site");
    let agent = lobby(sandbox, relay, &web);
    let _running = agent.start();
    let mut till = WebPlayer::online(relay, "websocket-key", "till");
    assert!(till.next_message().unwrap().contains(r#""commandCode":"note""#));
    cli.run("flush").ok();
    assert_eq!(states(&cli, "interrupted"), ["unconfirmed"]);
    assert_eq!(states(&cli, "held"), ["done"]);
    assert_eq!(states(&cli, "waiting"), ["done", "sent"]);
    assert_eq!(states(&cli, "spooled"), ["done"]);
    cli.run("send command note --display lobby --id done --wait").ok();
    assert_eq!(agent.ran().len(), 3);
    assert!(!agent.folder.join("ran-twice").exists());

    std::fs::remove_file(sandbox.path("site/menu.txt")).unwrap();
    cli.run("publish site").ok();
    assert_outcome(&cli.outcome("collect-now --published site", "lobby"), "done", "");
    assert!(web.take_requests().iter().all(|asked| asked.path == "manifest.json"));
    assert_eq!(agent.lines("state/library/pictures/pie.txt"), ["A pie"]);

    let (invite, relay) = (sandbox.lines("invite").remove(0), relay.url("display_zmq"));
    let newcomer = Agent::new(sandbox, "newcomer", &format!("relay = '{relay}'"));
    run(&mut newcomer.command(&["join", &invite, "--name", "newcomer", "--config", "agent.toml"])).ok();
    assert_eq!(column(&cli.json("display list", 0), "name"), ["lobby", "newcomer", "till"]);
}

#[test]
fn a_released_outbox_registry_agent_and_library_carry_on() {
    let sandbox = sandbox_with(&["relay", "home"]);
    assert_the_fleet_carries_on(&sandbox, &Relay::alone(&sandbox, &[]));
}

#[test]
#[ignore = "needs nats-server"]
fn a_released_stream_carries_on() {
    let sandbox = sandbox_with(&["nats", "home"]);
    let server = NatsServer::alone(&sandbox, "");
    let relay = Relay::join(&sandbox, "relay", &server.url(), &[]);
    until("it serves", || {
        (relay.get("/healthz").0 == 200 && relay.try_api("overview").is_some()).then_some(())
    });
    assert_eq!(relay.sender().status("aa".repeat(16).parse().unwrap())["state"], "sent");
    assert_eq!(Subscriber::online(&relay, "away").next_message(), "in the log");
    assert_the_fleet_carries_on(&sandbox, &relay);
}

#[test]
fn released_backups_are_restored() {
    let sandbox = sandbox_with(&["relay.backup", "home.backup"]);
    run(sandbox.program(Program::Relay).args(["--data-dir", "relay", "restore", "relay.backup"])).ok();
    let relay = Relay::alone(&sandbox, &[]);
    let cli = Cli { sandbox: &sandbox, home: sandbox.path("home") };
    let restored = cli.json(&format!("restore home.backup --relay {}", relay.url("cms_zmq")), 0);
    assert_eq!((&restored["displays"], restored["withheld"].as_array().unwrap().len()), (&json!(2), 1));

    let cli = Cli::init(&sandbox, &relay);
    assert_eq!(cli.json("status done", 0)["displays"][0]["output"], "noted\n");
    assert_eq!(states(&cli, "waiting"), ["unconfirmed"; 2]);
    let web = WebServer::start(&sandbox, "site");
    let agent = lobby(&sandbox, &relay, &web);
    let _running = agent.start();
    assert_eq!(states(&cli, "held"), ["done"]);
    assert_outcome(&cli.outcome("command note", "lobby"), "done", "");
    assert_eq!(agent.ran().len(), 2);
}

/// Plays the released agent's part of a recording.
struct RecordedAgent {
    connection: Option<WebPlayer>,
    nonce: Option<Nonce>,
    identity: SigningKey,
    /// A released agent hangs up on any other.
    known_frames: BTreeSet<String>,
}

impl RecordedAgent {
    fn say(&mut self, relay: &Relay, mut frame: Value) {
        if frame["type"] == "init" {
            let channel = frame["channel"].as_str().unwrap();
            return self.connection = Some(WebPlayer::connect(relay.address("display_ws"), "", channel));
        }
        if frame["type"] == "hello" {
            let hello =
                Hello::answer(&self.nonce.unwrap(), &self.identity, "0".parse().unwrap(), Timestamp(0));
            frame["signature"] = json!(hello.signature);
        }
        self.connection.as_mut().unwrap().0.send(to_json(&frame).into()).unwrap();
    }

    fn expect(&mut self, recorded: &Value) {
        loop {
            let text = self.connection.as_mut().unwrap().next_message().unwrap();
            let frame: Value = serde_json::from_str(&text).unwrap();
            assert!(self.known_frames.contains(frame["type"].as_str().unwrap()), "{frame}");
            self.nonce = serde_json::from_value(frame["nonce"].clone()).ok().or(self.nonce);
            if is_within(recorded, &frame) {
                return;
            }
        }
    }
}

/// Whether `now` says all that `recorded` did, apart from times and chance.
fn is_within(recorded: &Value, now: &Value) -> bool {
    const VARYING: [&str; 12] = [
        "time",
        "nonce",
        "accepted",
        "updated",
        "since",
        "last_seen",
        "address",
        "skew_ms",
        "serial",
        "through",
        "latest",
        "born",
    ];
    match (recorded, now) {
        (Value::Object(recorded), Value::Object(now)) => recorded.iter().all(|(name, value)| {
            now.get(name).is_some_and(|now| VARYING.contains(&name.as_str()) || is_within(value, now))
        }),
        (Value::Array(recorded), Value::Array(now)) => {
            recorded.len() == now.len() && recorded.iter().zip(now).all(|(old, new)| is_within(old, new))
        }
        _ => recorded == now,
    }
}

#[test]
fn what_the_released_agent_and_command_said_gets_the_same_answers() {
    let sandbox = sandbox_with(&[]);
    let relay = Relay::alone(&sandbox, &[]);
    let text = std::fs::read_to_string(fixture("wire.jsonl")).unwrap();
    let recording: Vec<Recorded> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let state = rusqlite::Connection::open(sandbox.path("lobby/state/agent.db")).unwrap();
    let secret = state.query_row("SELECT signing_key FROM agent", [], |row| row.get(0)).unwrap();
    let recorded_frames = recording.iter().filter_map(|line| match line {
        Recorded::ToAgent(frame) => frame["type"].as_str(),
        _ => None,
    });
    let known_frames = recorded_frames.chain(["heartbeat", "displaced"]).map(Into::into).collect();
    let mut agent = RecordedAgent {
        connection: None,
        nonce: None,
        identity: SigningKey::from_secret(&secret),
        known_frames,
    };

    let sender = relay.sender();
    for line in recording {
        match line {
            Recorded::FromAgent(frame) => agent.say(&relay, frame),
            Recorded::ToAgent(frame) => agent.expect(&frame),
            // Which passing state a poll saw, and which serials a page had, were matters of timing.
            Recorded::Request { body, reply }
                if body["type"] == "shared"
                    || (body["type"] == "status" && reply["messages"][0]["final"] == false) =>
            {
                assert_eq!(sender.ask(&body)["type"], reply["type"], "{body}");
            }
            Recorded::Request { body, reply } => {
                // The recorded agent was killed before this.
                if body["messages"].as_array().is_some_and(|messages| messages.len() == 2)
                    && agent.connection.take().is_some()
                {
                    relay.wait_until_offline(Agent::new(&sandbox, "lobby", "").channel().as_str());
                }
                let mut body = body;
                for cursor in body["invites"].as_array_mut().into_iter().flatten() {
                    cursor["after"] = json!(if cursor["after"] == 0 { 0 } else { i64::MAX });
                }
                until(&format!("{body} gets {reply}"), || {
                    is_within(&reply, &sender.ask(&body)).then_some(())
                });
            }
        }
    }
}

#[test]
#[ignore = "builds the release"]
fn the_released_agent_works_with_this_relay_and_command() {
    let programs = std::env::var("BECKON_TEST_RELEASE").expect("`.ci/build-release` prints the folder");
    let sandbox = Sandbox::default();
    let mut relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let web = WebServer::start(&sandbox, "site");
    let config = format!(
        "collect.manifest = '{}'\ncommands.note = ['sh', '-c', 'cat >> ran']",
        web.url("manifest.json")
    );
    let agent = Agent::new(&sandbox, "lobby", &config);
    let released = |words: &[&str]| {
        let mut command = sandbox.command(PathBuf::from(&programs).join("beckon-agent"));
        command
            .current_dir(&agent.folder)
            .args(["--state-dir", "state", "--config", "agent.toml"])
            .args(words);
        command
    };
    run(&mut released(&["join", &cli.run("invite").ok(), "--name", "lobby"])).ok();
    let running = Process::start(&mut released(&["run"]));
    assert_outcome(&cli.outcome("command note", "lobby"), "done", "");
    cli.run("key rotate").ok();
    cli.run("key rotate-display --all").ok();
    running.wait_for("rekeyed");
    sandbox.write("site/menu.txt", "Soup");
    cli.run("publish site").ok();
    assert_outcome(&cli.outcome("collect-now --published site", "lobby"), "done", "");

    // It cannot be told to drop what it holds, so it runs that, and the outcome says so.
    cli.run("send command note --all --at +8s --id timed").ok();
    running.wait_for_nth(3, r#""received""#);
    cli.run("cancel timed").exits(3);
    assert_eq!(states(&cli, "timed"), ["done"]);
    assert_eq!(running.lines_with("offline"), [""; 0]);
    relay.crash_and_revive();
    assert_outcome(&cli.outcome("command note", "lobby"), "done", "");
    assert_outcome(&cli.json("set alarm command note --all --wait", 3)["displays"][0], "unsupported", "");
    assert_eq!(agent.ran().len(), 3);
}
