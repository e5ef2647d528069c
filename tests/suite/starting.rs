//! Starting the relay, and what stops it from starting.

use std::net::{TcpListener, TcpStream};

use beckon_tests::{Cable, Process, Program, Relay, Sandbox, Sender, Subscriber, envelope, run};

const NO_PORTS: [&str; 8] =
    ["--cms-zmq", "off", "--cms-http", "off", "--display-zmq", "off", "--display-ws", "off"];

#[test]
#[ignore = "needs root, for a network namespace in which the default ports are free"]
fn with_no_settings_displays_connect_from_anywhere_and_only_this_machine_sends() {
    let (cable, sandbox) = (Cable::default(), Sandbox::default());
    let relay = cable.near.enter(|| Process::start(&mut sandbox.program(Program::Relay)));
    relay.wait_for("ready");
    cable.near.enter(|| {
        for host in ["127.0.0.1", "[::1]"] {
            let player = Subscriber::connect(&format!("tcp://{host}:9505"), &[host]);
            Sender::connect("tcp://127.0.0.1:50001").send(envelope(host, "hello", 10));
            assert_eq!(player.next_message(), "hello");
        }
    });
    let is_open = |port| cable.far.enter(|| TcpStream::connect((Cable::NEAR, port)).is_ok());
    assert_eq!([9505, 8080, 50001, 8081].map(is_open), [true, true, false, false]);
    assert!(sandbox.path(".local/share/beckon-relay/outbox.db").exists());
}

#[test]
fn a_folder_or_a_port_in_use_gives_one_clear_line() {
    let sandbox = Sandbox::default();
    let _relay = Relay::alone(&sandbox, &[]);
    run(sandbox.program(Program::Relay).args(["--data-dir", "relay"]).args(NO_PORTS))
        .fails_with("another beckon-relay is using relay");

    let taken = TcpListener::bind((sandbox.ip, 0)).unwrap();
    let address = taken.local_addr().unwrap().to_string();
    run(sandbox.program(Program::Relay).args(["--cms-zmq", &address]).args(&NO_PORTS[2..]))
        .fails_with("the port is in use");
}

#[test]
fn a_damaged_outbox_is_reported_and_left_untouched() {
    let sandbox = Sandbox::default();
    let mut relay = Relay::alone(&sandbox, &[]);
    let batch = vec![envelope("away", &"m".repeat(300), 10); 1000];
    assert_eq!(relay.post(&serde_json::json!({"type": "multi", "messages": batch})).0, 201);
    relay.process.stop();
    let path = relay.data_dir.join("outbox.db");
    let whole = std::fs::read(&path).unwrap();
    let overwritten = |start: usize| [&whole[..start], &[0xA5; 8192], &whole[start + 8192..]].concat();

    for damaged in [overwritten(0), overwritten(whole.len() / 2), whole[..whole.len() / 2].to_vec()] {
        std::fs::write(&path, &damaged).unwrap();
        run(sandbox.program(Program::Relay).args(["--data-dir", "relay"]).args(NO_PORTS))
            .fails_with("is damaged");
        assert!(std::fs::read(&path).unwrap() == damaged);
    }
}
