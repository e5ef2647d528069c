//! Input past a limit, against a relay that has little memory and few descriptors to spare.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use beckon_proto::api::MAX_REQUEST_BYTES;
use beckon_tests::{PATIENCE, Player, Program, Relay, Sandbox, Subscriber, WebPlayer, envelope, run, until};
use serde_json::json;

pub fn limited_relay(sandbox: &Sandbox, limit: &str) -> Relay {
    let mut command = sandbox.command("sh");
    command.args(["-c", &format!(r#"ulimit {limit} && exec "$0""#)]).arg(Program::Relay.path());
    Relay::launch(sandbox, "relay", command)
}

/// The 256 MB that Xibo's Compose file gives its relay.
pub const MEMORY_CAP: &str = "-d 262144";

pub fn assert_still_delivers(relay: &Relay) {
    let player = Subscriber::online(relay, "survivor");
    relay.sender().send(envelope("survivor", "alive", 10));
    assert_eq!(player.next_message(), "alive");
}

#[test]
fn an_oversized_request_is_refused_and_the_socket_goes_on() {
    let sandbox = Sandbox::default();
    let relay = limited_relay(&sandbox, MEMORY_CAP);
    let sender = relay.sender();
    assert_eq!(sender.exchange(vec![b' '; 300 << 20]), "");
    relay.process.wait_for("over the limit of 16777216 bytes");
    sender.send(envelope("sign", "m", 10));

    let mut stream = TcpStream::connect(relay.address("cms_http")).unwrap();
    write!(stream, "POST / HTTP/1.1\r\ncontent-type: application/json\r\ncontent-length: 9999999999\r\n\r\n")
        .unwrap();
    let mut status = [0; 12];
    stream.read_exact(&mut status).unwrap();
    assert_eq!(&status, b"HTTP/1.1 413");

    let room = MAX_REQUEST_BYTES - 100;
    for (request, cause) in [
        (envelope("sign", &"m".repeat(65_537), 10).to_string(), "over 65536 bytes"),
        (envelope(&"c".repeat(255), "m", 10).to_string(), "1 to 254 characters"),
        (json!({"channel": "c", "key": "k", "message": "m", "ttl": 2_592_001}).to_string(), "30 days"),
        (format!(r#"{{"type":"multi","messages":[{}0]}}"#, "0,".repeat(room / 2)), "messages[0]"),
        (
            format!(r#"{{"type":"presence","channels":[{}"a"]}}"#, r#""a","#.repeat(room / 4)),
            "over 100000 items",
        ),
        (format!(r#"{{"extra":{}"#, "[".repeat(room)), "EOF while parsing"),
    ] {
        let (status, reason) = relay.post_with(&[("content-type", "application/json")], request);
        assert!(status == 422 && reason.contains(cause), "{status} {reason}");
    }
    assert_still_delivers(&relay);
}

#[test]
fn a_full_mailbox_refuses_only_its_own_newcomer() {
    let sandbox = Sandbox::default();
    let relay = limited_relay(&sandbox, MEMORY_CAP);
    assert_eq!(
        relay.post(&json!({"type": "multi", "messages": vec![envelope("away", "m", 10); 50_000]})).0,
        201
    );
    let (status, reason) = relay.post(&envelope("away", "m", 10));
    assert!(status == 503 && reason.contains("50000 messages are already waiting"), "{status} {reason}");
    assert_still_delivers(&relay);
}

#[test]
fn whatever_is_not_a_display_is_hung_up_on() {
    let sandbox = Sandbox::default();
    let relay = limited_relay(&sandbox, MEMORY_CAP);
    let after_handshake = |bytes: &[u8]| [&Player::opening("sign"), bytes].concat();
    let subscriptions: Vec<u8> = (0..65).flat_map(|number| [0, 3, 1, b'c', b'0' + number]).collect();
    for (port, bytes) in [
        ("display_zmq", b"GET / HTTP/1.1\r\n\r\n".to_vec()),
        ("display_zmq", b"\x01\0".to_vec()),
        ("display_zmq", after_handshake(b"\x02\x7f\xff\xff\xff\xff\xff\xff\xff")),
        ("display_zmq", after_handshake(&b"\x01\0".repeat(17))),
        ("display_zmq", after_handshake(&b"\0\x01x".repeat(100_000))),
        ("display_zmq", after_handshake(&subscriptions)),
        ("display_ws", format!("GET / HTTP/1.1\r\nx: {}", "y".repeat(20_000)).into_bytes()),
        ("display_ws", b"GET / HTTP/1.1\r\nhost: relay\r\n\r\n".to_vec()),
        ("cms_zmq", Player::opening("sign")),
    ] {
        let mut stream = TcpStream::connect(relay.address(port)).unwrap();
        // Shorter than the handshake's own limit, which would end any connection.
        stream.set_read_timeout(Some(Duration::from_secs(25))).unwrap();
        let ended = stream.write_all(&bytes).and_then(|()| stream.read_to_end(&mut Vec::new()));
        assert!(
            !ended.is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock),
            "{port} {:?}",
            &bytes[..2]
        );
    }
    relay.announce_key("key");
    let mut player = WebPlayer::online(&relay, "key", "web");
    drop(player.0.send("x".repeat(40_000).into()));
    assert_eq!(player.next_message(), None);
    assert_still_delivers(&relay);
}

#[test]
fn running_out_of_descriptors_neither_spins_nor_crashes() {
    let sandbox = Sandbox::default();
    let relay = limited_relay(&sandbox, "-n 64");
    let (sender, player) = (relay.sender(), Subscriber::online(&relay, "early"));
    sender.send(envelope("early", "before", 10));
    let connect =
        |port| (0..100).map(|_| TcpStream::connect(relay.address(port)).unwrap()).collect::<Vec<_>>();
    let displays = connect("display_zmq");
    relay.process.wait_for("refusing displays");
    relay.sender().send(envelope("early", "displays leave room for a CMS", 10));

    // As if something else had used them up.
    let set_limit = |files: &str| {
        run(sandbox.command("prlimit").args([files, "--pid", &relay.process.id().to_string()])).ok();
    };
    set_limit("--nofile=16:64");
    let senders = connect("cms_http");
    relay.process.wait_for("cannot accept connections");
    // Sampled over a span, since a rate has no other measure. A spinning relay would use all of it.
    let (started, ticks) = (Instant::now(), relay.process.cpu_ticks());
    until("a second has passed", || (started.elapsed() > Duration::from_secs(1)).then_some(()));
    assert!(relay.process.cpu_ticks() - ticks < 15 && started.elapsed() < PATIENCE);
    sender.send(envelope("early", "during", 10));
    assert_eq!([(); 3].map(|()| player.next_message())[2], "during");

    drop((displays, senders));
    set_limit("--nofile=64:64");
    assert_still_delivers(&relay);
}
