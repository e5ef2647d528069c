//! The admin API's figures, held against what really happened.

use std::collections::BTreeSet;

use beckon_sys::wall_clock;
use beckon_tests::{Agent, Cli, Player, Relay, Sandbox, WebPlayer, envelope, until};
use serde_json::{Value, json};

use crate::{assert_outcome, column};

const REBOOT: &str = "commands.reboot = ['true']";

pub fn connect(relay: &Relay, channel: &str) -> Player {
    let began = wall_clock().0;
    let player = Player::connect(relay.address("display_zmq"), channel);
    until("the new connection is known", || {
        let presence = relay.presence(channel);
        (presence["online"] == true && presence["since"].as_i64() >= Some(began)).then_some(())
    });
    player
}

pub fn disconnect(relay: &Relay, player: Player, channel: &str) {
    drop(player);
    relay.wait_until_offline(channel);
}

pub fn post_all(relay: &Relay, messages: impl IntoIterator<Item = Value>) {
    assert_eq!(relay.post(&json!({"type": "multi", "messages": Value::from_iter(messages)})).0, 201);
}

pub fn wait_until_all_are_final(relay: &Relay) {
    until("all are final", || {
        let waiting = relay.api("messages?state=queued,received,sent&limit=1000")["items"].take();
        waiting.as_array().unwrap().iter().all(|message| message["final"] == true).then_some(())
    });
}

/// As Xibo sends it to a WebSocket player.
pub fn unsealed_reboot(channel: &str) -> Value {
    let instruction = json!({"action": "commandAction", "commandCode": "reboot",
        "createdDt": "2027-01-01T00:00:00+00:00", "ttl": 60});
    json!({"channel": channel, "key": "none", "message": instruction.to_string(), "qos": 8, "isWebSocket": true})
}

fn latest_send(relay: &Relay) -> String {
    column(&relay.api("sends")["items"], "id").remove(0)
}

/// Waits until the latest send's displays, by name or else by channel, are `[away, back, stayed]`.
#[track_caller]
fn wait_for_links(relay: &Relay, expected: [&[&str]; 3]) {
    let id = latest_send(relay);
    let displays = |link| {
        let messages = relay.api_list(&format!("messages?send={id}&link={link}"));
        let name =
            |message: &Value| message["name"].as_str().or(message["channel"].as_str()).map(String::from);
        BTreeSet::from_iter(messages.as_array().unwrap().iter().filter_map(name))
    };
    let sets = expected.map(|names| BTreeSet::from_iter(names.iter().map(ToString::to_string)));
    until(&format!("the links are {expected:?}"), || {
        (["away", "back", "stayed"].map(displays) == sets).then_some(())
    });
    let send = relay.api(&format!("sends/{id}"));
    assert_eq!([&send["away"], &send["back"]], [expected[0].len(), expected[1].len()]);
}

#[test]
fn a_display_that_returns_and_dies_again_is_still_away() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let agents = ["flaky", "sound", "steady"].map(|name| Agent::join(&cli, name, REBOOT));
    let [flaky, sound, _steady] = agents.each_ref().map(Agent::start);
    cli.run("send command reboot --all --wait").ok();

    drop((flaky, sound));
    wait_for_links(&relay, [&["flaky", "sound"], &[], &["steady"]]);
    let (flaky, _sound) = (agents[0].start(), agents[1].start());
    wait_for_links(&relay, [&[], &["flaky", "sound"], &["steady"]]);
    drop(flaky);
    wait_for_links(&relay, [&["flaky"], &["sound"], &["steady"]]);
}

#[test]
fn a_drop_before_the_set_time_counts_only_if_the_display_stays_away() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let agents = ["blinks", "dies"].map(|name| Agent::join(&cli, name, REBOOT));
    let running = agents.each_ref().map(Agent::start);
    cli.run("send command reboot --all --at +11m").ok();
    let path = format!("sends/{}", latest_send(&relay));
    let send =
        until("both have it", || Some(relay.api(&path)).filter(|send| send["states"]["received"] == 2));
    let delay_ms = send["act_at"].as_i64().unwrap() - send["started"].as_i64().unwrap();
    assert!((540_000..=660_000).contains(&delay_ms), "{send}");

    drop(running);
    wait_for_links(&relay, [&["blinks", "dies"], &[], &[]]);
    let _back = agents[0].start();
    wait_for_links(&relay, [&["dies"], &[], &["blinks"]]);
}

#[test]
fn a_restart_of_the_relay_counts_only_against_the_displays_that_stay_away() {
    for is_crash in [true, false] {
        let sandbox = Sandbox::default();
        let mut relay = Relay::start(&sandbox, &[]);
        let cli = Cli::init(&sandbox, &relay);
        let agents = ["agent", "dead-agent"].map(|name| Agent::join(&cli, name, REBOOT));
        let [_agent, dead_agent] = agents.each_ref().map(Agent::start);
        let _players = ["player", "dead-player"].map(|channel| connect(&relay, channel));
        let id = cli.json("send command reboot --all --wait", 0)["id"].take();
        post_all(
            &relay,
            ["player", "dead-player"]
                .map(|channel| json!({"channel": channel, "key": "", "message": "m", "send": id})),
        );
        wait_until_all_are_final(&relay);

        if is_crash {
            relay.process.kill()
        } else {
            relay.process.stop()
        }
        drop(dead_agent);
        relay.revive();
        let _player = connect(&relay, "player");
        wait_for_links(&relay, [&["dead-agent", "dead-player"], &[], &["agent", "player"]]);
    }
}

#[test]
fn a_crash_ends_each_connection_when_the_relay_was_last_alive() {
    let sandbox = Sandbox::default();
    let mut relay = Relay::start(&sandbox, &[]);
    let channels: Vec<_> = (0..12).map(|number| format!("sign-{number}")).collect();
    let _players: Vec<_> = channels.iter().map(|channel| connect(&relay, channel)).collect();
    let came_online: Vec<_> =
        channels.iter().map(|channel| relay.presence(channel)["since"].take()).collect();
    let last_alive = wall_clock().0;
    post_all(&relay, channels.iter().map(|channel| envelope(channel, "m", 8)));
    wait_until_all_are_final(&relay);
    relay.crash_and_revive();

    let mut connections = Vec::new();
    for (channel, came_online) in channels.iter().zip(&came_online) {
        let path = format!("displays/{channel}");
        let mut display = until("its end is on record", || {
            Some(relay.api(&path)).filter(|display| display["departures"][0].is_object())
        });
        let (presence, departure) = (&display["presence"], &display["departures"][0]);
        assert!(presence["online"] == false && presence["since"].as_i64() >= Some(last_alive), "{display}");
        assert_eq!([&departure["since"], &departure["until"]], [came_online, &presence["since"]]);
        connections.push(display["departures"].take());
    }
    // Neither another crash nor a new connection changes the past.
    relay.crash_and_revive();
    for (channel, departures) in channels.iter().zip(connections) {
        let _player = connect(&relay, channel);
        assert_eq!(relay.api(&format!("displays/{channel}"))["departures"], departures);
    }
}

#[test]
fn an_idle_relay_keeps_a_note_of_when_it_was_last_alive() {
    let sandbox = Sandbox::default();
    let mut relay = Relay::alone(&sandbox, &[]);
    let _player = connect(&relay, "sign");
    let later = wall_clock().0 + 9000;
    let outbox = rusqlite::Connection::open(relay.data_dir.join("outbox.db")).unwrap();
    until("it has made a note", || {
        let last: i64 = outbox.query_row("SELECT max(last_commit) FROM runs", [], |row| row.get(0)).unwrap();
        (last >= later).then_some(())
    });
    drop(outbox);
    relay.process.kill();
    let killed = wall_clock().0;
    relay.revive();

    assert!((later..=killed).contains(&relay.presence("sign")["since"].as_i64().unwrap()));
    assert_eq!(relay.api("displays?where=offline-for:1h")["total"], 0);
    assert!(relay.api("overview")["counted_since"].as_i64() >= Some(killed));
}

#[test]
fn a_send_shows_the_displays_that_the_command_rejected() {
    let sandbox = Sandbox::default();
    let mut relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let _running = Agent::join(&cli, "lobby", REBOOT).start();
    sandbox.write("fleet.csv", "name,channel,kind\nstock,stock-channel,websocket\n");
    cli.run("display import fleet.csv").ok();
    let report = cli.json("send command reboot --all --at +1s --wait", 3);
    let id = report["id"].as_str().unwrap();

    let problem = relay.api("messages?state=rejected")["items"][0].take();
    assert_outcome(&problem, "rejected", "a stock player cannot act at a set time");
    assert_eq!([&problem["name"], &problem["send"]], ["stock", id]);
    // Saying it again changes nothing, and nor does an envelope with the same id.
    let rejection = json!({"id": problem["id"], "channel": "stock-channel", "send": id, "label": "x", "qos": 8, "reason": "y"});
    assert_eq!(relay.sender().ask(&json!({"type": "reject", "rejections": [rejection]}))["type"], "accepted");
    post_all(
        &relay,
        [json!({"id": problem["id"], "channel": "stock-channel", "key": "", "message": "m", "send": id})],
    );
    relay.crash_and_revive();
    let send = relay.api(&format!("sends/{id}"));
    assert_eq!([&send["displays"], &send["states"]["done"], &send["states"]["rejected"]], [2, 1, 1]);
    assert_eq!(relay.api("overview")["outbox"]["messages"], 0);
}

#[test]
fn a_channel_that_was_sent_to_and_never_connected_is_offline() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    post_all(&relay, ["absent", "absent", "also-absent"].map(|channel| envelope(channel, "m", 8)));

    assert_eq!(relay.api("overview")["offline"], 2);
    assert_eq!(column(&relay.api("displays?online=false")["items"], "channel"), ["absent", "also-absent"]);
    assert_eq!(relay.api("displays/absent")["presence"], Value::Null);
    let send = relay.api(&format!("sends/{}", latest_send(&relay)));
    assert_eq!([&send["states"]["queued"], &send["displays"]], [3, 2]);
}

#[test]
fn a_mistyped_channel_is_forgotten_with_its_messages() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &["--history-age", "1s"]);
    let waiting = |channel, ttl| json!({"channel": channel, "key": "", "message": "m", "ttl": ttl});
    post_all(&relay, [waiting("typo", 1), waiting("awaited", 3600)]);
    until("it is forgotten", || {
        (column(&relay.api("displays")["items"], "channel") == ["awaited"]).then_some(())
    });
}

#[test]
fn problems_are_sorted_by_when_they_failed_and_page_both_ways() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let sender = relay.sender();
    let channels: Vec<_> = (0..7).map(|number| format!("sign-{number}")).collect();
    let waiting = |channel| json!({"channel": channel, "key": "", "message": "m", "ttl": 3600});
    let ids: Vec<_> = channels.iter().map(|channel| sender.send(waiting(channel))).collect();
    let mut times = Vec::new();
    for id in ids.iter().rev() {
        let at =
            sender.ask(&json!({"type": "cancel", "ids": [id]}))["messages"][0]["updated"].as_i64().unwrap();
        until("the clock has moved on", || (wall_clock().0 > at).then_some(()));
        times.push(at);
    }

    let list = "messages?state=cancelled&sort=-updated&limit=3";
    assert_eq!(column(&relay.api_list(list), "channel"), channels);
    let turn = |page: &Value, way: &str| relay.api(&format!("{list}&after={}", page[way].as_str().unwrap()));
    let first = relay.api(list);
    let second = turn(&first, "next");
    let third = turn(&second, "next");
    assert_eq!([&third["total"], &third["offset"]], [7, 6]);
    assert_eq!([&first["previous"], &third["next"]], [&Value::Null; 2]);
    assert_eq!([turn(&third, "previous"), turn(&second, "previous")], [second, first]);
    let between = relay.api(&format!("messages?sort=updated&since={}&until={}", times[4], times[6]));
    assert_eq!(column(&between["items"], "channel"), ["sign-2", "sign-1"]);
}

#[test]
fn one_xibo_action_on_a_mixed_fleet_is_one_send() {
    for is_sealed_first in [true, false] {
        let sandbox = Sandbox::default();
        let relay = Relay::start(&sandbox, &[]);
        relay.announce_key("key");
        let _web = WebPlayer::online(&relay, "key", "web");
        let mut messages =
            [unsealed_reboot("web"), envelope("one", "sealed", 8), envelope("two", "sealed", 8)];
        if is_sealed_first {
            messages.reverse();
        }
        post_all(&relay, messages);

        let sends = relay.api("sends")["items"].take();
        assert_eq!(
            (column(&sends, "label"), &sends[0]["guessed"]),
            (vec!["command reboot".into()], &json!(false))
        );
        assert_eq!(relay.api(&format!("sends/{}", latest_send(&relay)))["displays"], 3);
    }
}
