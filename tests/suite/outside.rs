//! Clients that we did not write. `.ci/install` installs them.

use std::path::PathBuf;
use std::process::Command;

use beckon_proto::keys::OpeningKey;
use beckon_proto::seal::xibo;
use beckon_proto::{Action, Body, Instruction, Ttl, to_json};
use beckon_sys::wall_clock;
use beckon_tests::{Cli, Process, Relay, Sandbox, Subscriber, envelope, repository, run};

pub fn script(name: &str) -> PathBuf {
    repository().join("tests/outside").join(name)
}

pub fn python(sandbox: &Sandbox, name: &str) -> Command {
    let mut command = sandbox.command(script(".venv/bin/python"));
    command.arg(script(name));
    command
}

pub fn php(sandbox: &Sandbox, name: &str, arguments: &[&str]) -> String {
    run(sandbox.command("php").env("OPENSSL_CONF", script("legacy.cnf")).arg(script(name)).args(arguments))
        .ok()
}

pub fn openssl(sandbox: &Sandbox, words: &str) {
    run(sandbox.command("openssl").args(words.split(' '))).ok();
}

/// A key as an old Windows player makes it, in `private.pem` and `public.pem`.
fn old_players_key(sandbox: &Sandbox) -> OpeningKey {
    openssl(
        sandbox,
        "genpkey -algorithm RSA -pkeyopt rsa_keygen_bits:1024 -pkeyopt rsa_keygen_pubexp:17 -out private.pem",
    );
    openssl(sandbox, "pkey -in private.pem -pubout -out public.pem");
    openssl(sandbox, "pkcs8 -topk8 -nocrypt -in private.pem -outform DER -out private.der");
    OpeningKey::from_der(&std::fs::read(sandbox.path("private.der")).unwrap()).unwrap()
}

fn fresh(action: Action) -> String {
    to_json(&Instruction::new(action, wall_clock(), Ttl::DEFAULT))
}

#[test]
#[ignore = "needs php-cli, php-zmq, php-curl and pyzmq"]
fn what_php_seals_reaches_pyzmq_and_opens() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &["--heartbeat", "200ms"]);
    let key = old_players_key(&sandbox);
    let player = Process::start(python(&sandbox, "subscriber.py").args([&relay.url("display_zmq"), "sign"]));
    player.wait_for_nth(2, r#"["H", "", ""]"#);

    let ways = [("cms_zmq", "1"), ("cms_zmq", "1"), ("cms_http", "201")];
    for (widget_id, (port, answer)) in (1..).zip(ways) {
        let instruction = fresh(Action::DataUpdate { widget_id });
        assert_eq!(php(&sandbox, "cms.php", &[&relay.url(port), "sign", &instruction, "public.pem"]), answer);
        let frames = player.wait_for_nth(widget_id as usize, r#"["sign""#);
        let [_, wrapped, message]: [String; 3] = serde_json::from_str(&frames).unwrap();
        let opened = xibo::open(&Body { key: wrapped, message }, &key, &mut rand::rng()).unwrap();
        assert_eq!(to_json(&opened.instruction), instruction);
    }
}

#[test]
#[ignore = "needs php-cli"]
fn php_opens_what_the_cli_seals_for_a_stock_player() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    old_players_key(&sandbox);
    cli.run("display add foyer --channel sign --key public.pem").ok();
    let player = Subscriber::online(&relay, "sign");
    cli.outcome("command reboot", "foyer");
    let frames = player.next_envelope();
    let opened = php(&sandbox, "open.php", &["private.pem", &frames[1], &frames[2]]);
    assert!(
        opened.starts_with(r#"{"action":"commandAction","commandCode":"reboot","createdDt":"20"#),
        "{opened}"
    );
    assert!(opened.ends_with(r#"+00:00","ttl":120}"#), "{opened}");
}

#[test]
#[ignore = "needs a JDK and libjeromq-java"]
fn a_zmtp_two_subscriber_gets_heartbeats_and_messages_and_outlives_a_restart() {
    let sandbox = Sandbox::default();
    let mut relay = Relay::start(&sandbox, &["--heartbeat", "200ms"]);
    let mut java = sandbox.command("java");
    java.args(["-cp", "/usr/share/java/jeromq.jar"]).arg(script("OldSubscriber.java"));
    let player = Process::start(java.args([&relay.url("display_zmq"), "sign"]));
    player.wait_for("[H][][]");
    let (sender, long) = (relay.sender(), "m".repeat(300));
    sender.final_status(sender.send(envelope("sign", &long, 10)));
    player.wait_for(&format!("[sign][sealed-key][{long}]"));

    relay.crash_and_revive();
    relay.sender().send(envelope("sign", "again", 10));
    player.wait_for("[sign][sealed-key][again]");
}

/// Checks that Xibo's client, connected to `url`, acts on what a PHP CMS sends.
pub fn assert_xibos_client_works(sandbox: &Sandbox, relay: &Relay, url: &str) {
    relay.announce_key("xmr_key");
    let mut node = sandbox.command("node");
    node.envs(url.starts_with("wss").then(|| ("NODE_EXTRA_CA_CERTS", sandbox.path("ca.pem"))));
    let player = Process::start(
        node.arg("--experimental-websocket").arg(script("player.mjs")).args([url, "xmr_key", "web"]),
    );
    player.wait_for("active");
    assert_eq!(php(sandbox, "cms.php", &[&relay.url("cms_http"), "web", &fresh(Action::COLLECT_NOW)]), "201");
    player.wait_for("event collectNow");

    let cli = Cli::init(sandbox, relay);
    cli.run("display add web --channel web --websocket").ok();
    crate::assert_outcome(&cli.outcome("screenshot", "web"), "sent", "");
    player.wait_for("event screenShot");
    assert!(player.lines_with("event disconnected").is_empty());
}

#[test]
#[ignore = "needs Node, Xibo's client and php-curl"]
fn xibos_websocket_client_works_directly() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    assert_xibos_client_works(&sandbox, &relay, &relay.url("display_ws"));
}
