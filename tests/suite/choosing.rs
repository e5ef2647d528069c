//! Choosing displays, and what makes a wrong choice cheap.

use beckon_tests::{Agent, Cli, Process, Program, Relay, Sandbox, run, until};
use rustix::process::Signal;
use serde_json::json;

use crate::column;
use crate::standing::SWITCHES;

/// Displays `shop-1` to `shop-12`. The first six are in `north`, and the even ones in `menu`.
fn twelve_shops<'a>(sandbox: &'a Sandbox, relay: &Relay) -> Cli<'a> {
    let cli = Cli::init(sandbox, relay);
    for number in 1..=12 {
        cli.run(&format!("display add shop-{number} --channel shop-{number} --websocket")).ok();
    }
    cli.run("group add north shop-1 shop-2 shop-3 shop-4 shop-5 shop-6").ok();
    cli.run("group add menu shop-2 shop-4 shop-6 shop-8 shop-10 shop-12").ok();
    cli
}

fn sends(relay: &Relay) -> usize {
    relay.api_list("sends?").as_array().unwrap().len()
}

#[test]
fn a_selector_chooses_the_same_displays_everywhere() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = twelve_shops(&sandbox, &relay);
    let agent = Agent::join(&cli, "lobby", "");
    let _running = agent.start();
    for (selector, expected) in [
        ("north and menu and not display:shop-4", &["shop-2", "shop-6"][..]),
        ("name:SHOP-1? and not (menu or north)", &["shop-11"]),
        ("is:online", &["lobby"]),
        ("is:agent or is:offline and north and not menu", &["lobby", "shop-1", "shop-3", "shop-5"]),
        ("version:*.*", &["lobby"]),
    ] {
        let with_selector = |words: &str| run(cli.command(words).args(["--where", selector])).exits(0);
        assert_eq!(with_selector("send collect-now --dry-run").stdout.lines().collect::<Vec<_>>(), expected);
        assert_eq!(column(&with_selector("display list --json").json(), "name"), expected);
        let query = selector.replace(' ', "%20").replace('?', "%3F");
        let mut at_relay = column(&relay.api_list(&format!("displays?where={query}")), "name");
        at_relay.sort();
        assert_eq!(at_relay, expected, "{selector}");
    }
    let either = cli.run("send collect-now --group north --group menu --dry-run").ok();
    assert_eq!(either.lines().count(), 9);
    assert_eq!(sends(&relay), 0);

    let report = run(cli.command("send collect-now --json --where").arg("north and menu")).exits(0).json();
    assert_eq!(column(&report["displays"], "name"), ["shop-2", "shop-4", "shop-6"]);
}

#[test]
fn a_wrong_selector_is_an_error_and_sends_nothing() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = twelve_shops(&sandbox, &relay);
    let send = |selector: &str| run(cli.command("send command reboot --where").arg(selector));
    send("not nroth").fails_with("\"north\"");
    send("north and not north").fails_with("no display matches");
    let stderr = send("north and or menu").exits(2).stderr;
    assert!(
        stderr.contains("column 11") && stderr.contains("  north and or menu\n            ^"),
        "{stderr}"
    );
    assert_eq!(relay.get_with("/api/v1/displays?where=not%20nroth", &relay.admin_token()).0, 400);
    assert_eq!(sends(&relay), 0);
}

#[test]
fn only_a_person_is_asked_before_a_wide_and_harmful_send() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = twelve_shops(&sandbox, &relay);
    let on_terminal = |words: &str| {
        let line = format!("{} {words}", Program::Cli.path().display());
        let mut command = sandbox.command("script");
        command.env("BECKON_HOME", &cli.home).args(["--quiet", "--return", "--command", &line, "/dev/null"]);
        Process::start(&mut command)
    };
    for (answer, status, sent) in [("", 1, 0), ("no", 1, 0), ("Y", 0, 1)] {
        let mut asking = on_terminal("send command reboot --all");
        asking.say(answer);
        asking.wait_for("12 displays");
        assert_eq!(asking.exit_status(), Some(status));
        assert_eq!(sends(&relay), sent);
    }
    for words in
        ["send command reboot --all --yes", "send command reboot --group north", "send collect-now --all"]
    {
        assert_eq!(on_terminal(words).exit_status(), Some(0));
    }
    cli.run("send command reboot --all").ok();
    assert_eq!(sends(&relay), 5);

    cli.run("set alarm change-layout 7 --all").ok();
    let mut asking = on_terminal("unset alarm --all");
    asking.say("no");
    assert_eq!(asking.exit_status(), Some(1));
    assert_eq!(column(&cli.json("standing", 0), "slot"), ["alarm"]);
}

#[test]
fn a_slip_in_a_send_works_or_says_what_to_type() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let agent = Agent::join(&cli, "lobby", &format!("{SWITCHES}commands.reboot = ['true']"));
    cli.run("group add north lobby").ok();
    let _running = agent.start();
    cli.run("send --group north command on --wait").ok();
    assert_eq!(agent.lines("ran"), ["on"]);
    for words in ["send reboot --all", "send --group north reboot"] {
        let advice = cli.run(words).exits(2).stderr;
        assert!(
            advice.contains(&format!("beckon {}", words.replace("reboot", "command reboot"))),
            "{advice}"
        );
    }

    let advice = cli.run("set screen screen-on --all").exits(2).stderr;
    assert!(advice.contains("set screen command screen-on") && advice.contains("screenshot"), "{advice}");

    let commands = until("the agent has listed its commands", || {
        Some(cli.json("display show lobby", 0)["commands"].take()).filter(|commands| !commands.is_null())
    });
    assert_eq!(commands, json!(["off", "on", "reboot"]));
    let stderr = cli.run("send command rebot --all --wait").exits(3).stderr;
    assert!(stderr.contains("did you mean \"reboot\"?"), "{stderr}");
}

#[test]
fn a_send_that_is_not_seen_to_its_end_says_how_it_stands() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let present = Agent::join(&cli, "present", SWITCHES);
    Agent::join(&cli, "away", SWITCHES);
    let _running = present.start();
    let printed = cli.run("send command on --all").ok();
    let advice = printed.lines().last().unwrap().split('`').nth(1).unwrap();

    let mut waiting = Process::start(&mut cli.command(advice.strip_prefix("beckon ").unwrap()));
    waiting.wait_for("waiting for");
    waiting.signal(Signal::INT);
    assert_eq!(waiting.exit_status(), Some(130));
    waiting.wait_for("1 done");
}
