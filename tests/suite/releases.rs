//! Releases: the store, assignments, undoing and rolling back.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use beckon_tests::{
    Agent, Answer, Cli, Process, Program, Relay, Sandbox, WebServer, die_at_file_move, run, until,
};
use serde_json::{Value, json};

use crate::collecting::tree;
use crate::homes::another;
use crate::standing::wait_for_slot;
use crate::{assert_outcome, column};

/// A player that notes each menu that it is told of, and fails on one that says "bad".
pub fn player(store: &str) -> String {
    format!(
        r#"collect.store = '{store}'
        collect.after = ["sh", "-c", "cat state/library/menu.txt >> told; echo >> told; ! grep bad state/library/menu.txt >&2"]
        "#
    )
}

/// Adds a release of these files to the store `www`.
pub fn add(cli: &Cli<'_>, name: &str, files: &[(&str, &str)]) -> Value {
    for (file, content) in files {
        cli.sandbox.write(&format!("{name}/{file}"), content);
    }
    cli.json(&format!("release add {name} {name} --store www"), 0)
}

/// Adds a release for each name, whose one file says that name.
pub fn add_menus(cli: &Cli<'_>, names: &[&str]) {
    for name in names {
        add(cli, name, &[("menu.txt", name)]);
    }
}

pub fn menu(agent: &Agent<'_>) -> String {
    agent.lines("state/library/menu.txt").concat()
}

fn content_of(folder: &Path) -> BTreeMap<String, Vec<u8>> {
    tree(folder).into_iter().filter(|(name, _)| name != "manifest.json").collect()
}

#[track_caller]
fn assert_has(agent: &Agent<'_>, cli: &Cli<'_>, release: &str) {
    assert_eq!(content_of(&agent.folder.join("state/library")), content_of(&cli.sandbox.path(release)));
}

fn paths(web: &WebServer) -> Vec<String> {
    web.take_requests().into_iter().map(|asked| asked.path).collect()
}

#[test]
fn a_display_fetches_only_what_it_lacks_and_rolls_back_with_no_download() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let web = WebServer::start(&sandbox, "www");
    let cli = Cli::init(&sandbox, &relay);
    let agent = Agent::join(&cli, "lobby", &player(&web.url("")));
    let _running = agent.start();
    let script = sandbox.write("one/bin/start #1 100%.sh", "#!/bin/sh");
    fs::set_permissions(script, Permissions::from_mode(0o755)).unwrap();
    let added = add(&cli, "one", &[("menu.txt", "soup"), ("a.png", "logo"), ("b/é.png", "logo"), ("x", "")]);
    assert_eq!((&added["files"], &added["copied_files"]), (&json!(5), &json!(4)));
    let second = [("menu.txt", "pie"), ("a.png/moved.png", "logo"), ("bin/start #1 100%.sh", "#!/bin/sh")];
    assert_eq!(add(&cli, "two", &second)["copied_files"], 1);
    let mode =
        || agent.folder.join("state/library/bin/start #1 100%.sh").metadata().unwrap().permissions().mode();

    cli.run("release assign one --all --wait").ok();
    assert_has(&agent, &cli, "one");
    assert_eq!(mode() & 0o100, 0o100);
    assert_eq!(paths(&web).len(), 4, "the manifest, and each content that is not empty once");
    cli.run("release assign two --all --wait").ok();
    assert_has(&agent, &cli, "two");
    assert_eq!(mode() & 0o111, 0);
    assert_eq!(paths(&web).len(), 2);
    let modified = || agent.folder.join("state/library/menu.txt").metadata().unwrap().modified().unwrap();
    let before = modified();

    assert_eq!(
        cli.json("release rollback --all --dry-run", 0)["displays"],
        json!([{"name": "lobby", "release": "one"}])
    );
    cli.run("release rollback --where release:two --wait").ok();
    assert_has(&agent, &cli, "one");
    assert_eq!(mode() & 0o100, 0o100);
    assert!(modified() >= before, "a player's cache would keep the later menu");
    assert_eq!(paths(&web), [""; 0]);
    assert_eq!(agent.lines("told"), ["soup", "pie", "soup"]);
    cli.run("release rollback --all").fails_with("has gone back already");

    let listed = cli.json("release list", 0);
    let figures =
        |index: usize| ["assigned", "current", "previous"].map(|key| listed[index][key].as_u64().unwrap());
    assert_eq!([figures(0), figures(1)], [[1, 1, 0], [0, 0, 1]]);
    assert_eq!(relay.api("displays?where=release:one")["total"], 1);
    assert_eq!(relay.api("displays?where=release:two")["total"], 0);

    fs::write(agent.folder.join("state/library/menu.txt"), "scribble").unwrap();
    assert_outcome(&cli.outcome("collect-now", "lobby"), "done", "");
    assert_has(&agent, &cli, "one");
}

#[test]
fn a_bad_release_undoes_itself_and_is_not_tried_again() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let web = WebServer::start(&sandbox, "www");
    let cli = Cli::init(&sandbox, &relay);
    let agent = Agent::join(&cli, "lobby", &player(&web.url("")));
    let mut running = agent.start();
    add_menus(&cli, &["good", "better"]);
    add(&cli, "bad", &[("menu.txt", "bad"), ("extra.txt", "more")]);
    cli.run("release assign good --all --wait").ok();

    let report = cli.json("release assign bad --all --wait", 3);
    assert_outcome(&report["displays"][0], "failed", "collect.after failed: it exited with status 1: bad");
    assert_has(&agent, &cli, "good");
    assert!(cli.run("display list").ok().contains("good (assigned bad)"));

    running.kill();
    let _running = agent.start();
    assert_outcome(&cli.outcome("collect-now", "lobby"), "done", "");
    assert_outcome(&wait_for_slot(&cli, "lobby", "content", "failed"), "failed", "undone");
    assert_eq!(agent.lines("told"), ["good", "bad", "good"]);

    cli.run("release assign better --all --wait").ok();
    cli.run("release rollback --all --wait").ok();
    assert_eq!(agent.lines("told"), ["good", "bad", "good", "better", "good"]);
}

#[test]
fn a_first_release_that_is_bad_gives_way_to_what_was_published() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let web = WebServer::start(&sandbox, "");
    let cli = Cli::init(&sandbox, &relay);
    sandbox.write("site/menu.txt", "published");
    cli.run("publish site").ok();
    let agent = Agent::join(&cli, "lobby", &format!("collect.manifest = '{}'", web.url("site/")));
    let mut running = agent.start();
    assert_outcome(&cli.outcome("collect-now --published site", "lobby"), "done", "");
    add_menus(&cli, &["bad"]);
    assert_outcome(
        &cli.json("release assign bad --all --wait", 3)["displays"][0],
        "rejected",
        "collect.store",
    );

    running.stop();
    agent.configure(&player(&web.url("www")));
    let _running = agent.start();
    wait_for_slot(&cli, "lobby", "content", "failed");
    assert_has(&agent, &cli, "site");
    assert_eq!(agent.lines("told"), ["bad", "published"]);
}

#[test]
fn a_crash_at_any_step_of_a_switch_leaves_one_whole_release_with_no_link() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let web = WebServer::start(&sandbox, "www");
    let cli = Cli::init(&sandbox, &relay);
    let agent = Agent::join(&cli, "lobby", &player(&web.url("")));
    add(&cli, "good", &[("menu.txt", "good"), ("a/b", "1"), ("gone", "2")]);
    add(&cli, "bad", &[("menu.txt", "bad"), ("a", "3"), ("new/c", "4")]);
    let releases = ["good", "bad"].map(|name| content_of(&sandbox.path(name)));
    let library = agent.folder.join("state/library");
    // It cannot reach the relay or the store, and tells the player nothing.
    agent.write("alone.toml", "relay = 'tcp://127.0.0.1:1'\ncollect.store = 'http://127.0.0.1:1/'");
    let mut running = agent.start();
    cli.run("release assign good --all --wait").ok();
    running.stop();

    let mut mixtures = 0;
    for step in 1.. {
        cli.run("release assign bad --all").ok();
        let mut command = agent.run_command();
        die_at_file_move(&mut command, &sandbox, step);
        let mut dying = Process::start(&mut command);
        let has_survived = until("it dies, or undoes the release", || {
            let has_undone = !dying.lines_with("undone").is_empty();
            (has_undone || dying.has_ended()).then_some(has_undone)
        });
        dying.kill();
        mixtures += usize::from(!releases.contains(&content_of(&library)));

        let mut alone = Process::start(&mut agent.command(&["run", "--config", "alone.toml"]));
        alone.wait_for(r#""event":"offline""#);
        alone.kill();
        assert!(releases.contains(&content_of(&library)), "after step {step}: {:?}", content_of(&library));

        let mut running = agent.start();
        wait_for_slot(&cli, "lobby", "content", "failed");
        assert_has(&agent, &cli, "good");
        running.stop();
        if has_survived {
            break;
        }
    }
    assert!(mixtures > 4, "only {mixtures} crashes came in the middle of a switch");
}

#[test]
fn a_release_that_brings_the_device_down_is_undone_at_the_third_start() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let web = WebServer::start(&sandbox, "www");
    let cli = Cli::init(&sandbox, &relay);
    let config = player(&web.url("")).replace(
        "! grep bad state/library/menu.txt >&2",
        "! grep bad state/library/menu.txt || kill -9 $PPID",
    );
    let agent = Agent::join(&cli, "lobby", &config);
    let mut running = agent.start();
    add_menus(&cli, &["good", "bad"]);
    cli.run("release assign good --all --wait").ok();
    cli.run("release assign bad --all").ok();
    for _ in 0..2 {
        assert_eq!(running.exit_status(), None);
        running = Process::start(&mut agent.run_command());
    }
    assert_outcome(&wait_for_slot(&cli, "lobby", "content", "failed"), "failed", "stopped 2 times");
    assert_eq!(agent.lines("told"), ["good", "bad", "bad", "good"]);
}

#[test]
fn a_download_that_nobody_wants_any_more_is_never_shown() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let web = WebServer::start(&sandbox, "www");
    let cli = Cli::init(&sandbox, &relay);
    let agent = Agent::join(&cli, "lobby", &player(&web.url("")));
    let _running = agent.start();
    add(&cli, "slow", &[("menu.txt", &"s".repeat(1 << 20))]);
    add_menus(&cli, &["quick"]);
    web.answer(|asked| if asked.path.starts_with("files/") { Answer::Drip } else { Answer::Usual });
    cli.run("release assign slow --all").ok();
    until("the download begins", || paths(&web).iter().any(|path| path.starts_with("files/")).then_some(()));
    web.answer(|_| Answer::Usual);
    cli.run("release assign quick --all --wait").ok();
    assert_eq!(agent.lines("told"), ["quick"]);
}

#[test]
fn a_store_cannot_change_a_release_and_a_new_key_does_not_spoil_one() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let web = WebServer::start(&sandbox, "www");
    let cli = Cli::init(&sandbox, &relay);
    let agent = Agent::join(&cli, "lobby", &player(&web.url("")));
    let running = agent.start();
    let hash = |name| add(&cli, name, &[("menu.txt", name)])["hash"].as_str().unwrap().to_owned();
    let other = fs::read(sandbox.path(&format!("www/releases/{}.json", hash("other")))).unwrap();
    hash("wanted");
    cli.run("key rotate --revoke").ok();
    running.wait_for("cms_key_changed");
    web.answer(move |_| Answer::Body("", other.clone()));
    assert_outcome(
        &cli.json("release assign wanted --all --wait", 3)["displays"][0],
        "failed",
        "does not match",
    );
    web.answer(|_| Answer::Usual);
    wait_for_slot(&cli, "lobby", "content", "applied");
    assert_eq!(agent.lines("told"), ["wanted"]);
}

#[test]
fn each_shop_rolls_back_to_its_own_release_and_so_does_a_newcomer() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let web = WebServer::start(&sandbox, "www");
    let cli = Cli::init(&sandbox, &relay);
    let join = |name: &str, shop: &str| {
        let agent = Agent::join(&cli, name, &player(&web.url("")));
        cli.run(&format!("group add {shop} {name}")).ok();
        let running = agent.start();
        (agent, running)
    };
    let displays = [join("a", "north"), join("b", "south"), join("c", "south")];
    add_menus(&cli, &["fish", "steak", "special", "feast"]);
    cli.run("release assign fish --where north --wait").ok();
    cli.run("release assign special --where south --wait").ok();
    cli.run("release assign steak --where south --wait").ok();
    cli.run("release assign special --display c --wait").ok();
    cli.run("release assign feast --all --wait").ok();

    another(&cli, "runner").run("release rollback --all --wait").ok();
    assert_eq!(displays.each_ref().map(|(agent, _)| menu(agent)), ["fish", "steak", "special"]);
    let (newcomer, _running) = join("d", "north");
    wait_for_slot(&cli, "d", "content", "applied");
    assert_eq!(menu(&newcomer), "fish");

    // It has had nothing else, and does not get another shop's.
    cli.run("release assign feast --where south --wait").ok();
    assert_eq!(column(&cli.json("release rollback --all --dry-run", 0)["displays"], "name"), ["b", "c"]);
    cli.run("release assign fish --display d --wait").ok();
    cli.run("release rollback --display b d --wait").ok();
    assert_eq!([menu(&displays[1].0), menu(&newcomer)], ["steak", "fish"]);
}

#[test]
fn adding_refuses_what_would_go_wrong_on_a_display() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    sandbox.write("site/menu.txt", "soup");
    cli.run("release add one site").fails_with("--store");
    cli.run("release add one site --store site/www").fails_with("cannot be inside");
    cli.run("publish site").ok();
    assert_eq!(cli.json("release add one site --store www", 0)["files"], 1);
    assert_eq!(cli.json("release add ONE site", 0)["copied_files"], 0);

    // The same size and time.
    let modified = sandbox.path("site/menu.txt").metadata().unwrap().modified().unwrap();
    fs::File::open(sandbox.write("site/menu.txt", "stew")).unwrap().set_modified(modified).unwrap();
    cli.run("release add one site").fails_with("one content for ever");
    another(&cli, "runner").run("release add one site --store www").fails_with("one content for ever");
    cli.run("release assign onne --all").fails_with(r#"did you mean "one""#);
    cli.run("set content collect-now --all").fails_with("release assign");

    for (number, (names, cause)) in [
        (&["Logo.png", "logo.png"][..], "would be one name"),
        (&["Ads/a", "ads/b"], "would be one name"),
        (&["caf\u{e9}", "cafe\u{301}"], "would be one name"),
        (&["Manifest.json"], "would be one name"),
        (&["what?.png"], "holds the character ?"),
        (&["10:30/a"], "holds the character :"),
        (&["notes./a"], "ends in a dot"),
        (&["aux.png"], "like a device"),
        (&["manifest.json", "index.html"], "needs another name"),
        (&[".hidden"], "has no files"),
    ]
    .into_iter()
    .enumerate()
    {
        for name in names {
            sandbox.write(&format!("odd{number}/{name}"), "{}");
        }
        cli.run(&format!("release add odd odd{number}")).fails_with(cause);
    }
    assert_eq!(column(&cli.json("release list", 0), "name"), ["one"]);
    assert_eq!(tree(&sandbox.path("www")).len(), 2);
}

#[test]
fn pruning_keeps_what_a_display_is_assigned_has_or_could_go_back_to() {
    let sandbox = Sandbox::default();
    let mut relay = Relay::alone(&sandbox, &[]);
    let web = WebServer::start(&sandbox, "www");
    let cli = Cli::init(&sandbox, &relay);
    let [present, away] = ["present", "away"].map(|name| Agent::join(&cli, name, &player(&web.url(""))));
    let _running = present.start();
    let mut leaving = away.start();
    let release = |name: &str| add(&cli, name, &[("menu.txt", name), ("shared.txt", "shared")]);
    for name in ["r1", "r2", "r3"] {
        release(name);
        cli.run(&format!("release assign {name} --all --wait")).ok();
    }
    leaving.stop();
    for name in ["r4", "r5", "r6"] {
        release(name);
        cli.run(&format!("release assign {name} --all")).ok();
        until("it has the release", || {
            (cli.json("display show present", 0)["release"] == name).then_some(())
        });
    }
    release("next");
    // Another fleet's release has the same menu as one that goes.
    let stranger = Cli { sandbox: &sandbox, home: sandbox.path("stranger") };
    stranger.run(&format!("init --relay {}", relay.url("cms_zmq"))).ok();
    add(&stranger, "theirs", &[("menu.txt", "r4")]);

    relay.process.kill();
    assert_eq!(run(cli.command("release prune").args(["--deadline", "1s"])).status, Some(1));
    relay.revive();
    let files = tree(&sandbox.path("www")).len();
    assert_eq!(cli.json("release prune --dry-run", 0)["releases"], json!(["r1", "r4"]));
    assert_eq!(tree(&sandbox.path("www")).len(), files);
    assert_eq!(cli.json("release prune", 0), json!({"releases": ["r1", "r4"], "files": 1, "bytes": 2}));
    assert_eq!(tree(&sandbox.path("www")).len(), files - 3);
    assert_eq!(column(&cli.json("release list", 0), "name"), ["r2", "r3", "r5", "r6", "next"]);

    cli.run("release assign r1 --all").fails_with("has been pruned");
    cli.run("release add r1 r2").fails_with("one content for ever");
    assert_eq!(release("r1")["copied_files"], 1);
    cli.run("release assign r1 --display present --wait").ok();
    assert_has(&present, &cli, "r1");

    relay.process.kill();
    fs::remove_dir_all(&relay.data_dir).unwrap();
    relay.revive();
    cli.run("flush").ok();
    cli.run("release prune").fails_with("away has not said");
}

#[test]
fn a_damaged_library_fails_collections_and_stops_no_command() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let agent = Agent::join(&cli, "lobby", "collect.store = 'http://127.0.0.1:1/'\ncommands.ping = ['true']");
    agent.write("state/library/.beckon/library.db", &"rubbish".repeat(1000));
    let _running = agent.start();
    assert_outcome(&cli.outcome("collect-now", "lobby"), "failed", "library");
    assert_outcome(&cli.outcome("command ping", "lobby"), "done", "");
}

#[test]
#[ignore = "needs root, exfat-fuse and exfatprogs"]
fn on_exfat_a_rollback_needs_no_download() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let web = WebServer::start(&sandbox, "www");
    let cli = Cli::init(&sandbox, &relay);
    let agent =
        Agent::join(&cli, "lobby", &format!("[collect]\nstore = '{}'\nlibrary = 'usb/library'", web.url("")));
    let mut command = sandbox.command("unshare");
    command
        .current_dir(&agent.folder)
        .args(["--mount", "sh", "-ec", crate::sources::ON_EXFAT])
        .arg(Program::Agent.path());
    let running = Process::start(&mut command);
    running.wait_for(r#""event":"online""#);
    let held = || content_of(format!("/proc/{}/cwd/usb/library", running.id()).as_ref());
    // The disk has 64 MB, and the agent leaves 16 MB of it free.
    let film = |letter: &str| letter.repeat(20_000_000);
    add(&cli, "one", &[("menu.txt", "soup"), ("a/b", "picture")]);
    add(&cli, "two", &[("menu.txt", "pie"), ("film", &film("x"))]);
    add(&cli, "three", &[("film", &film("y"))]);
    add(&cli, "four", &[("film", &film("z"))]);
    cli.run("release assign one --all --wait").ok();
    cli.run("release assign two --all --wait").ok();
    web.take_requests();
    cli.run("release rollback --all --wait").ok();
    assert_eq!(held(), content_of(&sandbox.path("one")));
    assert_eq!(paths(&web), [""; 0]);

    // There is no room to keep the previous release, which then must not keep out the next.
    for name in ["three", "four"] {
        cli.run(&format!("release assign {name} --all --wait")).ok();
        assert!(held() == content_of(&sandbox.path(name)));
    }
}
