//! The relay's own TLS, its signals, and displays' real addresses.

use std::io::Write;
use std::net::TcpStream;

use beckon_tests::{Agent, Cli, Player, Process, Relay, Sandbox, Subscriber, envelope, run, until};
use rustix::process::Signal;
use serde_json::json;
use tungstenite::client::IntoClientRequest;

use crate::assert_outcome;
use crate::outside::assert_xibos_client_works;
use crate::proxies::make_certificate;

#[test]
#[ignore = "needs openssl and curl"]
fn tls_serves_the_main_loop_and_sighup_renews_the_certificate_unless_it_is_bad() {
    let sandbox = Sandbox::default();
    make_certificate(&sandbox);
    std::fs::rename(sandbox.path("ca.pem"), sandbox.path("old-ca.pem")).unwrap();
    let relay = Relay::alone(&sandbox, &["--tls-cert", "cert.pem", "--tls-key", "key.pem"]);
    let secure = |port| relay.url(port).replacen(':', "s:", 1);
    let cli = Cli::init_at(&sandbox, &secure("cms_http"), &secure("display_ws"));
    let beckon = |authority, words| run(cli.command(words).env("SSL_CERT_FILE", sandbox.path(authority)));
    let agent = Agent::new(&sandbox, "lobby", Agent::RECORDER);
    let join = ["join", &beckon("old-ca.pem", "invite").ok(), "--name", "lobby", "--deadline", "2m"];
    run(agent.command(&join).env("SSL_CERT_FILE", sandbox.path("old-ca.pem"))).ok();
    let running = Process::start(agent.run_command().env("SSL_CERT_FILE", sandbox.path("old-ca.pem")));
    let command_works = |authority| {
        let report = beckon(authority, "send command note --all --wait --json").exits(0).json();
        assert_outcome(&report["displays"][0], "done", "");
    };
    command_works("old-ca.pem");

    std::fs::copy(sandbox.path("ca.key"), sandbox.path("key.pem")).unwrap();
    relay.process.signal(Signal::HUP);
    assert!(relay.process.wait_for("nothing has changed").contains("does not go with"));
    command_works("old-ca.pem");

    make_certificate(&sandbox);
    relay.process.signal(Signal::HUP);
    relay.process.wait_for("reloaded");
    beckon("old-ca.pem", "invite").fails_with("certificate");
    command_works("ca.pem");
    assert!(running.lines_with("offline").is_empty());
    let health = format!("{}/healthz", secure("admin"));
    assert_eq!(run(sandbox.command("curl").args(["--silent", "--cacert", "ca.pem", &health])).ok(), "ok");
}

#[test]
#[ignore = "needs openssl, Node, Xibo's client and php-curl"]
fn xibos_websocket_client_works_over_tls_while_its_cms_posts_plainly() {
    let sandbox = Sandbox::default();
    make_certificate(&sandbox);
    let relay = Relay::start(
        &sandbox,
        &["--tls-cert", "cert.pem", "--tls-key", "key.pem", "--tls-ports", "display_ws"],
    );
    assert_xibos_client_works(&sandbox, &relay, &format!("wss://{}", relay.address("display_ws")));
}

#[test]
fn sighup_changes_the_pace_and_the_log_level_and_a_bad_file_changes_nothing() {
    let sandbox = Sandbox::default();
    sandbox.write("relay.toml", "pace = 0.001\npace_ceiling = 0.001");
    let relay = Relay::alone(&sandbox, &["--config", "relay.toml"]);
    let (player, sender) = (Subscriber::online(&relay, "sign"), relay.sender());
    let bulk =
        |text| sender.send(json!({"channel": "sign", "key": "", "message": text, "qos": 5, "ttl": 86_400}));
    let [_, second] = ["first", "second"].map(bulk);
    assert_eq!(player.next_message(), "first");

    sandbox.write("relay.toml", "pace = 1000\nlog_level = 'debug'\nheartbeat = 'soon'");
    relay.process.signal(Signal::HUP);
    assert!(relay.process.wait_for("nothing has changed").contains("heartbeat"));
    sender.final_status(sender.send(envelope("sign", "urgent", 8)));
    assert_eq!(sender.status(second)["state"], "queued");
    assert!(relay.process.lines_with("DEBUG").is_empty());

    sandbox.write("relay.toml", "pace = 1000\nlog_level = 'debug'\nheartbeat = '5s'");
    relay.process.signal(Signal::HUP);
    assert!(relay.process.wait_for("only at a restart").contains(r#""settings":"heartbeat""#));
    assert_eq!([player.next_message(), player.next_message()], ["urgent", "second"]);
    sender.send(envelope("sign", "traced", 8));
    relay.process.wait_for("DEBUG");
}

#[test]
fn a_drain_ends_connections_one_by_one_and_sigterm_cuts_it_short() {
    let sandbox = Sandbox::default();
    let mut relay = Relay::start(&sandbox, &["--drain-time", "1h"]);
    let _players = ["a", "b", "c"].map(|channel| Subscriber::online(&relay, channel));
    relay.process.signal(Signal::USR1);
    until("the first has gone", || (relay.api("overview")["online"] == 2).then_some(()));
    assert_eq!(relay.get("/healthz"), (503, "the relay is stopping\n".into()));
    assert!(TcpStream::connect(relay.address("display_zmq")).is_err());
    relay.process.stop();

    relay.revive();
    assert_eq!(
        ["a", "b", "c"].map(|channel| relay.presence(channel)["last_end"].take()),
        ["the relay stopped"; 3]
    );
    relay.process.signal(Signal::USR1);
    assert_eq!(relay.process.exit_status(), Some(0));
}

#[test]
fn only_a_trusted_proxy_may_say_where_a_display_is() {
    let sandbox = Sandbox::default();
    for (trusted, expected) in [("127.0.0.0/8,10.0.0.0/8", "203.0.113.9:"), ("off", "127.")] {
        let relay = Relay::start(&sandbox, &["--trusted-proxies", trusted]);
        relay.announce_key("key");
        let mut request = relay.url("display_ws").into_client_request().unwrap();
        request
            .headers_mut()
            .insert("x-forwarded-for", "198.51.100.1, 203.0.113.9, 10.1.1.1".parse().unwrap());
        let (mut socket, _) =
            tungstenite::client(request, TcpStream::connect(relay.address("display_ws")).unwrap()).unwrap();
        socket.send(json!({"type": "init", "key": "key", "channel": "web"}).to_string().into()).unwrap();
        relay.wait_until_online(&["web"]);
        assert!(relay.presence("web")["address"].as_str().unwrap().starts_with(expected));
    }
}

#[test]
fn a_proxy_header_is_required_where_it_is_switched_on_and_read_nowhere_else() {
    let sandbox = Sandbox::default();
    let text = b"PROXY TCP4 203.0.113.9 10.0.0.1 7 1\r\n".to_vec();
    let binary = |command: u8| {
        let addresses = [203, 0, 113, 9, 10, 0, 0, 1, 0, 7, 0, 1];
        [b"\r\n\r\n\0\r\nQUIT\n".as_slice(), &[command, 0x11, 0, 12], &addresses].concat()
    };
    let connect = |relay: &Relay, header: &[u8], channel: &str| {
        let mut stream = TcpStream::connect(relay.address("display_zmq")).unwrap();
        stream.set_nodelay(true).unwrap();
        // A byte at a time, for as long as the relay listens.
        drop(header.chunks(1).try_for_each(|byte| stream.write_all(byte)));
        Player::over(stream, channel)
    };
    let is_refused = |player: Option<Player>| player.is_none_or(|mut player| player.next_message().is_none());

    let mut relay = Relay::alone(&sandbox, &["--proxy-protocol", "display_zmq"]);
    for (channel, header, address) in [
        ("text", &text, "203.0.113.9:7"),
        ("binary", &binary(0x21), "203.0.113.9:7"),
        ("local", &binary(0x20), "127."),
    ] {
        let _player = connect(&relay, header, channel);
        relay.wait_until_online(&[channel]);
        assert!(relay.presence(channel)["address"].as_str().unwrap().starts_with(address));
    }
    assert!(is_refused(connect(&relay, b"", "bare")));
    relay.process.wait_for("sent no valid PROXY header");
    relay.process.stop();

    assert!(is_refused(connect(&Relay::alone(&sandbox, &[]), &text, "unasked")));
    let relay =
        Relay::alone(&sandbox, &["--proxy-protocol", "display_zmq", "--trusted-proxies", "192.0.2.1"]);
    assert!(is_refused(connect(&relay, &text, "untrusted")));
    let _player = connect(&relay, b"", "direct");
    relay.wait_until_online(&["direct"]);
}
