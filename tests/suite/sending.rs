//! `beckon send`, and the commands that follow a send up.

use std::collections::BTreeSet;

use beckon_tests::{Agent, Cli, Player, Relay, Sandbox, WebPlayer, until};
use serde_json::json;

use crate::{assert_outcome, column, new_key};

#[test]
fn one_bad_display_among_a_hundred_stops_no_other_and_is_named() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let key = new_key().sealing_key().to_base64();
    let names: Vec<_> = (0..100).map(|number| format!("sign{number:02}")).collect();
    let add = |name: &String| {
        cli.run(&format!("display add {name} --channel {name} --key {key}")).ok();
        Player::connect(relay.address("display_zmq"), name)
    };
    let _players: Vec<_> = names.iter().map(add).collect();
    let registry = rusqlite::Connection::open(cli.home.join("registry.db")).unwrap();
    registry.execute("UPDATE displays SET public_key = x'00' WHERE name = 'sign42'", []).unwrap();

    let report = cli.run("send command reboot --all --wait").exits(3).stdout;
    assert!(report.contains("sign42  rejected  it could not be sealed"), "{report}");
    assert!(report.contains("to 100 displays: 99 sent, 1 rejected."), "{report}");
}

#[test]
fn parallel_sends_are_separate_unless_they_share_a_key() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let agent = Agent::join(&cli, "lobby", Agent::RECORDER);
    let _running = agent.start();
    let eight_at_once = |words: &str| -> BTreeSet<String> {
        std::thread::scope(|scope| {
            let sends: Vec<_> =
                (0..8).map(|_| scope.spawn(|| cli.json(words, 0)["id"].to_string())).collect();
            sends.into_iter().map(|send| send.join().unwrap()).collect()
        })
    };
    assert_eq!(eight_at_once("send command note --all --wait").len(), 8);
    assert_eq!(agent.ran().len(), 8);
    assert_eq!(eight_at_once("send command note --all --wait --id monday").len(), 1);
    assert_eq!(agent.ran().len(), 9);
    cli.run("send purge-all --all --id monday").fails_with("another instruction");
    assert_outcome(&cli.json("status monday", 0)["displays"][0], "done", "");
}

#[test]
fn a_resubmission_after_a_lost_reply_delivers_once() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    cli.run("display add web --channel web --websocket").ok();
    relay.announce_key("key");
    let mut player = WebPlayer::online(&relay, "key", "web");
    let lossy = crate::failover::losing_replies(&sandbox, &relay, "submit");
    cli.run(&format!("send command reboot --all --relay {}", lossy.url(""))).exits(4);
    assert!(player.next_message().unwrap().contains("reboot"));

    assert_eq!(cli.json("flush", 0)["spooled"], 0);
    cli.outcome("revert-to-schedule", "web");
    assert!(player.next_message().unwrap().contains("revertToSchedule"));
}

#[test]
fn sends_are_spooled_while_the_relay_is_down_and_go_in_order() {
    let sandbox = Sandbox::default();
    let mut relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let agent = Agent::join(&cli, "lobby", Agent::RECORDER);
    cli.run("display list").ok();
    relay.process.stop();

    let send =
        |code: &str, flags: &str| cli.run(&format!("send trigger-webhook {code} --all --json {flags}"));
    let id = |code: &str, flags: &str| send(code, flags).exits(4).json()["id"].as_str().unwrap().to_owned();
    id("first", "--ttl 1h");
    let stale = id("stale", "--ttl 3s");
    id("second", "--ttl 1h");
    cli.run(&format!("cancel {}", id("withdrawn", "--ttl 1h"))).ok();
    send("never", "--no-spool").fails_with("cannot reach the relay");
    cli.run("flush").exits(4);
    until("one has timed out", || {
        cli.run(&format!("status {stale}")).stdout.contains("expired").then_some(())
    });

    relay.revive();
    let _running = agent.start();
    assert!(send("third", "--wait").exits(0).stderr.contains("has timed out"));
    assert_eq!(column(&json!(agent.ran()), "triggerCode"), ["first", "second", "third"]);
}

#[test]
fn flush_does_not_count_a_send_that_timed_out_in_the_spool() {
    let sandbox = Sandbox::default();
    let mut relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    cli.run("display add web --channel web --websocket").ok();
    relay.process.stop();
    let lasting = cli.json("send trigger-webhook lasting --all --ttl 1h", 4)["id"].take();
    cli.run("send trigger-webhook stale --all --ttl 3s --id stale").exits(4);
    until("one has timed out", || cli.run("status stale").stdout.contains("expired").then_some(()));

    relay.revive();
    assert_eq!(cli.json("flush", 3), json!({"flushed": [lasting], "spooled": 0}));
}

#[test]
fn waiting_has_its_own_limit_and_cancel_withdraws_what_has_not_gone() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let [away, here] = ["away", "here"].map(|name| Agent::join(&cli, name, Agent::RECORDER));
    let _here = here.start();
    relay.wait_until_offline(&away.channel());
    let id =
        cli.json("send command note --all --ttl 1h --wait-for 100ms", 3)["id"].as_str().unwrap().to_owned();
    until("one is done", || cli.run("status").ok().contains("1 done").then_some(()));
    assert_eq!(column(&cli.json(&format!("cancel {id}"), 3)["displays"], "state"), ["cancelled", "done"]);

    let _away = away.start();
    cli.outcome("revert-to-schedule", "away");
    assert_eq!(column(&json!(away.ran()), "action"), ["revertToSchedule"]);
}

#[test]
fn retry_takes_only_certain_failures_unless_forced_and_each_only_once() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let program = |script: &str| format!("commands.note = ['sh', '-c', 'cat >> ran; {script}']");
    let first_time = |script: &str| program(&format!("[ $(wc -l < ran) -gt 1 ] || {script}"));
    let crashes = Agent::join(&cli, "crashes", &first_time("kill -9 $PPID"));
    let fails = Agent::join(&cli, "fails", &first_time("exit 1"));
    let works = Agent::join(&cli, "works", &program(""));
    let mut running = [crashes.start(), fails.start(), works.start()];
    let id = cli.json("send command note --all", 0)["id"].as_str().unwrap().to_owned();
    running[0].exit_status();
    running[0] = crashes.start();
    assert_eq!(column(&cli.json("status --wait", 3)["displays"], "state"), ["unconfirmed", "failed", "done"]);

    let retry = |flags: &str, status| {
        column(&cli.json(&format!("retry {id} --wait {flags}"), status)["displays"], "name")
    };
    assert_eq!(retry("", 0), ["fails"]);
    assert_eq!(retry("", 3), [""; 0]);
    assert_eq!(retry("--force", 0), ["crashes"]);
    assert_eq!(retry("--force", 0), [""; 0]);
    assert_eq!([crashes, fails, works].map(|agent| agent.ran().len()), [2, 2, 1]);
}

#[test]
fn history_is_paged_and_filtered_by_display_state_and_time() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    for name in ["a", "b"] {
        cli.run(&format!("display add {name} --channel channel-{name} --websocket")).ok();
    }
    let send = |code: u32| cli.json(&format!("send command {code} --display a --ttl 1h"), 0)["id"].clone();
    let ids: Vec<_> = (1..=3).map(send).collect();
    cli.run(&format!("cancel {}", ids[1].as_str().unwrap())).ok();
    // Enough from another sender to push these into blocks that are found by their summaries.
    let others = vec![beckon_tests::envelope("someone else", "m", 10); 9000];
    assert_eq!(relay.post(&json!({"type": "multi", "messages": others})).0, 201);
    cli.run("send purge-all --display b --ttl 1h").ok();

    let listed = |flags: &str| column(&cli.json(&format!("history {flags}"), 0)["messages"], "instruction");
    assert_eq!(listed(""), ["purge-all", "command 3", "command 2", "command 1"]);
    let before = cli.json("history --display a --limit 2", 0)["before"].clone();
    assert_eq!(listed(&format!("--display a --limit 2 --before {before}")), ["command 1"]);
    assert_eq!(listed("--state cancelled"), ["command 2"]);
    assert_eq!(listed("--state queued --display a --since 1h"), ["command 3", "command 1"]);
    assert_eq!(listed("--until 1h"), [""; 0]);
}

#[test]
fn an_outcome_that_was_seen_outlasts_the_relays_history() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    cli.run("display add web --channel web --websocket").ok();
    relay.announce_key("key");
    let _player = WebPlayer::online(&relay, "key", "web");
    cli.run("send command seen --all --id seen --wait").ok();
    cli.run("send command unseen --all --id unseen").ok();

    let forgetful = Relay::launch(&sandbox, "forgetful", sandbox.program(beckon_tests::Program::Relay));
    let status = |key: &str, status| {
        cli.json(&format!("status {key} --relay {}", forgetful.url("cms_zmq")), status)["displays"][0].take()
    };
    assert_outcome(&status("seen", 0), "sent", "no longer has the details");
    assert_outcome(&status("unseen", 3), "unconfirmed", "no record");
}
