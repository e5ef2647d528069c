//! The dashboard, in Chromium, with 10,000 displays. It leaves screenshots in `target/screenshots`.

use beckon_tests::{Agent, Cli, Player, Process, Relay, Sandbox, envelope, repository, run, until};
use serde_json::{Value, json};

const MARKUP_NAME: &str = "<img src=x onerror=alert(1)>";

#[test]
#[ignore = "needs Node and Chromium"]
fn an_operator_can_follow_a_fleet_in_a_browser() {
    let sandbox = Sandbox::default();
    let mut relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let config = r#"
        commands.check = { run = ['sh', '-c', 'echo "<script>alert(1)</script>"; exit 2'], output = true }
        commands.evacuate = { run = ['true'], idempotent = true }
    "#;
    let running = Agent::join(&cli, MARKUP_NAME, config).start();
    Agent::join(&cli, "window", "");
    cli.run("send command check --all --ttl 3s --wait").exits(3);
    run(cli.command("group add north window").arg(MARKUP_NAME)).ok();
    run(cli.command("group add <b>menu</b>").arg(MARKUP_NAME)).ok();
    // One display applies the alarm. The other is away until after it has been replaced.
    cli.run("set alarm command evacuate --group north").ok();
    until("one has applied it", || relay.api("messages?state=done")["items"].get(0).map(drop));
    cli.run("set alarm revert-to-schedule --display window").ok();

    let channels: Vec<_> = (0..10_000).map(|_| format!("{:032x}", rand::random::<u128>())).collect();
    let connect = |channel: &String| Player::connect(relay.address("display_zmq"), channel);
    let _others: Vec<_> = channels[800..].iter().map(connect).collect();
    let mut rebooting: Vec<_> = channels[..800].iter().map(connect).collect();
    relay.wait_until_online(&channels);
    let send = |channels: &[String], qos| {
        let messages = Value::from_iter(channels.iter().map(|channel| envelope(channel, "sealed", qos)));
        assert_eq!(relay.post(&json!({"type": "multi", "messages": messages})).0, 201);
    };
    send(&channels[..800], 8);
    rebooting.iter_mut().for_each(|player| drop(player.next_message()));
    drop(rebooting);
    until("they have dropped off", || (relay.api("overview")["offline"] == 801).then_some(()));
    let _back: Vec<_> = channels[3..800].iter().map(connect).collect();
    send(&channels[800..3000], 5);

    let screenshots = repository().join("target/screenshots");
    let mut script = sandbox.command("node");
    script.arg(repository().join("tests/outside/dashboard.mjs"));
    let mut browser = Process::start(script.args([relay.url("admin"), relay.admin_token()]).arg(screenshots));
    browser.wait_for("stop the agent");
    drop(running);
    browser.wait_for("stop the relay");
    relay.process.stop();
    assert_eq!(browser.exit_status(), Some(0));
}
