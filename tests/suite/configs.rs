//! Pushed configurations.

use beckon_tests::{Agent, Cli, Relay, Sandbox, WebServer};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::assert_outcome;
use crate::collecting::tree;
use crate::standing::wait_for_slot;

fn own_config(web: &WebServer, trial: &str) -> String {
    format!(
        "remote_config = true\nremote_config_trial = '{trial}'\ncollect.store = '{}'
        commands.own = ['true']\ncommands.say = {{ run = ['echo', 'own'], output = true }}",
        web.url("")
    )
}

/// Returns the one display's entry in the report.
#[track_caller]
fn push(cli: &Cli<'_>, text: &str, status: i32) -> Value {
    cli.sandbox.write("pushed.toml", text);
    cli.json("config push pushed.toml --store www --all --wait", status)["displays"][0].take()
}

fn says(cli: &Cli<'_>) -> String {
    cli.outcome("command say", "lobby")["output"].as_str().unwrap().trim().into()
}

const SAY_SECRET: &str = "commands.say = { run = ['echo', 'hunter2'], output = true }";

#[test]
fn a_pushed_configuration_lies_over_the_devices_own_until_it_is_unset() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let web = WebServer::start(&sandbox, "www");
    let cli = Cli::init(&sandbox, &relay);
    let agent = Agent::join(&cli, "lobby", &own_config(&web, "5m").replace("remote_config = true", ""));
    let mut running = agent.start();
    assert_outcome(&push(&cli, SAY_SECRET, 3), "rejected", "remote_config = true");
    assert!(web.take_requests().is_empty());
    assert_eq!(says(&cli), "own");
    let is_readable = |file: &Vec<u8>| String::from_utf8_lossy(file).contains("hunter2");
    assert_eq!(tree(&sandbox.path("www")).values().map(is_readable).collect::<Vec<_>>(), [false]);

    agent.configure(&own_config(&web, "5m"));
    running.signal(Signal::HUP);
    wait_for_slot(&cli, "lobby", "config", "applied");
    assert_eq!(says(&cli), "hunter2");
    assert_outcome(&cli.outcome("command own", "lobby"), "done", "");

    running.kill();
    web.take_requests();
    let running = agent.start();
    assert_eq!(says(&cli), "hunter2");
    running.wait_for(r#""state":"applied""#);
    assert!(web.take_requests().is_empty());

    assert_outcome(&push(&cli, "commands.say = ['/no/such/program']", 3), "failed", "no such program");
    assert_outcome(&push(&cli, "collect.library = '/proc/library'", 3), "failed", "cannot make the library");
    assert_eq!(says(&cli), "hunter2");
    cli.run("unset config --all --wait").ok();
    assert_eq!(says(&cli), "own");
}

#[test]
fn a_mistake_in_the_file_is_found_before_it_is_sent() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    for (text, cause) in [
        ("\n[comands]", "line 2: unknown field `comands`"),
        ("commands.reboot = 'systemctl reboot'", "no shell is used"),
        ("relay = 'relay.example'", "malformed"),
        ("serial_file = '/dev/null'", "unknown field `serial_file`"),
        ("remote_config = false", "beckon unset config"),
        ("actions.dance = ['true']", "actions.dance is none of"),
        (&"#".repeat(300_000), "over the limit"),
    ] {
        sandbox.write("pushed.toml", text);
        cli.run("config push pushed.toml --store www --all").fails_with(cause);
    }
    assert_eq!(cli.json("standing", 0), json!([]));
    assert!(!sandbox.path("www").exists());
}

#[test]
fn a_wrong_address_cannot_strand_a_display() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let strangers = Relay::join(&sandbox, "strangers", "off", &[]);
    let web = WebServer::start(&sandbox, "www");
    let cli = Cli::init(&sandbox, &relay);
    let agent = Agent::join(&cli, "lobby", &own_config(&web, "5m"));
    let mut running = agent.start();
    assert_outcome(&push(&cli, SAY_SECRET, 0), "applied", "");
    assert_outcome(
        &push(&cli, &format!("collect.store = '{}'", web.url("typo")), 3),
        "failed",
        "collect.store",
    );

    // A restart during the trial must not make it last.
    let dead = format!("relay = 'tcp://{}'", sandbox.free_address());
    sandbox.write("pushed.toml", &dead);
    cli.run("config push pushed.toml --all").ok();
    running.wait_for(r#""event":"offline""#);
    running.kill();
    agent.configure(&own_config(&web, "3s"));
    running = agent.start();
    let undone = wait_for_slot(&cli, "lobby", "config", "failed");
    assert_outcome(&undone, "failed", "the relay was not reached within 3s");
    assert_eq!(says(&cli), "hunter2");

    running.kill();
    running = agent.start();
    assert_eq!(says(&cli), "hunter2");
    assert_eq!(running.lines_with("applying"), [""; 0]);

    let wrong = format!("relay = '{}'", strangers.url("display_zmq"));
    agent.configure(&own_config(&web, "10s"));
    running.signal(Signal::HUP);
    running.wait_for("reloaded");
    assert_outcome(&push(&cli, &wrong, 3), "failed", "does not know this display");
    assert_eq!(says(&cli), "hunter2");
}

#[test]
fn a_right_address_is_kept_and_is_all_that_outlasts_a_revoked_key() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let web = WebServer::start(&sandbox, "www");
    let cli = Cli::init(&sandbox, &relay);
    let agent = Agent::join(&cli, "lobby", &own_config(&web, "5m"));
    let mut running = agent.start();
    assert_outcome(
        &push(&cli, &format!("relay = '{}'\n{SAY_SECRET}", relay.url("display_ws")), 0),
        "applied",
        "",
    );
    running.kill();
    running = agent.start();
    assert_eq!(cli.json("display show lobby", 0)["transport"], "websocket");

    // As if a thief had pushed it: the owner's home has no such rule.
    let registry = rusqlite::Connection::open(cli.home.join("registry.db")).unwrap();
    registry.execute("DELETE FROM rules", []).unwrap();
    cli.run("key rotate --revoke").ok();
    running.wait_for("cms_key_changed");
    assert_eq!(says(&cli), "own");
    running.kill();
    let _running = agent.start();
    assert_eq!(says(&cli), "own");
    assert_eq!(cli.json("display show lobby", 0)["transport"], "websocket");
}
