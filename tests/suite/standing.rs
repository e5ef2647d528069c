//! Standing instructions: `set`, `unset` and `standing`.

use beckon_proto::seal::beckon::{Recipient, seal_standing};
use beckon_proto::seal::xibo;
use beckon_proto::standing::{MAX_HELD_SLOTS, SlotValue, SlotVersion, Standing};
use beckon_proto::{Action, Body};
use beckon_sys::wall_clock;
use beckon_tests::{Agent, Cli, Process, Relay, Sandbox, Subscriber, run, until};
use serde_json::{Value, json};

use crate::guard::deliver;
use crate::{assert_outcome, column, new_key};

/// Commands that can stand. Each appends its name to the file `ran`.
pub const SWITCHES: &str = r#"
    commands.on = { run = ["sh", "-c", "echo on >> ran"], idempotent = true }
    commands.off = { run = ["sh", "-c", "echo off >> ran"], idempotent = true }
"#;

/// Waits until the agent has run as many commands as `expected` has, and then compares them.
#[track_caller]
pub fn assert_runs(agent: &Agent<'_>, expected: &[&str]) {
    let ran = until("the agent has run enough", || {
        Some(agent.lines("ran")).filter(|ran| ran.len() >= expected.len())
    });
    assert_eq!(ran, expected);
}

/// Waits until `display show` has a slot in this state, and returns its entry.
#[track_caller]
pub fn wait_for_slot(cli: &Cli<'_>, display: &str, slot: &str, state: &str) -> Value {
    until(&format!("{slot} is {state} on {display}"), || {
        let shown = cli.json(&format!("display show {display}"), 0);
        let slots = shown["slots"].as_array().unwrap();
        slots.iter().find(|entry| entry["slot"] == slot && entry["state"] == state).cloned()
    })
}

#[test]
fn a_rule_is_applied_again_at_each_start_until_it_is_unset() {
    let sandbox = Sandbox::default();
    let mut relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let agent = Agent::join(&cli, "lobby", SWITCHES);
    let mut running = agent.start();
    assert_outcome(&cli.json("set alarm command on --all --wait", 0)["displays"][0], "applied", "");
    assert_eq!(cli.json("standing", 0)[0]["states"], json!({"applied": 1}));
    assert_eq!(wait_for_slot(&cli, "lobby", "alarm", "applied")["should_hold"], "command on");

    running.kill();
    running = agent.start();
    assert_runs(&agent, &["on", "on"]);

    running.kill();
    relay.process.kill();
    running = Process::start(&mut agent.run_command());
    assert_runs(&agent, &["on", "on", "on"]);
    assert_eq!(agent.status()["slots"]["alarm"]["holds"], "command on");

    relay.revive();
    assert_outcome(&cli.json("unset alarm --all --wait", 0)["displays"][0], "empty", "");
    assert_eq!(cli.json("standing", 0), json!([]));
    running.kill();
    let _running = agent.start();
    assert_outcome(&cli.outcome("command off", "lobby"), "done", "");
    assert_runs(&agent, &["on", "on", "on", "off"]);
}

#[test]
fn a_display_that_was_away_gets_only_the_newest_rule() {
    let sandbox = Sandbox::default();
    let mut relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let missed_both = Agent::join(&cli, "missed-both", SWITCHES);
    let missed_the_end = Agent::join(&cli, "missed-the-end", SWITCHES);
    let mut running = missed_the_end.start();
    cli.run("set alarm command on --all").ok();
    wait_for_slot(&cli, "missed-the-end", "alarm", "applied");
    running.kill();
    relay.wait_until_offline(&missed_the_end.channel());
    cli.run("set alarm command off --all").ok();
    relay.crash_and_revive();

    let _running = [missed_both.start(), missed_the_end.start()];
    assert_runs(&missed_both, &["off"]);
    assert_runs(&missed_the_end, &["on", "off"]);
    let messages = relay.api_list("messages?state=replaced");
    assert_eq!(column(&messages, "channel"), [missed_both.channel()]);
}

#[test]
fn the_newest_rule_that_matches_wins_as_displays_join_and_move() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    Agent::join(&cli, "first", SWITCHES);
    cli.run("group add north first").ok();
    cli.run("set screen command off --all").ok();
    cli.run("set screen command on --where north").ok();

    let newcomer = Agent::join(&cli, "newcomer", SWITCHES);
    let _running = newcomer.start();
    cli.run("invite list").ok();
    assert_runs(&newcomer, &["off"]);
    cli.run("group add north newcomer").ok();
    assert_runs(&newcomer, &["off", "on"]);
    cli.run("group remove north newcomer").ok();
    assert_runs(&newcomer, &["off", "on", "off"]);
}

#[test]
fn a_slot_does_not_wait_behind_a_long_command() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let config = format!("{SWITCHES}commands.long = ['sh', '-c', 'echo long >> ran; read line < gate']");
    let agent = Agent::join(&cli, "lobby", &config);
    run(sandbox.command("mkfifo").arg(agent.folder.join("gate"))).ok();
    let _running = agent.start();
    cli.run("send command long --all --id long").ok();
    assert_runs(&agent, &["long"]);

    cli.run("set alarm command on --all --wait").ok();
    std::fs::write(agent.folder.join("gate"), "\n").unwrap();
    assert_outcome(&cli.json("status long --wait", 0)["displays"][0], "done", "");
    assert_runs(&agent, &["long", "on"]);
}

#[test]
fn a_failure_stays_visible_and_is_tried_again_until_it_passes() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let agent = Agent::join(&cli, "lobby", "commands.on = { run = ['cat', 'cable'], idempotent = true }");
    let _running = agent.start();
    assert_outcome(&cli.json("set screen command on --all --wait", 3)["displays"][0], "failed", "status 1");
    assert_outcome(&cli.json("standing", 3)[0]["problems"][0], "failed", "status 1");

    agent.write("cable", "plugged in");
    wait_for_slot(&cli, "lobby", "screen", "applied");
    assert_eq!(cli.json("standing", 0)[0]["problems"], json!([]));
}

#[test]
fn what_is_not_safe_to_repeat_cannot_stand() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let agent = Agent::join(&cli, "lobby", Agent::RECORDER);
    let _running = agent.start();
    cli.run("set tidy purge-all --all").fails_with("deletes");
    cli.run("set alarm change-layout 7 --where is:online").fails_with("change by themselves");
    cli.run("unset alarm --all").fails_with("no slot");

    let report = cli.json("set daily command note --all --wait", 3);
    assert_outcome(&report["displays"][0], "rejected", "idempotent = true");
    assert!(agent.ran().is_empty());
}

#[test]
fn a_display_holds_a_bounded_number_of_slots() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    cli.run("display add till --channel till --websocket").ok();
    for number in 0..MAX_HELD_SLOTS {
        cli.run(&format!("set slot{number} change-layout 1 --all")).ok();
    }
    cli.run("set another change-layout 1 --all").fails_with(&MAX_HELD_SLOTS.to_string());
    cli.run("unset slot0 --all").ok();
    cli.run("set another change-layout 1 --all").ok();
}

#[test]
fn a_rule_ends_at_its_time_and_is_not_applied_again() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let agent = Agent::join(&cli, "lobby", SWITCHES);
    let mut running = agent.start();
    cli.run("set alarm command on --all --until +8s --wait").ok();
    running.wait_for(r#""state":"empty""#);

    running.kill();
    let _running = agent.start();
    assert_outcome(&cli.outcome("command off", "lobby"), "done", "");
    assert_runs(&agent, &["on", "off"]);
    assert_eq!(cli.json("standing", 0), json!([]));
}

#[test]
fn a_recorded_instruction_is_rejected_after_its_successor() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let agent = Agent::join(&cli, "lobby", SWITCHES);
    let channel = agent.channel();
    let first_key = cli.signing_key();
    let sealed = |command: &str, rule: i64| {
        let standing = Standing {
            slot: "alarm".parse().unwrap(),
            version: SlotVersion { newest_rule: rule, rule, ..SlotVersion::default() },
            value: SlotValue::Action(Action::CommandAction { command_code: command.parse().unwrap() }),
            until: None,
            zone: None,
        };
        let recipient = Recipient { channel: &channel.parse().unwrap(), key: &agent.sealing_key() };
        seal_standing(&standing, wall_clock(), &recipient, &first_key, &mut rand::rng()).unwrap()
    };
    let alarm = sealed("on", 1);
    let mut running = agent.start();
    assert_outcome(&deliver(&relay, &channel, &alarm), "done", "");
    assert_outcome(&deliver(&relay, &channel, &sealed("off", 2)), "done", "");
    assert_outcome(&deliver(&relay, &channel, &alarm), "rejected", "replayed");

    running.kill();
    let _running = agent.start();
    assert_outcome(&deliver(&relay, &channel, &alarm), "rejected", "replayed");

    let by_retired_key = sealed("on", 3);
    cli.run("key rotate").ok();
    assert_outcome(&cli.outcome("command off", "lobby"), "done", "");
    assert_outcome(&deliver(&relay, &channel, &by_retired_key), "rejected", "has been replaced");
    assert_runs(&agent, &["on", "off", "off", "off"]);
}

#[test]
fn a_stock_player_is_sent_its_slot_on_each_connection() {
    let sandbox = Sandbox::default();
    let mut relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let key = new_key();
    run(cli.command("display add till --channel till --key").arg(key.sealing_key().to_pem())).ok();
    let read = |player: &Subscriber| {
        let [_, wrapped, message] = player.next_envelope().try_into().unwrap();
        let opened = xibo::open(&Body { key: wrapped, message }, &key, &mut rand::rng()).unwrap();
        opened.instruction.action.to_string()
    };
    let connect_and_read = |relay: &Relay| {
        let player = Subscriber::online(relay, "till");
        let action = read(&player);
        wait_for_slot(&cli, "till", "alarm", "sent");
        drop(player);
        relay.wait_until_offline("till");
        action
    };
    assert!(cli.run("set alarm change-layout 7 --all").exits(0).stderr.contains("30 days"));
    assert_eq!(connect_and_read(&relay), "change-layout 7");
    assert_eq!(connect_and_read(&relay), "change-layout 7");
    relay.crash_and_revive();
    assert_eq!(connect_and_read(&relay), "change-layout 7");

    cli.run("set alarm revert-to-schedule --all").ok();
    assert_eq!(connect_and_read(&relay), "revert-to-schedule");

    cli.run("set later change-layout 9 --all").ok();
    let player = Subscriber::online(&relay, "till");
    assert_eq!([read(&player), read(&player)], ["revert-to-schedule", "change-layout 9"]);
    assert_outcome(&cli.json("set screen command on --all", 3)["displays"][0], "unsupported", "");
}

#[test]
fn the_newest_layout_ends_on_top_after_a_start() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let agent = Agent::join(&cli, "lobby", "hook.command = ['sh', 'player']");
    // When the menu is applied a second time, it ends only after the alarm.
    let player = r#"
        layout=$(sed 's/.*"layoutId":\([0-9]*\).*/\1/')
        if [ "$layout" = 1 ] && [ -e ran ]; then until grep -q 7 ran; do sleep 0.02; done; fi
        echo "$layout" >> ran
    "#;
    agent.write("player", player);
    let mut running = agent.start();
    cli.run("set menu change-layout 1 --all --wait").ok();
    running.kill();
    cli.run("set alarm change-layout 7 --all").ok();

    let _running = agent.start();
    assert_runs(&agent, &["1", "7", "1", "7"]);
}
