//! What rules and selectors cost, in whole `beckon` commands.

use std::process::Command;
use std::time::Duration;

use beckon_proto::Channel;
use beckon_tests::{Cli, Relay, Sandbox, run};

use super::registry::{agent_channels, enrol, enrol_in_groups, stock_channels};
use super::stopwatch::median;
use super::time;

const SLOW_ROUNDS: usize = 5;
const QUICK_ROUNDS: usize = 21;
const SELECTOR_ROUNDS: usize = 7;
const RULES: usize = 20;
const SHOPS: usize = 400;

pub fn measure(size: usize) {
    compare_fleets("stock", &stock_channels(size));
    compare_fleets("agent", &agent_channels(size));
    selectors(10 * size);
}

fn time_of(cli: &Cli<'_>, words: &str) -> Duration {
    time(|| drop(cli.run(words).ok()))
}

/// Two like fleets, of which only one has rules. They take turns, so that a busy spell slows both.
fn compare_fleets(kind: &str, channels: &[Channel]) {
    let sandboxes = [Sandbox::default(), Sandbox::default()];
    let plain_relay = Relay::start(&sandboxes[0], &[]);
    let ruled_relay = Relay::start(&sandboxes[1], &[]);
    let plain = Cli::init(&sandboxes[0], &plain_relay);
    let ruled = Cli::init(&sandboxes[1], &ruled_relay);
    enrol(&plain, kind, channels);
    enrol(&ruled, kind, channels);

    let size = channels.len();
    println!("{size} {kind} displays:");
    set_against_send(&plain, &ruled);
    // Every send still waits, but only the last rule's messages do.
    assert_eq!(plain_relay.api("overview")["outbox"]["messages"], SLOW_ROUNDS * size);
    assert_eq!(ruled_relay.api("overview")["outbox"]["messages"], size);

    for number in 1..RULES {
        ruled.run(&format!("set offer change-layout {number} --display {kind}-{number}")).ok();
    }
    nothing_to_reconcile(&plain, &ruled);
}

fn set_against_send(plain: &Cli<'_>, ruled: &Cli<'_>) {
    let mut sends = Vec::new();
    let mut sets = Vec::new();
    for layout in 1..=SLOW_ROUNDS {
        sends.push(time_of(plain, &format!("send change-layout {layout} --replace --all --ttl 1h")));
        sets.push(time_of(ruled, &format!("set alarm change-layout {layout} --replace --all")));
    }
    let first_set = sets[0];
    let send = median(sends);
    let set = median(sets);
    let ratio = set.div_duration_f64(send);
    println!("  send --all {send:.2?}, set --all {set:.2?}, which is {ratio:.2}× as long (target: 1.2×)");
    println!("  the first set, which replaced nothing: {first_set:.2?}");
}

fn nothing_to_reconcile(plain: &Cli<'_>, ruled: &Cli<'_>) {
    let mut without = Vec::new();
    let mut with = Vec::new();
    for _ in 0..QUICK_ROUNDS {
        without.push(time_of(plain, "group list"));
        with.push(time_of(ruled, "group list"));
    }
    let without = median(without);
    let with = median(with);
    let added_ms = (with.as_secs_f64() - without.as_secs_f64()) * 1000.0;
    println!(
        "  group list {without:.2?}, with {RULES} rules {with:.2?}, which adds {added_ms:.1} ms (target: 10 ms)"
    );
}

/// Each display is in a shop, in that shop's region, and has one of three uses.
fn groups_of(number: usize) -> Vec<String> {
    let shop = number % SHOPS;
    let region = ["north", "east", "south", "west"][shop % 4];
    let purpose = ["menu", "window", "till"][number % 3];
    vec![format!("shop-{shop}"), region.into(), purpose.into()]
}

fn selectors(size: usize) {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    enrol_in_groups(&cli, "sign", &agent_channels(size), groups_of);

    let count = |is_wanted: fn(usize) -> bool| (0..size).filter(|&number| is_wanted(number)).count();
    let narrow = count(|number| number % 4 == 0 && number % 3 == 0 && number % SHOPS != 12);
    let broad = count(|number| number % SHOPS != 12);
    println!("{size} displays (target for a selector: 100 ms):");
    for (selector, matches) in [("north and menu and not shop-12", narrow), ("not shop-12", broad)] {
        println!("  '{selector}', which matches {matches}:");
        // For a command, `beckon` also checks that the chosen agents have it.
        for words in ["send collect-now --dry-run", "send command reboot --dry-run"] {
            let elapsed = time_listing(cli.command(words).args(["--where", selector]), matches);
            println!("    {words}: {elapsed:.2?}");
        }
        let path = format!("displays?where={}", selector.replace(' ', "+"));
        let ask = |_| time(|| assert_eq!(relay.api(&path)["total"], matches));
        println!("    admin API, a page: {:.2?}", median((0..SELECTOR_ROUNDS).map(ask).collect()));
    }
}

/// The median for a command that must print this many `lines`.
fn time_listing(command: &mut Command, lines: usize) -> Duration {
    let list = |_| time(|| assert_eq!(run(command).exits(0).stdout.lines().count(), lines));
    median((0..SELECTOR_ROUNDS).map(list).collect())
}
