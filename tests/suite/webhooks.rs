//! Webhooks.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use beckon_tests::{
    Agent, Answer, Asked, Cli, Cluster, Player, Program, Relay, Sandbox, SmallDisk, WebServer, envelope, run,
    until,
};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::outside::python;

const SECRET: &str = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw";
const SOON_AND_ONLY_PROBLEMS: &str = "events = ['problem']\noffline_after = '1s'";
const WATCHING: &str = "watching the fleet";

/// A web server that takes every message, and remembers them all.
struct Receiver {
    web: WebServer,
    asked: Vec<Asked>,
}

impl Receiver {
    fn start(sandbox: &Sandbox) -> Self {
        let web = WebServer::start(sandbox, "nothing");
        web.answer(|_| Answer::Status("204 No Content"));
        Self { web, asked: Vec::new() }
    }

    /// Writes the relay's file, with a webhook for each path.
    fn configure(&self, sandbox: &Sandbox, webhooks: &[(&str, &str)]) -> [&'static str; 2] {
        let table =
            |(path, keys): &(&str, &str)| format!("[[webhook]]\nurl = '{}'\n{keys}\n", self.web.url(path));
        sandbox.write("hooks.toml", webhooks.iter().map(table).collect::<String>());
        ["--config", "hooks.toml"]
    }

    fn bodies(&mut self, path: &str) -> Vec<Value> {
        self.asked.extend(self.web.take_requests());
        self.asked
            .iter()
            .filter(|asked| asked.path == path)
            .map(|asked| asked.body.parse().unwrap())
            .collect()
    }

    /// All that have come to `path`, once there are at least so many.
    #[track_caller]
    fn wait_for(&mut self, count: usize, path: &str) -> Vec<Value> {
        until("a webhook's message", || Some(self.bodies(path)).filter(|bodies| bodies.len() >= count))
    }
}

fn names(message: &Value) -> (&str, Vec<String>) {
    let displays = message["data"]["displays"].as_array().unwrap();
    let names = displays.iter().map(|display| display["name"].as_str().unwrap_or("?").to_owned());
    (message["type"].as_str().unwrap(), names.collect())
}

fn field_of_webhooks(relay: &Relay, field: &str) -> Value {
    relay.api("webhooks").as_array().unwrap().iter().map(|webhook| webhook[field].clone()).collect()
}

fn shop_names() -> Vec<String> {
    (10..50).map(|number| format!("till {number}")).collect()
}

/// Forty stock players in the group `shop`, and `office` in none.
fn add_players(cli: &Cli<'_>) {
    let rows: String =
        (10..50).map(|number| format!("till {number},secret-{number},shop,websocket\n")).collect();
    cli.sandbox
        .write("fleet.csv", format!("name,channel,groups,kind\n{rows}office,secret-office,,websocket\n"));
    cli.run("display import fleet.csv").ok();
}

fn connect(relay: &Relay, channels: impl Iterator<Item = String>) -> Vec<Player> {
    let channels: Vec<_> = channels.collect();
    let players =
        channels.iter().map(|channel| Player::connect(relay.address("display_zmq"), channel)).collect();
    relay.wait_until_online(&channels);
    players
}

fn connect_shop(relay: &Relay) -> Vec<Player> {
    connect(relay, (10..50).map(|number| format!("secret-{number}")))
}

fn connect_office(relay: &Relay) -> Vec<Player> {
    connect(relay, std::iter::once("secret-office".into()))
}

#[test]
fn an_outage_is_one_message_and_neither_a_blink_nor_a_restart_is_any() {
    let sandbox = Sandbox::default();
    let mut receiver = Receiver::start(&sandbox);
    let flags = receiver.configure(
        &sandbox,
        &[("all", "offline_after = '6s'"), ("shop", "offline_after = '6s'\nwhere = 'shop'")],
    );
    let mut relay = Relay::alone(&sandbox, &flags);
    let cli = Cli::init(&sandbox, &relay);
    add_players(&cli);
    let shop = connect_shop(&relay);
    drop(connect_office(&relay));
    relay.wait_until_offline("secret-office");
    let office = connect_office(&relay);

    drop(shop);
    let told = receiver.wait_for(1, "all");
    assert_eq!(names(&told[0]), ("offline", shop_names()));
    assert_eq!(told[0]["data"]["displays"][0]["groups"], json!(["shop"]));
    until("the backlogs are empty", || (field_of_webhooks(&relay, "waiting") == json!([0, 0])).then_some(()));

    relay.crash_and_revive();
    drop(office);
    let office = connect_office(&relay);
    let _shop = connect_shop(&relay);
    assert_eq!(names(&receiver.wait_for(2, "all")[1]), ("online", shop_names()));

    drop(office);
    let told = receiver.wait_for(3, "all");
    assert_eq!((told.len(), names(&told[2])), (3, ("offline", vec!["office".into()])));
    let types: Vec<_> = receiver.wait_for(2, "shop").iter().map(|message| message["type"].clone()).collect();
    assert_eq!(types, ["offline", "online"]);
    assert!(receiver.asked.iter().all(|asked| !asked.body.contains("secret-")));
    assert_eq!(field_of_webhooks(&relay, "displays"), json!([null, 40]));
}

#[test]
fn a_backlog_outlasts_a_dead_receiver_and_a_crash_and_a_reload_replays_what_was_refused() {
    let sandbox = Sandbox::default();
    let mut receiver = Receiver::start(&sandbox);
    receiver.web.answer(|_| Answer::Status("503 Service Unavailable"));
    let mut relay =
        Relay::alone(&sandbox, &receiver.configure(&sandbox, &[("hook", "events = ['Outcome']")]));
    relay.process.wait_for(WATCHING);
    let mut player = connect_office(&relay).remove(0);
    let backlog = |relay: &Relay, field: &str, count: u32| {
        until("the backlog", || {
            Some(relay.api("webhooks")[0].take()).filter(|webhook| webhook[field] == count)
        })
    };
    let mut ids = Vec::new();
    for count in 1..=3 {
        ids.push(json!(relay.sender().send(envelope("secret-office", "hello", 10))));
        assert_eq!(player.next_message().unwrap(), "hello");
        backlog(&relay, "waiting", count);
    }
    until("the error", || {
        (relay.api("webhooks")[0]["error"] == "it answered 503 Service Unavailable").then_some(())
    });
    until("the metric", || (relay.metric("beckon_webhook_waiting_messages") == 3.0).then_some(()));

    relay.process.kill();
    let first_try = receiver.web.take_requests().remove(0);
    let is_picky = Arc::new(AtomicBool::new(true));
    let (still_picky, unwelcome) = (is_picky.clone(), first_try.body.clone());
    receiver.web.answer(move |asked| match still_picky.load(Ordering::Relaxed) && asked.body == unwelcome {
        true => Answer::Status("400 Bad Request"),
        false => Answer::Status("200 OK"),
    });
    relay.revive();
    assert_eq!(backlog(&relay, "waiting", 0)["set_aside"], 1);

    is_picky.store(false, Ordering::Relaxed);
    relay.process.signal(Signal::HUP);
    let told = receiver.wait_for(4, "hook");
    let told: Vec<_> = told.iter().map(|message| &message["data"]["displays"][0]["message_id"]).collect();
    assert_eq!(told[told.len() - 4..], [&ids[0], &ids[1], &ids[2], &ids[0]]);
    assert_eq!(receiver.asked.last().unwrap().headers["webhook-id"], first_try.headers["webhook-id"]);
}

#[test]
fn a_failure_is_a_problem_and_in_slacks_format_a_name_stays_text() {
    let sandbox = Sandbox::default();
    let mut receiver = Receiver::start(&sandbox);
    let flags =
        receiver.configure(&sandbox, &[("json", SOON_AND_ONLY_PROBLEMS), ("chat", "format = 'slack'")]);
    let relay = Relay::alone(&sandbox, &flags);
    relay.process.wait_for(WATCHING);
    let cli = Cli::init(&sandbox, &relay);
    let agent = Agent::join(&cli, "<!channel> & *co*", "commands.good = ['true']\ncommands.bad = ['false']");
    let _running = agent.start();
    cli.run("send command good --all --wait").ok();
    let send = cli.json("send command bad --all --wait", 3);

    let told = receiver.wait_for(1, "json").remove(0);
    assert_eq!(names(&told), ("problem", vec![agent.name.clone()]));
    let item = &told["data"]["displays"][0];
    assert_eq!(
        [&item["state"], &item["instruction"], &item["send"]],
        [&json!("failed"), &json!("command bad"), &send["id"]]
    );
    let chat = receiver.wait_for(1, "chat").remove(0);
    let text = "1 problem:\n• &lt;!channel&gt; &amp; *co*; command bad: failed; it exited with status 1";
    assert_eq!((&chat["text"], &chat["mrkdwn"]), (&json!(text), &json!(false)));
}

#[test]
#[ignore = "needs root"]
fn a_disk_that_is_nearly_full_is_a_problem() {
    let sandbox = Sandbox::default();
    let mut receiver = Receiver::start(&sandbox);
    let [flag, file] = receiver.configure(&sandbox, &[("hook", SOON_AND_ONLY_PROBLEMS)]);
    let relay = Relay::start(&sandbox, &[flag, file, "--heartbeat", "1s"]);
    let cli = Cli::init(&sandbox, &relay);
    let agent = Agent::join(&cli, "lobby", "[collect]\nstore = 'http://localhost:1/'\nlibrary = 'disk'");
    let disk = SmallDisk::mount(&sandbox);
    let mut command = disk.program(&sandbox, Program::Agent);
    let _running = beckon_tests::Process::start(command.args([
        "run",
        "--state-dir",
        "lobby/state",
        "--config",
        "lobby/agent.toml",
    ]));
    let shown = || cli.json("display show lobby", 0);
    let health = until("its health", || {
        Some(shown()["health"].take()).filter(|health| health["disk"]["total_bytes"] == 4 << 20)
    });
    let memory = std::fs::read_to_string("/proc/meminfo").unwrap();
    assert!(memory.contains(&format!(" {} kB", health["memory"]["total_bytes"].as_u64().unwrap() / 1024)));
    assert_eq!((shown()["problems"].take(), relay.api("faults")["total"].take()), (json!([]), json!(0)));

    disk.fill();
    let problem = "its disk is nearly full, with 0 MB free";
    let told = receiver.wait_for(1, "hook").remove(0);
    assert_eq!(told["data"]["displays"][0]["reason"], problem);
    assert_eq!(shown()["problems"], json!([problem]));
    assert_eq!(
        relay.api("faults")["items"],
        json!([{"channel": agent.channel(), "name": "lobby", "problems": [problem]}])
    );
}

#[test]
#[ignore = "needs Python"]
fn the_reference_library_verifies_a_signature_and_a_test_names_what_fails() {
    let sandbox = Sandbox::default();
    let mut receiver = Receiver::start(&sandbox);
    sandbox.write("secret", format!("{SECRET}\r\n"));
    receiver
        .web
        .answer(|asked| Answer::Status(if asked.path == "signed" { "200 OK" } else { "404 Not Found" }));
    let flags = receiver.configure(&sandbox, &[("signed", "secret_file = 'secret'"), ("private-path", "")]);
    let said = run(sandbox.program(Program::Relay).args(flags).args(["webhook", "test"])).exits(1).stdout;
    let host = receiver.web.address;
    assert_eq!(
        said,
        format!("Webhook 1, at {host}: delivered\nWebhook 2, at {host}: it answered 404 Not Found\n")
    );

    receiver.wait_for(1, "signed");
    let Asked { headers, body, .. } = &receiver.asked[0];
    let verify = |body: &str| {
        run(python(&sandbox, "verify_webhook.py").args([SECRET, &json!(headers).to_string(), body]))
    };
    assert_eq!(verify(body).ok(), "test");
    assert!(verify(&body.replace("test", "best")).exits(1).stderr.contains("No matching signature"));
}

#[test]
fn a_mistake_in_a_webhook_is_named() {
    let sandbox = Sandbox::default();
    sandbox.write("secret", "hunter2");
    for (keys, cause) in [
        ("events = ['offline']", "webhook 1: it needs a url"),
        ("url = 'hooks.example'", "url must begin with http"),
        ("url = 'http://a'\npace = 5", "go above the first [[webhook]]"),
        ("url = 'http://a'\nevents = ['ofline']", "unknown variant `ofline`"),
        ("url = 'http://a'\noffline_after = 10", "needs a unit"),
        ("url = 'http://a'\nwhere = 'north and'", "webhook 1: where"),
        ("url = 'http://a'\nwhere = 'is:online'", "cannot ask who is online"),
        ("url = 'http://a'\nsecret_file = 'secret'", "24 or more bytes"),
        ("url = 'http://a'\n[[webhook]]\nurl = 'http://a/'", "webhook 2 has the same"),
    ] {
        sandbox.write("hooks.toml", format!("[[webhook]]\n{keys}"));
        run(sandbox.program(Program::Relay).args(["--config", "hooks.toml", "check"])).fails_with(cause);
    }
}

#[test]
#[ignore = "needs nats-server"]
fn a_cluster_tells_once_even_when_the_relay_in_charge_dies() {
    let sandbox = Sandbox::default();
    let mut receiver = Receiver::start(&sandbox);
    let mut cluster =
        Cluster::start(&sandbox, &receiver.configure(&sandbox, &[("hook", "offline_after = '4s'")]));
    let cli = Cli::init(&sandbox, &cluster.relays[0]);
    add_players(&cli);
    drop(connect_shop(&cluster.relays[1]));
    assert_eq!(names(&receiver.wait_for(1, "hook")[0]), ("offline", shop_names()));
    until("it is noted", || (cluster.relays[2].api("webhooks")[0]["waiting"] == 0).then_some(()));

    let has_been_in_charge = |relay: &&mut Relay| !relay.process.lines_with(WATCHING).is_empty();
    for relay in cluster.relays.iter_mut().filter(has_been_in_charge) {
        relay.crash_and_revive();
    }
    beckon_tests::wait_until_settled(&cluster.relays.each_ref());
    let _shop = connect_shop(&cluster.relays[0]);
    let told = receiver.wait_for(2, "hook");
    assert_eq!((told.len(), names(&told[1])), (2, ("online", shop_names())));
}
