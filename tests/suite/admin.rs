//! The admin API.

use std::os::unix::fs::PermissionsExt;

use beckon_tests::{
    Agent, Cli, Player, Program, Relay, Sandbox, Subscriber, WebPlayer, envelope, run, until,
};
use serde_json::{Value, json};

use crate::column;

#[test]
fn every_documented_endpoint_needs_the_token_that_the_relay_made() {
    let sandbox = Sandbox::default();
    let token = || run(sandbox.program(Program::Relay).args(["token", "--data-dir", "relay"]));
    token().fails_with("makes it when it first starts");
    let mut relay = Relay::start(&sandbox, &[]);
    let token = token().ok();
    assert_eq!(relay.data_dir.join("admin-token").metadata().unwrap().permissions().mode() & 0o077, 0);
    relay.crash_and_revive();

    let document: Value = serde_json::from_str(&relay.get("/api/v1/openapi.json").1).unwrap();
    let paths = document["paths"].as_object().unwrap();
    assert_eq!(paths.len(), 11);
    for path in paths.keys() {
        let id = "0".repeat(if path.contains("sends") { 16 } else { 32 });
        let filled = path.replace("{id}", &id).replace("{channel}", "none");
        assert_eq!([relay.get(&filled).0, relay.get_with(&filled, "wrong").0], [401; 2], "{path}");
        assert_eq!(relay.get_with(&filled, &token).0, if filled == *path { 200 } else { 404 }, "{path}");
    }
    for reference in document.to_string().split("#/components/schemas/").skip(1) {
        let name = reference.split('"').next().unwrap();
        assert!(document["components"]["schemas"][name].is_object(), "{name} is not described");
    }
    for (query, cause) in [
        ("displays?limit=1001", "limit is from 1 to 1000"),
        ("displays?onlin=true", "unknown field `onlin`"),
        ("displays?sort=size", "unknown variant `size`"),
        ("messages?search=lobby", "search needs sort"),
        ("messages?state=lost", "a state is one of"),
        ("sends?after=x", "not the next of an earlier page"),
        ("sends/x", "Cannot parse `id`"),
    ] {
        let (status, body) = relay.get_with(&format!("/api/v1/{query}"), &token);
        assert!(status == 400 && body.contains(cause), "{query}: {body}");
    }
}

/// Shared with the cluster's tests, where `relay` is any one of several.
pub fn assert_lists_page_through_everything_once(relay: &Relay) {
    let channels: Vec<_> = (0..25).map(|number| format!("sign-{number:02}")).collect();
    let _online: Vec<_> = channels[..10].iter().map(|channel| Subscriber::online(relay, channel)).collect();
    let (sender, mut ids) = (relay.sender(), Vec::new());
    for send in 0..7 {
        let message = |channel: &String| {
            let id = format!("{:032x}", rand::random::<u128>());
            json!({"channel": channel, "key": "", "message": "m", "id": id, "send": format!("{send:016x}"), "ttl": 3600})
        };
        let messages = Value::from_iter(channels.iter().map(message));
        assert_eq!(sender.exchange(json!({"type": "multi", "messages": messages}).to_string()), "1");
        ids.extend(column(&messages, "id"));
    }
    let _late: Vec<_> = channels[10..].iter().map(|channel| Subscriber::online(relay, channel)).collect();
    until("all have arrived", || (relay.api("overview")["outbox"]["messages"] == 0).then_some(()));

    assert_eq!(column(&relay.api_list("displays?limit=4"), "channel"), channels);
    assert_eq!(relay.api("displays?search=SIGN-1&limit=1")["total"], 10);
    let messages = relay.api_list("messages?limit=9");
    let (mut listed, times) = (column(&messages, "id"), messages.as_array().unwrap());
    assert!(times.is_sorted_by_key(|message| -message["accepted"].as_i64().unwrap()));
    listed.sort();
    ids.sort();
    assert_eq!(listed, ids);
    let sends = relay.api_list("sends?limit=2");
    assert_eq!(column(&sends, "id"), (0..7).rev().map(|send| format!("{send:016x}")).collect::<Vec<_>>());
    assert!(sends.as_array().unwrap().iter().all(|send| send["states"]["sent"] == 25), "{sends}");
    assert_eq!(relay.api_list("messages?send=0000000000000003&limit=4").as_array().unwrap().len(), 25);
    assert_eq!(relay.api(&format!("messages/{}", ids[0]))["state"], "sent");
}

#[test]
fn lists_page_through_everything_once() {
    assert_lists_page_through_everything_once(&Relay::start(&Sandbox::default(), &[]));
}

#[test]
fn a_xibo_reboot_of_800_players_is_one_send_that_shows_who_came_back() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let channels: Vec<_> = (0..800).map(|number| format!("player-{number:03}")).collect();
    let connect = |channel: &String| Player::connect(relay.address("display_zmq"), channel);
    let mut players: Vec<_> = channels[..790].iter().map(connect).collect();
    relay.wait_until_online(&channels[..790]);
    // Batches keep a busy machine from pausing long enough to end the burst.
    for batch in channels.chunks(400) {
        let messages: Vec<_> = batch.iter().map(|channel| envelope(channel, "sealed", 8)).collect();
        assert_eq!(relay.post(&json!({"type": "multi", "messages": messages})).0, 201);
    }
    players.iter_mut().for_each(|player| assert_eq!(player.next_message().unwrap(), "sealed"));
    let _stayed = players.split_off(785);
    drop(players);
    until("they are offline", || (relay.api("overview")["online"] == 5).then_some(()));
    let _back: Vec<_> = channels[..782].iter().map(connect).collect();

    let sends = relay.api("sends")["items"].take();
    assert_eq!((column(&sends, "label"), &sends[0]["guessed"]), (vec!["command".into()], &json!(true)));
    let id = sends[0]["id"].as_str().unwrap();
    // For the players that stayed, the relay learns of the arrival only at its next check.
    let is_settled = |send: &Value| send["back"] == 782 && send["states"]["sending"] == 0;
    let send = until("they are back", || Some(relay.api(&format!("sends/{id}"))).filter(is_settled));
    assert_eq!([&send["states"]["sent"], &send["states"]["queued"], &send["away"]], [790, 10, 3]);
    let away = relay.api(&format!("messages?send={id}&link=away"))["items"].take();
    let mut away = column(&away, "channel");
    away.sort();
    assert_eq!(away, ["player-782", "player-783", "player-784"]);
    let timeline = relay.api("displays/player-000");
    assert_eq!(column(&timeline["departures"], "reason"), ["the display closed the connection"]);
}

#[test]
fn sends_and_events_carry_actions_and_names() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let agent = Agent::join(&cli, "lobby", "commands.fail = ['false']");
    until("the join's connection has ended", || (relay.api("overview")["offline"] == 1).then_some(()));
    let start = relay.api("events")["next"].take();
    let running = agent.start();
    let report = cli.json("send command fail --all --wait", 3);
    drop(running);

    let (mut events, mut next) = (Vec::new(), start);
    while events.last().is_none_or(|event: &Value| event["type"] != "offline") || events.len() < 4 {
        let mut feed = relay.api(&format!("events?wait=true&after={}", next.as_str().unwrap()));
        assert_eq!(feed["missed"], false);
        events.append(feed["events"].as_array_mut().unwrap());
        next = feed["next"].take();
    }
    let event = |kind: &str| events.iter().find(|event| event["type"] == kind).unwrap();
    assert_eq!([&event("send")["send"], &event("send")["label"]], [&report["id"], &json!("command fail")]);
    assert_eq!(
        [&event("online")["name"], &event("outcome")["name"], &event("outcome")["state"]],
        ["lobby", "lobby", "failed"]
    );

    relay.announce_key("key");
    let mut player = WebPlayer::online(&relay, "key", "web");
    let instruction = json!({"action": "changeLayout", "layoutId": 7, "duration": 0, "downloadRequired": false,
        "changeMode": "replace", "createdDt": "2027-01-01T00:00:00+00:00", "ttl": 60});
    relay
        .post(&json!({"channel": "web", "key": "", "message": instruction.to_string(), "isWebSocket": true}));
    player.next_message().unwrap();
    assert_eq!(column(&relay.api("sends")["items"], "label"), ["change-layout 7", "command fail"]);

    cli.run("display remove lobby").ok();
    assert_eq!(column(&relay.api("displays")["items"], "channel"), ["web"]);
}
