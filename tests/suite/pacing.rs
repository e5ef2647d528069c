//! Bulk sends that the pace cannot fit into their timeout.

use std::fmt::Write;

use beckon_tests::{Cli, Player, Relay, Sandbox, until};
use serde_json::json;

#[test]
fn the_command_picks_a_timeout_that_fits_and_refuses_one_that_cannot() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &["--pace", "0.1", "--pace-ceiling", "0.1"]);
    let cli = Cli::init(&sandbox, &relay);
    let mut table = String::from("name,channel,kind\n");
    (0..30).for_each(|number| writeln!(table, "sign-{number},channel-{number},websocket").unwrap());
    sandbox.write("fleet.csv", table);
    cli.run("display import fleet.csv").ok();

    cli.run("send collect-now --all --ttl 299s").fails_with("give --ttl 300s or more");
    assert_eq!(relay.api("overview")["outbox"]["messages"], 0);
    let sent = cli.run("send collect-now --all").exits(0);
    assert!(sent.stderr.contains("the timeout is 6m 40s"), "{sent:?}");
    assert_eq!(cli.run("send collect-now --all --ttl 5s --qos 10").exits(0).stderr, "");
}

#[test]
fn a_cms_that_sends_more_than_the_ceiling_allows_is_logged_and_counted_before_they_expire() {
    let sandbox = Sandbox::default();
    let relay = Relay::alone(&sandbox, &["--pace", "1", "--pace-ceiling", "1"]);
    let _player = Player::connect(relay.address("display_zmq"), "sign");
    relay.wait_until_online(&["sign"]);
    let batch = |count| {
        let envelope = json!({"channel": "sign", "key": "", "message": "m", "qos": 1, "ttl": 1000});
        json!({"type": "multi", "messages": vec![envelope; count]})
    };
    assert_eq!(relay.post(&batch(1500)).0, 201);
    relay.process.wait_for("will time out before their turn");
    let counted = until("they are counted", || {
        Some(relay.metric("beckon_pace_overrun_messages_total")).filter(|&counted| counted > 0.0)
    });
    assert!((490.0..=510.0).contains(&counted), "{counted}");
    assert_eq!(relay.metric("beckon_outcomes_total{state=\"expired\"}"), 0.0);
}
