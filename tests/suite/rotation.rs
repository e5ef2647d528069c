//! Replacing keys, and removing displays.

use beckon_tests::{Agent, Cli, Relay, Sandbox, WebServer, run, until};

use crate::{assert_outcome, column};

#[test]
fn an_agent_that_was_away_follows_the_chain_of_cms_keys() {
    let sandbox = Sandbox::default();
    let (mut relay, web) = (Relay::start(&sandbox, &[]), WebServer::start(&sandbox, "site"));
    let cli = Cli::init(&sandbox, &relay);
    let config = format!("collect.manifest = '{}'\ncommands.note = ['sh', '-c', 'cat >> ran']", web.url(""));
    let [away, here] = ["away", "here"].map(|name| Agent::join(&cli, name, &config));
    sandbox.write("site/file", "content");
    cli.run("publish site").ok();
    let (running, old_invite) = (here.start(), cli.run("invite").ok());
    cli.run("send command note --all --ttl 1h --id before").ok();
    (0..2).for_each(|_| drop(cli.run("key rotate").ok()));
    running.wait_for_nth(2, "cms_key_changed");
    assert_outcome(&cli.outcome("command note", "here"), "done", "");

    relay.crash_and_revive();
    let _away = away.start();
    assert_eq!(
        column(&cli.json("send command note --all --wait --id before", 0)["displays"], "state"),
        ["done"; 2]
    );
    assert_outcome(&cli.outcome("collect-now --published site", "away"), "done", "");
    assert_eq!((away.ran().len(), here.ran().len()), (1, 2));

    let _newcomer = Agent::join(&cli, "newcomer", &config).start();
    assert_outcome(&cli.outcome("collect-now --published site", "newcomer"), "done", "");
    let late = Agent::new(&sandbox, "late", Agent::RECORDER);
    run(&mut late.command(&["join", &old_invite, "--name", "late"])).ok();
    let _late = late.start();
    assert_outcome(&cli.outcome("command note", "late"), "done", "");
    assert_eq!(late.status()["cms_key"], cli.signing_key().verifying_key().to_string());
}

#[test]
fn a_revoked_key_commands_nothing_and_names_no_successor() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let agent = Agent::join(&cli, "lobby", Agent::RECORDER);
    cli.run("display list").ok();
    run(sandbox.command("cp").args(["-a", "home", "stolen"])).ok();
    cli.run("key rotate --revoke").ok();
    let _running = agent.start();
    let thief = Cli { sandbox: &sandbox, home: sandbox.path("stolen") };
    assert_outcome(&thief.outcome("command note", "lobby"), "rejected", "forged");
    thief.run("key rotate").fails_with("already has another successor");
    assert_outcome(&cli.outcome("command note", "lobby"), "done", "");
}

#[test]
fn an_agent_that_was_away_replaces_its_key_once_and_loses_no_message() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let agent = Agent::join(&cli, "lobby", Agent::RECORDER);
    let old = agent.sealing_key();
    relay.wait_until_offline(&agent.channel());
    cli.run("key rotate-display --all").ok();
    cli.run("key rotate --revoke").ok();
    cli.run("send command note --all --ttl 1h").ok();
    let mut running = agent.start();
    cli.run("status --wait").ok();
    let shown = || {
        until("the new key is known", || {
            Some(cli.json("display show lobby", 0)).filter(|shown| shown["rotating_key"] == false)
        })
    };
    let second = agent.sealing_key();
    assert!(second != old && shown()["public_key"] == second.to_base64());

    running.kill();
    let _running = agent.start();
    assert_outcome(&cli.outcome("command note", "lobby"), "done", "");
    assert_eq!(agent.sealing_key(), second);
    cli.run("key rotate-display --display lobby").ok();
    assert_ne!(shown()["public_key"], second.to_base64());
    assert_outcome(&cli.outcome("command note", "lobby"), "done", "");
}

#[test]
fn a_removed_display_gets_nothing_more_even_if_the_relay_was_down() {
    let sandbox = Sandbox::default();
    let mut relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let agents = ["first", "second", "stays"].map(|name| Agent::join(&cli, name, Agent::RECORDER));
    agents.iter().for_each(|agent| drop(relay.wait_until_offline(&agent.channel())));
    cli.run("send command note --all --ttl 1h --id waiting").ok();
    cli.run("display remove first").ok();
    relay.process.stop();
    cli.run("send command note --all --ttl 1h --id spooled").exits(4);
    cli.run("display remove second").ok();
    relay.revive();
    cli.run("flush").exits(3);

    let _running = agents.each_ref().map(Agent::start);
    assert_eq!(
        column(&cli.json("status waiting --wait", 3)["displays"], "state"),
        ["cancelled", "cancelled", "done"]
    );
    assert_eq!(column(&cli.json("status spooled --wait", 3)["displays"], "state"), ["cancelled", "done"]);
    assert_eq!(agents.map(|agent| agent.ran().len()), [0, 0, 2]);
}

#[test]
fn a_rotation_that_was_interrupted_is_finished_and_a_revocation_still_follows() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let agent = Agent::join(&cli, "lobby", Agent::RECORDER);
    cli.run("send command note --all --ttl 1h").ok();
    let lossy = crate::failover::losing_replies(&sandbox, &relay, "succeed");
    for relay in [lossy.url(""), format!("tcp://{}", sandbox.free_address())] {
        cli.run(&format!("key rotate --relay {relay}")).fails_with("not finished; run it again");
    }
    assert_eq!(cli.json("key rotate --revoke", 0)["revoked"], true);

    let running = agent.start();
    running.wait_for_nth(2, "cms_key_changed");
    assert_outcome(&cli.json("status --wait", 3)["displays"][0], "rejected", "forged");
    assert_outcome(&cli.outcome("command note", "lobby"), "done", "");
}
