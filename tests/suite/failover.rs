//! Several addresses for one relay or cluster.

use std::collections::BTreeSet;
use std::net::TcpListener;
use std::time::Duration;

use beckon_link::error::ErrorKind;
use beckon_link::{Link, TransportEvent};
use beckon_proto::keys::SigningKey;
use beckon_proto::{Now, Timestamp};
use beckon_tests::{Agent, Answer, Cli, Program, Relay, Sandbox, Sender, WebPlayer, WebServer, run, until};
use serde_json::{Value, json};

use crate::{assert_outcome, column};

/// A front for the relay's CMS port that passes every request on, and loses the reply to each of one `kind`.
pub fn losing_replies(sandbox: &Sandbox, relay: &Relay, kind: &'static str) -> WebServer {
    let (front, url) = (WebServer::start(sandbox, "front"), relay.url("cms_zmq"));
    front.answer(move |asked| {
        let request: Value = serde_json::from_str(&asked.body).unwrap();
        let reply = Sender::connect(&url).ask(&request);
        if request["type"] == kind { Answer::Status("502 Bad Gateway") } else { Answer::Json(reply) }
    });
    front
}

fn answering(sandbox: &Sandbox, status: &'static str) -> WebServer {
    let server = WebServer::start(sandbox, "front");
    server.answer(move |_| Answer::Status(status));
    server
}

#[test]
fn a_fleet_works_with_dead_addresses_beside_a_live_one() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let (dead, mute) = (sandbox.free_address(), TcpListener::bind((sandbox.ip, 0)).unwrap());
    let displays = format!("tcp://{dead},ws://{},{}", mute.local_addr().unwrap(), relay.url("display_zmq"));
    let relays = format!("tcp://{dead},http://{dead},{}", relay.url("cms_http"));
    let first = Cli::init_at(&sandbox, &relays, &displays);
    let agent = Agent::join(&first, "lobby", Agent::RECORDER);
    let _running = agent.start();
    assert_eq!(agent.status()["relay"], displays);

    let second = Cli { sandbox: &sandbox, home: sandbox.path("second") };
    let set_up = run(second.command("init --json").env("BECKON_SECRET", first.run("key export").ok())).json();
    assert_eq!([&set_up["relay"], &set_up["display_url"]], [&json!(relays), &json!(displays)]);
    assert_outcome(&second.outcome("command note", "lobby"), "done", "");

    agent.configure(&format!("relay = ['tcp://{dead}', '{}']", relay.url("display_ws")));
    let status = run(&mut agent.command(&["status", "--json", "--config", "agent.toml"])).json();
    assert!(status["relay"].as_str().unwrap().contains(&relay.url("display_ws")), "{status}");
    let report = run(&mut agent.command(&["doctor", "--config", "agent.toml", "--json"])).exits(1).json();
    assert_eq!(report[format!("relay tcp://{dead}")]["kind"], "refused");
    assert_eq!(report[format!("relay {}", relay.url("display_ws"))]["kind"], "ok");
}

#[test]
fn the_command_passes_over_a_relay_that_is_unavailable_or_silent_and_stays_with_one_that_works() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let (full, lossy) =
        (answering(&sandbox, "503 Service Unavailable"), losing_replies(&sandbox, &relay, "submit"));
    let relays = [full.url(""), lossy.url(""), relay.url("cms_zmq")].join(",");
    let cli = Cli::init_at(&sandbox, &relays, &relay.url("display_zmq"));
    cli.run("display add web --channel web --websocket").ok();
    relay.announce_key("key");
    let mut player = WebPlayer::online(&relay, "key", "web");
    assert_outcome(&cli.outcome("command reboot", "web"), "sent", "");
    assert_eq!(full.take_requests().len(), 1);
    assert!(lossy.take_requests().last().unwrap().body.contains("submit"));

    cli.outcome("revert-to-schedule", "web");
    assert!(full.take_requests().is_empty() && lossy.take_requests().is_empty());
    assert!(player.next_message().unwrap().contains("reboot"));
    assert!(player.next_message().unwrap().contains("revertToSchedule"));
}

#[test]
fn one_attempt_that_may_have_arrived_outweighs_all_that_did_not() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    cli.run("display add web --channel web --websocket").ok();
    let servers = ["503 Service Unavailable", "504 Gateway Timeout", "403 Forbidden", "422 Unprocessable"]
        .map(|status| answering(&sandbox, status));
    let [full, silent, closed, stock] = servers.each_ref().map(|server| server.url(""));
    let dead = format!("tcp://{}", sandbox.free_address());
    for (relays, may_have_arrived) in [
        ([&dead, &full], false),
        ([&dead, &closed], false),
        ([&silent, &dead], true),
        ([&dead, &silent], true),
        ([&silent, &full], true),
    ] {
        let relays = relays.map(String::as_str).join(",");
        let said = cli.run(&format!("send screenshot --all --no-spool --relay {relays}")).exits(1).stderr;
        assert_eq!(said.contains("may have reached some displays"), may_have_arrived, "{relays}: {said}");
    }
    // These answer everything before the submission, so that it is the one to move on.
    for next in [closed, stock] {
        let lossy = losing_replies(&sandbox, &relay, "submit");
        let send = format!("send command reboot --all --no-spool --relay {},{next}", lossy.url(""));
        cli.run(&send).fails_with("may have reached some displays");
    }
    assert!(servers[3].take_requests().iter().all(|asked| asked.body.contains(r#""type""#)));
}

#[test]
fn a_message_that_one_stock_xmr_may_have_taken_goes_to_no_other() {
    let sandbox = Sandbox::default();
    let xmrs = [(); 2].map(|()| WebServer::start(&sandbox, "front"));
    let is_envelope = |body: &str| !body.contains(r#""type""#);
    for xmr in &xmrs {
        xmr.answer(move |asked| {
            Answer::Status(if is_envelope(&asked.body) { "502 Bad Gateway" } else { "422 No" })
        });
    }
    let relays = xmrs.each_ref().map(|xmr| xmr.url("")).join(",");
    let cli = Cli::init_at(&sandbox, &relays, &format!("tcp://{}", sandbox.free_address()));
    cli.run("display add web --channel web --websocket").ok();
    assert_eq!(column(&cli.json("send command reboot --all", 3)["displays"], "state"), ["unconfirmed"]);
    cli.run("flush").exits(3);
    let requests = xmrs.iter().flat_map(WebServer::take_requests);
    assert_eq!(requests.filter(|asked| is_envelope(&asked.body)).count(), 1);
}

#[test]
fn the_stored_token_goes_only_to_the_stored_addresses() {
    let sandbox = Sandbox::default();
    let [known, added] = [(); 2].map(|()| answering(&sandbox, "503 Service Unavailable"));
    let cli = Cli { sandbox: &sandbox, home: sandbox.path("home") };
    run(cli.command(&format!("init --relay {}", known.url(""))).env("BECKON_TOKEN", "secret")).ok();
    let both = format!("--relay {},{}", added.url(""), known.url(""));
    let have_token =
        || [&known, &added].map(|server| server.take_requests()[0].headers.contains_key("authorization"));
    cli.run(&format!("invite {both}")).exits(1);
    assert_eq!(have_token(), [true, false]);
    cli.run(&format!("init {both}")).ok();
    cli.run("invite").exits(1);
    assert_eq!(have_token(), [true, true]);
    cli.run("init --relay tcp://one:50001,two:50001").fails_with("address 2 of 2: expected tcp://");
}

#[test]
fn agents_start_at_any_address_and_move_when_their_relay_dies() {
    let sandbox = Sandbox::default();
    let mut relays =
        ["one", "two"].map(|name| Relay::launch(&sandbox, name, sandbox.program(Program::Relay)));
    let addresses = [relays[0].url("display_zmq"), relays[1].url("display_ws")];
    let agent = Agent::join(&Cli::init(&sandbox, &relays[0]), "lobby", &format!("relay = {addresses:?}"));
    let channel = agent.channel();
    let place = |relays: &[Relay]| {
        until("it is online", || relays.iter().position(|relay| relay.presence(&channel)["online"] == true))
    };
    relays[0].wait_until_offline(&channel);
    let mut starts = BTreeSet::new();
    until("it has started at each", || {
        let running = agent.start();
        let first = place(&relays);
        if starts.insert(first) {
            relays[first].process.kill();
            assert!(running.wait_for("offline").contains(&addresses[first]));
            running.wait_for_nth(2, r#""event":"online""#);
            relays[first].revive();
            assert_eq!(place(&relays), 1 - first);
        }
        drop(running);
        until("it is offline", || {
            relays.iter().all(|relay| relay.presence(&channel)["online"] != true).then_some(())
        });
        (starts.len() == 2).then_some(())
    });
}

#[test]
fn every_address_is_tried_before_the_back_off_grows() {
    let mut link = Link::new(SigningKey::from_secret(&[1; 32]), rand::make_rng());
    link.addresses = 3;
    for longest_ms in [500, 500, 500, 500, 500, 1000, 500, 500, 2000, 500, 500, 4000, 500, 500, 8000] {
        let now = Now { wall: Timestamp(0), uptime: link.wake_at() };
        link.advance(now);
        link.handle(TransportEvent::Closed(ErrorKind::Refused.because("")), now);
        let longest = Duration::from_millis(longest_ms);
        assert!((longest / 4..=longest).contains(&(link.wake_at() - now.uptime)));
    }
}
