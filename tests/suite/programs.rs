//! The programs that an agent runs: their output, their children, and why they do not start.

use std::os::unix::fs::PermissionsExt;

use beckon_tests::{Agent, Cli, Process, Program, Relay, Sandbox, run, until};
use rustix::process::Signal;
use serde_json::json;

use crate::assert_outcome;

#[test]
fn a_running_programs_children_do_not_outlive_a_killed_agent() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let script = "sleep 1000 & echo $$ $! > new; mv new pids; wait";
    let agent = Agent::join(&cli, "lobby", &format!("collect.command = ['sh', '-c', '{script}']"));
    let mut running = agent.start();
    cli.run("send collect-now --all").ok();
    let pids = until("the program runs", || agent.lines("pids").pop());
    // The agent answers only once it has finished starting the program.
    assert_outcome(&cli.outcome("command none", "lobby"), "failed", "commands.none");
    running.kill();
    for pid in pids.split(' ') {
        until("it has ended", || std::fs::read_link(format!("/proc/{pid}/cwd")).err());
    }
}

#[test]
fn what_a_finished_program_left_running_can_still_print_after_the_agent_has_gone() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let script =
        "(timeout 200 sh -c \"until [ -e go ]; do sleep 0.02; done\"; echo a; echo b >&2; echo >> alive) &";
    let config = format!(
        "[commands]\nplain = ['sh', '-c', '{script}']\nloud = {{ run = ['sh', '-c', '{script}'], output = true }}"
    );
    let agent = Agent::join(&cli, "lobby", &config);
    // Its own standard error must outlast it too.
    let mut command = sandbox.command("sh");
    command
        .current_dir(&agent.folder)
        .args(["-c", r#"exec "$0" run --state-dir state --config agent.toml 2> log"#]);
    let mut running = Process::start(command.arg(Program::Agent.path()));
    for code in ["plain", "loud"] {
        assert_outcome(&cli.outcome(&format!("command {code}"), "lobby"), "done", "");
    }
    running.kill();
    agent.write("go", "");
    until("both have printed and lived", || (agent.lines("alive").len() == 2).then_some(()));
}

#[test]
fn the_sender_gets_the_true_end_of_the_output_and_the_cause_of_a_failure() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let config = r#"[commands]
        binary = { run = ["sh", "-c", "head -c 3000 /dev/zero | tr '\\0' '\\377'; echo end"], output = true }
        fails = ["sh", "-c", "echo secret; echo no such device >&2; exit 2"]
        warns = ["sh", "-c", "echo harmless >&2"]
        private = { run = ["sh", "-c", "echo secret >&2; exit 2"], output = false }
        windows = ["./windows.sh"]
        foreign = ["./foreign.sh"]"#;
    let agent = Agent::join(&cli, "lobby", config);
    for (name, text) in [("windows.sh", "#!/bin/sh\r\ntrue\r\n"), ("foreign.sh", "#!/no/such/python\n")] {
        agent.write(name, text);
        std::fs::set_permissions(agent.folder.join(name), PermissionsExt::from_mode(0o755)).unwrap();
    }
    let running = agent.start();
    let output = |code: &str| cli.outcome(&format!("command {code}"), "lobby")["output"].take();

    let binary = output("binary").as_str().unwrap().to_owned();
    assert!(binary.starts_with("[…]") && binary.ends_with("end\n") && binary.len() <= 4096, "{binary}");
    assert_eq!(
        ["fails", "warns", "private"].map(output),
        [json!("no such device\n"), json!(null), json!(null)]
    );
    running.wait_for("harmless");
    assert_outcome(&cli.outcome("command windows", "lobby"), "failed", "CRLF");
    assert_outcome(
        &cli.outcome("command foreign", "lobby"),
        "failed",
        "its interpreter, /no/such/python, is missing",
    );
}

#[test]
fn a_configuration_is_checked_and_reloaded_and_a_bad_one_changes_nothing() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let agent = Agent::join(&cli, "lobby", "commands.old = ['true']");
    let running = agent.start();
    let check = || run(&mut agent.command(&["check", "--config", "agent.toml"]));
    check().ok();

    agent.configure("commands.new = 'true'");
    check().fails_with("line 1");
    running.signal(Signal::HUP);
    running.wait_for("nothing has changed");
    assert_outcome(&cli.outcome("command old", "lobby"), "done", "");
    assert!(agent.status_with(&["--config", "agent.toml"])["configuration"]["reason"].is_string());
    agent.configure("relay = 'tcp://*:nine'");
    running.signal(Signal::HUP);
    running.wait_for_nth(2, "nothing has changed");
    agent.configure("commands.new = ['no-such-program']");
    check().fails_with("no-such-program");

    agent.configure(&format!("relay = '{}'\ncommands.new = ['true']", relay.url("display_ws")));
    running.signal(Signal::HUP);
    running.wait_for(r#""event":"reloaded""#);
    running.wait_for_nth(2, r#""event":"online""#);
    assert_outcome(&cli.outcome("command new", "lobby"), "done", "");
    assert_outcome(&cli.outcome("command old", "lobby"), "failed", "commands.old");
    assert_eq!(relay.presence(&agent.channel())["transport"], "websocket");
}
