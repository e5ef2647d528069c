//! Acting at a set time.

use beckon_tests::{Agent, Cli, Relay, Sandbox, act_together};

use crate::{assert_outcome, column};

/// How close together they are is for the benchmark. Here, none may go by its own clock.
#[test]
#[ignore = "needs libfaketime"]
fn agents_whose_clocks_are_a_minute_apart_act_by_the_relays() {
    let late = act_together(4, 1).remove(0);
    assert!(late[0] > -1000.0 && late[3] < 9000.0, "{late:?}");
}

#[test]
fn a_timed_instruction_waits_on_the_device_and_holds_up_no_other() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let agent = Agent::join(&cli, "lobby", Agent::RECORDER);
    let mut running = agent.start();
    cli.run("send trigger-webhook tomorrow --all --at +1d").ok();
    cli.run("send trigger-webhook soon --all --at +3s --id soon").ok();
    running.wait_for_nth(2, r#""received""#);
    running.kill();
    let _running = agent.start();
    cli.run("status soon --wait").ok();
    assert!(beckon_sys::wall_clock().0 + 1000 > agent.ran()[0]["actAt"].as_i64().unwrap());
    assert_outcome(&cli.outcome("trigger-webhook now", "lobby"), "done", "");
    assert_eq!(column(&agent.ran().into(), "triggerCode"), ["soon", "now"]);

    cli.run("display add stock --channel stock --websocket").ok();
    assert_outcome(
        &cli.outcome("revert-to-schedule --at +1s", "stock"),
        "rejected",
        "cannot act at a set time",
    );
    cli.run("send collect-now --all --at 2020-01-01").fails_with("in the past");
}
