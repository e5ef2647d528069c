//! An agent on a device whose clock, card, link or proxy is not as it should be.

use beckon_proto::keys::SealingKey;
use beckon_proto::seal::beckon::{self, Recipient};
use beckon_proto::{Action, Instruction, MessageId, Ttl};
use beckon_sys::{is_clock_synchronised, wall_clock};
use beckon_tests::{Agent, Answer, Cli, Process, Program, Relay, Sandbox, SmallDisk, WebServer, run, until};
use serde_json::{Value, json};

use crate::assert_outcome;

#[test]
fn a_set_time_is_kept_through_a_restart_with_no_link() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let agent = Agent::join(&cli, "lobby", Agent::RECORDER);
    let running = agent.start();
    cli.run("send command note --all --at +8s --ttl 1h").ok();
    running.wait_for(r#""received""#);
    drop((running, relay));
    let _running = Process::start(&mut agent.run_command());
    let ran = until("it has acted", || agent.ran().pop());
    assert!(wall_clock().0 + 1000 > ran["actAt"].as_i64().unwrap());
}

#[test]
#[ignore = "needs libfaketime"]
fn a_clock_that_is_ahead_is_overruled_unless_the_kernel_vouches_for_it() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let agent = Agent::join(&cli, "lobby", Agent::RECORDER);
    let _running = Process::start(&mut agent.run_command_at("+4m"));
    // The kernel's word is the whole machine's, so a test cannot choose it.
    let (state, reason) =
        if is_clock_synchronised() { ("rejected", "ahead of the relay's") } else { ("done", "") };
    assert_outcome(&cli.outcome("command note", "lobby"), state, reason);
}

#[test]
#[ignore = "needs root, for a small disk"]
fn on_a_full_card_the_agent_starts_takes_the_clean_up_and_at_the_last_says_why_it_cannot() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let (cli, disk) = (Cli::init(&sandbox, &relay), SmallDisk::mount(&sandbox));
    sandbox.write("agent.toml", "state_is_durable = true\ncommands.clean = ['rm', 'disk/ballast']");
    let agent = |arguments: &[&str]| {
        let mut command = disk.program(&sandbox, Program::Agent);
        command.env("BECKON_STATE_DIR", "disk/state").args(arguments);
        command
    };
    let start = || Process::start(&mut agent(&["run", "--config", "agent.toml"]));
    run(&mut agent(&["join", &cli.run("invite").ok(), "--name", "lobby"])).ok();
    let mut running = start();
    running.wait_for(r#""event":"online""#);
    running.stop();
    disk.fill();
    let _running = start();
    assert_outcome(&cli.outcome("command clean", "lobby"), "done", "");

    // Something takes each byte that the agent gives up.
    let last = until("the reserve is spent", || {
        disk.fill();
        Some(cli.outcome("command none --ttl 3s", "lobby"))
            .filter(|outcome| outcome["state"] == "unconfirmed")
    });
    assert_outcome(&last, "unconfirmed", "disk is full");
    until("the fault is shown", || cli.run("display show lobby").ok().contains("disk is full").then_some(()));
}

fn sealed(cli: &Cli<'_>, channel: &str, key: &SealingKey, action: Action) -> Value {
    let (id, ttl) = (MessageId(rand::random()), Ttl::try_from(3600).unwrap());
    let recipient = Recipient { channel: &channel.parse().unwrap(), key };
    let instruction = Instruction::new(action, wall_clock(), ttl);
    let body = beckon::seal(&instruction, id, &recipient, &cli.signing_key(), &mut rand::rng()).unwrap();
    json!({"channel": channel, "key": body.key, "message": body.message, "id": id, "ttl": ttl})
}

#[test]
fn a_long_backlog_is_not_rejected_and_crowds_out_no_command() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let agent = Agent::join(&cli, "lobby", "hook.command = ['sleep', '1000']\ncommands.reboot = ['true']");
    let (channel, key) = (agent.channel(), agent.sealing_key());
    let messages: Vec<_> =
        (0..1100).map(|_| sealed(&cli, &channel, &key, Action::RevertToSchedule)).collect();
    assert_eq!(relay.post(&json!({"type": "multi", "messages": messages})).0, 201);
    let running = agent.start();
    assert_outcome(&cli.outcome("command reboot", "lobby"), "done", "");
    running.wait_for_nth(1101, r#""event":"received""#);
    assert!(running.lines_with("rejected").is_empty());
}

#[test]
fn a_proxys_password_is_sent_as_it_was_typed_and_never_printed() {
    let sandbox = Sandbox::default();
    let (relay, proxy) = (Relay::start(&sandbox, &[]), WebServer::start(&sandbox, "nothing"));
    let agent = Agent::join(&Cli::init(&sandbox, &relay), "lobby", "");
    agent.configure("collect.manifest = 'http://content.test/'\ncollect.interval = '50ms'");
    proxy.answer(|_| Answer::Status("407 Proxy Authentication Required"));
    let setting = format!(r"http://CORP\sign:top@Secret#9@{}", proxy.address);
    let running = Process::start(agent.run_command().env("HTTP_PROXY", setting));
    let asked = until("the proxy is asked", || proxy.take_requests().pop());
    assert_eq!(asked.headers["proxy-authorization"], "Basic Q09SUFxzaWduOnRvcEBTZWNyZXQjOQ==");
    running.wait_for("407");
    assert!(running.lines_with("Secret").is_empty());

    let ignored =
        run(agent.command(&["status"]).env("HTTPS_PROXY", "socks5://sign:Secret@proxy:1080")).exits(0);
    assert!(ignored.stderr.contains("HTTPS_PROXY is ignored") && !ignored.stderr.contains("Secret"));
}
