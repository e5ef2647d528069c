//! A slow, hung or failing disk holds up only what must be written.

use beckon_proto::invite::Invite;
use beckon_proto::keys::SigningKey;
use beckon_proto::link::{Downstream, Hello, Upstream};
use beckon_proto::{Channel, to_json};
use beckon_tests::{Cli, Player, Program, Relay, Sandbox, SlowDisk, Subscriber, WebPlayer, envelope, until};

use crate::new_key;

fn relay_on_a_slow_disk(sandbox: &Sandbox) -> (Relay, SlowDisk) {
    let mut command = sandbox.program(Program::Relay);
    let disk = SlowDisk::under(&mut command, sandbox);
    (Relay::launch(sandbox, "relay", command), disk)
}

fn next_frame(link: &mut WebPlayer) -> Downstream {
    loop {
        let frame = serde_json::from_str(&link.next_message().unwrap()).unwrap();
        if !matches!(frame, Downstream::Heartbeat { .. }) {
            return frame;
        }
    }
}

fn prove(relay: &Relay, identity: &SigningKey) -> WebPlayer {
    let channel = Channel::of_agent(&identity.verifying_key());
    let mut link = WebPlayer::connect(relay.address("display_ws"), "", channel.as_str());
    let Downstream::Challenge { nonce, .. } = next_frame(&mut link) else { panic!("no challenge came") };
    let hello = Hello::answer(&nonce, identity, "1".parse().unwrap(), beckon_sys::wall_clock());
    link.0.send(to_json(&Upstream::Hello(hello)).into()).unwrap();
    assert!(matches!(next_frame(&mut link), Downstream::Welcome { .. }));
    link
}

#[test]
fn joins_that_come_together_share_their_syncs() {
    const JOINS: u64 = 200;
    let sandbox = Sandbox::default();
    let (relay, disk) = relay_on_a_slow_disk(&sandbox);
    let cli = Cli::init(&sandbox, &relay);
    let invite: Invite = cli.run(&format!("invite --uses {JOINS}")).ok().parse().unwrap();
    let sealing_key = new_key().sealing_key();
    let mut agents = Vec::new();
    for number in 0..JOINS {
        let identity = SigningKey::generate(&mut rand::rng());
        let name = format!("pi-{number}").parse().unwrap();
        let join = invite.join(name, identity.verifying_key(), sealing_key.clone());
        agents.push((prove(&relay, &identity), to_json(&Upstream::Join(Box::new(join)))));
    }

    let syncs_before = disk.syncs();
    disk.hang();
    for (link, join) in &mut agents {
        link.0.send(join.as_str().into()).unwrap();
        link.0.send(to_json(&Upstream::Ping { sent: 0 }).into()).unwrap();
        assert!(matches!(next_frame(link), Downstream::Pong { .. }), "a join was answered before its sync");
    }
    disk.recover();
    for (link, _) in &mut agents {
        assert_eq!(next_frame(link), Downstream::Joined { name_is_taken: false });
    }
    let syncs = disk.syncs() - syncs_before;
    assert!(syncs < JOINS / 10, "{JOINS} joins took {syncs} syncs");
}

#[test]
fn on_a_hung_disk_the_health_check_fails_and_the_dashboard_is_still_served() {
    let sandbox = Sandbox::default();
    let (relay, disk) = relay_on_a_slow_disk(&sandbox);
    disk.hang();
    assert_eq!(relay.get("/healthz"), (503, "a write to the outbox did not finish in time\n".into()));
    assert_eq!(relay.get("/").0, 200);
    disk.recover();
    until("the relay is healthy again", || (relay.get("/healthz").0 == 200).then_some(()));
}

#[test]
fn a_stop_records_every_display_as_offline_in_a_few_syncs() {
    let sandbox = Sandbox::default();
    let (mut relay, disk) = relay_on_a_slow_disk(&sandbox);
    let channels: Vec<_> = (0..900).map(|number| format!("display-{number}")).collect();
    let connect = |channel: &String| Player::connect(relay.address("display_zmq"), channel);
    let _displays: Vec<_> = channels.iter().map(connect).collect();
    relay.wait_until_online(&channels);

    let syncs_before = disk.syncs();
    relay.process.stop();
    // Otherwise the presence of 64 displays goes in each commit.
    let syncs = disk.syncs() - syncs_before;
    assert!(syncs < 12, "the stop took {syncs} syncs");
    relay.revive();
    for display in relay.api_list("displays?limit=1000").as_array().unwrap() {
        assert_eq!(display["presence"]["last_end"], "the relay stopped", "{display}");
    }
    assert_eq!(relay.api("overview")["offline"], channels.len());
}

#[test]
fn a_stop_does_not_wait_for_a_long_read() {
    let sandbox = Sandbox::default();
    let mut relay = Relay::alone(&sandbox, &[]);
    let reader = rusqlite::Connection::open(relay.data_dir.join("outbox.db")).unwrap();
    reader.execute_batch("BEGIN; SELECT count(*) FROM sqlite_schema").unwrap();
    let id = relay.sender().send(envelope("till", "hello", 10));
    relay.process.stop();

    relay.revive();
    assert_eq!(relay.sender().status(id)["state"], "queued");
}

#[test]
fn a_message_that_was_refused_for_a_failed_sync_does_not_come_back_after_a_crash() {
    let sandbox = Sandbox::default();
    let (mut relay, disk) = relay_on_a_slow_disk(&sandbox);
    relay.sender().send(envelope("till", "accepted", 10));
    disk.fail();
    assert_eq!(relay.post(&envelope("till", "refused", 10)).0, 503);
    relay.process.kill();
    disk.recover();

    relay.revive();
    relay.sender().send(envelope("till", "last", 10));
    let player = Subscriber::online(&relay, "till");
    assert_eq!([player.next_message(), player.next_message()], ["accepted", "last"]);
}
