//! Passing instructions on to the local player.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use beckon_tests::{Agent, Answer, Cli, Process, Relay, Sandbox, WebServer, repository, run, until};

use crate::assert_outcome;

#[test]
fn a_post_is_repeated_only_if_it_is_harmless_or_cannot_have_arrived() {
    let sandbox = Sandbox::default();
    let (relay, player) = (Relay::start(&sandbox, &[]), WebServer::start(&sandbox, "nothing"));
    let cli = Cli::init(&sandbox, &relay);
    let config = format!(
        "hook.url = '{}'\nactions.purgeAll = {{ post = '{}' }}\nactions.screenShot = ['true']\n\
         commands.crash = {{ post = '{}' }}\ncommands.away = {{ post = 'http://{}/' }}",
        player.url("starting"),
        player.url("broken"),
        player.url("crash"),
        sandbox.free_address()
    );
    let agent = Agent::join(&cli, "lobby", &config);
    let _running = agent.start();
    let count = AtomicUsize::new(0);
    player.answer(move |asked| {
        Answer::Status(if asked.path == "starting" && count.fetch_add(1, Relaxed) == 2 {
            "204 No Content"
        } else if asked.path == "crash" {
            "not HTTP"
        } else {
            "503 Busy"
        })
    });

    let outcome = cli.outcome("data-update 7 --qos 10", "lobby");
    assert_outcome(&outcome, "done", "");
    let posts = player.take_requests();
    assert_eq!(posts.len(), 3);
    assert!(posts.iter().all(|post| post.body.contains(r#""widgetId":7"#)
        && outcome["message_id"] == post.headers["idempotency-key"]));

    assert_outcome(&cli.outcome("screenshot", "lobby"), "done", "");
    assert!(player.take_requests().is_empty());
    assert_outcome(&cli.outcome("purge-all", "lobby"), "failed", "503");
    assert_outcome(&cli.outcome("command crash", "lobby"), "unconfirmed", "not repeated");
    assert_eq!(player.take_requests().len(), 2);
    assert_outcome(&cli.outcome("command away --ttl 4s", "lobby"), "failed", "could not be reached");
}

#[test]
fn the_player_is_told_of_new_content_until_it_has_heard_and_before_a_layout_that_needs_it() {
    let sandbox = Sandbox::default();
    let (relay, web) = (Relay::start(&sandbox, &[]), WebServer::start(&sandbox, "site"));
    let cli = Cli::init(&sandbox, &relay);
    let config = format!(
        "collect.manifest = '{}'\ncollect.after = ['sh', '-c', 'test -e awake && cat >> ran']\n\
         hook.command = ['sh', '-c', 'test -e state/library/7.html && cat >> ran']",
        web.url("manifest.json")
    );
    let agent = Agent::join(&cli, "lobby", &config);
    sandbox.write("site/1.html", "one");
    cli.run("publish site").ok();
    let _running = agent.start();
    assert_outcome(
        &cli.outcome("collect-now", "lobby"),
        "failed",
        "the files are in place, but collect.after failed",
    );
    agent.write("awake", "");
    (0..2).for_each(|_| assert_outcome(&cli.outcome("collect-now", "lobby"), "done", ""));

    sandbox.write("site/7.html", "seven");
    cli.run("publish site").ok();
    assert_outcome(&cli.outcome("change-layout 7 --download", "lobby"), "done", "");
    assert_eq!(
        crate::column(&agent.ran().into(), "action"),
        ["contentChanged", "contentChanged", "changeLayout"]
    );
}

#[test]
#[ignore = "needs Xvfb, mpv and socat, which only .ci/full installs"]
fn the_kiosk_in_the_docs_shows_what_is_published() {
    let sandbox = Sandbox::default();
    let (relay, web) = (Relay::start(&sandbox, &[]), WebServer::start(&sandbox, "site"));
    let cli = Cli::init(&sandbox, &relay);
    let page = std::fs::read_to_string(repository().join("docs/guides/kiosk.md")).unwrap();
    let kiosk = page
        .split("## 2. Set up the display")
        .nth(1)
        .unwrap()
        .replace("/var/lib/kiosk", sandbox.path("").to_str().unwrap());
    let block = |language: &str| kiosk.split("```").find_map(|block| block.strip_prefix(language)).unwrap();
    let agent =
        Agent::join(&cli, "lobby", &block("toml").replace("https://cdn.example/lobby/", &web.url("")));

    let screen = Process::start(sandbox.command("Xvfb").args([
        "-displayfd",
        "1",
        "-nolisten",
        "tcp",
        "-fbdir",
        ".",
        "-screen",
        "0",
        "320x240x24",
    ]));
    let display =
        until("the screen is up", || screen.lines().into_iter().find(|line| line.parse::<u32>().is_ok()));
    // The virtual screen has neither a graphics card nor a window manager.
    let mpv = format!("exec {} --vo=x11 --geometry=320x240+0+0", block("sh").trim());
    let _player =
        Process::start(sandbox.command("sh").env("DISPLAY", format!(":{display}")).args(["-c", &mpv]));
    let _running = agent.start();
    for (name, [red, green, blue]) in [("red", [255, 0, 0]), ("blue", [0, 0, 255])] {
        run(sandbox.command("rm").args(["-rf", "site/slides"])).ok();
        sandbox.write(
            &format!("site/slides/{name}.ppm"),
            [&b"P6 32 24 255\n"[..], &[red, green, blue].repeat(32 * 24)].concat(),
        );
        cli.run("publish site").ok();
        assert_outcome(&cli.outcome("collect-now --published site", "lobby"), "done", "");
        until(&format!("the screen is {name}"), || {
            let pixels = std::fs::read(sandbox.path("Xvfb_screen0")).unwrap();
            let middle = &pixels[pixels.len() - 4 * (320 * 120 + 160)..];
            middle
                .iter()
                .zip([blue, green, red])
                .all(|(shown, wanted)| shown.abs_diff(wanted) < 16)
                .then_some(())
        });
    }
}
