//! Screenshots and other files that agents return.

use std::fs;

use beckon_tests::{Agent, Cli, Relay, Sandbox, SlowDisk, until};
use serde_json::json;

use crate::assert_outcome;

const CONFIG: &str = "screenshot.command = ['cat', 'screen']
    commands.log = { run = ['sh', '-c', 'cat > given; cat log'], file = true }
    commands.endless = { run = ['yes'], file = true }
    commands.broken = { run = ['sh', '-c', 'echo half; echo no screen >&2; false'], file = true }
    commands.plain = ['true']";

fn picture(size: usize) -> Vec<u8> {
    let noise = (0..size).map(|index| (index * 7 + index / 251) as u8);
    b"\x89PNG\r\n\x1a\n".iter().copied().chain(noise).take(size).collect()
}

#[test]
fn each_picture_comes_back_whole_under_a_safe_name_and_the_relay_cannot_read_it() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let lobby = Agent::join(&cli, "lobby", CONFIG);
    let other = Agent::join(&cli, "other", CONFIG);
    cli.run("display rename other ../up").ok();
    sandbox.write("lobby/screen", picture(4 << 20));
    sandbox.write("other/screen", picture(20));
    lobby.write("log", "the door code is 4711");
    let _running = [lobby.start(), other.start()];

    let report = cli.json("send screenshot --all --save shots", 0);
    assert_eq!(crate::column(&report["displays"], "file"), ["shots/___up~8c722b8a.png", "shots/lobby.png"]);
    assert!(fs::read(sandbox.path("shots/lobby.png")).unwrap() == picture(4 << 20));
    assert_eq!(fs::read(sandbox.path("shots/___up~8c722b8a.png")).unwrap(), picture(20));

    assert_outcome(&cli.outcome("command log", "lobby"), "done", "a file of 21 bytes");
    cli.run("status --save logs").ok();
    assert_eq!(sandbox.lines("logs/lobby.txt"), ["the door code is 4711"]);
    assert!(!lobby.lines("given").concat().contains("fileKey"));
    for (name, content) in crate::collecting::tree(&relay.data_dir) {
        assert!(!content.windows(9).any(|window| window == b"door code"), "{name}");
    }
}

#[test]
fn a_file_that_does_not_come_is_never_a_success() {
    let sandbox = Sandbox::default();
    // Files get a quarter of it.
    let relay = Relay::start(&sandbox, &["--history-megabytes", "8"]);
    let cli = Cli::init(&sandbox, &relay);
    let agent = Agent::join(&cli, "lobby", CONFIG);
    let _running = agent.start();
    assert_outcome(&cli.outcome("command endless", "lobby"), "failed", "16 MiB or more");
    assert_eq!(cli.outcome("command broken", "lobby")["output"], "no screen\n");
    for (size, cause) in
        [(0, "no picture"), ((4 << 20) + 1, "the limit is 4 MiB"), (3 << 20, "the relay has no room")]
    {
        sandbox.write("lobby/screen", picture(size));
        assert_outcome(&cli.json("send screenshot --all --save shots", 3)["displays"][0], "failed", cause);
    }
    assert_outcome(&cli.json("send command plain --all --save shots", 3)["displays"][0], "done", "no file");
    assert_eq!(fs::read_dir(sandbox.path("shots")).unwrap().count(), 0);
    cli.run("send collect-now --all --save shots").fails_with("a screenshot or a command");
}

#[test]
fn an_upload_holds_up_no_instruction_and_goes_on_after_a_crash_of_the_relay() {
    let sandbox = Sandbox::default();
    let mut command = sandbox.program(beckon_tests::Program::Relay);
    let disk = SlowDisk::under(&mut command, &sandbox);
    let mut relay = Relay::launch(&sandbox, "relay", command);
    let cli = Cli::init(&sandbox, &relay);
    let agent = Agent::join(&cli, "lobby", CONFIG);
    sandbox.write("lobby/screen", picture(4 << 20));
    let running = agent.start();
    let id = cli.json("send screenshot --all --ttl 1h", 0)["id"].as_str().unwrap().to_owned();
    running.wait_for("finished");
    let syncs = disk.syncs();
    until("some of it is stored", || (disk.syncs() > syncs + 3).then_some(()));

    assert_outcome(&cli.outcome("command plain", "lobby"), "done", "");
    assert_eq!(cli.json(&format!("status {id}"), 0)["displays"][0]["final"], json!(false));
    relay.crash_and_revive();
    cli.run(&format!("status {id} --wait --save shots")).ok();
    assert!(fs::read(sandbox.path("shots/lobby.png")).unwrap() == picture(4 << 20));
}
