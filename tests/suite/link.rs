//! The link between an agent and a relay, and the presence that it gives.

use beckon_proto::keys::SigningKey;
use beckon_proto::link::{Downstream, Hello, Upstream};
use beckon_proto::{Timestamp, to_json};
use beckon_tests::{Agent, Cli, Player, Relay, Sandbox, WebPlayer, until};
use rustix::process::Signal;
use serde_json::json;

use crate::{assert_outcome, column};

const BOTH_WAYS: [(&str, &str, &str); 2] =
    [("cms_zmq", "display_zmq", "zeromq"), ("cms_http", "display_ws", "websocket")];

#[test]
fn the_main_loop_survives_a_crash_of_the_relay_on_either_transport() {
    for (cms_port, display_port, transport) in BOTH_WAYS {
        let sandbox = Sandbox::default();
        let mut relay = Relay::start(&sandbox, &[]);
        let cli = Cli::init_at(&sandbox, &relay.url(cms_port), &relay.url(display_port));
        let [early, late] = ["early", "late"].map(|name| Agent::join(&cli, name, Agent::RECORDER));
        let running = early.start();
        relay.wait_until_offline(&late.channel());
        cli.run("send command note --all --ttl 1h").ok();
        running.wait_for("finished");
        assert_eq!(cli.json("status", 0)["displays"][1]["state"], "queued");

        relay.crash_and_revive();
        running.wait_for_nth(2, r#""event":"online""#);
        let _late = late.start();
        assert_eq!(column(&cli.json("status --wait", 0)["displays"], "state"), ["done", "done"]);
        assert_eq!((early.ran().len(), late.ran().len()), (1, 1));

        let shown = cli.json("display show late", 0);
        assert_eq!((&shown["online"], &shown["transport"]), (&json!(true), &json!(transport)));
        assert_eq!(
            (&shown["address"], &shown["agent_version"]),
            (&json!("127.0.0.1"), &json!(env!("CARGO_PKG_VERSION")))
        );
        assert!(
            shown["clock_skew_ms"].is_i64() && shown["since"].is_string() && shown["last_seen"].is_string()
        );
    }
}

#[test]
fn silence_is_noticed_at_both_ends() {
    for (cms_port, display_port, _) in BOTH_WAYS {
        let sandbox = Sandbox::default();
        let relay = Relay::start(&sandbox, &["--heartbeat", "1s"]);
        let cli = Cli::init_at(&sandbox, &relay.url(cms_port), &relay.url(display_port));
        let agent = Agent::join(&cli, "lobby", Agent::RECORDER);
        let running = agent.start();

        relay.process.signal(Signal::STOP);
        running.wait_for("the relay was silent");
        relay.process.signal(Signal::CONT);
        assert_outcome(&cli.outcome("command note", "lobby"), "done", "");

        running.signal(Signal::STOP);
        assert_eq!(relay.wait_until_offline(&agent.channel())["last_end"], "it stopped answering heartbeats");
        assert!(cli.run("display list").ok().contains("it stopped answering heartbeats"));
        running.signal(Signal::CONT);
        assert_outcome(&cli.outcome("command note", "lobby"), "done", "");
    }
}

#[test]
fn an_agent_that_missed_a_message_is_told_and_collects() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let agent = Agent::join(&cli, "lobby", Agent::RECORDER);
    relay.wait_until_offline(&agent.channel());
    let sender = relay.sender();
    let id = sender.send(json!({"channel": agent.channel(), "key": "beckon", "message": "", "ttl": 1}));
    assert_outcome(&sender.final_status(id), "expired", "did not connect");

    let running = agent.start();
    running.wait_for(r#""event":"missed""#);
    running.wait_for("finished");
    assert_eq!(column(&json!(agent.ran()), "action"), ["collectNow"]);
}

#[test]
fn knowing_an_agents_channel_gets_nothing() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let agent = Agent::join(&cli, "lobby", Agent::RECORDER);
    relay.wait_until_offline(&agent.channel());
    cli.run("send command note --all --ttl 1h").ok();

    let mut bare = Player::connect(relay.address("display_zmq"), &agent.channel());
    assert!(bare.next_message().unwrap().contains("challenge"));
    let mut impostor = WebPlayer::connect(relay.address("display_ws"), "", &agent.channel());
    let Ok(Downstream::Challenge { nonce, .. }) = serde_json::from_str(&impostor.next_message().unwrap())
    else {
        panic!("no challenge came")
    };
    let hello =
        Hello::answer(&nonce, &SigningKey::generate(&mut rand::rng()), "1".parse().unwrap(), Timestamp(0));
    impostor.0.send(to_json(&Upstream::Hello(hello)).into()).unwrap();
    assert!(impostor.next_message().unwrap().contains("does not belong to its channel"));
    assert_eq!(impostor.next_message(), None);
    assert_eq!(cli.json("status", 0)["displays"][0]["state"], "queued");

    let _running = agent.start();
    cli.json("status --wait", 0);
    drop(relay);
    assert_eq!(bare.next_message(), None);
}

#[test]
fn more_messages_than_the_window_holds_arrive_in_order() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let agent = Agent::join(&cli, "lobby", Agent::RECORDER);
    let codes: Vec<_> = (0..beckon_relay::delivery::WINDOW + 20).map(|number| number.to_string()).collect();
    for code in &codes {
        cli.run(&format!("send trigger-webhook {code} --all --ttl 1h")).ok();
    }
    let _running = agent.start();
    cli.json("status --wait", 0);
    assert_eq!(column(&json!(agent.ran()), "triggerCode"), codes);
}

#[test]
fn one_message_and_one_handshake_can_be_followed_in_the_log() {
    let sandbox = Sandbox::default();
    let relay = Relay::alone(&sandbox, &["--log-level", "debug"]);
    let cli = Cli::init(&sandbox, &relay);
    let agent = Agent::join(&cli, "lobby", Agent::RECORDER);
    let _running = agent.start();
    let id = cli.outcome("command note", "lobby")["message_id"].as_str().unwrap().to_owned();
    let steps = |mark: &str| {
        let lines =
            relay.process.lines_with(mark).into_iter().map(|line| line.parse::<serde_json::Value>().unwrap());
        column(&lines.collect(), "message")
    };
    until("the message is logged", || {
        (steps(&id[..22]) == ["accepted", "written", "received", "final"]).then_some(())
    });
    assert_eq!(steps(&agent.channel()[..15])[..3], ["challenged", "subscribed", "joined"]);
    assert_eq!((steps(&id), steps(&agent.channel())), (vec![], vec![]));
}
