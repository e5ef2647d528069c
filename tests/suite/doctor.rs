//! `beckon doctor`.

use beckon_tests::{Agent, Answer, Cli, Process, Program, Relay, Sandbox, WebServer, fake_clock, run, until};
use serde_json::Value;

use crate::column;

/// Each step as "step state", without the notes that every loopback address gets.
fn steps(report: &Value) -> Vec<String> {
    let steps = column(&report["steps"], "step").into_iter().zip(column(&report["steps"], "state"));
    steps.filter(|(step, _)| step != "address").map(|(step, state)| format!("{step} {state}")).collect()
}

#[track_caller]
fn assert_trouble(report: &Value, step: &str, detail: &str) {
    let is_it = |found: &Value| {
        found["step"] == step
            && found["state"] == "trouble"
            && found["detail"].as_str().unwrap().contains(detail)
            && found["advice"].is_string()
    };
    assert!(report["ok"] == false && report["steps"].as_array().unwrap().iter().any(is_it), "{report:#}");
}

#[test]
fn a_message_goes_round_through_each_display_port_and_disturbs_no_display() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let both = |ports: [&str; 2]| ports.map(|port| relay.url(port)).join(",");
    let cli = Cli::init_at(&sandbox, &both(["cms_zmq", "cms_http"]), &both(["display_zmq", "display_ws"]));
    let agent = Agent::join(&cli, "lobby", Agent::RECORDER);
    let running = agent.start();
    let report = cli.json("doctor", 0);
    assert_eq!(
        steps(&report),
        ["home", "relay", "relay", "key", "display", "round_trip", "clock", "display", "round_trip", "clock"]
            .map(|step| format!("{step} ok"))
    );
    assert!(
        report["steps"].as_array().unwrap().iter().any(|step| step["round_trip_ms"].as_f64() > Some(0.0))
    );

    cli.run(&format!("send command note --all --relay tcp://{}", sandbox.free_address())).exits(4);
    std::thread::scope(|scope| {
        for doctor in [(); 3].map(|()| scope.spawn(|| cli.run("doctor").ok())) {
            let text = doctor.join().unwrap();
            assert!(
                text.contains("it holds 1 send") && text.contains("only this machine can use it"),
                "{text}"
            );
        }
    });
    assert_eq!(column(&cli.json("display list", 0), "name"), ["lobby"]);
    assert_eq!(running.lines().len(), 1);
    until("the relay lists only the display", || {
        (column(&relay.api_list("displays?"), "name") == ["lobby"]).then_some(())
    });
    assert_eq!(column(&relay.api_list("sends?"), "label")[0], "doctor");
}

#[test]
fn each_broken_step_is_named() {
    let sandbox = Sandbox::default();
    let (relay, web) = (Relay::start(&sandbox, &[]), WebServer::start(&sandbox, "site"));
    assert_trouble(
        &Cli { sandbox: &sandbox, home: sandbox.path("home") }.json("doctor", 1),
        "home",
        "beckon init",
    );
    let (cli, dead) = (Cli::init(&sandbox, &relay), sandbox.free_address());
    let doctor = |flags: String| cli.json(&format!("doctor {flags}"), 1);

    let report = doctor(format!("--relay tcp://{dead},{}", relay.url("cms_http")));
    assert_eq!(
        steps(&report),
        ["home ok", "relay trouble", "relay ok", "key ok", "display ok", "round_trip ok", "clock ok"]
    );
    assert_trouble(&doctor(format!("--relay tcp://{dead}")), "round_trip", "not tried");
    for (status, detail) in
        [("403 Forbidden", "403"), ("422 No", "stock XMR"), ("200 OK", "does not answer as")]
    {
        web.answer(move |_| Answer::Status(status));
        assert_trouble(&doctor(format!("--relay {}", web.url(""))), "relay", detail);
    }
    for (url, detail) in [
        (format!("tcp://{dead}"), "refused"),
        (format!("wss://{}", relay.address("display_ws")), "TLS"),
        (format!("ws://{}", web.address), "in place of a WebSocket"),
    ] {
        assert_trouble(&doctor(format!("--display-url {url}")), "display", detail);
    }
    let mut proxied = cli.command(&format!("doctor --json --display-url {}", relay.url("display_ws")));
    assert_trouble(
        &run(proxied.env("HTTPS_PROXY", format!("http://{dead}"))).exits(1).json(),
        "display",
        "proxy",
    );
}

#[test]
fn addresses_that_lead_to_separate_relays_are_found_out() {
    let sandbox = Sandbox::default();
    let [relay, stranger] =
        ["one", "two"].map(|name| Relay::launch(&sandbox, name, sandbox.program(Program::Relay)));
    let cli = Cli::init(&sandbox, &relay);
    let doctor = |flags: String| cli.json(&format!("doctor --deadline 3s {flags}"), 1);
    let report = doctor(format!("--display-url {}", stranger.url("display_zmq")));
    assert_trouble(&report, "round_trip", "did not come out here");
    let report = doctor(format!("--relay {},{}", relay.url("cms_zmq"), stranger.url("cms_zmq")));
    assert_trouble(&report, "round_trip", &format!("at {} the message is unknown", stranger.url("cms_zmq")));
}

#[test]
#[ignore = "needs libfaketime"]
fn a_clock_that_would_have_instructions_rejected_is_named() {
    for (offset, detail) in [("+3h", "ahead of this machine's"), ("-3h", "behind this machine's")] {
        let sandbox = Sandbox::default();
        let mut command = sandbox.program(Program::Relay);
        command.envs(fake_clock(offset));
        let relay = Relay::launch(&sandbox, "relay", command);
        assert_trouble(&Cli::init(&sandbox, &relay).json("doctor", 1), "clock", detail);
    }

    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let agent = Agent::join(&cli, "lobby", "");
    let _running = Process::start(&mut agent.run_command_at("+10m"));
    relay.wait_until_online(&[agent.channel()]);
    let text = cli.run("doctor").ok();
    assert!(text.contains("the clock of 1 agent is a minute or more ahead"), "{text}");
}
