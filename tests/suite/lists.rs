//! Sorting, searching and counting in the admin API's lists.

use beckon_sys::wall_clock;
use beckon_tests::{Cli, Player, Relay, Sandbox, run, until};
use serde_json::{Value, json};

use crate::column;
use crate::figures::{connect, disconnect, post_all};

/// In natural order, each with its group.
const FLEET: [(&str, &str); 6] = [
    ("Café 2", "Shop 12"),
    ("cafe 10", "Shop 12"),
    ("Door", "Shop 2"),
    ("Menu 1", "Shop 12"),
    ("Tromsø", "Shop 2"),
    ("Zoo", "Shop 12"),
];

/// `Zoo` never connects. `Menu 1` goes offline, then `Door`, and then `Café 2`.
fn start_fleet(sandbox: &Sandbox, relay: &Relay) -> Vec<Player> {
    let cli = Cli::init(sandbox, relay);
    let mut table = String::from("name,channel,kind\n");
    for (index, (name, _)) in FLEET.iter().enumerate() {
        table.push_str(&format!("{name},12-{index},websocket\n"));
    }
    sandbox.write("fleet.csv", table);
    cli.run("display import fleet.csv").ok();
    for (name, group) in FLEET {
        run(cli.command("group add").args([group, name])).ok();
    }
    for channel in ["12-3", "12-2", "12-0"] {
        disconnect(relay, connect(relay, channel), channel);
        let at = wall_clock();
        until("the clock has moved on", || (wall_clock() > at).then_some(()));
    }
    let online = ["12-4", "12-1"].map(|channel| connect(relay, channel));
    online.into()
}

#[test]
fn displays_are_sorted_naturally_and_found_by_words() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let _online = start_fleet(&sandbox, &relay);
    let names =
        |query: &str| column(&relay.api_list(&format!("displays?limit=2&{query}")), "name").join(", ");

    assert_eq!(names(""), "Café 2, cafe 10, Door, Menu 1, Tromsø, Zoo");
    assert_eq!(names("sort=-name"), "Zoo, Tromsø, Menu 1, Door, cafe 10, Café 2");
    assert_eq!(names("sort=groups"), "Door, Tromsø, Café 2, cafe 10, Menu 1, Zoo");
    assert_eq!(names("sort=-groups"), "Café 2, cafe 10, Menu 1, Zoo, Door, Tromsø");
    assert_eq!(names("sort=since&online=false"), "Zoo, Menu 1, Door, Café 2");
    assert_eq!(names("sort=status&where='shop 12'"), "Zoo, Menu 1, Café 2, cafe 10");
    for column in ["address", "kind"] {
        assert!(names(&format!("sort={column}")).starts_with("Zoo, "));
    }
    assert_eq!(names("search=CAFÉ"), "Café 2, cafe 10");
    assert_eq!(names("search=tromso"), "Tromsø");
    assert_eq!(names("search=10 cafe"), "cafe 10");
    // Every channel has a 12 too.
    assert_eq!(names("search=shop 12"), "Café 2, cafe 10, Menu 1, Zoo");
    assert_eq!(names("search=12-5"), "Zoo");
}

#[test]
fn groups_count_their_displays_and_give_the_longest_outage() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let _online = start_fleet(&sandbox, &relay);
    let since = |channel| relay.presence(channel)["since"].take();

    let groups = json!([
        {"name": "Shop 2", "online": 1, "offline": 1, "offline_since": since("12-2")},
        {"name": "Shop 12", "online": 1, "offline": 3, "offline_since": since("12-3")},
    ]);
    assert_eq!(relay.api_list("groups?limit=1"), groups);
    for sort in ["-name", "-offline", "-displays", "offline_since"] {
        assert_eq!(
            column(&relay.api(&format!("groups?sort={sort}"))["items"], "name"),
            ["Shop 12", "Shop 2"]
        );
    }
    assert_eq!(relay.api("groups?search=12 shop")["total"], 1);
}

#[test]
fn messages_are_found_by_display_and_sends_by_label_id_and_time() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let _online = start_fleet(&sandbox, &relay);
    let mut times = Vec::new();
    for (send, label) in [("aa", "command reboot"), ("ab", "collect-now"), ("bb", "command wipe")] {
        times.push(wall_clock().0);
        let message = |index| json!({"channel": format!("12-{index}"), "key": "", "message": "m", "send": send.repeat(8), "label": label});
        post_all(&relay, [5, 1, 3, 0, 4, 2].map(message));
        let at = wall_clock();
        until("the clock has moved on", || (wall_clock() > at).then_some(()));
    }

    let names = |query: &str| column(&relay.api_list(&format!("messages?limit=4&{query}")), "name");
    assert_eq!(names("send=abababababababab&sort=name"), FLEET.map(|(name, _)| name));
    assert_eq!(names("sort=-accepted&search=shop tromso"), ["Tromsø"; 3]);
    assert_eq!(relay.api("messages?sort=state&search=cafe&limit=1")["total"], Value::from(6));
    let labels = |query: &str| column(&relay.api_list(&format!("sends?limit=1&{query}")), "label");
    assert_eq!(labels("search=command"), ["command wipe", "command reboot"]);
    assert_eq!(labels("search=ABAB"), ["collect-now"]);
    assert_eq!(labels(&format!("since={}&until={}", times[1], times[2])), ["collect-now"]);
}
