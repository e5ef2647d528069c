//! Connections that are idle, stalled or abandoned keep nobody else out.

use std::io::Write;
use std::net::TcpStream;

use beckon_tests::{Relay, Sandbox, envelope};
use serde_json::json;

use crate::limits::{assert_still_delivers, limited_relay};

fn open(relay: &Relay, port: &str, count: usize, opening: &[u8]) -> Vec<TcpStream> {
    let open = |_| {
        let mut stream = TcpStream::connect(relay.address(port)).unwrap();
        // The relay may have closed it already.
        drop(stream.write_all(opening));
        stream
    };
    (0..count).map(open).collect()
}

#[test]
fn health_checks_are_answered_among_idle_and_abandoned_connections() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let _idle = open(&relay, "admin", 300, b"");
    assert_eq!(relay.get("/healthz").0, 200);

    let (cursor, token) = (relay.api("events")["next"].take(), relay.admin_token());
    let path = format!("/api/v1/events?wait=true&after={}", cursor.as_str().unwrap());
    let poll = format!("GET {path} HTTP/1.1\r\nhost: relay\r\nauthorization: Bearer {token}\r\n\r\n");
    drop(open(&relay, "admin", 300, poll.as_bytes()));
    assert_eq!(relay.get("/healthz").0, 200);
}

#[test]
fn a_cms_is_served_among_idle_senders_however_few_the_descriptors() {
    let greeting = [b"\xff\0\0\0\0\0\0\0\x01\x7f\x03\0NULL".as_slice(), &[0; 48]].concat();
    let handshake = [&greeting, b"\x04\x19\x05READY\x0bSocket-Type\0\0\0\x03REQ".as_slice()].concat();
    for limit in ["-n 256", "-n 8192"] {
        let sandbox = Sandbox::default();
        let relay = limited_relay(&sandbox, limit);
        let _idle = [open(&relay, "cms_zmq", 1100, &handshake), open(&relay, "cms_http", 1100, b"POST / HT")];
        assert_eq!(relay.post(&envelope("sign", "m", 10)).0, 201);
        assert_still_delivers(&relay);
        assert_eq!(relay.get("/healthz").0, 200);
    }
}

#[test]
fn a_large_request_is_served_among_stalled_uploads() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let head = "POST / HTTP/1.1\r\ncontent-type: application/json\r\ncontent-length: 16000000\r\n\r\n";
    let _stated = open(&relay, "cms_http", 100, head.as_bytes());
    let _begun = open(&relay, "cms_http", 4, format!("{head}{}", " ".repeat(15_000_000)).as_bytes());
    let messages = vec![envelope("sign", &"m".repeat(60_000), 10); 100];
    assert_eq!(relay.post(&json!({"type": "multi", "messages": messages})).0, 201);
}
