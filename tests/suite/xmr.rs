//! What a Xibo CMS and its players expect of XMR, and the opposite of each of XMR's faults.

use beckon_tests::{Player, Relay, Sandbox, Sender, Subscriber, WebPlayer, envelope};
use serde_json::{Value, json};

use crate::assert_outcome;

pub fn web_envelope(channel: &str, message: &str) -> Value {
    json!({"channel": channel, "key": "none", "message": message, "isWebSocket": true})
}

#[test]
fn the_rep_socket_answers_as_xmr_does_and_outlives_bad_requests() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &["--heartbeat", "100ms"]);
    let player = Subscriber::online(&relay, "sign");
    assert_eq!(player.next_frames(), ["H", "", ""]);

    let sender = Sender::connect(&relay.url("cms_zmq"));
    // With these, a REQ socket puts a request id before the delimiter.
    sender.0.set_req_correlate(true).unwrap();
    sender.0.set_req_relaxed(true).unwrap();
    for bad in [
        &b""[..],
        b"\xff\xfe",
        b"[]",
        b"{",
        br#"{"channel":"sign","key":"k"}"#,
        br#"{"channel":7,"key":"k","message":"m"}"#,
    ] {
        assert_eq!(sender.exchange(bad), "");
    }
    assert!(relay.process.wait_for("missing field `message`").contains("refused a request"));

    let odd = "not base64: \"é\u{1F4FA}\u{0}\n";
    assert_eq!(
        sender.exchange(json!({"channel": "sign", "key": odd, "message": "", "extra": 1}).to_string()),
        "1"
    );
    assert_eq!(player.next_envelope(), ["sign", odd, ""]);
}

#[test]
fn statistics_have_xmrs_shape_and_reading_resets_them() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let (sender, player) = (relay.sender(), Subscriber::online(&relay, "here"));
    sender.send(envelope("away", "m", 5));
    sender.final_status(sender.send(envelope("here", "m", 10)));
    player.next_message();
    let stats = |peak: u32, each: u32| {
        let mut counters = json!({"total": 2 * each, "sent": each});
        (1..=10).for_each(|qos| counters[format!("qos{qos}")] = json!(if qos % 5 == 0 { each } else { 0 }));
        json!({"peakQueueSize": peak, "currentQueueSize": 1, "messageCounters": counters})
    };
    assert_eq!(serde_json::from_str::<Value>(&sender.exchange("stats")).unwrap(), stats(2, 1));
    let (status, body) = relay.post(&json!({"type": "stats"}));
    assert_eq!((status, serde_json::from_str::<Value>(&body).unwrap()), (200, stats(1, 0)));
}

#[test]
fn a_batch_is_accepted_whole_or_not_at_all() {
    let sandbox = Sandbox::default();
    let relay = Relay::alone(&sandbox, &["--outbox-max-messages", "3"]);
    let multi = |messages: &[Value]| relay.post(&json!({"type": "multi", "messages": messages}));
    let message = |text: &str| envelope("sign", text, 10);

    let (status, reason) = multi(&[message("lost"), json!({"channel": "sign", "message": "m"})]);
    assert!(status == 422 && reason.starts_with("messages[1]: missing field `key`"), "{status} {reason}");
    let (status, reason) = multi(&vec![message("lost"); 4]);
    assert!(status == 503 && reason.starts_with("messages[3]: the outbox is full"), "{status} {reason}");
    assert_eq!(multi(&[message("one"), message("two")]), (201, String::new()));
    assert_eq!(relay.post(&message("three")), (201, String::new()));

    let player = Subscriber::online(&relay, "sign");
    assert_eq!([(); 3].map(|()| player.next_message()), ["one", "two", "three"]);
}

#[test]
fn messages_and_keys_wait_for_absent_displays_through_a_crash() {
    let sandbox = Sandbox::default();
    let mut relay = Relay::alone(&sandbox, &["--log-level", "debug"]);
    for (secret, key) in [
        ("cms-one-secret", "xmr_yesterday"),
        ("cms-one-secret", "xmr_today"),
        ("cms-two-secret", "xmr_other"),
    ] {
        assert_eq!(relay.post(&json!({"type": "keys", "id": secret, "key": key})).0, 201);
        assert_eq!(relay.post(&web_envelope(&key[4..], "for the web")).0, 201);
    }
    assert_eq!(relay.post(&envelope("sealed", "for zeromq", 5)).0, 201);
    let mut traces = relay.process.lines().concat().into_bytes();
    relay.crash_and_revive();

    assert_eq!(Subscriber::online(&relay, "sealed").next_message(), "for zeromq");
    for key in ["xmr_yesterday", "xmr_today", "xmr_other"] {
        assert_eq!(WebPlayer::online(&relay, key, &key[4..]).next_message().unwrap(), "for the web");
    }
    assert_eq!(WebPlayer::connect(relay.address("display_ws"), "xmr_wrong", "today").next_text(), None);

    traces.extend(relay.process.lines().concat().bytes());
    traces.extend(
        relay.data_dir.read_dir().unwrap().flat_map(|file| std::fs::read(file.unwrap().path()).unwrap()),
    );
    let traces = String::from_utf8_lossy(&traces);
    assert!(traces.contains("for zeromq") && !traces.contains("-secret") && !traces.contains("xmr_"));
}

#[test]
fn equal_priorities_keep_their_order_and_urgent_ones_pass_the_paced() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &["--pace", "0.001", "--pace-ceiling", "0.001"]);
    let (sender, player) = (relay.sender(), Subscriber::online(&relay, "sign"));
    sender.send(envelope("sign", "first collection", 5));
    assert_eq!(player.next_message(), "first collection");
    let paced = sender.send(envelope("sign", "second collection", 5));
    let urgent = [("changeLayout", 10), ("alert", 3), ("command", 8), ("revertToSchedule", 10)];
    let batch = urgent.map(|(message, qos)| envelope("sign", message, qos));
    assert_eq!(relay.post(&json!({"type": "multi", "messages": batch})).0, 201);
    assert_eq!(urgent.map(|_| player.next_message()), urgent.map(|(message, _)| message));
    assert_eq!(sender.status(paced)["state"], "queued");
}

#[test]
fn an_empty_or_partial_subscription_hears_only_heartbeats() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &["--heartbeat", "100ms"]);
    let mut snoopers = ["", "sec"].map(|topic| Player::connect(relay.address("display_zmq"), topic));
    snoopers.iter_mut().for_each(|snooper| assert_eq!(snooper.next_frames().unwrap(), ["H", "", ""]));
    let player = Subscriber::online(&relay, "secret");
    relay.sender().send(envelope("secret", "private", 10));
    assert_eq!(player.next_message(), "private");
    drop(relay);
    assert_eq!(snoopers.map(|mut snooper| snooper.next_message()), [None, None]);
}

#[test]
fn a_channel_shared_by_thousands_reaches_them_all() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &["--log-level", "debug"]);
    let mut players: Vec<_> =
        (0..3000).map(|_| Player::connect(relay.address("display_zmq"), "playerLinux")).collect();
    relay.process.wait_for_nth(3000, r#""subscribed""#);
    let sender = relay.sender();
    // The last subscription may still be on its way to the core, behind its line in the log.
    sender.final_status(sender.send(envelope("playerLinux", "warm-up", 10)));
    sender.send(envelope("playerLinux", "for all", 8));
    for player in &mut players {
        let message = std::iter::from_fn(|| player.next_message()).find(|message| message != "warm-up");
        assert_eq!(message.unwrap(), "for all");
    }
}

#[test]
fn a_websocket_gets_heartbeats_and_pings_and_a_reconnect_is_served_at_once() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    relay.announce_key("key");
    let mut old = WebPlayer::online(&relay, "key", "sign");
    let mut new = WebPlayer::connect(relay.address("display_ws"), "key", "sign");
    assert!(new.0.read().unwrap().is_ping());
    assert_eq!(new.next_text().unwrap(), "H");
    assert_eq!(relay.post(&web_envelope("sign", r#"{"action":"collectNow"}"#)).0, 201);
    assert_eq!(new.next_message().unwrap(), r#"{"action":"collectNow"}"#);
    assert_eq!(old.next_message(), None);

    new.0.send(tungstenite::Message::Ping("there?".into())).unwrap();
    assert!(
        std::iter::repeat_with(|| new.0.read().unwrap())
            .any(|frame| frame == tungstenite::Message::Pong("there?".into()))
    );
}

#[test]
fn a_message_for_the_other_transport_is_reported_as_just_that() {
    let sandbox = Sandbox::default();
    let relay = Relay::alone(&sandbox, &[]);
    relay.announce_key("key");
    let (_web, _zeromq) = (WebPlayer::online(&relay, "key", "web"), Subscriber::online(&relay, "zeromq"));
    let sender = relay.sender();
    let waiting = sender.send(envelope("web", "sealed", 10));
    assert_outcome(
        &sender.status(waiting),
        "queued",
        "addressed to ZeroMQ, but the display connected over WebSocket",
    );
    let timed_out = sender.send(web_envelope("zeromq", r#"{"ttl":1}"#));
    assert_outcome(
        &sender.final_status(timed_out),
        "expired",
        "addressed to WebSocket, but the display connected over ZeroMQ",
    );
    relay.process.wait_for_nth(2, "cannot deliver");
}
