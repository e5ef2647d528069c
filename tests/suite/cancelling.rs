//! After `cancel`, a message is never written again, and an agent that has not begun it drops it.

use beckon_tests::{Agent, Cli, Player, Relay, Sandbox, Subscriber, envelope, until};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::assert_outcome;

fn wait_for_state(cli: &Cli<'_>, key: &str, state: &str) -> Value {
    until(&format!("the send is {state}"), || {
        let entry = cli.run(&format!("status {key} --json")).json()["displays"][0].take();
        (entry["state"] == state).then_some(entry)
    })
}

#[test]
fn a_command_that_was_written_to_a_dead_link_is_not_written_again() {
    let sandbox = Sandbox::default();
    let mut relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let agent = Agent::join(&cli, "lobby", Agent::RECORDER);
    let running = agent.start();
    running.signal(Signal::STOP);
    cli.run("send command note --all --ttl 1h --id alarm").ok();
    wait_for_state(&cli, "alarm", "sent");
    drop(running);

    let cancelled = cli.run("cancel alarm").exits(3);
    assert!(cancelled.stderr.contains("will not send it again"), "{cancelled:?}");
    relay.crash_and_revive();
    let _running = agent.start();
    wait_for_state(&cli, "alarm", "cancelled");
    assert_outcome(&cli.outcome("trigger-webhook later", "lobby"), "done", "");
    assert_eq!(agent.ran().len(), 1);
}

#[test]
fn an_agent_drops_what_waits_for_its_time_or_its_turn_and_finishes_what_it_has_begun() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let slow = r#"commands.slow = ["sh", "-c", "touch begun; until [ -e go ]; do sleep 0.05; done"]"#;
    let agent = Agent::join(&cli, "lobby", &format!("{}\n{slow}", Agent::RECORDER));
    let mut running = agent.start();
    cli.run("send command note --all --at +1h --id timed").ok();
    cli.run("send command note --all --at +1h --id away").ok();
    cli.run("send command slow --all --id begun").ok();
    cli.run("send command note --all --id behind").ok();
    until("the slow command has begun", || agent.folder.join("begun").exists().then_some(()));
    for key in ["timed", "behind"] {
        wait_for_state(&cli, key, "received");
        assert_outcome(&cli.json(&format!("cancel {key} --wait"), 0)["displays"][0], "cancelled", "");
    }
    cli.run("cancel begun").exits(3);
    agent.write("go", "");
    wait_for_state(&cli, "begun", "done");

    running.stop();
    cli.run("cancel away").exits(3);
    let _running = agent.start();
    wait_for_state(&cli, "away", "cancelled");
    assert_eq!(agent.ran().len(), 0);
}

#[test]
fn a_harmless_message_on_its_way_to_a_stock_player_is_not_repeated_either() {
    let sandbox = Sandbox::default();
    let mut relay = Relay::start(&sandbox, &[]);
    let stalled = Player::connect(relay.address("display_zmq"), "sign");
    relay.wait_until_online(&["sign"]);
    let large =
        json!({"channel": "sign", "key": "", "message": "x".repeat(60_000), "qos": 10, "harmless": true});
    let sender = relay.sender();
    let ids: Vec<_> = (0..100).map(|_| sender.send(large.clone())).collect();
    sender.ask(&json!({"type": "cancel", "ids": ids}));
    relay.crash_and_revive();
    drop(stalled);

    let sender = relay.sender();
    let states: Vec<_> = ids.iter().map(|&id| sender.final_status(id)["state"].take()).collect();
    assert!(states.contains(&json!("unconfirmed")) && states.contains(&json!("cancelled")), "{states:?}");
    let player = Subscriber::online(&relay, "sign");
    sender.send(envelope("sign", "next", 10));
    assert_eq!(player.next_message(), "next");
}

#[test]
fn removing_a_display_withdraws_what_its_agent_holds() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let _running = Agent::join(&cli, "lobby", Agent::RECORDER).start();
    cli.run("send command note --all --at +1h --id timed").ok();
    wait_for_state(&cli, "timed", "received");
    cli.run("display remove lobby").ok();
    wait_for_state(&cli, "timed", "cancelled");
}
