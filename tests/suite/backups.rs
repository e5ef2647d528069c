//! `beckon backup` and `beckon restore`, as commands on files.

use std::os::unix::fs::PermissionsExt;

use beckon_tests::{Agent, Cli, Process, Program, Relay, Sandbox, run};

use crate::{assert_outcome, column};

fn names(cli: &Cli<'_>) -> Vec<String> {
    column(&cli.json("display list", 0), "name")
}

#[test]
fn a_wrong_damaged_or_newer_file_is_refused_and_nothing_is_lost() {
    let sandbox = Sandbox::default();
    let relay = Relay::alone(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    cli.run("display add till --channel till --websocket").ok();
    cli.run("backup good").ok();
    assert_eq!(sandbox.path("good").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    cli.run("backup home/registry.db").fails_with("belongs outside");

    let good = std::fs::read(sandbox.path("good")).unwrap();
    sandbox.write("empty", "");
    sandbox.write("text", "name,channel\n".repeat(100));
    sandbox.write("cut", &good[..good.len() / 2]);
    sandbox.write("scrambled", [&good[..8192], &vec![0xAA; good.len() - 8192]].concat());
    rusqlite::Connection::open(sandbox.write("newer", &good))
        .unwrap()
        .execute_batch("PRAGMA user_version = 99")
        .unwrap();
    run(sandbox.program(Program::Relay).args(["--data-dir", "relay", "backup", "relays"])).ok();
    let stranger = Cli { sandbox: &sandbox, home: sandbox.path("stranger") };
    stranger.run(&format!("init --relay {}", relay.url("cms_zmq"))).ok();
    stranger.run("backup strangers").ok();
    stranger.run("backup good").fails_with("holds a CMS key that this home lacks");

    let before = std::fs::read(cli.home.join("registry.db")).unwrap();
    for (file, cause) in [
        ("missing", "No such file"),
        ("empty", "empty"),
        ("text", "not a database"),
        ("cut", "malformed"),
        ("scrambled", "no usable backup"),
        ("newer", "use a newer release"),
        ("relays", "some other program's"),
        ("strangers", "another fleet"),
    ] {
        cli.run(&format!("restore {file}")).fails_with(cause);
    }
    assert!(before == std::fs::read(cli.home.join("registry.db")).unwrap());

    // A fleet with no displays is what `init` leaves on a new machine.
    let replaced = stranger.json("restore good", 0)["replaced"].as_str().unwrap().to_owned();
    assert_eq!(names(&stranger), ["till"]);
    assert_eq!(std::fs::metadata(replaced).unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn a_damaged_home_is_replaced_and_kept() {
    let sandbox = Sandbox::default();
    let relay = Relay::alone(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let agent = Agent::join(&cli, "lobby", Agent::RECORDER);
    cli.run("backup copy").ok();
    let damage = "no longer a database ".repeat(500);
    sandbox.write("home/registry.db", &damage);
    assert_eq!(cli.json("doctor", 1)["steps"][0]["state"], "trouble");

    let replaced = cli.json("restore copy", 0)["replaced"].take();
    assert_eq!(std::fs::read_to_string(replaced.as_str().unwrap()).unwrap(), damage);
    let _running = agent.start();
    assert_outcome(&cli.outcome("command note", "lobby"), "done", "");
}

#[test]
fn a_backup_runs_beside_other_commands_and_a_restore_waits_for_them() {
    let sandbox = Sandbox::default();
    let relay = Relay::alone(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let agent = Agent::join(&cli, "lobby", Agent::RECORDER);
    let mut waiting = Process::start(&mut cli.command("send command note --all --ttl 1h --wait"));
    waiting.wait_for("waiting for send");
    std::thread::scope(|scope| {
        scope.spawn(|| {
            (0..10)
                .for_each(|n| drop(cli.run(&format!("display add till{n} --channel c{n} --websocket")).ok()))
        });
        (0..5).for_each(|_| drop(cli.run("backup copy").ok()));
    });

    let mut restoring = Process::start(&mut cli.command("restore copy"));
    restoring.wait_for("waiting for the other beckon commands");
    let _running = agent.start();
    assert_eq!([waiting.exit_status(), restoring.exit_status()], [Some(0); 2]);
    assert_eq!(names(&cli).len(), 11);
}
