//! Beside other relays: forwarding to a peer, and working through a stock XMR.

use beckon_proto::Body;
use beckon_proto::seal::xibo;
use beckon_tests::{Agent, Cli, Process, Program, Relay, Sandbox, Subscriber, WebPlayer, envelope, until};
use serde_json::Value;

use crate::xmr::web_envelope;
use crate::{assert_outcome, new_key};

#[test]
fn a_peer_gets_keys_and_messages_and_its_death_stalls_nothing_else() {
    let sandbox = Sandbox::default();
    let mut peer = Relay::launch(&sandbox, "peer", sandbox.program(Program::Relay));
    let mut command = sandbox.program(Program::Relay);
    command
        .env("XMR_RELAY_MESSAGES", peer.url("cms_http"))
        .env("XMR_RELAY_OLD_MESSAGES", peer.url("cms_zmq"));
    let relay = Relay::launch(&sandbox, "relay", command);
    peer.process.stop();

    relay.announce_key("key");
    let sender = relay.sender();
    let forwarded = [sender.send(envelope("old", "sealed", 8)), sender.send(web_envelope("far", "plain"))];
    let mut near = WebPlayer::online(&relay, "key", "near");
    sender.send(web_envelope("near", "local"));
    assert_eq!(near.next_message().unwrap(), "local");
    relay.process.wait_for_nth(2, "the peer relay is not taking messages");

    peer.revive();
    forwarded
        .iter()
        .for_each(|&id| assert_outcome(&sender.final_status(id), "sent", "forwarded to the peer relay"));
    assert_eq!(Subscriber::online(&peer, "old").next_message(), "sealed");
    let far = until("the key is there", || {
        WebPlayer::connect(peer.address("display_ws"), "key", "far").next_message()
    });
    assert_eq!(far, "plain");
}

/// XMR 0.x as it is on the wire: a libzmq REP socket that feeds a libzmq PUB socket.
fn with_stock_xmr(sandbox: &Sandbox, test: impl FnOnce(&str, &str)) {
    let context = zmq::Context::new();
    let bind = |kind| {
        let socket = context.socket(kind).unwrap();
        socket.set_linger(0).unwrap();
        socket.bind(&format!("tcp://{}:*", sandbox.ip)).unwrap();
        (socket.get_last_endpoint().unwrap().unwrap(), socket)
    };
    let ((cms_url, replier), (display_url, publisher)) = (bind(zmq::REP), bind(zmq::PUB));
    replier.set_rcvtimeo(50).unwrap();
    let (running, stopped) = std::sync::mpsc::channel::<()>();
    std::thread::spawn(move || {
        while stopped.try_recv() == Err(std::sync::mpsc::TryRecvError::Empty) {
            publisher.send_multipart(["H", "", ""], 0).unwrap();
            let Ok(request) = replier.recv_bytes(0) else { continue };
            let request: Value = serde_json::from_slice(&request).unwrap();
            let frames: Option<Vec<_>> =
                ["channel", "key", "message"].iter().map(|field| request[field].as_str()).collect();
            replier.send(if frames.is_some() { "1" } else { "" }, 0).unwrap();
            frames.into_iter().for_each(|frames| publisher.send_multipart(frames, 0).unwrap());
        }
    });
    test(&cms_url, &display_url);
    drop(running);
}

#[test]
fn the_cli_and_the_agent_work_through_a_stock_xmr() {
    let sandbox = Sandbox::default();
    let relay = Relay::alone(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let (agent, key) = (Agent::join(&cli, "agent", ""), new_key());
    cli.run(&format!("display add stock --channel stock --key {}", key.sealing_key().to_base64())).ok();
    drop(relay);

    with_stock_xmr(&sandbox, |cms_url, display_url| {
        agent.configure(&format!("relay = '{display_url}'{}", Agent::RECORDER));
        let running = Process::start(&mut agent.run_command());
        running.wait_for(r#""receipts":false"#);
        let player = Subscriber::connect(display_url, &["stock", "H"]);
        player.next_frames();

        let report = cli.json(&format!("send command note --all --wait --relay {cms_url}"), 0);
        (0..2).for_each(|index| assert_outcome(&report["displays"][index], "sent", "stock XMR"));
        running.wait_for("finished");
        assert_eq!((agent.ran().len(), &agent.status()["results_unreported"]), (1, &0.into()));
        let [_, wrapped, message] = player.next_envelope().try_into().unwrap();
        assert!(xibo::open(&Body { key: wrapped, message }, &key, &mut rand::rng()).is_ok());
    });
}
