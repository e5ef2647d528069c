//! Input within the limits, against a relay that has the 256 MB that Xibo's Compose file gives it.

use std::io::Write;
use std::net::TcpStream;

use beckon_tests::{Agent, Cli, Player, Relay, Sandbox, until};
use serde_json::{Value, json};

use crate::limits::{MEMORY_CAP, assert_still_delivers, limited_relay};

const JSON: [(&str, &str); 1] = [("content-type", "application/json")];

fn batch(count: usize, channel: impl Fn(usize) -> String, bytes: usize) -> String {
    let envelope = |number| json!({"channel": channel(number), "key": "", "message": "m".repeat(bytes), "qos": 10, "ttl": 600});
    json!({"type": "multi", "messages": Value::from_iter((0..count).map(envelope))}).to_string()
}

/// Half go to each port.
fn ask_at_once(relay: &Relay, request: &str, count: usize) -> Vec<String> {
    std::thread::scope(|scope| {
        let ask = |number: usize| match number % 2 {
            0 => scope.spawn(|| relay.post_with(&JSON, request.into()).1),
            _ => scope.spawn(|| relay.sender().exchange(request)),
        };
        let asking: Vec<_> = (0..count).map(ask).collect();
        asking.into_iter().map(|asking| asking.join().unwrap()).collect()
    })
}

#[test]
fn large_batches_at_once_take_turns() {
    let sandbox = Sandbox::default();
    let relay = limited_relay(&sandbox, MEMORY_CAP);
    ask_at_once(&relay, &batch(4000, |number| format!("sign-{number}"), 4000), 12);
    assert_eq!(relay.api("overview")["outbox"]["messages"], 48_000);
    assert_still_delivers(&relay);
}

#[test]
fn a_reply_past_its_limit_is_refused_and_one_that_is_not_read_holds_nobody_up() {
    let sandbox = Sandbox::default();
    let relay = limited_relay(&sandbox, MEMORY_CAP);
    let cli = Cli::init(&sandbox, &relay);
    let _running =
        Agent::join(&cli, "lobby", r#"commands.loud = { run = ["seq", "2000"], output = true }"#).start();
    let id = cli.outcome("command loud", "lobby")["message_id"].take();
    let status = |count| json!({"type": "status", "ids": vec![&id; count]}).to_string();
    for reply in ask_at_once(&relay, &status(100_000), 2) {
        assert!(reply.contains("too_large") && reply.contains("ask about fewer"), "{reply}");
    }

    let request = status(3000);
    let deaf = |_| {
        let mut stream = TcpStream::connect(relay.address("cms_http")).unwrap();
        let head =
            format!("POST / HTTP/1.1\r\ncontent-type: application/json\r\ncontent-length: {}", request.len());
        write!(stream, "{head}\r\n\r\n{request}").unwrap();
        stream
    };
    let _deaf: Vec<_> = (0..3).map(deaf).collect();
    let reply: Value = serde_json::from_str(&relay.post_with(&JSON, request.clone()).1).unwrap();
    assert_eq!(reply["messages"].as_array().unwrap().len(), 3000);
    assert_still_delivers(&relay);
}

#[test]
fn the_outbox_stops_at_what_the_process_may_use_and_opens_again_after_a_crash() {
    let sandbox = Sandbox::default();
    let mut relay = limited_relay(&sandbox, MEMORY_CAP);
    let fill =
        |round: usize| relay.post_with(&JSON, batch(10_000, |number| format!("{round}-{number:0200}"), 1));
    let (status, reason) = (0..100).map(fill).find(|(status, _)| *status != 201).unwrap();
    assert!(status == 503 && reason.contains("memory"), "{status} {reason}");
    let waiting = relay.api("overview")["outbox"]["messages"].take();
    assert!(waiting.as_u64() >= Some(50_000), "{waiting}");
    relay.crash_and_revive();
    assert_eq!(relay.api("overview")["outbox"]["messages"], waiting);
}

#[test]
fn displays_that_do_not_read_hold_little_and_delay_no_other() {
    let sandbox = Sandbox::default();
    let relay = limited_relay(&sandbox, MEMORY_CAP);
    let channels: Vec<_> = (0..50).map(|number| format!("stalled-{number}")).collect();
    let _stalled: Vec<_> =
        channels.iter().map(|channel| Player::connect(relay.address("display_zmq"), channel)).collect();
    relay.wait_until_online(&channels);
    let request = batch(250, |number| channels[number % 50].clone(), 60_000);
    (0..20).for_each(|_| assert_eq!(relay.post_with(&JSON, request.clone()).0, 201));
    assert_still_delivers(&relay);
    assert!(relay.process.status_figure("VmHWM") < 200 << 10);
}

#[test]
fn the_outbox_gives_its_disk_back() {
    let sandbox = Sandbox::default();
    let relay = Relay::alone(&sandbox, &[]);
    let size = || std::fs::metadata(relay.data_dir.join("outbox.db")).unwrap().len();
    let request = batch(250, |_| "sign".into(), 60_000);
    (0..5).for_each(|_| assert_eq!(relay.post_with(&JSON, request.clone()).0, 201));
    assert!(size() > 40 << 20, "{}", size());
    let mut player = Player::connect(relay.address("display_zmq"), "sign");
    (0..1250).for_each(|_| drop(player.next_message()));
    until("the file has shrunk", || (size() < 12 << 20).then_some(()));
}
