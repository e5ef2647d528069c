//! What an agent must not run.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use beckon_proto::keys::{SealingKey, SigningKey};
use beckon_proto::seal::beckon::{Recipient, Terms, seal_bytes};
use beckon_proto::seal::xibo;
use beckon_proto::{Action, Body, Instruction, MessageId, Ttl, to_json};
use beckon_sys::wall_clock;
use beckon_tests::{Agent, Cli, Relay, Sandbox, until};
use serde_json::{Value, json};

use crate::{assert_outcome, new_key};

/// The parts of a seal, each of which a test can spoil.
#[derive(Clone)]
struct Parts {
    plaintext: String,
    terms: Terms,
    channel: String,
    key: SealingKey,
    cms: SigningKey,
}

fn note() -> Instruction {
    let action = Action::CommandAction { command_code: "note".parse().unwrap() };
    Instruction::new(action, wall_clock(), Ttl::DEFAULT)
}

impl Parts {
    fn genuine(cli: &Cli<'_>, agent: &Agent<'_>) -> Self {
        let terms = Terms { id: MessageId(rand::random()), created: wall_clock(), ttl: Ttl::MAX };
        Self {
            plaintext: to_json(&note()),
            terms,
            channel: agent.channel(),
            key: agent.sealing_key(),
            cms: cli.signing_key(),
        }
    }

    fn seal(&self) -> Body {
        let to = Recipient { channel: &self.channel.parse().unwrap(), key: &self.key };
        seal_bytes(self.plaintext.as_bytes(), self.terms, &to, &self.cms, &mut rand::rng()).unwrap()
    }
}

pub fn deliver(relay: &Relay, channel: &str, body: &Body) -> Value {
    let sender = relay.sender();
    sender.final_status(sender.send(json!({"channel": channel, "key": body.key, "message": body.message})))
}

#[test]
fn each_kind_of_bad_message_is_rejected_with_its_reason() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let agent = Agent::join(&cli, "lobby", Agent::RECORDER);
    let running = agent.start();
    let genuine = || Parts::genuine(&cli, &agent);

    let mut flipped = BASE64_STANDARD.decode(genuine().seal().message).unwrap();
    flipped[400] ^= 1;
    let stale =
        Terms { created: wall_clock() - Duration::from_secs(121), ttl: Ttl::DEFAULT, ..genuine().terms };
    let cases = [
        ("forged", Parts { cms: SigningKey::generate(&mut rand::rng()), ..genuine() }.seal()),
        ("altered", Body { message: BASE64_STANDARD.encode(flipped), ..genuine().seal() }),
        ("altered", Body { message: "not base64".into(), ..genuine().seal() }),
        ("expired", Parts { terms: stale, ..genuine() }.seal()),
        ("misaddressed", Parts { channel: "another display".into(), ..genuine() }.seal()),
        ("misaddressed", Parts { key: new_key().sealing_key(), ..genuine() }.seal()),
        ("downgraded", xibo::seal(&note(), &agent.sealing_key(), &mut rand::rng()).unwrap()),
        ("downgraded", xibo::unsealed(&note())),
        ("unsupported", Parts { plaintext: r#"{"action":"selfDestruct"}"#.into(), ..genuine() }.seal()),
    ];
    for (count, (reason, body)) in (1..).zip(cases) {
        assert_outcome(&deliver(&relay, &agent.channel(), &body), "rejected", reason);
        assert!(running.wait_for_nth(count, r#""event":"rejected""#).contains(reason));
    }
    assert!(agent.ran().is_empty());

    assert_outcome(&deliver(&relay, &agent.channel(), &genuine().seal()), "done", "");
    assert_eq!(agent.ran().len(), 1);
}

#[test]
fn a_replay_is_rejected_even_after_a_crash() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let agent = Agent::join(&cli, "lobby", Agent::RECORDER);
    let mut running = agent.start();
    let parts = Parts::genuine(&cli, &agent);
    let body = parts.seal();
    assert_outcome(&deliver(&relay, &parts.channel, &body), "done", "");
    running.kill();

    let _running = agent.start();
    assert_outcome(&deliver(&relay, &parts.channel, &body), "rejected", "replayed");
    assert_outcome(&deliver(&relay, &parts.channel, &parts.seal()), "rejected", "replayed");
    assert_eq!(agent.ran().len(), 1);
}

#[test]
fn a_relay_restored_from_a_backup_gets_the_stored_outcome_and_no_second_run() {
    let sandbox = Sandbox::default();
    let mut relay = Relay::alone(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let agent = Agent::join(&cli, "lobby", "commands.note = ['sh', '-c', 'cat >> ran; exit 5']");
    cli.run("send command note --all --ttl 1h").ok();
    relay.process.stop();
    let outbox = relay.data_dir.join("outbox.db");
    let backup = std::fs::read(&outbox).unwrap();

    let running = beckon_tests::Process::start(&mut agent.run_command());
    for _ in 0..2 {
        std::fs::write(&outbox, &backup).unwrap();
        relay.revive();
        assert_outcome(&cli.json("status --wait", 3)["displays"][0], "failed", "status 5");
        until("the device has let go of the result", || {
            (agent.status()["results_unreported"] == 0).then_some(())
        });
        relay.process.stop();
    }
    running.wait_for(r#""event":"repeat""#);
    assert_eq!(agent.ran().len(), 1);
}
