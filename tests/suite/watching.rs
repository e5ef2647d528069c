//! `beckon watch`.

use std::process::Command;

use beckon_tests::{Agent, Answer, Cli, Process, Program, Relay, Sandbox, WebServer, run};
use serde_json::{Value, json};

fn watch(sandbox: &Sandbox, admin: &str, token: &str) -> Command {
    let mut command = sandbox.program(Program::Cli);
    command.arg("watch").env("BECKON_ADMIN", admin).env("BECKON_ADMIN_TOKEN", token);
    command
}

#[test]
fn it_follows_a_relay_through_a_restart_with_no_home() {
    let sandbox = Sandbox::default();
    let mut relay = Relay::start(&sandbox, &[]);
    let (cli, admin) = (Cli::init(&sandbox, &relay), relay.url("admin"));
    let agent = Agent::join(&cli, "lobby", Agent::RECORDER);
    relay.wait_until_offline(&agent.channel());
    run(&mut watch(&sandbox, &admin, "wrong")).fails_with("401 Unauthorized");
    run(&mut watch(&sandbox, &relay.url("cms_http"), "wrong")).fails_with("admin port");

    sandbox.write("token", format!("\u{feff}{}\r\n", relay.admin_token()));
    let text = Process::start(watch(&sandbox, &admin, "").args(["--admin-token-file", "token"]));
    let lines = Process::start(watch(&sandbox, &admin, &relay.admin_token()).arg("--json"));
    [&text, &lines].iter().for_each(|watcher| drop(watcher.wait_for("beckon: watching")));
    let running = agent.start();
    let id = cli.json("send command note --all --wait", 0)["id"].as_str().unwrap().to_owned();
    text.wait_for("online       lobby from");
    text.wait_for(&format!("{id}: command note"));
    text.wait_for(&format!("done         lobby (message {id})"));
    assert_eq!(lines.wait_for(r#""done""#).parse::<Value>().unwrap()["channel"], agent.channel());
    drop(running);
    text.wait_for("offline      lobby: ");

    relay.process.kill();
    text.wait_for("still trying");
    relay.revive();
    text.wait_for("some events were missed");
    cli.run("send purge-all --all").ok();
    text.wait_for(": purge-all");
    assert!(!sandbox.path(".local").exists());
}

#[test]
fn events_are_made_safe_to_show_and_unknown_ones_pass_only_as_json() {
    let sandbox = Sandbox::default();
    let admin = WebServer::start(&sandbox, "admin");
    let channel = "0123456789abcdef0123456789abcdef";
    let events = json!([
        {"type": "online", "at": 0, "channel": channel, "address": "192.0.2.1:4000"},
        {"type": "eclipse", "at": 0},
        {"type": "offline", "at": 0, "channel": channel, "name": "till", "reason": "gone\n\u{1b}[2J"},
    ]);
    let page = json!({"events": events, "next": "end", "missed": true});
    admin.answer(move |asked| match asked.query.as_str() {
        "" => Answer::Json(json!({"events": [], "next": "a&b", "missed": false})),
        "after=a%26b&wait=true" => Answer::Json(page.clone()),
        _ => Answer::Status("401 Unauthorized"),
    });
    let text = run(&mut watch(&sandbox, &admin.url("behind/proxy"), "token")).exits(1);
    assert_eq!(admin.take_requests()[0].path, "behind/proxy/api/v1/events");
    assert!(text.stderr.contains("some events were missed"));
    let lines: Vec<_> = text.stdout.lines().collect();
    assert_eq!(lines[0], "1970-01-01 00:00:00  online       01234567… from 192.0.2.1:4000");
    assert!(lines.len() == 2 && lines[1].contains("till: gone") && !lines[1].contains('\u{1b}'), "{lines:?}");

    let printed = run(watch(&sandbox, &admin.url(""), "token").arg("--json")).stdout;
    assert_eq!(printed.lines().map(|line| line.parse::<Value>().unwrap()).collect::<Value>(), events);
}

#[test]
fn the_admin_port_is_looked_for_beside_the_relay() {
    let sandbox = Sandbox::default();
    let watch = || run(sandbox.program(Program::Cli).arg("watch").env("BECKON_ADMIN_TOKEN", "token"));
    run(sandbox.program(Program::Cli).args([
        "init",
        "--relay",
        &format!("tcp://{}", sandbox.free_address()),
    ]))
    .ok();
    // A listener of our own, so that the default port is nobody else's.
    let listener = std::net::TcpListener::bind((sandbox.ip, 8082)).unwrap();
    std::thread::spawn(move || drop(listener.accept()));
    watch().fails_with(&format!("cannot reach the admin port at http://{}:8082", sandbox.ip));
    run(sandbox.program(Program::Cli).arg("watch")).fails_with("beckon-relay token");
}
