//! After a restore of the relay, the home or both, no command runs a second time and no agent is left deaf.

use beckon_tests::{Agent, Cli, Process, Program, Relay, Sandbox, WebPlayer, run, until};

use crate::failover::losing_replies;
use crate::{assert_outcome, column};

/// One agent, `lobby`, and one stock player, `till`.
struct Fleet<'a> {
    sandbox: &'a Sandbox,
    relay: Relay,
    cli: Cli<'a>,
    lobby: Agent<'a>,
}

impl<'a> Fleet<'a> {
    fn new(sandbox: &'a Sandbox, flags: &[&str]) -> Self {
        let relay = Relay::alone(sandbox, flags);
        let cli = Cli::init(sandbox, &relay);
        let lobby = Agent::join(&cli, "lobby", &format!("{}commands.fail = ['false']", Agent::RECORDER));
        cli.run("display add till --channel till --websocket").ok();
        relay.announce_key("key");
        Self { sandbox, relay, cli, lobby }
    }

    fn till(&self) -> WebPlayer {
        WebPlayer::online(&self.relay, "key", "till")
    }

    fn on_relay(&self, command: &str) {
        run(self.sandbox.program(Program::Relay).args(["--data-dir", "relay", command, "relay.backup"])).ok();
    }

    fn back_up(&self) {
        self.cli.run("backup home.backup").ok();
        self.on_relay("backup");
    }

    fn restore_relay(&mut self) {
        self.relay.process.kill();
        self.on_relay("restore");
        self.relay.revive();
    }

    fn lose_home(&self) {
        std::fs::remove_dir_all(&self.cli.home).unwrap();
    }

    #[track_caller]
    fn states(&self, words: &str, status: i32) -> Vec<String> {
        column(&self.cli.json(words, status)["displays"], "state")
    }

    fn spool(&self, words: &str) {
        self.cli.run(&format!("{words} --ttl 1h --relay tcp://{}", self.sandbox.free_address())).exits(4);
    }

    /// Order is kept, so a repeat would have come before this.
    #[track_caller]
    fn assert_both_hear_only_what_is_new(&self, mut till: WebPlayer, notes: usize) {
        assert_eq!(self.states("send revert-to-schedule --display lobby till --wait", 0), ["done", "sent"]);
        assert!(till.next_message().unwrap().contains("revertToSchedule"));
        assert_eq!(self.lobby.ran().iter().filter(|ran| ran["commandCode"] == "note").count(), notes);
    }

    fn newcomer(&self, name: &str, token: &str) -> Process {
        let agent = Agent::new(self.sandbox, name, Agent::RECORDER);
        run(&mut agent.command(&["join", token, "--name", name])).ok();
        agent.start()
    }

    fn rekey_lobby(&self) {
        self.cli.run("key rotate-display --display lobby").ok();
        self.wait_for_lobbys_key();
    }

    fn wait_for_lobbys_key(&self) {
        until("the new key is known", || {
            (self.cli.json("display show lobby", 0)["rotating_key"] == false).then_some(())
        });
    }
}

#[test]
fn a_restored_relay_repeats_no_command() {
    let sandbox = Sandbox::default();
    let mut fleet = Fleet::new(&sandbox, &[]);
    fleet.cli.run("send command note --all --ttl 1h --id waiting").ok();
    fleet.back_up();
    let (_running, till) = (fleet.lobby.start(), fleet.till());
    assert_eq!(fleet.states("status waiting --wait", 0), ["done", "sent"]);
    fleet.cli.run("send command note --all --ttl 1h --id unseen").ok();
    let lossy = losing_replies(&sandbox, &fleet.relay, "submit");
    fleet.cli.run(&format!("send command note --all --ttl 1h --id lost --relay {}", lossy.url(""))).exits(4);
    until("all three have run", || (fleet.lobby.ran().len() == 3).then_some(()));
    drop(till);

    fleet.restore_relay();
    let till = fleet.till();
    assert!(fleet.cli.run("flush").exits(3).stderr.contains("the relay has lost some of its records"));
    assert_eq!(fleet.states("status waiting --wait", 0), ["done", "sent"]);
    for key in ["unseen", "lost"] {
        assert_eq!(fleet.states(&format!("send command note --all --id {key}"), 3), ["unconfirmed"; 2]);
        assert_eq!(fleet.states(&format!("retry {key}"), 3), [""; 0]);
    }
    fleet.assert_both_hear_only_what_is_new(till, 3);
}

#[test]
fn a_restored_relay_is_told_again_of_keys_invites_names_and_orders() {
    let sandbox = Sandbox::default();
    let mut fleet = Fleet::new(&sandbox, &[]);
    let [revoked, spent] = [(); 2].map(|()| fleet.cli.run("invite").ok());
    fleet.back_up();
    let open = fleet.cli.run("invite").ok();
    let _early = fleet.newcomer("early", &spent);
    let old_key = fleet.lobby.sealing_key();
    fleet.cli.run(&format!("invite revoke {revoked}")).ok();
    fleet.cli.run("display rename till counter").ok();
    fleet.cli.run("key rotate-display --display lobby").ok();

    // Twice: with no change of the CMS's key to give the loss away, and with one.
    fleet.restore_relay();
    fleet.cli.run("display list").ok();
    let _till = fleet.till();
    assert_eq!(fleet.relay.presence("till")["name"], "counter");
    for token in [&revoked, &spent] {
        run(&mut Agent::new(&sandbox, "refused", "").command(&["join", token]))
            .fails_with("used up or revoked");
    }
    let _late = fleet.newcomer("late", &open);
    let running = fleet.lobby.start();
    fleet.wait_for_lobbys_key();
    assert_ne!(fleet.lobby.sealing_key(), old_key);
    drop(running);

    fleet.cli.run("key rotate --revoke").ok();
    fleet.restore_relay();
    let _running = fleet.lobby.start();
    assert_eq!(fleet.states("send command note --display early late lobby --wait", 0), ["done"; 3]);
}

#[test]
fn an_agent_whose_join_only_the_relay_knew_repeats_it() {
    let sandbox = Sandbox::default();
    let mut fleet = Fleet::new(&sandbox, &["--heartbeat", "200ms"]);
    let earlier = fleet.cli.run("invite").ok();
    fleet.back_up();
    let later = fleet.cli.run("invite").ok();
    let _running = [fleet.newcomer("earlier", &earlier), fleet.newcomer("later", &later)];
    fleet.restore_relay();
    fleet.relay.process.wait_for("does not know the invite");
    until("both are in the fleet", || (fleet.cli.json("display list", 0)[3].is_object()).then_some(()));
    assert_eq!(fleet.states("send command note --display earlier later --wait", 0), ["done"; 2]);
}

#[test]
fn a_command_that_was_cancelled_and_retried_since_the_backup_runs_once() {
    let sandbox = Sandbox::default();
    let mut fleet = Fleet::new(&sandbox, &[]);
    fleet.cli.run("send command note --all --ttl 1h --id twice").ok();
    fleet.back_up();
    fleet.cli.run("cancel twice");
    let (_running, till) = (fleet.lobby.start(), fleet.till());
    assert_eq!(fleet.states("retry twice --wait", 0), ["done", "sent"]);
    drop(till);
    fleet.restore_relay();
    fleet.assert_both_hear_only_what_is_new(fleet.till(), 1);
}

#[test]
fn a_restored_home_repeats_no_command() {
    let sandbox = Sandbox::default();
    let fleet = Fleet::new(&sandbox, &[]);
    let (cli, _running, mut till) = (&fleet.cli, fleet.lobby.start(), fleet.till());
    cli.run("send command fail --display lobby --id failed --wait").exits(3);
    fleet.spool("send command note --all --id flushed");
    fleet.spool("send command note --all --id cancelled");
    fleet.back_up();
    cli.run("cancel cancelled").ok();
    cli.run("retry failed --wait").exits(3);
    cli.run("send command note --all --id since --wait").ok();
    (0..2).for_each(|_| assert!(till.next_message().unwrap().contains("note")));

    fleet.lose_home();
    assert_eq!(cli.json("restore home.backup", 0)["withheld"].as_array().unwrap().len(), 2);
    cli.run("flush").ok();
    assert_eq!(fleet.states("status flushed", 0), ["done", "sent"]);
    assert_eq!(fleet.states("status cancelled", 3), ["unconfirmed"; 2]);
    assert_eq!(fleet.states("send command note --all --id since --wait", 0), ["done", "sent"]);
    assert!(
        cli.run("retry failed").exits(3).stderr.contains("or been retried before this home was restored")
    );
    assert_eq!(fleet.states("retry failed --force --wait", 3), ["failed"]);
    fleet.assert_both_hear_only_what_is_new(till, 2);

    let _till = fleet.till();
    cli.run("restore home.backup --relay-is-intact").ok();
    assert_eq!(fleet.states("send command note --all --id new --wait", 0), ["done", "sent"]);
}

#[test]
fn a_restored_home_learns_from_the_relay_who_joined_left_or_changed_keys() {
    let sandbox = Sandbox::default();
    let fleet = Fleet::new(&sandbox, &[]);
    let (cli, _running) = (&fleet.cli, fleet.lobby.start());
    // The backup holds a change that the relay does not have yet, and that a later one undoes.
    let cut_off = format!("--relay tcp://{}", sandbox.free_address());
    cli.run(&format!("display rename till counter {cut_off}")).ok();
    cli.run(&format!("backup home.backup {cut_off}")).ok();
    cli.run("display remove counter").ok();
    let _known = fleet.newcomer("known", &cli.run("invite").ok());
    (0..2).for_each(|_| fleet.rekey_lobby());
    let _unseen = fleet.newcomer("unseen", &cli.run("invite").ok());

    fleet.lose_home();
    assert_eq!(cli.json("restore home.backup", 0)["displays"], 3);
    assert_eq!(fleet.states("send command note --all --wait", 0), ["done"; 3]);
}

#[test]
fn with_both_restored_no_command_is_repeated() {
    let sandbox = Sandbox::default();
    let mut fleet = Fleet::new(&sandbox, &[]);
    fleet.cli.run("send command note --all --ttl 1h --id waiting").ok();
    fleet.spool("send command note --all --id spooled");
    fleet.back_up();
    let (_running, till) = (fleet.lobby.start(), fleet.till());
    assert_eq!(fleet.states("send command note --all --id since --wait", 0), ["done", "sent"]);
    (0..2).for_each(|_| fleet.rekey_lobby());
    drop(till);

    fleet.restore_relay();
    fleet.lose_home();
    fleet.cli.run("restore home.backup").ok();
    let till = fleet.till();
    assert_eq!(fleet.states("status waiting --wait", 3), ["unconfirmed"; 2]);
    assert_eq!(fleet.states("status spooled", 3), ["unconfirmed"; 2]);
    assert_eq!(fleet.states("send command note --all --id since --wait", 3), ["done", "unconfirmed"]);
    for key in ["waiting", "spooled", "since"] {
        assert_eq!(fleet.states(&format!("retry {key}"), 3), [""; 0]);
    }
    assert_outcome(&fleet.cli.outcome("command note", "lobby"), "rejected", "does not hold");
    fleet.rekey_lobby();
    fleet.assert_both_hear_only_what_is_new(till, 3);
    let _till = fleet.till();
    assert_eq!(fleet.states("retry since --force --wait", 0), ["sent"]);
}

#[test]
fn with_both_restored_the_home_that_is_replaced_passes_on_its_key_and_its_displays() {
    let sandbox = Sandbox::default();
    let mut fleet = Fleet::new(&sandbox, &[]);
    fleet.back_up();
    let running = fleet.lobby.start();
    let _late = fleet.newcomer("late", &fleet.cli.run("invite").ok());
    (0..2).for_each(|_| fleet.rekey_lobby());
    drop(running);
    fleet.cli.run("display remove till").ok();
    assert!(fleet.cli.run("key rotate --revoke").exits(0).stderr.contains("take a new backup"));

    fleet.restore_relay();
    assert_eq!(fleet.cli.json("restore home.backup", 0)["kept_newer_key"], true);
    let _running = fleet.lobby.start();
    assert_eq!(fleet.states("send command note --all --wait", 0), ["done"; 2]);
}

#[test]
fn a_home_from_before_a_rotation_says_so_and_takes_the_newer_secret() {
    let sandbox = Sandbox::default();
    let mut fleet = Fleet::new(&sandbox, &[]);
    fleet.back_up();
    fleet.cli.run("key rotate").ok();
    sandbox.write("secret", fleet.cli.run("key export").ok());
    let running = fleet.lobby.start();
    running.wait_for("cms_key_changed");

    fleet.lose_home();
    for words in ["restore home.backup", "send command note --all"] {
        fleet.cli.run(words).fails_with("restored from before `beckon key rotate`");
    }
    // With the relay restored too, only the agents remember.
    fleet.restore_relay();
    running.wait_for_nth(2, r#""event":"online""#);
    assert!(
        fleet.cli.run("doctor").exits(1).stdout.contains("lacks the CMS key that is believed by 1 agent")
    );
    fleet.cli.run("init --secret-file secret").ok();
    assert_outcome(&fleet.cli.outcome("command note", "lobby"), "done", "");
}
