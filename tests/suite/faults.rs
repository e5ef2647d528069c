//! Crashes, a full disk and a pulled cable, on the real programs.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use beckon_proto::keys::OpeningKey;
use beckon_proto::seal::xibo;
use beckon_proto::{Body, MessageId};
use beckon_tests::{
    Agent, Cable, Cli, Player, Process, Program, Relay, Sandbox, SmallDisk, Subscriber, envelope, run, until,
};
use serde_json::{Value, json};

use crate::{assert_outcome, column, rounds};

/// Sets its flag when dropped, so that a failing test still ends its threads.
struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

/// Opens what a stock player gets, up to the first instruction that is no trigger.
fn triggers_heard(player: &Subscriber, key: &OpeningKey) -> Vec<Value> {
    let opened = std::iter::repeat_with(|| player.next_envelope()).map(|frames| {
        let body = Body { key: frames[1].clone(), message: frames[2].clone() };
        json!(xibo::open(&body, key, &mut rand::rng()).unwrap().instruction)
    });
    opened.take_while(|instruction| instruction["action"] == "triggerWebhook").collect()
}

#[test]
fn kill_nine_under_load_loses_nothing_and_runs_nothing_twice() {
    let sandbox = Sandbox::default();
    let mut relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let web = format!("relay = '{}'{}", relay.url("display_ws"), Agent::RECORDER);
    let agents = [Agent::join(&cli, "a", Agent::RECORDER), Agent::join(&cli, "b", &web)];
    let key = crate::new_key();
    cli.run(&format!("display add stock --channel stock --key {}", key.sealing_key().to_base64())).ok();
    let player = Subscriber::online(&relay, "stock");
    let listening = std::thread::spawn(move || triggers_heard(&player, &key));
    let mut running = agents.each_ref().map(Agent::start);

    let (stop, kills) = (AtomicBool::new(false), rounds("BECKON_KILL_ROUNDS", 12));
    let sends = std::thread::scope(|scope| {
        let send =
            |number| cli.run(&format!("send trigger-webhook {number} --all --ttl 1d --id {number}")).status;
        let (stop, _stop_on_drop) = (&stop, StopOnDrop(&stop));
        let load =
            scope.spawn(move || (0..).take_while(|_| !stop.load(Relaxed)).map(send).collect::<Vec<_>>());
        for round in 0..kills as usize {
            let (victim, progress) = (round % 2, rand::random_range(1..4));
            running[victim].wait_for_nth(running[victim].lines_with("started").len() + progress, "started");
            relay.crash_and_revive();
            running[victim].wait_for_nth(running[victim].lines_with("started").len() + progress, "started");
            running[victim].kill();
            running[victim] = Process::start(&mut agents[victim].run_command());
        }
        stop.store(true, Relaxed);
        load.join().unwrap()
    });
    assert!(sends.iter().all(|status| matches!(status, Some(0 | 4))), "{sends:?}");
    cli.run("flush").ok();

    let outcomes: Vec<_> =
        (0..sends.len()).map(|number| cli.run(&format!("status {number} --wait --json")).json()).collect();
    cli.outcome("revert-to-schedule", "stock");
    let stock = listening.join().unwrap();
    let mut tally = BTreeMap::<_, u32>::new();
    for (display, ran) in [agents[0].ran(), agents[1].ran(), stock].into_iter().enumerate() {
        let ran: Vec<usize> =
            column(&json!(ran), "triggerCode").iter().map(|code| code.parse().unwrap()).collect();
        let distinct: std::collections::BTreeSet<_> = ran.iter().collect();
        assert_eq!(distinct.len(), ran.len(), "display {display} ran something twice");
        for (number, outcome) in outcomes.iter().enumerate() {
            let state = outcome["displays"][display]["state"].as_str().unwrap();
            assert!(
                state == "unconfirmed" || (["done", "sent"].contains(&state) && distinct.contains(&number)),
                "{outcome}"
            );
            *tally.entry((display, state)).or_default() += 1;
        }
    }
    // An agent has one command running when it dies.
    let in_doubt = |display| u64::from(tally.get(&(display, "unconfirmed")).copied().unwrap_or(0));
    assert!(in_doubt(0) + in_doubt(1) <= kills, "{tally:?}");
    println!("{kills} rounds, {} sends, outcomes by display: {tally:?}", sends.len());
}

#[test]
#[ignore = "needs strace"]
fn the_sync_comes_before_the_reply_and_before_the_write_to_a_display() {
    let sandbox = Sandbox::default();
    let mut relay = Relay::alone(&sandbox, &[]);
    let player = Subscriber::online(&relay, "sign");
    let calls = "trace=pwrite64,write,writev,sendto,fsync,fdatasync";
    let mut strace = sandbox.command("strace");
    strace.args([
        "-f",
        "-y",
        "-s",
        "70000",
        "-o",
        "trace",
        "-e",
        calls,
        "-p",
        &relay.process.id().to_string(),
    ]);
    let mut tracer = Process::start(&mut strace);
    tracer.wait_for("attached");
    relay.sender().send(envelope("sign", "over-zeromq", 8));
    assert_eq!(player.next_message(), "over-zeromq");
    assert_eq!(relay.post(&envelope("sign", "over-http", 8)).0, 201);
    assert_eq!(player.next_message(), "over-http");
    relay.process.stop();
    tracer.exit_status();

    let trace = sandbox.lines("trace");
    let first = |from: usize, parts: &[&str]| {
        let found = trace[from..].iter().position(|line| parts.iter().all(|part| line.contains(part)));
        from + found.unwrap_or_else(|| panic!("no call has {parts:?}"))
    };
    for (marker, reply) in
        [("over-zeromq", r#""\1\0\0\1", iov_len=4}, {iov_base="1""#), ("over-http", "201 Created")]
    {
        let stored = first(0, &["pwrite64", "outbox.db-wal", marker]);
        // The line on which the sync returns, which may be a later one than where it began.
        let synced = first(first(stored, &["sync(", "outbox.db-wal"]), &["sync", "= 0"]);
        assert!(
            synced < first(0, &["socket:", reply]) && synced < first(0, &["socket:", marker]),
            "{marker}"
        );
    }
}

#[test]
#[ignore = "needs root, to mount a small disk"]
fn a_full_disk_refuses_messages_clearly_and_recovers_with_no_restart() {
    let sandbox = Sandbox::default();
    let disk = SmallDisk::mount(&sandbox);
    let ballast = disk.fill();
    let no_ports =
        "--data-dir disk/relay --cms-zmq off --cms-http off --display-zmq off --display-ws off --admin off";
    run(disk.program(&sandbox, Program::Relay).args(no_ports.split(' '))).fails_with("disk is full");
    std::fs::remove_file(ballast).unwrap();

    let relay = Relay::launch(&sandbox, "disk/relay", disk.program(&sandbox, Program::Relay));
    relay.sender().send(envelope("sign", "before", 8));
    let ballast = disk.fill();
    for _ in 0..3 {
        let (status, reason) = relay.post(&envelope("sign", &"refused".repeat(9000), 8));
        assert!(status == 503 && reason.contains("disk is full"), "{status} {reason}");
    }
    assert_eq!(relay.sender().exchange(envelope("sign", &"refused".repeat(9000), 8).to_string()), "");
    let player = Subscriber::online(&relay, "sign");
    let (_, reason) =
        until("/healthz fails", || Some(relay.get("/healthz")).filter(|answer| answer.0 == 503));
    assert!(reason.contains("disk is full"), "{reason}");

    std::fs::remove_file(ballast).unwrap();
    until("/healthz recovers", || (relay.get("/healthz").0 == 200).then_some(()));
    relay.sender().send(envelope("sign", "after", 8));
    assert_eq!([player.next_message(), player.next_message()], ["before", "after"]);
    relay.process.wait_for("the outbox can be written again");
    assert_eq!(relay.process.lines_with("refusing messages until").len(), 1);
}

#[test]
#[ignore = "needs root and nftables, for network namespaces"]
fn an_agent_on_a_pulled_cable_gets_its_command_once_the_cable_is_back() {
    for port in ["display_zmq", "display_ws"] {
        let (cable, sandbox) = (Cable::default(), Sandbox::at(Cable::NEAR));
        cable.near.enter(|| {
            let relay = Relay::start(&sandbox, &["--heartbeat", "1s"]);
            let cli = Cli::init_at(&sandbox, &relay.url("cms_zmq"), &relay.url(port));
            let agent = Agent::join(&cli, "lobby", Agent::RECORDER);
            let running = cable.far.enter(|| agent.start());
            cable.pull();
            cli.run("send command note --all --ttl 1h").ok();
            assert_eq!(
                relay.wait_until_offline(&agent.channel())["last_end"],
                "it stopped answering heartbeats"
            );
            running.wait_for("the relay was silent");
            assert!(agent.ran().is_empty());

            cable.plug_in();
            assert_outcome(&cli.json("status --wait", 0)["displays"][0], "done", "");
            assert_eq!(agent.ran().len(), 1);
        });
    }
}

#[test]
#[ignore = "needs root and nftables, for network namespaces"]
fn a_stock_player_on_a_pulled_cable_gets_again_only_what_is_harmless() {
    let (cable, sandbox) = (Cable::default(), Sandbox::at(Cable::NEAR));
    cable.near.enter(|| {
        let relay = Relay::start(&sandbox, &[]);
        let connect = || cable.far.enter(|| Player::connect(relay.address("display_zmq"), "sign"));
        let player = connect();
        relay.wait_until_online(&["sign"]);
        cable.pull();
        let sender = relay.sender();
        let [collect, reboot]: [MessageId; 2] =
            [("collect", 5), ("reboot", 8)].map(|(text, qos)| sender.send(envelope("sign", text, qos)));
        for id in [collect, reboot] {
            assert_eq!(sender.wait_for_state(id, "sent")["final"], false);
        }
        // The player restarts while it is cut off, and the relay hears nothing of that.
        socket2::SockRef::from(&player.stream).set_linger(Some(std::time::Duration::ZERO)).unwrap();
        drop(player);

        cable.plug_in();
        let mut player = connect();
        assert_eq!(player.next_message().unwrap(), "collect");
        assert_outcome(&sender.final_status(collect), "sent", "");
        assert_outcome(&sender.final_status(reboot), "unconfirmed", "the link broke");
        sender.send(envelope("sign", "next", 8));
        assert_eq!(player.next_message().unwrap(), "next");
    });
}
