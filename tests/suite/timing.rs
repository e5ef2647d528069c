//! Acting at a set time.

use beckon_tests::{Agent, Cli, Relay, Sandbox, SkewedFleet, until};

use crate::{assert_outcome, column};

/// Load makes an agent early only by half the delay of its quickest ping, so this bound always holds.
const EARLIEST_MS: f64 = -250.0;
/// Load can make an agent late by any amount, so this bound need only hold in some round.
const TOGETHER_MS: f64 = 50.0;

/// The closest of their clocks is 10 s out, so an agent that went by its own would miss in every round.
#[test]
#[ignore = "needs libfaketime"]
fn agents_whose_clocks_are_a_minute_apart_act_together_by_the_relays() {
    let sandbox = Sandbox::default();
    let fleet = SkewedFleet::start(&sandbox, 4);
    until("all of the agents act at the set time", || {
        let lateness = fleet.act();
        println!("milliseconds late: {lateness:.1?}");
        assert!(lateness[0] > EARLIEST_MS, "an agent acted early");
        lateness.iter().all(|late| late.abs() < TOGETHER_MS).then_some(())
    });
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
    assert!(agent.lateness_ms("ran") > EARLIEST_MS, "it acted early");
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
