//! How long the dashboard's pages wait for their data.

use std::time::Duration;

use beckon_proto::Channel;
use beckon_tests::{Cli, Player, Relay, Sandbox};

use super::registry::{enrol_in_groups, stock_channels};
use super::time;

const ROUNDS: usize = 7;
const SHOPS: usize = 400;
const PROBLEMS: &str = "messages?state=failed,rejected,expired,unconfirmed&sort=-updated";

/// Every display has connected, a tenth still are, and a send to all has expired for the rest.
pub fn measure(size: usize) {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &["--heartbeat", "1h"]);
    let cli = Cli::init(&sandbox, &relay);
    let channels = stock_channels(size);
    enrol_in_groups(&cli, "sign", &channels, |number| {
        vec![format!("shop-{}", number % SHOPS), "menu".into()]
    });
    let (staying, leaving) = channels.split_at(size / 10);
    for wave in leaving.chunks(500) {
        drop(connect(&relay, wave));
    }
    let _online: Vec<_> = staying.chunks(500).map(|wave| connect(&relay, wave)).collect();
    let report = cli.json("send collect-now --all --qos 10 --ttl 30s --wait", 3);
    let send = report["id"].as_str().unwrap();
    let display = channels[size / 2].as_str();

    let (admin, token) = (relay.url("admin"), relay.admin_token());
    let api = |path: &str| {
        let request = beckon_tests::http_client().get(format!("{admin}/api/v1/{path}")).bearer_auth(&token);
        drop(request.send().unwrap().error_for_status().unwrap().bytes().unwrap());
    };

    println!("{size} displays (target: 100 ms a page):");
    for (page, paths) in [
        (
            "overview",
            &[
                "overview",
                "groups?sort=-offline&limit=5",
                "sends?limit=5",
                &format!("{PROBLEMS}&limit=5"),
                "faults",
                "webhooks",
            ][..],
        ),
        ("displays", &["displays"]),
        ("displays offline, longest first", &["displays?online=false&sort=since"]),
        ("displays offline in one shop", &["displays?where=shop-12%20and%20is:offline"]),
        ("search", &["displays?search=sign%2077", "sends?search=sign%2077&limit=5"]),
        (
            "one display",
            &[&format!("displays/{display}"), &format!("messages?channel={display}&sort=-accepted")],
        ),
        ("groups", &["groups"]),
        ("sends", &["sends"]),
        ("one send", &[&format!("sends/{send}"), &format!("messages?send={send}&sort=name")]),
        ("problems", &[PROBLEMS, "faults"]),
    ] {
        let load =
            || std::thread::scope(|scope| paths.iter().for_each(|path| drop(scope.spawn(|| api(path)))));
        let each: Vec<_> = paths.iter().map(|path| median(|| api(path))).collect();
        println!("  {page}: {:.0?} side by side, and {each:.0?} singly", median(load));
    }
    println!("  `beckon report --csv`: {:.2?}", median(|| drop(cli.run("report --csv").ok())));
}

fn connect(relay: &Relay, channels: &[Channel]) -> Vec<Player> {
    let channels: Vec<_> = channels.iter().map(Channel::as_str).collect();
    let players =
        channels.iter().map(|channel| Player::connect(relay.address("display_zmq"), channel)).collect();
    relay.wait_until_online(&channels);
    players
}

fn median(work: impl Fn()) -> Duration {
    super::stopwatch::median((0..ROUNDS).map(|_| time(&work)).collect())
}
