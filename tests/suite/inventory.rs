//! Serial numbers, and replacing a board.

use beckon_tests::{Agent, Cli, Relay, Sandbox, run};
use serde_json::json;

use crate::column;
use crate::standing::{SWITCHES, assert_runs};

fn join_board<'a>(cli: &Cli<'a>, name: &str, serial: &str) -> Agent<'a> {
    let agent = Agent::new(cli.sandbox, name, &format!("serial_file = 'serial'{SWITCHES}"));
    agent.write("serial", serial);
    let token = cli.run("invite").ok();
    run(&mut agent.command(&["--config", "agent.toml", "join", &token, "--name", name])).ok();
    agent
}

#[test]
fn an_import_finds_a_device_by_its_serial_number_before_or_after_it_joins() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    join_board(&cli, "early", "00aa01");
    sandbox.write(
        "shops.csv",
        "\u{feff}Name;Serial number;Time zone;Groups\r\nbergen;00AA01;Europe/Oslo;north\r\n\r\nleeds;00bb02;europe/london;north\r\n",
    );
    cli.run("display import shops.csv").ok();
    assert_eq!(column(&cli.json("display list", 0), "name"), ["bergen"]);
    assert_eq!(column(&cli.json("display list --expected", 0), "name"), ["leeds"]);
    cli.run("set screen command on --group north").ok();

    let late = join_board(&cli, "late", "00bb02");
    let fleet = cli.json("display list", 0);
    assert_eq!(column(&fleet, "name"), ["bergen", "leeds"]);
    assert_eq!(column(&fleet, "serial"), ["00aa01", "00bb02"]);
    assert_eq!(column(&fleet, "zone"), ["Europe/Oslo", "Europe/London"]);
    assert_eq!(cli.json("display list --expected", 0), json!([]));
    let _running = late.start();
    assert_runs(&late, &["on"]);

    sandbox.write("wrong.csv", "name,serial,zone\nbergen,00aa01,Norway time\n");
    let refusal = cli.run("display import wrong.csv");
    assert_ne!(refusal.status, Some(0));
    assert!(format!("{}{}", refusal.stdout, refusal.stderr).contains("not a time zone"), "{refusal:?}");
    sandbox.write("open.csv", "name,serial,groups\nbergen,00aa01,\"north\nleeds,00bb02,north\n");
    cli.run("display import open.csv").fails_with("line 2 has a quote that is never closed");
    assert_eq!(cli.json("display show bergen", 0)["zone"], "Europe/Oslo");
}

#[test]
fn a_new_board_takes_the_old_ones_name_groups_zone_and_rules() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    join_board(&cli, "lobby", "old");
    cli.run("group add north lobby").ok();
    cli.run("display edit lobby --zone Europe/Oslo").ok();
    cli.run("set screen command on --display lobby").ok();
    let spare = join_board(&cli, "spare", "new");
    let _running = spare.start();

    cli.run("display replace lobby spare").ok();
    assert_runs(&spare, &["on"]);
    let fleet = cli.json("display list", 0);
    assert_eq!(column(&fleet, "name"), ["lobby"]);
    assert_eq!(fleet[0]["groups"], json!(["north"]));
    assert_eq!(fleet[0]["zone"], "Europe/Oslo");
    assert_eq!(fleet[0]["serial"], "new");
}

#[test]
fn a_serial_number_is_read_as_spreadsheets_write_it() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    sandbox.write("boards.csv", "name,serial\na,987654.0\nb,\"=\"\"00123\"\"\"\nc,=\"007\"\n");
    cli.run("display import boards.csv").ok();
    assert_eq!(column(&cli.json("display list --expected", 0), "serial"), ["987654", "00123", "007"]);
    sandbox.write("boards.csv", "name,serial\nd,N/A\n");
    cli.run("display import boards.csv").exits(3);
    assert_eq!(cli.json("display list --expected", 0).as_array().unwrap().len(), 3);
}
