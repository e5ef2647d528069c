//! Nothing runs twice, and no outcome is borrowed, whatever happens to history, clocks, homes or the spool.

use beckon_proto::MessageId;
use beckon_tests::{Agent, Cli, Program, Relay, Sandbox, Subscriber, WebPlayer, envelope, fake_clock, until};
use serde_json::{Value, json};

use crate::homes::another;
use crate::{assert_outcome, column};

fn command(text: &str, id: MessageId, ttl: u32) -> Value {
    json!({"channel": "sign", "key": "", "message": text, "qos": 10, "id": id, "ttl": ttl})
}

/// Delivers a command, and then pushes it out of a history of one megabyte.
fn deliver_and_forget(relay: &Relay, request: &Value, id: MessageId) {
    let player = Subscriber::online(relay, "sign");
    assert_eq!(relay.post(request).0, 201);
    assert_eq!(player.next_message(), request["message"]);
    relay.sender().final_status(id);
    drop(player);
    relay.wait_until_offline("sign");
    let brief = json!({"channel": "sign", "key": "", "message": "m", "qos": 10, "ttl": 1});
    let batch = json!({"type": "multi", "messages": vec![brief; 10_000]});
    until("its history has gone", || {
        assert_eq!(relay.post(&batch).0, 201);
        until("they have expired", || (relay.api("overview")["outbox"]["messages"] == 0).then_some(()));
        relay.sender().status(id).is_null().then_some(())
    });
}

fn assert_is_not_delivered_again(relay: &Relay, request: &Value) {
    let player = Subscriber::online(relay, "sign");
    assert_eq!(relay.post(request).0, 201);
    relay.sender().send(envelope("sign", "next", 10));
    assert_eq!(player.next_message(), "next");
}

#[test]
fn an_id_outlasts_its_history_and_a_restart() {
    let sandbox = Sandbox::default();
    let mut relay = Relay::start(&sandbox, &["--history-megabytes", "1"]);
    let id = MessageId(rand::random());
    let request = command("reboot", id, 3600);
    deliver_and_forget(&relay, &request, id);
    relay.crash_and_revive();
    assert_is_not_delivered_again(&relay, &request);
}

#[test]
#[ignore = "needs libfaketime"]
fn an_id_outlasts_a_jump_of_the_wall_clock() {
    let sandbox = Sandbox::default();
    let mut relay = Relay::launch(&sandbox, "relay", sandbox.program(Program::Relay));
    let id = MessageId(rand::random());
    let (request, player) = (command("reboot", id, 3600), Subscriber::online(&relay, "sign"));
    assert_eq!(relay.post(&request).0, 201);
    relay.sender().final_status(id);
    drop(player);
    relay.process.stop();
    relay.command.envs(fake_clock("+400d"));
    relay.revive();
    until("its history has gone", || relay.sender().status(id).is_null().then_some(()));
    assert_is_not_delivered_again(&relay, &request);
}

#[test]
fn a_full_table_of_ids_refuses_newcomers_until_a_timeout_frees_it() {
    let sandbox = Sandbox::default();
    let mut relay = Relay::alone(&sandbox, &["--history-megabytes", "1", "--max-remembered-ids", "1"]);
    let [first, second] = [(); 2].map(|()| MessageId(rand::random()));
    deliver_and_forget(&relay, &command("first", first, 3600), first);
    let (status, reason) = relay.post(&command("second", second, 60));
    assert!(status == 503 && reason.contains("max_remembered_ids"), "{status} {reason}");
    assert_eq!(relay.post(&command("first", first, 3600)).0, 201);
    assert_eq!(relay.post(&envelope("sign", "has no id", 10)).0, 201);

    relay.process.stop();
    let outbox = rusqlite::Connection::open(relay.data_dir.join("outbox.db")).unwrap();
    outbox.execute("UPDATE totals SET running_time = running_time + 3600000", []).unwrap();
    drop(outbox);
    relay.revive();
    until("there is room", || (relay.post(&command("second", second, 60)).0 == 201).then_some(()));
    let player = Subscriber::online(&relay, "sign");
    assert_eq!([player.next_message(), player.next_message()], ["has no id", "second"]);
}

#[test]
fn only_history_counts_against_its_budget() {
    let sandbox = Sandbox::default();
    let relay = Relay::alone(&sandbox, &["--history-megabytes", "1", "--history-age", "1h"]);
    let (sender, player) = (relay.sender(), Subscriber::online(&relay, "sign"));
    let early = sender.send(envelope("sign", "early", 10));
    sender.final_status(early);
    let label = |number| json!({"channel": format!("{number:0200}"), "name": format!("display-{number}")});
    for thousand in 0..10 {
        let labels: Vec<_> = (1000 * thousand..1000 * (thousand + 1)).map(label).collect();
        let tag = "0".repeat(32);
        let share = json!({"type": "share", "fleet": tag, "book": tag, "records": [], "labels": labels});
        assert_eq!(relay.post(&share).0, 200);
    }
    // Enough to close a block of history, which is when the budget is checked.
    let batch = vec![envelope("sign", "later", 10); 5000];
    assert_eq!(relay.post(&json!({"type": "multi", "messages": batch})).0, 201);
    (0..=5000).for_each(|_| drop(player.next_message()));
    sender.final_status(sender.send(envelope("sign", "last", 10)));
    assert_eq!(sender.status(early)["state"], "sent");
}

#[test]
fn two_homes_cannot_use_one_key_for_two_instructions() {
    let sandbox = Sandbox::default();
    let mut relay = Relay::start(&sandbox, &[]);
    let laptop = Cli::init(&sandbox, &relay);
    let agent = Agent::join(&laptop, "lobby", Agent::RECORDER);
    let (_running, runner) = (agent.start(), another(&laptop, "runner"));
    let send = laptop.json("send change-layout 7 --duration 1m --all --id job --wait", 0)["id"].take();
    relay.crash_and_revive();

    for other in ["command note", "change-layout 7 --duration 2m"] {
        runner.run(&format!("send {other} --all --id job --wait")).fails_with("another instruction");
    }
    let dead = sandbox.free_address();
    runner.run(&format!("send command note --all --id job --relay tcp://{dead}")).exits(4);
    runner.run("flush").exits(3);
    assert_outcome(&runner.json("status job", 3)["displays"][0], "rejected", "another instruction");

    let third = another(&laptop, "third");
    let seen = third.json("history", 0)["messages"][0].take();
    assert!(seen["send"] == send && seen["instruction"].as_str().unwrap().contains('7'), "{seen}");
    assert_outcome(&third.outcome("change-layout 7 --duration 1m --id job", "lobby"), "done", "");
    assert_eq!(agent.ran().len(), 1);
}

#[test]
fn an_identical_send_is_spooled_once() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let [lobby, till] = ["lobby", "till"].map(|name| Agent::join(&cli, name, Agent::RECORDER));
    let _running = [lobby.start(), till.start()];
    cli.run("display list").ok();
    let dead = sandbox.free_address();
    let spool = |words: &str| cli.run(&format!("send {words} --relay tcp://{dead} --json")).exits(4);

    let first = spool("command note --display lobby").json()["id"].take();
    spool("command note --display till");
    spool("trigger-webhook other --display lobby");
    let again = spool("command note --display lobby");
    assert!(again.json()["id"] == first && again.stderr.contains("already spooled"), "{again:?}");

    // The relay is back, and the user tries a third time.
    let last = cli.json("send command note --display lobby --wait", 0);
    assert_eq!(last["id"], first);
    until("the other display has run its own", || (till.ran().len() == 1).then_some(()));
    assert_eq!(cli.json("history", 0)["messages"].as_array().unwrap().len(), 3);
    until("both have run", || (lobby.ran().len() == 2).then_some(()));
    assert_eq!(
        column(&lobby.ran().into(), "action").iter().filter(|action| *action == "commandAction").count(),
        1
    );
}

#[test]
fn a_repeat_never_shortens_a_spooled_send_or_lets_a_later_one_win() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    cli.run("display add sign --channel sign --websocket").ok();
    // This one takes each request and never answers.
    let silent = std::net::TcpListener::bind(sandbox.free_address()).unwrap();
    let spool = |words: &str, address| {
        cli.json(&format!("send {words} --all --relay http://{address} --deadline 1s"), 4)["id"].take()
    };
    let dead = sandbox.free_address();
    let offered = spool("data-update 1 --qos 10 --ttl 1h", silent.local_addr().unwrap());
    let lasting = spool("data-update 2 --qos 10 --ttl 1h", dead);
    assert_eq!(spool("data-update 2 --qos 10 --ttl 5s", dead), lasting);
    assert_ne!(spool("data-update 1 --qos 10 --ttl 1h", dead), offered);

    relay.announce_key("key");
    let mut player = WebPlayer::online(&relay, "key", "sign");
    cli.run("flush").ok();
    for widget in [1, 2, 1] {
        let instruction: Value = serde_json::from_str(&player.next_message().unwrap()).unwrap();
        assert_eq!((&instruction["widgetId"], &instruction["ttl"]), (&json!(widget), &json!(3600)));
    }
}
