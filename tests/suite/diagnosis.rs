//! When it does not work.

use std::net::TcpListener;

use beckon_tests::{Agent, Answer, Cable, Cli, Process, Relay, Sandbox, WebServer, fake_clock, run, until};
use serde_json::Value;

use crate::assert_outcome;

fn doctor(agent: &Agent<'_>, variables: &[(&str, &str)]) -> Value {
    let finished =
        run(agent.command(&["doctor", "--config", "agent.toml", "--json"]).envs(variables.iter().copied()));
    let report = finished.json();
    finished.exits(i32::from(report.as_object().unwrap().values().any(|finding| finding["kind"] != "ok")));
    report
}

/// Checks that `doctor`, the running agent and `status` all come to the same kind of trouble.
#[track_caller]
fn assert_link_trouble(agent: &Agent<'_>, relay: &str, variables: &[(&str, &str)], kind: &str) {
    agent.configure(&format!("relay = '{relay}'"));
    let running = Process::start(agent.run_command().envs(variables.iter().copied()));
    let found = doctor(agent, variables)["relay"].take();
    assert!(found["kind"] == kind && found["advice"].is_string(), "{relay}: {found}");
    assert!(running.wait_for("offline").contains(&format!(r#""kind":"{kind}""#)));
    until("status says so", || (agent.status()["link"]["kind"] == kind).then_some(()));
}

#[test]
fn each_kind_of_trouble_is_told_apart() {
    let sandbox = Sandbox::default();
    let (relay, web) = (Relay::start(&sandbox, &[]), WebServer::start(&sandbox, "site"));
    let cli = Cli::init(&sandbox, &relay);
    let agent = Agent::join(&cli, "lobby", "");
    let running = agent.start();
    assert!(doctor(&agent, &[]).as_object().unwrap().values().all(|finding| finding["kind"] == "ok"));
    assert_eq!(running.lines().len(), 1, "the doctor disturbed the agent");
    drop(running);

    let (closed, mute) = (sandbox.free_address(), TcpListener::bind((sandbox.ip, 0)).unwrap());
    let proxy = format!("http://{closed}");
    for (address, variables, kind) in [
        (format!("tcp://{closed}"), vec![], "refused"),
        (format!("ws://{closed}"), vec![], "refused"),
        (relay.url("display_ws"), vec![("HTTPS_PROXY", proxy.as_str())], "proxy"),
        (format!("wss://{}", relay.address("display_ws")), vec![], "tls"),
        (format!("ws://{}/xmr", web.address), vec![], "http_status"),
        (format!("tcp://{}", mute.local_addr().unwrap()), vec![], "silence"),
        ("DISABLED".into(), vec![], "address"),
        ("relay.example:nine".into(), vec![], "address"),
    ] {
        assert_link_trouble(&agent, &address, &variables, kind);
    }

    agent.configure(&format!("collect.manifest = '{}'", web.url("")));
    assert_eq!(doctor(&agent, &[])["content"]["kind"], "http_status");
    sandbox.write("site/file", "content");
    ["init", "publish site"]
        .into_iter()
        .for_each(|words| drop(Cli { sandbox: &sandbox, home: sandbox.path("stranger") }.run(words).ok()));
    assert_eq!(doctor(&agent, &[])["content"]["kind"], "bad_key");
    assert_eq!(doctor(&Agent::new(&sandbox, "new", ""), &[])["fleet"]["kind"], "not_authorised");
}

#[test]
#[ignore = "needs root and nftables, for network namespaces"]
fn a_missing_name_and_a_dead_link_are_told_apart() {
    let (cable, sandbox) = (Cable::default(), Sandbox::at(Cable::NEAR));
    let relay = cable.near.enter(|| Relay::start(&sandbox, &[]));
    let agent = cable.near.enter(|| Agent::join(&Cli::init(&sandbox, &relay), "lobby", ""));
    cable.pull();
    // This namespace has no route to any DNS server.
    cable.far.enter(|| {
        assert_link_trouble(&agent, "tcp://relay.invalid:9505", &[], "dns");
        assert_link_trouble(&agent, &relay.url("display_ws"), &[], "timed_out");
    });
}

#[test]
#[ignore = "needs libfaketime, nginx and openssl"]
fn a_device_that_boots_in_1970_connects_over_tls_and_is_told_of_its_clock() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let (_nginx, front) = crate::proxies::nginx(&sandbox, &relay, relay.address("cms_http"), true);
    let agent = Agent::join(&cli, "lobby", &format!("relay = 'wss://{front}/xmr'{}", Agent::RECORDER));
    let at = |time| [&fake_clock(time)[..], &[("SSL_CERT_FILE", "../ca.pem")]].concat();
    let _running = Process::start(agent.run_command().envs(at("@1970-01-01 00:00:10")));
    assert_outcome(&cli.outcome("command note", "lobby"), "done", "");
    assert_eq!(agent.status()["link"]["kind"], "clock_skew");
    assert_eq!(doctor(&agent, &at("@1970-01-01 00:00:10"))["clock"]["kind"], "clock_skew");
    assert!(doctor(&agent, &at("+90d"))["relay"]["reason"].as_str().unwrap().contains("expired"));
}

#[test]
fn an_outage_is_logged_once_and_stops_no_collection() {
    let sandbox = Sandbox::default();
    let (relay, web) = (Relay::start(&sandbox, &[]), WebServer::start(&sandbox, "site"));
    let collect = "collect = { command = ['sh', '-c', 'echo >> ran; test -e works'], interval = '50ms' }";
    let agent = Agent::join(
        &Cli::init(&sandbox, &relay),
        "lobby",
        &format!("relay = 'ws://{}'\n{collect}", web.address),
    );
    web.answer(|_| Answer::Status("502 Bad Gateway"));
    let (running, mut attempts) = (Process::start(&mut agent.run_command()), 0);
    until("it has tried several times", || {
        attempts += web.take_requests().len();
        (attempts >= 3 && agent.lines("ran").len() >= 3).then_some(())
    });
    assert_eq!(["offline", "started", "finished"].map(|event| running.lines_with(event).len()), [1; 3]);
    agent.write("works", "");
    running.wait_for(r#""state":"done""#);
}
