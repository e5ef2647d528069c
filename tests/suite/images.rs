//! One image on many devices.

use std::collections::BTreeSet;

use beckon_tests::{Agent, Cli, Process, Relay, Sandbox, run, until};

use crate::{assert_outcome, column};

fn config() -> String {
    format!(
        "serial_file = 'serial'\njoin = {{ invite_file = 'invite.txt', name = 'pi-{{serial}}' }}{}",
        Agent::RECORDER
    )
}

/// A device that has joined and run, and whose folder is then the image.
fn master<'a>(cli: &Cli<'a>, uses: u32) -> (Agent<'a>, Process) {
    let master = Agent::new(cli.sandbox, "master", &config());
    master.write("serial", "0000aaaa\0");
    master.write("invite.txt", &cli.run(&format!("invite --uses {uses} --group pis")).ok());
    master.start().stop();
    run(cli.sandbox.command("cp").args(["-a", "master", "image"])).ok();
    let running = master.start();
    (master, running)
}

fn flash<'a>(sandbox: &'a Sandbox, name: &str) -> Agent<'a> {
    run(sandbox.command("cp").args(["-a", "image", name])).ok();
    Agent::new(sandbox, name, &config())
}

#[test]
fn fifty_agents_from_one_copied_folder_become_fifty_displays() {
    let sandbox = Sandbox::default();
    let mut relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let (master, _master) = master(&cli, 51);
    relay.process.stop();
    let devices: Vec<_> = (10..60).map(|number| flash(&sandbox, &format!("device{number}"))).collect();
    devices.iter().for_each(|device| device.write("serial", &device.name[6..]));
    let running: Vec<_> = devices.iter().map(|device| Process::start(&mut device.run_command())).collect();
    running[0].wait_for(r#""kind":"refused""#);
    relay.revive();
    running.iter().for_each(|process| drop(process.wait_for(r#""event":"joined""#)));
    assert!(running[0].lines()[0].contains("made on other hardware"));

    let names: Vec<_> = (10..60).map(|number| format!("pi-{number}")).chain(["pi-aaaa".into()]).collect();
    assert_eq!(column(&cli.json("send command note --group pis --wait", 0)["displays"], "name"), names);
    assert_eq!(devices.iter().chain([&master]).map(Agent::channel).collect::<BTreeSet<_>>().len(), 51);
    assert!(devices.iter().all(|device| device.ran().len() == 1));
}

#[test]
fn copies_on_hardware_that_looks_alike_are_told_apart_by_the_relay() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let (master, _master) = master(&cli, 9);
    let devices = ["one", "two", "three"].map(|name| flash(&sandbox, name));
    let running = devices.each_ref().map(|device| Process::start(&mut device.run_command()));
    let channels = || devices.iter().chain([&master]).map(Agent::channel).collect::<BTreeSet<_>>();
    until("each has a channel of its own", || (channels().len() == 4).then_some(()));
    let joins: Vec<_> = running
        .iter()
        .chain([&_master])
        .flat_map(|process| process.lines_with(r#""event":"joined""#))
        .collect();
    assert!(joins.iter().all(|line| line.contains(r#""name_was_taken":true"#)), "{joins:?}");
    assert_eq!(column(&cli.json("send command note --all --wait", 0)["displays"], "state"), ["done"; 4]);
    assert!(devices.iter().chain([&master]).all(|device| device.ran().len() == 1));
}

#[test]
fn copies_of_an_image_that_made_keys_but_never_joined_are_separate_displays() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let (cli, image) = (Cli::init(&sandbox, &relay), Agent::new(&sandbox, "image", &config()));
    image.write("serial", "aaaa");
    image.write("invite.txt", &cli.run("invite --uses 2").ok());
    run(&mut image.command(&["doctor", "--config", "agent.toml"])).exits(1);
    ["one", "two"].into_iter().for_each(|name| flash(&sandbox, name).start().stop());
    assert_eq!(column(&cli.json("display list", 0), "name").len(), 2);
}

#[test]
fn an_agent_with_no_fleet_makes_no_keys_and_can_ask_not_to_be_restarted() {
    let sandbox = Sandbox::default();
    let agent = Agent::new(&sandbox, "lobby", "");
    run(agent.run_command().args(["--needs-join-status", "78"])).exits(78);
    assert!(!agent.folder.join("state/agent.db").exists());
    // Any other failure may pass, and is worth another try.
    agent.configure("serial_file = 'not-mounted-yet'");
    run(agent.run_command().args(["--needs-join-status", "78"])).fails_with("not-mounted-yet");
}

#[test]
fn a_copy_with_no_invite_says_so_and_keeps_its_state() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let (master, _master) = master(&cli, 1);
    let copy = flash(&sandbox, "copy");
    copy.write("serial", "bbbb");
    copy.configure("serial_file = 'serial'");
    run(&mut copy.run_command()).fails_with("made on other hardware");
    assert_eq!(copy.channel(), master.channel());
    run(&mut copy.command(&["join", &cli.run("invite").ok(), "--config", "agent.toml"])).ok();
    assert_ne!(copy.channel(), master.channel());
}

#[test]
fn a_revoked_invite_admits_nobody_more_and_a_new_file_is_picked_up() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let (_master, _running) = master(&cli, 5);
    let listed = cli.json("invite list", 0)[0].take();
    assert_eq!((&listed["uses_left"], &listed["groups"][0]), (&4.into(), &"pis".into()));
    cli.run(&format!("invite revoke {}", listed["id"].as_str().unwrap())).ok();
    assert_eq!(
        (column(&cli.json("invite list", 0), "id"), column(&cli.json("invite list --all", 0), "state")),
        (vec![], vec!["revoked".into()])
    );

    let device = flash(&sandbox, "late");
    device.write("serial", "bbbb");
    let running = Process::start(&mut device.run_command());
    assert!(running.wait_for("not_authorised").contains("revoked"));
    device.write("invite.txt", &format!("\u{feff}{}\r\n", cli.run("invite").ok()));
    running.wait_for("joined");
    assert_eq!(column(&cli.json("display list", 0), "name"), ["pi-aaaa", "pi-bbbb"]);
}

#[test]
#[ignore = "needs root, to mount an overlay"]
fn an_agent_on_an_overlay_in_memory_refuses_commands_and_says_why() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let agent = Agent::join(&cli, "lobby", Agent::RECORDER);
    let script = "cd lobby && mkdir ram && mount -t tmpfs ram ram && mkdir ram/upper ram/work &&
        mount -t overlay -o lowerdir=$PWD/state,upperdir=$PWD/ram/upper,workdir=$PWD/ram/work overlay state &&
        exec $0 --state-dir state run --config agent.toml";
    let running = Process::start(
        sandbox
            .command("unshare")
            .args(["--mount", "sh", "-c", script])
            .arg(beckon_tests::Program::Agent.path()),
    );
    running.wait_for("commands are refused");
    assert_outcome(&cli.outcome("command note", "lobby"), "rejected", "state is in memory");
    assert_outcome(&cli.outcome("collect-now", "lobby"), "done", "");
    assert_eq!(agent.ran().len(), 1);
}
