//! A cluster whose NATS is full, damaged, unusual or unsafe.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use beckon_tests::{
    Agent, Cli, NatsServer, Process, Program, Relay, Sandbox, SmallDisk, Subscriber, envelope, run, until,
    wait_until_settled,
};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::cluster::{channels, settled};
use crate::{assert_outcome, column};

fn last_message(server: &NatsServer, subject: &str) -> Value {
    let request = json!({"last_by_subj": subject}).to_string();
    server.request("$JS.API.STREAM.MSG.GET.BECKON", "", &request)["message"].take()
}

fn last_mark(server: &NatsServer, subject: &str) -> Value {
    let headers = BASE64_STANDARD.decode(last_message(server, subject)["hdrs"].as_str().unwrap()).unwrap();
    let headers = String::from_utf8(headers).unwrap();
    serde_json::from_str(headers.lines().find_map(|line| line.strip_prefix("Beckon-Mark:")).unwrap()).unwrap()
}

#[test]
#[ignore = "needs nats-server"]
fn a_full_jetstream_refuses_clearly_loses_nothing_and_recovers_across_a_restart() {
    let sandbox = Sandbox::default();
    let server = NatsServer::with_jetstream(&sandbox, "sync_interval: always\nmax_file_store: 12MB", "");
    let mut relay = settled(&sandbox, "relay", &server, &[]);
    let (channels, text) = (channels(8), "m".repeat(20_000));
    let mut accepted = [0; 8];
    let (status, reason) = (0..5000)
        .find_map(|number| match relay.post(&envelope(&channels[number % 8], &text, 10)) {
            (201, _) => {
                accepted[number % 8] += 1;
                None
            }
            refused => Some(refused),
        })
        .unwrap();
    assert!(status == 503 && reason.contains("max_file_store"), "{status} {reason}");
    until("the health check says why", || {
        relay.get("/healthz").1.contains("JetStream is full").then_some(())
    });

    relay.crash_and_revive();
    for (channel, count) in channels.iter().zip(accepted) {
        let player = Subscriber::connect(&relay.url("display_zmq"), &[channel]);
        (0..count).for_each(|_| assert_eq!(player.next_message(), text));
    }
    wait_until_settled(&[&relay]);
    let player = Subscriber::online(&relay, &channels[0]);
    until("it accepts again", || (relay.post(&envelope(&channels[0], "next", 10)).0 == 201).then_some(()));
    assert_eq!(player.next_message(), "next");
}

#[test]
#[ignore = "needs nats-server"]
fn an_entry_that_cannot_be_read_stops_its_own_shard_and_no_other() {
    let sandbox = Sandbox::default();
    let server = NatsServer::alone(&sandbox, "");
    settled(&sandbox, "first", &server, &[]).process.stop();
    let mut mark = last_mark(&server, "beckon.log.3");
    mark["previous"] = last_message(&server, "beckon.log.3")["seq"].take();
    server.request("beckon.log.3", &format!("Beckon-Mark: {mark}\r\n"), "{\"Commit\":");
    server.request("beckon.log.5", "", "not Beckon's");

    let relays = ["one", "two"].map(|name| Relay::join(&sandbox, name, &server.url(), &[]));
    for relay in &relays {
        relay.process.wait_for_nth(2, "cannot read a shard's log");
    }
    let replies: Vec<_> =
        channels(64).iter().map(|channel| relays[0].post(&envelope(channel, "m", 10))).collect();
    let (accepted, refused): (Vec<_>, Vec<_>) = replies.into_iter().partition(|(status, _)| *status == 201);
    assert!(accepted.len() > 48 && !refused.is_empty(), "{refused:?}");
    assert!(
        refused.iter().all(|(_, reason)| reason.contains("no relay can read the log of shard")),
        "{refused:?}"
    );
    assert!(relays.iter().all(|relay| relay.process.lines_with("working copy").is_empty()));

    for shard in [3, 5] {
        server.request(
            "$JS.API.STREAM.PURGE.BECKON",
            "",
            &json!({"filter": format!("beckon.log.{shard}")}).to_string(),
        );
    }
    wait_until_settled(&relays.each_ref());
}

#[test]
#[ignore = "needs nats-server"]
fn a_lone_leaf_node_can_be_joined() {
    let sandbox = Sandbox::default();
    let hub = sandbox.free_address();
    let server = NatsServer::alone(
        &sandbox,
        &format!("server_name: leaf\nleafnodes {{ remotes: [{{ url: 'nats://{hub}' }}] }}"),
    );
    let relay = settled(&sandbox, "relay", &server, &[]);
    relay.sender().send(envelope("sign", "m", 10));
    assert!(relay.process.lines_with("WARN").is_empty(), "{:?}", relay.process.lines());
}

#[test]
#[ignore = "needs nats-server, and Debian 12's own"]
fn a_nats_that_does_not_sync_is_refused_unless_it_is_allowed() {
    let (old, lax) = (Sandbox::default(), Sandbox::default());
    for (sandbox, server, cause) in [
        (
            &old,
            NatsServer::of_program(&old, "/usr/sbin/nats-server".into(), "", ""),
            "cannot sync each write",
        ),
        (&lax, NatsServer::with_jetstream(&lax, "", ""), "does not sync each write"),
    ] {
        let mut refused = Relay::join(sandbox, "relay", &server.url(), &[]);
        let message = refused.process.wait_for(cause);
        assert!(message.contains("cluster_allow_unsynced") && refused.process.exit_status() == Some(1));
        assert!(server.stream().is_null());
        settled(sandbox, "relay", &server, &["--cluster-allow-unsynced", "true"])
            .process
            .wait_for("a power cut could");
    }
}

#[test]
#[ignore = "needs nats-server"]
fn a_send_that_spans_shards_and_relays_has_one_event() {
    let sandbox = Sandbox::default();
    let server = NatsServer::alone(&sandbox, "");
    let relays = ["one", "two"].map(|name| Relay::join(&sandbox, name, &server.url(), &[]));
    wait_until_settled(&relays.each_ref());
    let mut cursor = relays[0].api("events")["next"].take();
    let mut kinds = Vec::new();
    for (number, channel) in channels(64).iter().enumerate() {
        let envelope = json!({"channel": channel, "key": "", "message": "m", "send": "0102030405060708"});
        assert_eq!(relays[number % 2].post(&envelope).0, 201);
        let mut feed = relays[0].api(&format!("events?after={}", cursor.as_str().unwrap()));
        kinds.extend(column(&feed["events"], "type"));
        cursor = feed["next"].take();
    }
    assert_eq!(kinds, ["send"]);
}

#[test]
#[ignore = "needs nats-server, and root for a small disk"]
fn an_agent_that_failed_to_store_a_message_hears_again_after_its_shard_moves() {
    let sandbox = Sandbox::default();
    let server = NatsServer::alone(&sandbox, "");
    let relay = settled(&sandbox, "relay", &server, &[]);
    let (cli, disk) = (Cli::init(&sandbox, &relay), SmallDisk::mount(&sandbox));
    sandbox.write("agent.toml", Agent::RECORDER);
    let agent = |arguments: &[&str]| {
        let mut command = disk.program(&sandbox, Program::Agent);
        command.env("BECKON_STATE_DIR", "disk/state").args(arguments);
        command
    };
    run(&mut agent(&["join", &cli.run("invite").ok(), "--name", "lobby"])).ok();
    let running = Process::start(&mut agent(&["run", "--config", "agent.toml"]));
    running.wait_for(r#""event":"online""#);

    let ballast = until("the agent fails to store one", || {
        let ballast = disk.fill();
        cli.run("send screenshot --all --ttl 1h").ok();
        running.lines_with(r#""event":"fault""#).pop().map(|_| ballast)
    });
    // Every shard moves away and back, while the agent's connection stays open.
    relay.process.signal(Signal::STOP);
    let mut other = settled(&sandbox, "other", &server, &[]);
    other.process.stop();
    relay.process.signal(Signal::CONT);
    wait_until_settled(&[&relay]);
    std::fs::remove_file(ballast).unwrap();
    assert_outcome(&cli.outcome("screenshot --ttl 1h", "lobby"), "done", "");
}

#[test]
#[ignore = "needs nats-server"]
fn a_migration_that_is_resumed_leaves_finished_shards_alone() {
    let sandbox = Sandbox::default();
    let mut relay = Relay::alone(&sandbox, &[]);
    let messages =
        Value::from_iter(channels(200).iter().map(|channel| envelope(channel, &"m".repeat(40_000), 10)));
    assert_eq!(relay.post(&json!({"type": "multi", "messages": messages})).0, 201);
    relay.process.stop();

    let mut server = NatsServer::with_jetstream(&sandbox, "sync_interval: always\nmax_file_store: 4MB", "");
    relay.command.env("BECKON_CLUSTER", server.url());
    relay.revive();
    relay.process.wait_for("the next start goes on: JetStream is full");
    let first = last_mark(&server, "beckon.log.0")["base"]["snapshot"].take();
    server.stop();

    let server = NatsServer::alone(&sandbox, "");
    relay.command.env("BECKON_CLUSTER", server.url());
    relay.revive();
    assert!(relay.process.wait_for("moved the outbox").contains(r#""waiting":200"#));
    assert!(first.is_object() && last_mark(&server, "beckon.log.0")["base"]["snapshot"] == first);

    // Each takeover purges what the first snapshot has made needless, and nothing else.
    for _ in 0..2 {
        wait_until_settled(&[&relay]);
        assert_eq!(relay.api("overview")["outbox"]["messages"], 200);
        relay.process.stop();
        relay.revive();
    }
}
