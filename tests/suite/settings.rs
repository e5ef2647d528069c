//! Where the relay's settings come from.

use beckon_tests::{Finished, Program, Sandbox, run};
use serde_json::{Value, json};

fn check(sandbox: &Sandbox, flags: &str, variables: &[(&str, &str)]) -> Finished {
    run(sandbox
        .program(Program::Relay)
        .args(flags.split_whitespace())
        .args(["check", "--json"])
        .envs(variables.iter().copied()))
}

fn values<const N: usize>(report: &Value, names: [&str; N]) -> [String; N] {
    names.map(|name| report["settings"][name]["value"].as_str().unwrap().to_owned())
}

const PORTS: [&str; 4] = ["cms_zmq", "cms_http", "display_zmq", "display_ws"];

#[test]
fn both_generations_of_xmrs_file_are_read_as_they_are() {
    let sandbox = Sandbox::default();
    let old = json!({"listenOn": "tcp://*:50001", "pubOn": ["tcp://*:9505", "tcp://127.0.0.2:9506"], "debug": true,
        "queuePoll": 2, "queueSize": 50, "ipv6RespSupport": false, "ipv6PubSupport": true});
    sandbox.write("old.json", format!("\u{feff}{old:#}").replace('\n', "\r\n"));
    let report = check(&sandbox, "--config old.json", &[]).exits(0).json();
    assert_eq!(values(&report, PORTS), ["tcp://*:50001", "off", "tcp://*:9505,tcp://127.0.0.2:9506", "off"]);
    assert_eq!(values(&report, ["pace", "log_level"]), ["25", "debug"]);

    let new = json!({"sockets": {"ws": "0.0.0.0:8080", "api": "0.0.0.0:8081", "zmq": ["tcp://*:9505"]}, "queuePoll": "5",
        "queueSize": "10", "debug": "false", "relayMessages": "http://peer.example:8081", "relayOldMessages": "false"});
    sandbox.write("new.json", new.to_string());
    let report = check(&sandbox, "--config new.json", &[]).exits(0).json();
    assert_eq!(values(&report, PORTS), ["off", "0.0.0.0:8081", "tcp://*:9505", "0.0.0.0:8080"]);
    assert_eq!(
        values(&report, ["pace", "forward_http", "forward_zmq"]),
        ["2", "http://peer.example:8081", "off"]
    );
}

#[test]
fn a_later_source_wins_and_check_says_which_it_was() {
    let sandbox = Sandbox::default();
    sandbox.write("config.json", r#"{"queueSize": 40, "debug": true, "relayMessages": false}"#);
    sandbox.write(
        "relay.toml",
        "log_level = 'warn'\nheartbeat = '9s'\npace_ceiling = 50\ncms_token = 'a-secret-of-some-length'",
    );
    let variables = [
        ("XMR_QUEUE_POLL", "2"),
        ("XMR_SOCKETS_ZM_PORT", "9600"),
        ("BECKON_HEARTBEAT", "8s"),
        ("BECKON_PACE_CEILING", "60"),
    ];
    let finished =
        check(&sandbox, "--config relay.toml --config config.json --pace-ceiling 70", &variables).exits(0);
    for (name, value, from) in [
        ("cms_http", "localhost:8081", "default"),
        ("pace", "20", "queueSize in config.json, over XMR_QUEUE_POLL"),
        ("display_zmq", "*:9600", "XMR_SOCKETS_ZM_PORT"),
        ("log_level", "warn", "log_level in relay.toml"),
        ("cms_token", "(hidden)", "cms_token in relay.toml"),
        ("heartbeat", "8s", "BECKON_HEARTBEAT"),
        ("pace_ceiling", "70", "--pace-ceiling"),
    ] {
        assert_eq!(finished.json()["settings"][name], json!({"value": value, "from": from}));
    }
}

#[test]
fn a_bad_setting_is_named_with_its_source() {
    let sandbox = Sandbox::default();
    for (file, text, cause) in [
        ("a.toml", "cms_alow = 'x'", "the nearest is cms_allow"),
        ("a.toml", "\npace = ", "a.toml (read as TOML), line 2"),
        ("a.toml", "cms_allow = ['10.0.0.0/33']", "(from cms_allow in a.toml)"),
        ("a.toml", "cms_token = 'short'", "16 or more"),
        ("a.toml", "history_age = 7", "7 needs a unit"),
        ("a.toml", "cms_http = '*:8080'", "cms_http and display_ws are set to the same port"),
        ("a.json", "{\"queueSize\": 0}", "queueSize in a.json"),
        ("a.json", "{\"listenOn\": ", "not valid JSON"),
    ] {
        sandbox.write(file, text);
        check(&sandbox, &format!("--config {file}"), &[]).fails_with(cause);
    }
    check(&sandbox, "", &[("XMR_SOCKETS_WS", "everywhere")]).fails_with("from XMR_SOCKETS_WS");
    check(&sandbox, "", &[("BECKON_CMS_HTPP", "*:8081")]).fails_with("did you mean BECKON_CMS_HTTP?");
}

#[test]
fn addresses_that_libzmq_binds_are_taken_and_one_that_cannot_be_bound_fails_the_check() {
    let sandbox = Sandbox::default();
    let check =
        |address: &str| run(sandbox.program(Program::Relay).args(["--display-zmq", address, "check"]));
    for address in ["tcp://lo:9505", "tcp://127.0.0.1:9505/", "tcp://*:*"] {
        check(address).ok();
    }
    run(sandbox.program(Program::Relay).args(["--data-dir", "", "check"])).fails_with("expected a folder");
    check("ipc:///run/xmr").fails_with("only TCP");
    check("tcp://192.0.2.77:9505").fails_with("cannot listen on 192.0.2.77");
}
