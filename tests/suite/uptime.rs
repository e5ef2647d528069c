//! `beckon report`.

use std::fs;

use beckon_tests::{Agent, Cli, Player, Program, Relay, Sandbox, fake_clock, until};
use serde_json::{Value, json};

const HOUR: f64 = 3600.0;

/// Online, offline and unknown, in whole hours, and then the outages.
fn figures(relay: &Relay, channel: &str, month: &str) -> [i64; 4] {
    let reply = relay.sender().ask(&json!({"type": "uptime", "channels": [channel], "month": month}));
    let uptime = &reply["displays"][0];
    let hours = |field: &str| (uptime[field].as_f64().unwrap() / 1000.0 / HOUR).round() as i64;
    [hours("online_ms"), hours("offline_ms"), hours("unknown_ms"), uptime["outages"].as_i64().unwrap()]
}

#[test]
#[ignore = "needs libfaketime"]
fn a_month_adds_up_through_flapping_a_crash_and_the_turn_of_the_month() {
    let sandbox = Sandbox::default();
    let set_clock = |time: &str| {
        fs::rename(sandbox.write("next-clock", format!("@2031-{time}:00:00")), sandbox.path("clock"))
            .unwrap();
    };
    set_clock("01-31 10");
    let mut command = sandbox.program(Program::Relay);
    command.envs(fake_clock("")).env_remove("FAKETIME").env("TZ", "UTC").env("FAKETIME_NO_CACHE", "1");
    command.env("FAKETIME_TIMESTAMP_FILE", sandbox.path("clock"));
    let mut relay = Relay::launch(&sandbox, "relay", command);
    Cli::init(&sandbox, &relay).run("display add sign --channel sign --websocket").ok();
    let connect = |relay: &Relay| {
        let player = Player::connect(relay.address("display_zmq"), "sign");
        relay.wait_until_online(&["sign"]);
        // It is answered after a commit.
        relay.announce_key("key");
        player
    };
    let disconnect = |relay: &Relay, player: Player| {
        drop(player);
        relay.wait_until_offline("sign");
        relay.announce_key("key");
    };

    let mut player = connect(&relay);
    set_clock("01-31 13");
    // More often than the connections that the relay keeps.
    for _ in 0..60 {
        disconnect(&relay, player);
        player = connect(&relay);
    }
    disconnect(&relay, player);
    set_clock("01-31 15");
    let _player = connect(&relay);
    set_clock("02-01 04");
    relay.announce_key("key");
    assert_eq!(figures(&relay, "sign", "2031-01"), [3 + 9, 2, 0, 61]);
    assert_eq!(figures(&relay, "sign", "2031-02"), [4, 0, 0, 0]);

    relay.process.kill();
    set_clock("02-01 11");
    relay.revive();
    relay.announce_key("key");
    set_clock("02-01 12");
    assert_eq!(figures(&relay, "sign", "2031-02"), [4, 1, 7, 0]);
    let _player = connect(&relay);
    set_clock("02-01 14");
    assert_eq!(figures(&relay, "sign", "2031-02"), [6, 1, 7, 0]);
    assert_eq!(figures(&relay, "sign", "2031-01"), [12, 2, 0, 61]);
}

#[test]
fn a_report_counts_outages_and_failures_as_a_table_csv_or_json() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    cli.run("display add =absent --channel absent --websocket").ok();
    let agent = Agent::join(&cli, "lobby", "commands.good = ['true']\ncommands.bad = ['false']");
    relay.wait_until_offline(&agent.channel());
    let report = || cli.json("report", 0)["displays"].take();
    // It is answered after a commit. The join's own connection counts for nothing.
    relay.announce_key("key");
    assert_eq!(report()[1]["outages"], 0);
    let mut running = agent.start();
    for code in ["good", "bad", "bad"] {
        cli.outcome(&format!("command {code}"), "lobby");
    }
    running.kill();

    let displays = until("the outage", || Some(report()).filter(|displays| displays[1]["outages"] == 1));
    assert_eq!([&displays[0]["failed_instructions"], &displays[1]["failed_instructions"]], [0, 2]);
    assert_eq!(displays[0]["online_percent"], Value::Null);
    assert!((0.01..=100.0).contains(&displays[1]["online_percent"].as_f64().unwrap()));
    let csv = cli.run("report --csv").ok();
    assert_eq!(csv.lines().nth(1).unwrap(), r#""'=absent","","","0","0","0","0","0""#);
    assert!(csv.ends_with(r#","1","2""#), "{csv}");
    assert!(cli.run("report --display lobby").ok().lines().nth(1).unwrap().contains('%'));
    cli.run("report --month 2020-01").fails_with("keeps the months from");
}
