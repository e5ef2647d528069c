//! The dashboard, in Chromium. It leaves screenshots in `target/screenshots`.

use beckon_sys::wall_clock;
use beckon_tests::{
    Agent, Cli, Player, Process, Relay, Sandbox, WebPlayer, envelope, repository, run, until,
};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::figures::{connect, disconnect, post_all, unsealed_reboot, wait_until_all_are_final};

const MARKUP_NAME: &str = "<img src=x onerror=alert(1)>";

/// Starts one of the scripts in `tests/outside`.
fn browse(sandbox: &Sandbox, relay: &Relay, script: &str) -> Process {
    let mut node = sandbox.command("node");
    node.arg(repository().join("tests/outside").join(script));
    node.args([relay.url("admin"), relay.admin_token()]).arg(repository().join("target/screenshots"));
    Process::start(&mut node)
}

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

    let mut browser = browse(&sandbox, &relay, "dashboard.mjs");
    browser.wait_for("stop the agent");
    drop(running);
    browser.wait_for("stop the relay");
    relay.process.stop();
    assert_eq!(browser.exit_status(), Some(0));
}

/// Three messages fail, of which the first to be accepted is the last.
fn cause_problems(cli: &Cli<'_>, relay: &Relay, slow: &Agent<'_>) {
    let wait_for =
        |state| until(state, || relay.api(&format!("messages?state={state}"))["items"].get(0).map(drop));
    cli.run("send command hold --display slow").ok();
    cli.sandbox.write("fleet.csv", "name,channel,kind\nstock,stock-channel,websocket\n");
    cli.run("display import fleet.csv").ok();
    run(cli.command("send revert-to-schedule --at +1s --wait --where").arg("not display:slow")).exits(3);
    post_all(relay, [json!({"channel": "never-seen", "key": "", "message": "m", "ttl": 1})]);
    wait_for("expired");
    slow.write("released", "");
    wait_for("failed");
}

/// Of ten players, four drop off and return, and three are lost. The relay crashes afterwards.
fn reboot_players(relay: &mut Relay) -> (WebPlayer, [Player; 6]) {
    let returning = ["back-1", "back-2", "back-3", "back-4"];
    let leaving = [&returning[..], &["dead", "died-again"]].concat();
    let staying = ["stays-1", "stays-2", "lost-in-crash"];
    relay.announce_key("key");
    let _web = WebPlayer::online(relay, "key", "web");
    let _staying = staying.map(|channel| connect(relay, channel));
    let players: Vec<_> = leaving.iter().map(|channel| connect(relay, channel)).collect();
    let sealed = leaving.iter().chain(&staying).map(|channel| envelope(channel, "sealed", 8));
    post_all(relay, sealed.chain([unsealed_reboot("web")]));
    wait_until_all_are_final(relay);
    for (player, channel) in players.into_iter().zip(leaving) {
        disconnect(relay, player, channel);
    }
    disconnect(relay, connect(relay, "died-again"), "died-again");
    let sends = relay.api("sends?limit=1")["items"].take();
    let path = format!("sends/{}", sends[0]["id"].as_str().unwrap());
    until("the drops are on disk", || (relay.api(&path)["away"] == 6).then_some(()));

    relay.crash_and_revive();
    let online = ["back-1", "back-2", "back-3", "back-4", "stays-1", "stays-2"];
    (WebPlayer::online(relay, "key", "web"), online.map(|channel| connect(relay, channel)))
}

/// Two pages of messages, with a new connection between them and another after.
fn fill_timeline(relay: &Relay) -> Player {
    let send_page = || {
        post_all(relay, vec![json!({"channel": "busy", "key": "", "message": "m", "label": "note"}); 50]);
        wait_until_all_are_final(relay);
    };
    let first = connect(relay, "busy");
    send_page();
    disconnect(relay, first, "busy");
    let _second = connect(relay, "busy");
    send_page();
    connect(relay, "busy")
}

#[test]
#[ignore = "needs Node and Chromium"]
fn the_figures_on_the_page_are_what_happened() {
    let sandbox = Sandbox::default();
    let mut relay = Relay::start(&sandbox, &["--drain-time", "1h"]);
    let cli = Cli::init(&sandbox, &relay);
    let hold = "commands.hold = ['sh', '-c', 'until test -e released; do sleep 0.1; done; exit 1']";
    let agents = [Agent::join(&cli, "slow", hold), Agent::join(&cli, "lobby", Agent::RECORDER)];
    let _running = agents.each_ref().map(Agent::start);
    cause_problems(&cli, &relay, &agents[0]);
    let _players = reboot_players(&mut relay);
    let _busy = fill_timeline(&relay);
    let waiting =
        json!({"channel": "thrice", "key": "", "message": "m", "ttl": 3600, "send": "0000000000000003"});
    post_all(&relay, vec![waiting; 3]);

    let mut browser = browse(&sandbox, &relay, "figures.mjs");
    browser.wait_for("drain the relay");
    relay.process.signal(Signal::USR1);
    assert_eq!(browser.exit_status(), Some(0));
}

#[test]
#[ignore = "needs Node and Chromium"]
fn the_page_allows_for_overlapping_sends_and_for_a_set_time() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &["--pace", "0.01"]);
    let cli = Cli::init(&sandbox, &relay);
    let agents = ["blinks", "dies"].map(|name| Agent::join(&cli, name, "commands.reboot = ['true']"));
    let running = agents.each_ref().map(Agent::start);
    cli.run("send command reboot --all --at +11m").ok();
    until("both have it", || relay.api("messages?state=received")["items"].get(1).map(drop));
    drop(running);
    relay.wait_until_offline(&agents[0].channel());
    let _back = agents[0].start();

    let _player = connect(&relay, "paced");
    for (count, ttl) in [(60, 4000), (90, 1_000_000)] {
        post_all(
            &relay,
            vec![json!({"channel": "paced", "key": "", "message": "m", "qos": 5, "ttl": ttl}); count],
        );
    }
    assert_eq!(browse(&sandbox, &relay, "forecasts.mjs").exit_status(), Some(0));
}

/// 10,000 displays in 1,000 groups. Returns the seven of shop 12 that stay online.
fn open_shops(cli: &Cli<'_>, relay: &Relay) -> Vec<Player> {
    let mut table = String::from("name,channel,kind,groups\n");
    for shop in 1..=1000 {
        for sign in 1..=10 {
            table.push_str(&format!("shop-{shop}-{sign},c-{shop}-{sign},websocket,Shop {shop}\n"));
        }
    }
    cli.sandbox.write("fleet.csv", table);
    cli.run("display import fleet.csv").ok();
    for channel in ["c-12-9", "c-12-2", "c-12-10"] {
        disconnect(relay, connect(relay, channel), channel);
        let at = wall_clock();
        until("the clock has moved on", || (wall_clock() > at).then_some(()));
    }
    [1, 3, 4, 5, 6, 7, 8].iter().map(|sign| connect(relay, &format!("c-12-{sign}"))).collect()
}

#[test]
#[ignore = "needs Node and Chromium"]
fn an_operator_finds_one_shop_among_a_thousand_on_a_page_that_stays_steady() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let _online = open_shops(&cli, &relay);
    let agent =
        Agent::join(&cli, "Zürich Café", "commands.noisy = { run = ['sh', 'noisy.sh'], output = true }");
    agent.write(
        "noisy.sh",
        "printf '\\033[31mline %s\\033[0m\\r\\n' $(seq 2000); printf '\u{202e}evil%0600d' 0; exit 1",
    );
    let _running = agent.start();
    run(cli.command("send command noisy --wait --display").arg(&agent.name)).exits(3);
    let send_note = |number: u32| {
        let (channel, send) = (format!("c-{}-1", number + 12), format!("{number:016}"));
        let label = format!("note {number}");
        post_all(
            &relay,
            [json!({"channel": channel, "key": "", "message": "m", "ttl": 1, "send": send, "label": label})],
        );
    };
    (1..=120).for_each(send_note);
    wait_until_all_are_final(&relay);

    let mut browser = browse(&sandbox, &relay, "shops.mjs");
    for number in 121..=128 {
        browser.wait_for(&format!("send note {number}"));
        send_note(number);
        browser.say("done");
    }
    browser.wait_for("hang the relay");
    relay.process.signal(Signal::STOP);
    browser.say("done");
    assert_eq!(browser.exit_status(), Some(0));
}
