//! What an agent does with an instruction that it has accepted.

use beckon_tests::{Agent, Cli, Program, Relay, Sandbox, run, until};
use serde_json::json;

use crate::{assert_outcome, column};

/// Notes its start in `ran`, and ends once the file `go` is there.
const GATED: &str = r#"["sh", "-c", "cat >> ran; until [ -e go ]; do sleep 0.02; done"]"#;

#[test]
fn every_action_reaches_its_program_as_xibos_json() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &["--pace", "1000"]);
    let cli = Cli::init(&sandbox, &relay);
    let agent = Agent::join(&cli, "lobby", Agent::RECORDER);
    let _running = agent.start();
    let cases = [
        ("collect-now", json!({"action": "collectNow"})),
        ("command note", json!({"action": "commandAction", "commandCode": "note"})),
        (
            "change-layout 12 --duration 5m --download --replace",
            json!({"action": "changeLayout", "layoutId": 12, "duration": 300, "downloadRequired": true, "changeMode": "replace"}),
        ),
        (
            "overlay-layout 3 --duration 9",
            json!({"action": "overlayLayout", "layoutId": 3, "duration": 9, "downloadRequired": false}),
        ),
        ("revert-to-schedule", json!({"action": "revertToSchedule"})),
        ("screenshot", json!({"action": "screenShot"})),
        (
            "trigger-webhook $(touch${IFS}pwned);",
            json!({"action": "triggerWebhook", "triggerCode": "$(touch${IFS}pwned);"}),
        ),
        ("data-update 88", json!({"action": "dataUpdate", "widgetId": 88})),
        (
            "criteria-update queue=7",
            json!({"action": "criteriaUpdate", "criteriaUpdates": [{"metric": "queue", "value": "7", "ttl": 300}]}),
        ),
        ("rekey", json!({"action": "rekeyAction"})),
        ("licence-check", json!({"action": "licenceCheck"})),
        ("clear-stats-and-logs", json!({"action": "clearStatsAndLogs"})),
        ("purge-all", json!({"action": "purgeAll"})),
    ];
    for (count, (typed, mut expected)) in cases.into_iter().enumerate() {
        assert_outcome(&cli.outcome(typed, "lobby"), "done", "");
        let given = &agent.ran()[count];
        (expected["createdDt"], expected["ttl"]) = (given["createdDt"].clone(), json!(120));
        assert_eq!(*given, expected);
    }
    assert!(!agent.folder.join("pwned").exists());
}

#[test]
fn any_number_of_triggers_during_a_collection_cause_exactly_one_more() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let agent = Agent::join(&cli, "lobby", &format!("collect.command = {GATED}\ncommands.quick = ['true']"));
    let running = agent.start();
    let send = || cli.json("send collect-now --all", 0)["id"].as_str().unwrap().to_owned();
    send();
    running.wait_for("started");
    let later: Vec<_> = (0..5).map(|_| send()).collect();
    running.wait_for_nth(6, r#""received""#);
    assert_outcome(&cli.outcome("command quick", "lobby"), "done", "");

    agent.write("go", "");
    for id in later {
        assert_eq!(column(&cli.json(&format!("status {id} --wait"), 0)["displays"], "state"), ["done"]);
    }
    assert_eq!(agent.ran().len(), 2);
}

#[test]
fn it_collects_on_its_interval_with_no_relay() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let agent = Agent::join(
        &Cli::init(&sandbox, &relay),
        "lobby",
        &format!("{}collect.interval = '50ms'", Agent::RECORDER),
    );
    drop(relay);
    let running = beckon_tests::Process::start(&mut agent.run_command());
    running.wait_for_nth(3, "finished");
    running.wait_for("offline");
    assert_eq!(agent.ran()[2]["action"], "collectNow");
}

#[test]
fn a_failure_comes_back_with_its_cause() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let config = r#"[commands]
        quiet = ["sh", "-c", "echo secret; exit 7"]
        loud = { run = ["sh", "-c", "yes | head -c 1000000; echo last words >&2; exit 1"], output = true }
        slow = { run = ["sh", "-c", "sleep 1000 & echo $! > child; wait"], timeout = "2s" }
        flaky = { run = ["sh", "-c", "echo >> tries; [ $(wc -l < tries) = 2 ]"], retries = 3 }
        missing = ["/no/such/program"]"#;
    let agent = Agent::join(&cli, "lobby", config);
    let _running = agent.start();

    let quiet = cli.outcome("command quiet", "lobby");
    assert_outcome(&quiet, "failed", "status 7");
    assert_eq!((&quiet["exit_status"], &quiet["output"]), (&json!(7), &json!(null)));

    let loud = cli.outcome("command loud", "lobby");
    let output = loud["output"].as_str().unwrap();
    assert_eq!(
        (output.len(), output.starts_with("[…]"), output.ends_with("last words\n")),
        (4096, true, true)
    );

    assert_outcome(&cli.outcome("command slow", "lobby"), "failed", "time limit of 2s");
    let child = format!("/proc/{}/cwd", agent.lines("child")[0]);
    until("the program's own child has ended", || std::fs::read_link(&child).err());

    assert_outcome(&cli.outcome("command flaky", "lobby"), "done", "");
    assert_eq!(agent.lines("tries").len(), 2);

    assert_outcome(&cli.outcome("command missing", "lobby"), "failed", "cannot run /no/such/program");
    assert_outcome(&cli.outcome("command other", "lobby"), "failed", "commands.other");
    assert_outcome(&cli.outcome("collect-now", "lobby"), "failed", "collect.command");
    sandbox.write("site/file", "content");
    cli.run("publish site").ok();
    assert_outcome(
        &cli.outcome("collect-now --published site", "lobby"),
        "failed",
        "names a published version",
    );
    assert_outcome(&cli.outcome("revert-to-schedule", "lobby"), "failed", "hook.command");
}

#[test]
fn a_command_that_kills_the_agent_runs_once() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let config = r#"boot_id_file = "boot_id"
        commands.crash = ["sh", "-c", "cat >> ran; kill -9 $PPID"]
        commands.reboot = { run = ["sh", "-c", "cat >> ran; echo $$ > boot_id; kill -9 $PPID"], reboots = true }
        commands.dud = { run = ["true"], reboots = true, timeout = "1s" }"#;
    let agent = Agent::join(&cli, "lobby", config);
    agent.write("boot_id", "first boot");
    let mut running = agent.start();
    for (code, state, status) in [("crash", "unconfirmed", 3), ("reboot", "done", 0)] {
        cli.run(&format!("send command {code} --all")).ok();
        assert_eq!(running.exit_status(), None);
        running = agent.start();
        assert_outcome(&cli.json("status --wait", status)["displays"][0], state, "");
    }
    assert_outcome(&cli.outcome("command dud", "lobby"), "failed", "did not reboot");
    assert_eq!(column(&json!(agent.ran()), "commandCode"), ["crash", "reboot"]);
}

#[test]
fn a_result_waits_on_the_device_through_restarts_of_both_sides() {
    let sandbox = Sandbox::default();
    let mut relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let agent = Agent::join(&cli, "lobby", &format!("commands.slow = {GATED}"));
    let mut running = agent.start();
    cli.run("send command slow --all").ok();
    until("the receipt is in", || {
        (cli.json("status", 0)["displays"][0]["state"] == "received").then_some(())
    });
    relay.process.kill();
    agent.write("go", "");
    running.wait_for("finished");
    running.kill();
    assert_eq!(agent.status()["results_unreported"], 1);

    relay.revive();
    let _running = agent.start();
    assert_outcome(&cli.json("status --wait", 0)["displays"][0], "done", "");
    until("the device lets go of the result", || (agent.status()["results_unreported"] == 0).then_some(()));
    assert_eq!(agent.ran().len(), 1);
}

#[test]
fn a_bad_configuration_or_token_names_the_cause() {
    let sandbox = Sandbox::default();
    for (config, cause) in [
        (
            "[commands]\nreboot = 'systemctl reboot'",
            "line 2: invalid type: string \"systemctl reboot\", expected a list",
        ),
        ("[colect]\ncommand = ['x']", "line 1: unknown field `colect`"),
        ("commands.x = []", "must begin with a program"),
        ("collect.interval = 'soon'", "not a length of time"),
        ("", "has not joined"),
    ] {
        run(&mut Agent::new(&sandbox, "lobby", config).run_command()).fails_with(cause);
    }
    let join = |token: &str| run(sandbox.program(Program::Agent).args(["join", token]));
    join("hello").fails_with("not an invite token");
    join("beckon1_AAAA").fails_with("cut short or mistyped");
}
