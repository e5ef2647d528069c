//! Timetables that run on the device.

use std::time::Duration;

use beckon_sys::wall_clock;
use beckon_tests::{Agent, Cli, Process, Relay, Sandbox, run, unsynchronise_clock};
use jiff::tz::TimeZone;

use crate::assert_outcome;
use crate::standing::{SWITCHES, assert_runs, wait_for_slot};

/// Twelve hours apart, and neither changes its clocks.
const EAST: &str = "Asia/Dhaka";
const WEST: &str = "America/Regina";

/// An entry for the time of day that it will be in `zone` after this long.
fn entry(zone: &str, from_now: Duration, command: &str) -> String {
    let time = TimeZone::get(zone).unwrap().to_datetime((wall_clock() + from_now).to_calendar());
    format!("--entry={} command {command}", time.strftime("%H:%M"))
}

#[test]
fn a_schedule_goes_by_the_displays_zone_or_else_the_devices_own() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let agent = Agent::join(&cli, "lobby", SWITCHES);
    let start = || Process::start(agent.run_command().env("TZ", EAST));
    let mut running = start();
    let entries = [entry(EAST, Duration::from_hours(6), "off"), entry(EAST, Duration::from_hours(18), "on")];
    run(cli.command("schedule screen --all --wait").args(entries)).ok();
    assert_runs(&agent, &["on"]);

    cli.run(&format!("display edit lobby --zone {WEST}")).ok();
    assert_runs(&agent, &["on", "off"]);
    wait_for_slot(&cli, "lobby", "screen", "applied");
    running.kill();
    let _running = start();
    assert_runs(&agent, &["on", "off", "off"]);
    cli.run("display edit lobby --no-zone").ok();
    assert_runs(&agent, &["on", "off", "off", "on"]);
}

#[test]
fn an_entry_runs_at_its_time_with_no_link() {
    let sandbox = Sandbox::default();
    let mut relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let agent = Agent::join(&cli, "lobby", SWITCHES);
    let _running = agent.start();
    cli.run(&format!("display edit --all --zone {EAST}")).ok();
    // The minute that this falls in begins from 10 to 70 seconds from now.
    let entries = [entry(EAST, Duration::from_secs(70), "off"), entry(EAST, Duration::from_hours(12), "on")];
    run(cli.command("schedule screen --all --wait").args(entries)).ok();
    relay.process.kill();

    assert_runs(&agent, &["on", "off"]);
    let written = agent.folder.join("ran").metadata().unwrap().modified().unwrap();
    let second = jiff::Timestamp::try_from(written + Duration::from_secs(1)).unwrap().as_second() % 60;
    assert!(second < 10, "it ran {second} s into the minute");
}

#[test]
fn with_no_clock_to_trust_a_schedule_waits_and_says_so() {
    let sandbox = Sandbox::default();
    let mut relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let agent = Agent::join(&cli, "lobby", SWITCHES);
    let mut command = agent.run_command();
    unsynchronise_clock(&mut command, &sandbox);
    let mut running = Process::start(&mut command);
    run(cli.command("schedule screen --all --wait").arg("--entry=06:00 command on")).ok();
    running.kill();
    relay.process.kill();

    let running = Process::start(&mut command);
    assert!(running.wait_for(r#""state":"waiting""#).contains("not synchronised"));
    assert_eq!(agent.lines("ran"), ["on"]);
    relay.revive();
    assert_runs(&agent, &["on", "on"]);
}

#[test]
fn a_schedule_is_refused_whole_if_any_entry_is_wrong() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let agent = Agent::join(&cli, "lobby", SWITCHES);
    let _running = agent.start();
    let schedule = |entries: [&str; 2]| {
        let flags = entries.map(|entry| format!("--entry={entry}"));
        run(cli.command("schedule screen --all --wait --json").args(flags))
    };
    assert!(schedule(["06:00 command on", "25:00 command off"]).exits(2).stderr.contains("25:00"));
    schedule(["mon-fri 06:00 command on", "fri 06:00 command off"]).fails_with("fri 06:00");
    schedule(["06:00 command on", "22:00 purge-all"]).fails_with("deletes");

    let report = schedule(["06:00 command on", "22:00 command dim"]).exits(3).json();
    assert_outcome(&report["displays"][0], "rejected", "dim");
    assert!(agent.lines("ran").is_empty());
}
