//! Rules outlast what happens to homes, keys and the relay.

use beckon_proto::standing::MAX_KNOWN_SLOTS;
use beckon_tests::{Agent, Cli, Relay, Sandbox, copy_tree, run, until};
use serde_json::json;

use crate::homes::another;
use crate::standing::{SWITCHES, assert_runs, wait_for_slot};
use crate::{assert_outcome, column};

#[test]
fn rules_are_shared_between_homes_and_outlast_a_change_of_either_key() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let laptop = Cli::init(&sandbox, &relay);
    let present = Agent::join(&laptop, "present", SWITCHES);
    let away = Agent::join(&laptop, "away", SWITCHES);
    let running = present.start();
    let runner = another(&laptop, "runner");
    laptop.run("set screen command on --all").ok();
    assert_runs(&present, &["on"]);
    assert_eq!(column(&runner.json("standing", 0), "holds"), ["command on"]);
    runner.run("set screen command off --all").ok();
    assert_runs(&present, &["on", "off"]);

    laptop.run("key rotate-display --all").ok();
    running.wait_for("rekeyed");
    laptop.run("key rotate --revoke").ok();
    let _running = away.start();
    for display in ["present", "away"] {
        assert_eq!(wait_for_slot(&laptop, display, "screen", "applied")["has_applied"], "command off");
    }
    assert_runs(&away, &["off"]);
    laptop.run("set screen command on --all --wait").ok();
    assert_runs(&away, &["off", "on"]);
}

#[test]
fn rules_come_back_from_a_backup_and_reach_a_relay_that_lost_everything() {
    let sandbox = Sandbox::default();
    let mut relay = Relay::alone(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let agent = Agent::join(&cli, "lobby", SWITCHES);
    cli.run("set alarm command on --all").ok();
    cli.run("backup copy").ok();
    relay.process.kill();
    std::fs::remove_dir_all(sandbox.path("relay")).unwrap();
    std::fs::remove_dir_all(&cli.home).unwrap();
    relay.revive();

    cli.run("restore copy").ok();
    assert_eq!(column(&cli.json("standing", 0), "holds"), ["command on"]);
    let _running = agent.start();
    assert_runs(&agent, &["on"]);
    cli.run("set alarm command off --all --wait").ok();
    assert_runs(&agent, &["on", "off"]);
}

#[test]
fn a_rule_that_is_set_while_the_relay_is_down_goes_with_the_next_command() {
    let sandbox = Sandbox::default();
    let mut relay = Relay::alone(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let agent = Agent::join(&cli, "lobby", SWITCHES);
    cli.run("display list").ok();
    relay.process.stop();
    let finished = run(cli.command("set alarm command on --all --json").env("BECKON_DEADLINE", "1s"));
    assert_outcome(&finished.json()["displays"][0], "unsent", "");

    relay.revive();
    cli.run("flush").ok();
    let _running = agent.start();
    assert_runs(&agent, &["on"]);
}

#[test]
fn a_rule_made_in_one_home_follows_a_rename_in_another() {
    let sandbox = Sandbox::default();
    let mut relay = Relay::alone(&sandbox, &[]);
    let laptop = Cli::init(&sandbox, &relay);
    let agent = Agent::join(&laptop, "lobby", SWITCHES);
    laptop.run("set screen command off --display lobby").ok();
    let runner = another(&laptop, "runner");
    laptop.run("display rename lobby foyer").ok();
    relay.process.stop();
    run(runner.command("set screen command on --display lobby").env("BECKON_DEADLINE", "1s"));

    relay.revive();
    runner.run("flush").ok();
    let _running = agent.start();
    assert_runs(&agent, &["on"]);
    assert_eq!(column(&laptop.json("standing", 0), "where"), ["display:foyer"]);
}

/// The relay's backup is from after `before`, and misses an alarm that the agent applied. `ending` ends the alarm
/// once the relay has been restored.
fn assert_emptied_after_a_restore(before: &[&str], ending: &str) {
    let sandbox = Sandbox::default();
    let mut relay = Relay::alone(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let agent = Agent::join(&cli, "lobby", SWITCHES);
    cli.run("group add north lobby").ok();
    for words in before {
        cli.run(words).ok();
    }
    relay.process.stop();
    copy_tree(&relay.data_dir, &sandbox.path("copy"));
    relay.revive();
    let mut running = agent.start();
    cli.run("set alarm command on --group north --wait").ok();
    running.kill();
    relay.process.stop();
    std::fs::remove_dir_all(&relay.data_dir).unwrap();
    copy_tree(&sandbox.path("copy"), &relay.data_dir);
    relay.revive();

    cli.run(ending).ok();
    let _running = agent.start();
    until("the slot is empty", || (agent.status()["slots"]["alarm"]["state"] == "empty").then_some(()));
    assert_eq!(agent.lines("ran"), ["on"]);
}

#[test]
fn a_slot_that_a_restored_relay_never_knew_is_still_emptied() {
    assert_emptied_after_a_restore(&[], "group remove north lobby");
}

#[test]
fn a_slot_that_a_restored_relay_takes_for_empty_is_still_emptied() {
    assert_emptied_after_a_restore(
        &["set alarm command off --all", "unset alarm --all"],
        "unset alarm --all",
    );
}

#[test]
fn a_home_that_takes_up_a_new_key_undoes_nothing_that_it_had_yet_to_read() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let laptop = Cli::init(&sandbox, &relay);
    for name in ["gone", "till"] {
        laptop.run(&format!("display add {name} --channel {name} --websocket")).ok();
    }
    let runner = another(&laptop, "runner");
    runner.run("flush").ok();
    laptop.run("display remove gone").ok();
    laptop.run("key rotate").ok();
    laptop.run("group add north till").ok();

    another(&laptop, "runner");
    for home in [&runner, &laptop] {
        let fleet = home.json("display list", 0);
        assert_eq!(column(&fleet, "name"), ["till"]);
        assert_eq!(fleet[0]["groups"], json!(["north"]));
    }
}

#[test]
fn a_version_that_no_home_made_does_not_block_a_slot() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let agent = Agent::join(&cli, "lobby", SWITCHES);
    let _running = agent.start();
    cli.run("set alarm command on --all --wait").ok();
    let sender = relay.sender();
    let channel = agent.channel();
    let held = sender.ask(&json!({"type": "slots", "channels": [channel]}))["displays"][0]["held"][0].take();
    let update = |slot: &str| {
        let version = [i64::MAX, 0, 0, 0];
        json!({"channel": channel, "display": held["display"], "slot": slot, "version": version, "is_empty": false})
    };
    let mut updates = vec![update("alarm")];
    updates.extend((0..MAX_KNOWN_SLOTS).map(|number| update(&format!("slot{number}"))));
    let refused = sender.ask(&json!({"type": "set_slots", "updates": updates}))["refused"].take();
    assert_eq!(column(&refused, "reason"), [format!("the display has {MAX_KNOWN_SLOTS} slots")]);

    assert_outcome(&cli.json("set alarm command off --all --wait", 0)["displays"][0], "applied", "");
    assert_runs(&agent, &["on", "off"]);
}
