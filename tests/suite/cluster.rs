//! What only a cluster does. `.ci/run` also runs the other behaviour tests on one.

use std::time::{Duration, Instant};

use beckon_tests::{
    Agent, Cli, Cluster, NatsServer, Player, Program, Relay, Sandbox, SmallDisk, Subscriber, WebPlayer,
    chaos, envelope, run, until, wait_until_settled,
};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::outside::openssl;
use crate::proxies::make_certificate;
use crate::{assert_outcome, column};

pub fn channels(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("sign-{number}")).collect()
}

pub fn settled(sandbox: &Sandbox, name: &str, server: &NatsServer, flags: &[&str]) -> Relay {
    let relay = Relay::join(sandbox, name, &server.url(), flags);
    wait_until_settled(&[&relay]);
    relay
}

#[test]
#[ignore = "needs nats-server"]
fn no_fault_loses_repeats_or_reorders_a_message() {
    chaos(300, Duration::from_secs(5));
}

#[test]
#[ignore = "needs nats-server"]
fn any_relay_serves_any_display_and_gives_the_same_answers() {
    let sandbox = Sandbox::default();
    let Cluster { relays: [one, two, three], servers } = &Cluster::start(&sandbox, &[]);
    NatsServer::leader(servers);
    crate::admin::assert_lists_page_through_everything_once(two);

    let cli = Cli::init_at(&sandbox, &one.url("cms_zmq"), &two.url("display_zmq"));
    let _running = Agent::join(&cli, "lobby", Agent::RECORDER).start();
    assert_eq!(column(&three.api("displays?search=lobby")["items"], "name"), ["lobby"]);
    assert_outcome(
        &cli.outcome(&format!("command note --relay {}", three.url("cms_http")), "lobby"),
        "done",
        "",
    );

    one.announce_key("key");
    let mut players =
        ["web-a", "web-b", "web-c"].map(|channel| (channel, WebPlayer::online(two, "key", channel)));
    for ((channel, player), relay) in players.iter_mut().zip([one, two, three]) {
        assert_eq!(
            relay.post(&json!({"channel": channel, "key": "", "message": "m", "isWebSocket": true})).0,
            201
        );
        assert_eq!(player.next_message().unwrap(), "m");
    }
    for path in ["displays", "messages", "sends"] {
        until("they agree", || {
            (one.api(path) == two.api(path) && two.api(path) == three.api(path)).then_some(())
        });
    }
    until("no consumer is left", || (servers[0].stream()["state"]["consumer_count"] == 0).then_some(()));
}

#[test]
#[ignore = "needs nats-server"]
fn a_relay_that_has_lost_its_shards_cannot_send_what_it_still_holds() {
    let sandbox = Sandbox::default();
    let mut server = NatsServer::alone(&sandbox, "");
    let old = settled(&sandbox, "old", &server, &[]);
    let channels = channels(40);
    let ids: Vec<_> =
        channels.iter().map(|channel| old.sender().send(envelope(channel, "reboot", 8))).collect();
    old.process.signal(Signal::STOP);
    server.stop();
    server.revive();

    // The old relay will wake to find these waiting, and with no word that it has lost the shards.
    let mut on_old: Vec<_> =
        channels.iter().map(|channel| Player::connect(old.address("display_zmq"), channel)).collect();
    let mut new = settled(&sandbox, "new", &server, &[]);
    for (channel, id) in channels.iter().zip(ids) {
        let player = Subscriber::online(&new, channel);
        assert_eq!(player.next_message(), "reboot");
        assert_eq!(new.sender().final_status(id)["state"], "sent");
    }
    new.process.stop();
    old.process.signal(Signal::CONT);
    old.process.wait_for("another relay has taken it over");
    wait_until_settled(&[&old]);
    for (channel, player) in channels.iter().zip(&mut on_old) {
        until("the old relay has brought it in", || {
            let address = player.stream.local_addr().unwrap().to_string();
            (old.presence(channel)["address"] == address).then_some(())
        });
        old.sender().send(json!({"channel": channel, "key": "", "message": "next", "harmless": true}));
        assert_eq!(player.next_message().unwrap(), "next");
    }
}

#[test]
#[ignore = "needs nats-server"]
fn with_nats_away_a_relay_keeps_its_displays_refuses_clearly_and_recovers() {
    let sandbox = Sandbox::default();
    let mut server = NatsServer::alone(&sandbox, "");
    server.stop();
    let relays = ["one", "two"].map(|name| Relay::join(&sandbox, name, &server.url(), &[]));
    assert_eq!(relays[0].get("/healthz"), (503, "the relay has not joined its cluster yet\n".into()));
    server.revive();
    wait_until_settled(&relays.each_ref());
    let channels = channels(20);
    let connect = |channel: &String| Player::connect(relays[0].address("display_zmq"), channel);
    let mut players: Vec<_> = channels.iter().map(connect).collect();
    relays[0].wait_until_online(&channels);

    server.process.kill();
    for relay in &relays {
        until("/healthz fails", || {
            (relay.get("/healthz") == (503, "the relay cannot reach NATS\n".into())).then_some(())
        });
        assert_eq!(
            relay.post(&envelope("sign-0", "refused", 8)),
            (503, "the relay cannot reach NATS".into())
        );
    }
    server.revive();
    wait_until_settled(&relays.each_ref());
    for (channel, player) in channels.iter().zip(&mut players) {
        relays[1].sender().send(json!({"channel": channel, "key": "", "message": "after", "harmless": true}));
        assert_eq!(player.next_message().unwrap(), "after");
    }
}

#[test]
#[ignore = "needs nats-server"]
fn a_command_that_times_out_while_jetstream_is_stalled_is_not_delivered() {
    let sandbox = Sandbox::default();
    let server = NatsServer::alone(&sandbox, "");
    let relay = settled(&sandbox, "relay", &server, &[]);
    let id = relay.sender().send(json!({"channel": "sign", "key": "", "message": "reboot", "ttl": 2}));
    let timed_out = Instant::now() + Duration::from_secs(2);
    server.process.signal(Signal::STOP);
    let mut player = Player::connect(relay.address("display_zmq"), "sign");
    until("the command has timed out", || (Instant::now() > timed_out).then_some(()));
    server.process.signal(Signal::CONT);

    assert_ne!(relay.sender().final_status(id)["state"], "sent");
    relay.sender().send(envelope("sign", "next", 8));
    assert_eq!(player.next_message().unwrap(), "next");
}

#[test]
#[ignore = "needs nats-server, and root to mount a small disk"]
fn a_relay_whose_disk_is_full_leaves_its_shards_to_another_and_keeps_its_displays() {
    let sandbox = Sandbox::default();
    let (server, disk) = (NatsServer::alone(&sandbox, ""), SmallDisk::mount(&sandbox));
    let mut command = disk.program(&sandbox, Program::Relay);
    command.args(["--cluster", &server.url(), "--cluster-shards", "1"]);
    let cramped = Relay::launch(&sandbox, "disk/relay", command);
    until("it has both shards", || (cramped.metric("beckon_shards") == 2.0).then_some(()));
    let player = Subscriber::online(&cramped, "sign");
    let (_ballast, large) = (disk.fill(), "x".repeat(60_000));
    assert_eq!(cramped.post(&envelope("sign", &large, 8)).0, 503);
    cramped.process.wait_for("leaving the shards to other relays");

    let roomy = Relay::join(&sandbox, "roomy", &server.url(), &[]);
    until("the other has both shards", || (roomy.metric("beckon_shards") == 2.0).then_some(()));
    cramped.sender().send(envelope("sign", "after", 8));
    assert_eq!(player.next_message(), "after");
}

#[test]
#[ignore = "needs nats-server"]
fn the_pace_is_the_whole_fleets() {
    let sandbox = Sandbox::default();
    let server = NatsServer::alone(&sandbox, "");
    let relays = ["one", "two"]
        .map(|name| Relay::join(&sandbox, name, &server.url(), &["--pace", "2", "--pace-ceiling", "2"]));
    wait_until_settled(&relays.each_ref());
    let channels = channels(800);
    let _players: Vec<_> =
        channels.iter().map(|channel| Player::connect(relays[0].address("display_zmq"), channel)).collect();
    relays[0].wait_until_online(&channels);
    let bulk = |channel| json!({"channel": channel, "key": "", "message": "m", "qos": 5, "ttl": 86_400});
    let (began, request) =
        (Instant::now(), json!({"type": "multi", "messages": Value::from_iter(channels.iter().map(bulk))}));
    assert_eq!(relays[1].post(&request).0, 201);

    let outbox = until("some have gone", || {
        Some(relays[0].api("overview")["outbox"].take())
            .filter(|outbox| outbox["paced"].as_u64() <= Some(765))
    });
    let gone = 800.0 - outbox["paced"].as_f64().unwrap();
    // Each of the 16 shards lets one go at once, and may be part of the way to its next.
    assert!(gone <= 32.0 + 2.0 * began.elapsed().as_secs_f64(), "{gone} went in {:?}", began.elapsed());
    assert!((outbox["drain_seconds"].as_f64().unwrap() / (765.0 / 2.0) - 1.0).abs() < 0.1, "{outbox}");
}

#[test]
#[ignore = "needs nats-server"]
fn snapshots_keep_the_log_short_and_a_new_relay_starts_from_them() {
    let sandbox = Sandbox::default();
    let server = NatsServer::alone(&sandbox, "max_payload: 16KB");
    let mut first = settled(&sandbox, "first", &server, &[]);
    let (player, sender, large) = (Subscriber::online(&first, "here"), first.sender(), "x".repeat(60_000));
    let waiting: Vec<_> = channels(40)
        .into_iter()
        .map(|channel| (sender.send(envelope(&channel, &large, 8)), channel))
        .collect();
    let finished: Vec<_> = (0..300).map(|_| sender.send(envelope("here", &large, 8))).collect();
    finished.iter().for_each(|_| assert_eq!(player.next_message(), large));
    sender.final_status(finished[299]);
    // Of 20 MB, there may remain what waits (2.4 MB), 2 MiB of log, and a snapshot 2 MiB too large.
    until("the log has been shortened", || {
        (first.get("/healthz").0 == 200 && server.bytes_in_use()? < 8 << 20).then_some(())
    });
    first.process.kill();

    let second = settled(&sandbox, "second", &server, &[]);
    assert_eq!(
        [finished[0], finished[299]].map(|id| second.sender().status(id)["state"].take()),
        ["sent"; 2]
    );
    for (id, channel) in waiting {
        assert_eq!(second.sender().status(id)["state"], "queued");
        assert_eq!(Subscriber::online(&second, &channel).next_message(), large);
    }
}

#[test]
#[ignore = "needs nats-server"]
fn a_lone_relays_outbox_moves_into_a_new_cluster_whole_and_only_once() {
    let sandbox = Sandbox::default();
    let mut lone = Relay::alone(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &lone);
    let agent = Agent::join(&cli, "lobby", Agent::RECORDER);
    let running = agent.start();
    let done = cli.json("send command note --all --wait", 0)["id"].take();
    drop(running);
    lone.wait_until_offline(&agent.channel());
    let (queued, invite) =
        (cli.json("send command note --all --ttl 1h", 0)["id"].take(), cli.run("invite").ok());
    lone.announce_key("key");
    let batch = |text| Value::from_iter(channels(5000).iter().map(|channel| envelope(channel, text, 8)));
    ["first", "second"]
        .into_iter()
        .for_each(|text| assert_eq!(lone.post(&json!({"type": "multi", "messages": batch(text)})).0, 201));
    lone.process.kill();
    std::fs::create_dir(sandbox.path("late")).unwrap();
    std::fs::copy(lone.data_dir.join("outbox.db"), sandbox.path("late/outbox.db")).unwrap();

    let server = NatsServer::alone(&sandbox, "");
    lone.command.env("BECKON_CLUSTER", server.url());
    // A lock on the outbox holds the first try up, so that it can be cut short.
    let lock = beckon_relay::store::FORMAT.open(&lone.data_dir.join("outbox.db")).unwrap();
    lock.execute_batch("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE").unwrap();
    lone.revive();
    until("it has founded the cluster", || (server.stream()["state"]["messages"] == 1).then_some(()));
    lone.process.kill();
    drop(lock);
    let other = Relay::join(&sandbox, "other", &server.url(), &[]);
    other.process.wait_for("another relay is moving its outbox in");
    lone.revive();
    assert!(lone.process.wait_for("moved the outbox").contains(r#""waiting":10001"#));
    wait_until_settled(&[&lone, &other]);
    assert!(!lone.data_dir.join("outbox.db").exists());

    let _running = agent.start();
    for send in [done, queued] {
        assert_outcome(
            &cli.json(&format!("status {} --wait", send.as_str().unwrap()), 0)["displays"][0],
            "done",
            "",
        );
        assert_eq!(other.api(&format!("sends/{}", send.as_str().unwrap()))["states"]["done"], 1);
    }
    assert_eq!(agent.ran().len(), 2);
    let player = Subscriber::online(&other, "sign-4321");
    assert_eq!([player.next_message(), player.next_message()], ["first", "second"]);
    WebPlayer::online(&other, "key", "web");
    let joined =
        run(&mut Agent::new(&sandbox, "twin", "").command(&["join", &invite, "--name", "lobby"])).ok();
    assert!(joined.contains("another display is called lobby"), "{joined}");

    lone.process.stop();
    run(lone.command.env("BECKON_CLUSTER", "off")).fails_with("belongs to a relay of a cluster");
    let mut late = Relay::join(&sandbox, "late", &server.url(), &[]);
    late.process.wait_for("cannot move into a cluster that is already in use");
    assert!(late.process.exit_status() == Some(1) && sandbox.path("late/outbox.db").exists());
}

#[test]
#[ignore = "needs nats-server and openssl"]
fn nats_credentials_and_tls_work_and_wrong_ones_are_named() {
    let sandbox = Sandbox::default();
    make_certificate(&sandbox);
    openssl(&sandbox, "req -x509 -newkey rsa:2048 -nodes -subj /CN=other -keyout other.key -out other.pem");
    let tls = "tls { cert_file: cert.pem, key_file: key.pem, ca_file: ca.pem, verify: true }";
    // The certificate is for the site's address.
    let address = sandbox.free_address();
    let config = format!("listen: '{address}'\n{tls}\nauthorization {{ token: secret-token }}");
    let _server = NatsServer::alone(&sandbox, &config);
    let url = |token: &str| format!("tls://{token}@{address}");
    let flags =
        |authority| ["--cluster-ca", authority, "--cluster-cert", "cert.pem", "--cluster-key", "key.pem"];

    let relay = Relay::join(&sandbox, "relay", &url("secret-token"), &flags("ca.pem"));
    wait_until_settled(&[&relay]);
    let report = run(sandbox.program(Program::Relay).args(["--cluster", &url("secret-token"), "check"])).ok();
    assert!(!report.contains("secret-token") && relay.process.lines_with("secret-token").is_empty());
    let mut stranger = Relay::join(&sandbox, "stranger", &url("wrong"), &flags("ca.pem"));
    stranger.process.wait_for("NATS refused the relay's credentials");
    assert_eq!(stranger.process.exit_status(), Some(1));
    Relay::join(&sandbox, "wary", &url("secret-token"), &flags("other.pem"))
        .process
        .wait_for("UnknownIssuer");
}
