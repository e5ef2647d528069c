//! What the relay promises a stock player, and the size of its records.

use std::io::Write;

use beckon_tests::{Player, Relay, Sandbox, Subscriber, envelope, until};
use serde_json::{Value, json};

use crate::assert_outcome;

fn multi(envelopes: impl IntoIterator<Item = Value>) -> Value {
    json!({"type": "multi", "messages": envelopes.into_iter().collect::<Vec<_>>()})
}

#[test]
fn ten_thousand_subscribers_each_get_their_own_message() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let channels: Vec<_> = (0..10_000).map(|_| format!("{:032x}", rand::random::<u128>())).collect();
    let players: Vec<_> =
        channels.iter().map(|channel| Player::connect(relay.address("display_zmq"), channel)).collect();
    let batch = multi(channels.iter().map(|channel| envelope(channel, &format!("for {channel}"), 10)));
    assert_eq!(relay.post(&batch).0, 201);
    for (mut player, channel) in players.into_iter().zip(&channels) {
        assert_eq!(player.next_message().unwrap(), format!("for {channel}"));
    }
}

#[test]
fn a_message_for_an_absent_display_expires_and_is_never_delivered() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let sender = relay.sender();
    let id = sender.send(json!({"channel": "away", "key": "k", "message": "stale", "ttl": 1}));
    assert_outcome(&sender.final_status(id), "expired", "did not connect");
    let player = Subscriber::online(&relay, "away");
    sender.send(envelope("away", "fresh", 10));
    assert_eq!(player.next_message(), "fresh");
}

#[test]
fn a_stalled_reader_blocks_nobody_and_written_is_not_yet_taken() {
    let sandbox = Sandbox::default();
    let mut relay = Relay::start(&sandbox, &[]);
    let stalled = Player::connect(relay.address("display_zmq"), "stalled");
    relay.wait_until_online(&["stalled"]);
    let sender = relay.sender();
    let large = "x".repeat(60_000);
    let ids: Vec<_> = (0..400).map(|_| sender.send(envelope("stalled", &large, 8))).collect();
    let player = Subscriber::online(&relay, "lively");
    let lively = sender.send(envelope("lively", "hello", 10));
    assert_eq!(player.next_message(), "hello");
    assert_outcome(&sender.final_status(lively), "sent", "");

    assert_outcome(&sender.final_status(ids[0]), "sent", "");
    let last_written =
        ids.iter().copied().take_while(|&id| sender.status(id)["state"] == "sent").last().unwrap();
    assert_eq!(sender.status(last_written)["final"], false);
    assert_eq!(sender.status(ids[399])["state"], "queued");

    relay.crash_and_revive();
    drop(stalled);
    let sender = relay.sender();
    assert_outcome(&sender.final_status(last_written), "unconfirmed", "while the message was on its way");
    assert_eq!(sender.status(ids[399])["state"], "queued");
}

#[test]
fn a_clean_stop_leaves_nothing_in_doubt() {
    let sandbox = Sandbox::default();
    let mut relay = Relay::start(&sandbox, &[]);
    let player = Subscriber::online(&relay, "sign");
    let id = relay.sender().send(envelope("sign", "reboot", 8));
    assert_eq!(player.next_message(), "reboot");
    relay.process.stop();
    drop(player);
    relay.revive();
    assert_outcome(&relay.sender().final_status(id), "sent", "");
    assert_eq!(relay.presence("sign")["last_end"], "the relay stopped");
}

fn open_outbox(relay: &Relay) -> rusqlite::Connection {
    rusqlite::Connection::open(relay.data_dir.join("outbox.db")).unwrap()
}

fn query(relay: &Relay, select: &str) -> i64 {
    open_outbox(relay).query_row(select, [], |row| row.get(0)).unwrap()
}

/// Whether any value, in any column of any table, holds all of `texts`.
fn is_stored(relay: &Relay, texts: &[&str]) -> bool {
    let outbox = open_outbox(relay);
    let list_columns =
        "SELECT t.name, c.name FROM sqlite_schema t, pragma_table_info(t.name) c WHERE t.type = 'table'";
    let mut columns = outbox.prepare(list_columns).unwrap();
    for found in columns.query_map([], |row| row.try_into()).unwrap() {
        let (table, column): (String, String) = found.unwrap();
        let holds_text = format!(r#"instr(CAST("{column}" AS BLOB), CAST(? AS BLOB))"#);
        let holds_all = vec![holds_text; texts.len()].join(" AND ");
        let mut select = outbox.prepare(&format!(r#"SELECT 1 FROM "{table}" WHERE {holds_all}"#)).unwrap();
        if select.exists(rusqlite::params_from_iter(texts)).unwrap() {
            return true;
        }
    }
    false
}

#[test]
fn made_up_channels_leave_nothing_on_disk() {
    let sandbox = Sandbox::default();
    let mut relay = Relay::alone(&sandbox, &["--log-level", "debug"]);
    for number in 0..100 {
        let player = Player::connect(relay.address("display_zmq"), &format!("made-up-{number}"));
        relay.process.wait_for_nth(number + 1, r#""subscribed""#);
        drop(player);
    }
    relay.process.stop();
    assert_eq!(query(&relay, "SELECT count(*) FROM displays"), 0);
}

#[test]
fn history_goes_with_age_but_a_waiting_message_stays() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &["--history-age", "1s"]);
    let sender = relay.sender();
    let waiting = sender.send(json!({"channel": "away", "key": "k", "message": "kept", "ttl": 3600}));
    let (_player, again) =
        (Subscriber::online(&relay, "here"), sender.send(envelope("here", "may be submitted again", 10)));
    let delivered = sender.send(json!({"channel": "here", "key": "k", "message": "m", "ttl": 1}));
    until("the outcome is forgotten", || sender.status(delivered).is_null().then_some(()));
    assert_eq!([&sender.status(waiting)["state"], &sender.status(again)["state"]], ["queued", "sent"]);
    assert_eq!(Subscriber::online(&relay, "away").next_message(), "kept");
}

#[test]
fn the_file_stops_growing_under_steady_load_and_keeps_no_finished_body() {
    let sandbox = Sandbox::default();
    let relay = Relay::alone(&sandbox, &["--history-megabytes", "1"]);
    let channels: Vec<_> = (0..50).map(|number| format!("channel {number}")).collect();
    let mut players: Vec<_> =
        channels.iter().map(|channel| Player::connect(relay.address("display_zmq"), channel)).collect();
    let body = "m".repeat(300);
    let batch = multi(channels.iter().cycle().take(1000).map(|channel| envelope(channel, &body, 10)));
    let mut pages_after = |batches: usize| {
        for _ in 0..batches {
            assert_eq!(relay.post(&batch).0, 201);
            for player in &mut players {
                for _ in 0..20 {
                    assert_eq!(player.next_message().unwrap(), body);
                }
            }
            until("the bodies are gone", || (!is_stored(&relay, &[&body])).then_some(()));
        }
        query(&relay, "PRAGMA page_count")
    };
    let (warm, later) = (pages_after(45), pages_after(45));
    assert!(later <= warm + warm / 10, "it grew from {warm} to {later} pages");
}

#[test]
fn a_finished_body_leaves_the_row_that_it_shares_with_a_waiting_one() {
    let sandbox = Sandbox::default();
    let relay = Relay::alone(&sandbox, &[]);
    let [first, second] = ["the body that is taken first", "the body that waits"];
    let batch = multi([envelope("early", first, 10), envelope("late", second, 10)]);
    assert_eq!(relay.post(&batch).0, 201);
    assert!(is_stored(&relay, &[first, second]), "they do not share a row");

    let early = Subscriber::online(&relay, "early");
    assert_eq!(early.next_message(), first);
    until("the first body is gone", || (!is_stored(&relay, &[first])).then_some(()));
    assert!(is_stored(&relay, &[second]));

    let late = Subscriber::online(&relay, "late");
    assert_eq!(late.next_message(), second);
    until("the second body is gone", || (!is_stored(&relay, &[second])).then_some(()));
}

#[test]
fn unsubscribing_and_subscribing_again_loses_nothing() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let mut player = Player::connect(relay.address("display_zmq"), "sign");
    relay.wait_until_online(&["sign"]);
    player.stream.write_all(b"\0\x05\0sign").unwrap();
    relay.wait_until_offline("sign");
    relay.sender().send(envelope("sign", "held", 10));
    player.stream.write_all(b"\x04\x0e\x09SUBSCRIBEsign").unwrap();
    assert_eq!(player.next_message().unwrap(), "held");
}
