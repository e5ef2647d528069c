//! Makes one of each store, and a recording of the wire, for `tests/suite/released.rs` to open ever after.
//!
//! `tests/released/freeze` runs it on a release's own programs. Each send's key says what became of it.

use std::path::{Path, PathBuf};

use beckon_tests::{
    Agent, Cli, NatsServer, Program, Recorder, Relay, Sandbox, Subscriber, WebServer, copy_tree, run, until,
};
use serde_json::json;

const COMMANDS: &str = r#"
    serial_file = "serial"
    commands.note = { run = ["sh", "-c", "cat >> ran; echo noted"], output = true }
    commands.fail = ["sh", "-c", "exit 7"]
    commands.hang = ["sleep", "600"]
"#;

fn main() {
    let folder = PathBuf::from(std::env::args().nth(1).expect("give the folder for the fixtures"));
    assert!(!folder.exists(), "a release's fixtures are never made again");
    let sandbox = Sandbox::default();
    let mut relay = Relay::alone(&sandbox, &[]);
    let recorder = Recorder::start(&sandbox, &relay);
    let cli = Cli::init_at(&sandbox, &recorder.cms.url(""), &format!("ws://{}", recorder.displays));
    run_a_fleet(&cli, &relay);
    sandbox.write("wire.jsonl", recorder.recording());

    cli.run(&format!("init --relay {}", relay.url("cms_http"))).ok();
    run(sandbox.program(Program::Relay).args(["--data-dir", "relay", "backup", "relay.backup"])).ok();
    relay.process.stop();
    cli.run("send command note --display lobby --ttl 30d --id spooled").exits(4);
    cli.run("backup home.backup").ok();
    let stores = ["relay/outbox.db", "home/registry.db", "lobby/state", "relay.backup", "home.backup"];
    for name in stores.into_iter().chain(["site", "invite", "wire.jsonl"]) {
        copy_tree(&sandbox.path(name), &folder.join(name));
    }
    for needless in ["lobby/state/lock", "lobby/state/library/.beckon/lock"] {
        std::fs::remove_file(folder.join(needless)).unwrap();
    }
    run_a_cluster(&sandbox, &mut relay, &folder);
}

fn run_a_fleet(cli: &Cli<'_>, relay: &Relay) {
    let sandbox = cli.sandbox;
    let web = WebServer::start(sandbox, "site");
    sandbox.write("site/menu.txt", "Soup");
    sandbox.write("site/pictures/pie.txt", "A pie");
    cli.run("publish site").ok();
    let agent =
        Agent::new(sandbox, "lobby", &format!("{COMMANDS}collect.manifest = '{}'", web.url("manifest.json")));
    agent.write("serial", "0001");
    let invite = cli.run("invite --group shops").ok();
    run(&mut agent.command(&["join", &invite, "--name", "lobby", "--config", "agent.toml"])).ok();
    cli.run("display add till --channel till --websocket --group shops").ok();
    relay.announce_key("websocket-key");

    let mut running = agent.start();
    cli.run("key rotate").ok();
    cli.run("publish site").ok();
    cli.run("key rotate-display --display lobby").ok();
    running.wait_for("rekeyed");
    cli.run("send collect-now --published site --display lobby --id collected --wait").ok();
    cli.run("send command note --display lobby --id done --wait").ok();
    cli.run("send command fail --display lobby --id failed --wait").exits(3);
    for (code, key) in [("hang", "interrupted"), ("note", "held")] {
        cli.run(&format!("send command {code} --display lobby --ttl 30d --id {key}")).ok();
        until("the agent has it", || cli.run("status").stdout.contains("1 received").then_some(()));
    }
    running.kill();
    relay.wait_until_offline(&agent.channel());
    cli.run("send command note --group shops --ttl 30d --id waiting").ok();
    cli.run("send command note --group shops --ttl 30d --id cancelled").ok();
    cli.run("cancel cancelled").ok();
    sandbox.write("invite", cli.run("invite --expires 365d").ok());
    cli.run("history").ok();
    cli.run("display show lobby").ok();
}

/// The outbox moves in as snapshots, and two more messages stay in the logs.
fn run_a_cluster(sandbox: &Sandbox, relay: &mut Relay, folder: &Path) {
    let mut server = NatsServer::alone(sandbox, "");
    relay.command.env("BECKON_CLUSTER", server.url()).env("BECKON_CLUSTER_SHARDS", "2");
    relay.revive();
    until("it serves", || (relay.get("/healthz").0 == 200).then_some(()));
    let _player = Subscriber::online(relay, "here");
    for (channel, id) in [("here", "aa"), ("away", "bb")] {
        let envelope = json!({"channel": channel, "key": "k", "message": "in the log", "id": id.repeat(16), "ttl": 2_592_000});
        assert_eq!(relay.post(&envelope).0, 201);
    }
    relay.sender().final_status("aa".repeat(16).parse().unwrap());
    relay.process.stop();
    server.stop();
    copy_tree(&server.store, &folder.join("nats"));
}
