//! Stages, for sends and for rules.

use std::collections::BTreeSet;

use beckon_tests::{Agent, Cli, Process, Relay, Sandbox, SlowDisk, WebServer, run, until};
use serde_json::{Value, json};

use crate::homes::another;
use crate::releases::{add_menus, menu, player};
use crate::standing::{SWITCHES, assert_runs, wait_for_slot};
use crate::{assert_outcome, column};

/// `note` fails on a display that has the file `broken`.
const NOTE: &str = r#"commands.note = ["sh", "-c", "echo note >> ran; ! test -e broken"]"#;

fn join_all<'a>(cli: &Cli<'a>, count: usize, config: &str) -> Vec<Agent<'a>> {
    (0..count).map(|number| Agent::join(cli, &format!("sign-{number:02}"), config)).collect()
}

fn start_all(agents: &[Agent<'_>]) -> Vec<Process> {
    agents.iter().map(Agent::start).collect()
}

fn names_in(report: &Value, state: &str) -> BTreeSet<String> {
    let displays = report["displays"].as_array().unwrap().iter();
    displays
        .filter(|display| display["state"] == state)
        .map(|display| display["name"].as_str().unwrap().into())
        .collect()
}

fn runs(agents: &[Agent<'_>]) -> Vec<usize> {
    agents.iter().map(|agent| agent.lines("ran").len()).collect()
}

#[test]
#[ignore = "needs nginx"]
fn with_thirty_agents_behind_nginx_a_bad_release_stops_at_its_first_stage() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &["--pace", "1000"]);
    let (_nginx, front) = crate::proxies::nginx_for_store(&sandbox, &relay);
    let cli = Cli::init_at(&sandbox, &relay.url("cms_zmq"), &format!("ws://{front}/xmr"));
    let config = format!("{}collect.interval = '2s'", player(&format!("http://{front}/")));
    let agents = join_all(&cli, 30, &config);
    let mut running = start_all(&agents);
    for (shop, agents) in [("north", &agents[..15]), ("south", &agents[15..])] {
        let names: Vec<_> = agents.iter().map(|agent| agent.name.as_str()).collect();
        cli.run(&format!("group add {shop} {}", names.join(" "))).ok();
    }
    add_menus(&cli, &["fish", "steak", "bad", "feast"]);
    cli.run("release assign fish --where north --stages 10% --wait").ok();
    cli.run("release assign steak --where south --wait").ok();
    let menus = || agents.iter().map(menu).collect::<Vec<_>>();
    let by_shop = [["fish"; 15], ["steak"; 15]].concat();
    assert_eq!(menus(), by_shop);

    let report = cli.json("release assign bad --all --stages 5%,25% --wait", 3);
    assert_eq!((&report["state"], &report["stage"]), (&json!("halted"), &json!(1)));
    assert_eq!(report["states"], json!({"failed": 2, "waiting": 28}));
    running.iter_mut().for_each(Process::kill);
    running = start_all(&agents);
    for agent in &running {
        agent.wait_for_nth(2, r#""event":"finished""#);
    }
    cli.run("flush").ok();
    let canaries = names_in(&report, "failed");
    for (agent, good) in agents.iter().zip(&by_shop) {
        let expected = if canaries.contains(&agent.name) { vec![*good, "bad", *good] } else { vec![*good] };
        assert_eq!(agent.lines("told"), expected);
    }
    assert_eq!(menus(), by_shop);

    cli.run("release assign feast --all --stages 5%,25% --wait").ok();
    assert_eq!(menus(), ["feast"; 30]);
    // The manifest and the menu, for each display that was ever admitted to a release.
    let requests = || sandbox.lines("store.log").len();
    until("nginx has logged every request", || (requests() == 2 * (30 + 2 + 30)).then_some(()));
    cli.run("release rollback --all --wait").ok();
    assert_eq!(menus(), by_shop);
    assert_eq!(requests(), 2 * (30 + 2 + 30));
}

#[test]
fn a_send_halts_at_a_failure_and_goes_on_when_that_is_allowed() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let agents = join_all(&cli, 4, NOTE);
    let _running = start_all(&agents);
    agents.iter().for_each(|agent| agent.write("broken", ""));
    assert_eq!(cli.json("send command note --all --stages 25%,1 --dry-run", 0)["stages"], json!([1, 1, 2]));
    cli.run("send command note --all --pause 1m").exits(2);

    let halted = cli.run("send command note --all --stages 25%,1 --id lunch --wait").exits(3).stdout;
    let canary = agents.iter().find(|agent| !agent.lines("ran").is_empty()).unwrap();
    assert!(
        halted.contains(&format!("{}  stage 1  failed  it exited with status 1", canary.name)),
        "{halted}"
    );
    assert_eq!(cli.json("rollout resume", 3)["states"], json!({"failed": 1, "waiting": 3}));
    assert_eq!(cli.json("rollout list", 0)[0]["displays"][0]["name"], canary.name);
    assert_eq!(runs(&agents).iter().sum::<usize>(), 1);

    agents.iter().for_each(|agent| std::fs::remove_file(agent.folder.join("broken")).unwrap());
    let report = cli.json("rollout resume lunch --max-failures 1", 0);
    assert_eq!(report["states"], json!({"done": 3, "failed": 1}));
    let mut stages: Vec<_> = report["displays"]
        .as_array()
        .unwrap()
        .iter()
        .map(|display| display["stage"].as_u64().unwrap())
        .collect();
    stages.sort_unstable();
    assert_eq!(stages, [1, 1, 2, 3], "a stage with no success is tried again");

    cli.run("send command note --all --stages 25%,1 --id lunch --wait").ok();
    let elsewhere = another(&cli, "runner").run("send command note --all --stages 25%,1 --id lunch --wait");
    elsewhere.fails_with("nothing was sent");
    assert_eq!(runs(&agents), [1; 4]);
}

#[test]
fn killing_beckon_at_any_sync_and_resuming_sends_nothing_twice() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let agents = join_all(&cli, 3, &format!("{NOTE}\n{SWITCHES}"));
    let _running = start_all(&agents);
    let mut expected = 0;
    let mut kills = 0;
    for words in
        ["send command note --all --stages 1,1 --wait", "set screen command on --all --stages 1,1 --wait"]
    {
        for syncs in (1..).step_by(2) {
            let before = cli.json("rollout list", 0).as_array().unwrap().len();
            let mut command = cli.command(words);
            let disk = SlowDisk::under(&mut command, &sandbox);
            let mut doomed = Process::start(&mut command);
            let has_ended = until("it has synced enough", || {
                let has_ended = doomed.has_ended();
                (has_ended || disk.syncs() >= syncs).then_some(has_ended)
            });
            doomed.kill();
            let listed = cli.json("rollout list", 0);
            if listed.as_array().unwrap().len() > before {
                expected += 1;
                let report = cli.json(&format!("rollout resume {}", listed[0]["id"].as_str().unwrap()), 0);
                assert_eq!(report["states"], json!({"done": 3}));
            }
            assert_eq!(runs(&agents), [expected; 3], "after {syncs} syncs of {words}");
            if has_ended {
                break;
            }
            kills += 1;
        }
    }
    assert!(kills > 15, "{kills}");
}

#[test]
fn an_offline_display_neither_passes_nor_blocks_a_stage() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let vanish = r#"commands.vanish = ["sh", "-c", "kill -9 $PPID"]"#;
    let agents = join_all(&cli, 4, &format!("{vanish}\n{SWITCHES}"));
    let report = cli.json("set screen command off --all --stages 1 --patience 1s --wait", 3);
    assert_outcome(&report, "halted", "no display has succeeded");
    assert_eq!(report["states"], json!({"offline": 1, "waiting": 3}));
    cli.run("rollout abort").ok();

    let _running = start_all(&agents[2..]);
    let report = cli.json("set screen command on --all --stages 1,2 --patience 1s --wait", 0);
    assert_eq!(names_in(&report, "offline"), BTreeSet::from(["sign-00".into(), "sign-01".into()]));
    assert!(report["displays"].as_array().unwrap()[..2].iter().all(|display| display["stage"] != 1));
    let _back = start_all(&agents[..2]);
    agents.iter().for_each(|agent| assert_runs(agent, &["on"]));

    let report = cli.json("send command vanish --all --stages 1 --patience 1s --wait", 3);
    assert_eq!(report["states"], json!({"failed": 1, "waiting": 3}));
    assert!(report.to_string().contains("has not come back"), "{report}");
}

#[test]
fn until_it_is_admitted_a_display_keeps_what_it_had_in_every_home() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let agents = join_all(&cli, 3, SWITCHES);
    let _running = start_all(&agents);
    let runner = another(&cli, "runner");
    cli.run("set screen command on --all --wait").ok();
    let staged = "set screen command off --all --stages 1 --pause 1h";
    let report = cli.json(staged, 0);
    let is_canary = |display: &Value| display["stage"] == 1;
    let canary = &agents[report["displays"].as_array().unwrap().iter().position(is_canary).unwrap()];
    assert_runs(canary, &["on", "off"]);
    assert_eq!(cli.json(staged, 0)["id"], report["id"]);

    let newcomer = Agent::join(&runner, "newcomer", SWITCHES);
    let _joined = newcomer.start();
    assert_eq!(wait_for_slot(&runner, "newcomer", "screen", "applied")["has_applied"], "command on");
    let rules = runner.json("standing", 0);
    assert_eq!(column(&rules, "holds"), ["command off", "command on"]);
    assert_eq!((&rules[0]["displays"], &rules[1]["displays"]), (&json!(1), &json!(3)));
    assert_eq!(cli.json("rollout resume --wait-for 1s", 3)["stage"], 1);

    cli.run("rollout abort").ok();
    assert_runs(canary, &["on", "off", "on"]);
    wait_for_slot(&runner, &canary.name, "screen", "applied");
    assert_eq!(column(&runner.json("standing", 0), "holds"), ["command on"]);
    assert_eq!(runs(&agents).iter().sum::<usize>(), 5);

    // With no --wait, each flush takes it further.
    cli.run("set screen command off --all --stages 1,1").ok();
    let latecomer = Agent::join(&cli, "latecomer", SWITCHES);
    until("it is done", || {
        cli.run("flush").ok();
        (cli.json("rollout list", 0)[0]["state"] == "done").then_some(())
    });
    let _late = latecomer.start();
    assert_runs(&latecomer, &["off"]);
    assert_runs(canary, &["on", "off", "on", "off"]);
    wait_for_slot(&runner, "latecomer", "screen", "applied");
    assert_eq!(column(&runner.json("standing", 0), "holds"), ["command off"]);
}

#[test]
fn a_release_whose_roll_out_never_finished_goes_no_further() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let web = WebServer::start(&sandbox, "www");
    let cli = Cli::init(&sandbox, &relay);
    let agents = join_all(&cli, 2, &player(&web.url("")));
    let _running = start_all(&agents);
    add_menus(&cli, &["old", "good", "ugly", "later"]);
    cli.run("release assign old --all --wait").ok();
    cli.run("release assign good --all --wait").ok();
    cli.run("release assign ugly --all --stages 1 --pause 1h").ok();
    until("the canary has it", || agents.iter().any(|agent| menu(agent) == "ugly").then_some(()));
    cli.run("release rollback --all --wait").ok();
    assert_eq!(agents.iter().map(menu).collect::<Vec<_>>(), ["good"; 2]);
    assert_eq!(cli.json("rollout list", 0)[0]["state"], "replaced");

    cli.run("release assign later --all --wait").ok();
    cli.run("release assign ugly --all --stages 1 --pause 1h").ok();
    until("the canary has it", || {
        (cli.run("display list --where release:ugly").status == Some(0)).then_some(())
    });
    cli.run("release rollback --where release:ugly --wait").ok();
    cli.run("flush").exits(3);
    assert_outcome(&cli.json("rollout list", 0)[0], "halted", "overruled on 1 display");
    assert_eq!(agents.iter().map(menu).collect::<Vec<_>>(), ["later"; 2]);

    cli.run("release assign good --all --wait").ok();
    cli.run("release assign ugly --all --stages 1 --pause 1h").ok();
    until("the canary has it", || agents.iter().any(|agent| menu(agent) == "ugly").then_some(()));
    cli.run("rollout abort").ok();
    agents.iter().for_each(|agent| drop(wait_for_slot(&cli, &agent.name, "content", "applied")));
    cli.run("release rollback --all --wait").ok();
    assert_eq!(agents.iter().map(menu).collect::<Vec<_>>(), ["later"; 2]);
    assert_eq!(column(&cli.json("standing", 0), "holds"), ["release later"]);
}

#[test]
fn a_restored_home_does_not_send_the_later_stages_again() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let agents = join_all(&cli, 2, NOTE);
    let _running = start_all(&agents);
    let id = cli.json("send command note --all --stages 1 --pause 1s", 0)["id"].as_str().unwrap().to_owned();
    let wider = Agent::join(&cli, "newcomer", NOTE);
    cli.run("send command note --all --stages 1").fails_with("resume or abort it first");
    cli.run(&format!("display remove {}", wider.name)).ok();
    cli.run("backup copy").ok();
    cli.run("rollout resume").ok();
    cli.run("restore copy").ok();
    assert_outcome(&cli.json(&format!("rollout resume {id}"), 3), "aborted", "was restored");
    assert_eq!(runs(&agents), [1; 2]);
}

#[test]
fn an_upgrade_is_done_only_once_another_version_is_back() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let agent = Agent::join(&cli, "lobby", r#"commands.upgrade = ["sh", "-c", "kill -9 $PPID"]"#);
    let back = format!("is back with version {}", env!("CARGO_PKG_VERSION"));
    for (has_changed, state, reason) in [(false, "unconfirmed", "the agent stopped"), (true, "done", &back)] {
        let mut running = agent.start();
        cli.run("send command upgrade --all").ok();
        running.exit_status();
        assert_eq!(cli.json("status", 0)["displays"][0]["final"], false);
        if has_changed {
            let state = rusqlite::Connection::open(agent.folder.join("state/agent.db")).unwrap();
            state.execute("UPDATE ledger SET agent_version = '0.0.1'", []).unwrap();
        }
        let _back = agent.start();
        assert_outcome(&run(&mut cli.command("status --wait --json")).json()["displays"][0], state, reason);
    }
}
