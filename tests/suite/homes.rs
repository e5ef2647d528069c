//! Several `beckon` homes for one fleet.

use beckon_tests::{Agent, Cli, Relay, Sandbox, run};

use crate::{assert_outcome, column};

pub fn another<'a>(first: &Cli<'a>, name: &str) -> Cli<'a> {
    let home = Cli { sandbox: first.sandbox, home: first.sandbox.path(name) };
    run(home.command("init").env("BECKON_SECRET", first.run("key export").ok())).ok();
    home
}

fn fleet(cli: &Cli<'_>) -> String {
    cli.run("display export").ok()
}

#[test]
fn a_second_home_sees_the_same_fleet_and_neither_takes_joins_from_the_other() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let laptop = Cli::init(&sandbox, &relay);
    let early = Agent::join(&laptop, "early", Agent::RECORDER);
    Agent::join(&laptop, "gone", "");
    laptop.run("display add till --channel secret-channel --websocket --group shops").ok();
    laptop.run("display remove gone").ok();
    let token = laptop.run("invite --uses 2 --group new").ok();
    let runner = another(&laptop, "runner");
    assert_eq!(column(&runner.json("display list", 0), "name"), ["early", "till"]);

    for (name, first_to_look) in [("one", &runner), ("two", &laptop)] {
        run(&mut Agent::new(&sandbox, name, "").command(&["join", &token, "--name", name])).ok();
        first_to_look.run("display list").ok();
    }
    Agent::join(&runner, "three", "");
    for words in [
        "display rename one spare",
        "display rename two one",
        "display rename spare two",
        "group add shops early",
    ] {
        runner.run(words).ok();
    }
    laptop.run("display remove till").ok();
    assert_eq!(column(&laptop.json("display list", 0), "name"), ["early", "one", "three", "two"]);
    assert_eq!(fleet(&laptop), fleet(&runner));
    assert_eq!(laptop.json("invite list --all", 0), runner.json("invite list --all", 0));

    let _running = early.start();
    for home in [&laptop, &runner] {
        assert_outcome(
            &home.json("send command note --group shops --wait --id nightly", 0)["displays"][0],
            "done",
            "",
        );
    }
    assert_eq!(early.ran().len(), 1);
}

#[test]
fn homes_agree_again_after_the_relay_was_down_or_lost_its_records() {
    let sandbox = Sandbox::default();
    let mut relay = Relay::alone(&sandbox, &[]);
    let laptop = Cli::init(&sandbox, &relay);
    laptop.run("display add old --channel old --websocket").ok();
    let runner = another(&laptop, "runner");
    relay.process.stop();
    laptop.run("display add till --channel a --websocket").ok();
    assert!(
        runner
            .run("display add till --channel b --websocket")
            .exits(0)
            .stderr
            .contains("cannot reach the relay")
    );
    std::fs::remove_dir_all(&relay.data_dir).unwrap();
    relay.revive();

    (0..2).for_each(|_| [&laptop, &runner].into_iter().for_each(|home| drop(fleet(home))));
    assert_eq!(fleet(&laptop), fleet(&runner));
    assert_eq!(fleet(&another(&laptop, "fresh")).lines().count(), 4);
}

#[test]
fn a_home_with_a_replaced_key_is_told_and_takes_the_new_secret() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let laptop = Cli::init(&sandbox, &relay);
    let agent = Agent::join(&laptop, "lobby", Agent::RECORDER);
    let (_running, runner) = (agent.start(), another(&laptop, "runner"));
    laptop.run("key rotate").ok();
    runner.run("send command note --all").fails_with("another home has replaced the fleet's key");
    assert_outcome(&another(&laptop, "runner").outcome("command note", "lobby"), "done", "");

    sandbox.write("cut", &laptop.run("key export").ok()[..200]);
    runner.run("init --secret-file cut").fails_with("cut short or mistyped");
}

#[test]
fn a_home_that_is_behind_undoes_nothing_when_the_relay_loses_its_records() {
    let sandbox = Sandbox::default();
    let mut relay = Relay::alone(&sandbox, &[]);
    let laptop = Cli::init(&sandbox, &relay);
    laptop.run("display add removed --channel a --websocket").ok();
    let behind = another(&laptop, "behind");
    laptop.run("display remove removed").ok();
    laptop.run("display add added --channel b --websocket").ok();
    relay.process.stop();
    std::fs::remove_dir_all(&relay.data_dir).unwrap();
    relay.revive();

    assert_eq!(column(&behind.json("display list", 0), "name"), ["removed"]);
    for home in [&laptop, &behind] {
        assert_eq!(column(&home.json("display list", 0), "name"), ["added"]);
    }
}
