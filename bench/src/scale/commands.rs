//! Whole `beckon` commands.

use std::time::Duration;

use beckon_proto::{Body, Channel, MessageId, Qos, State, Transport};
use beckon_relay::delivery::{Accepted, Detail, Progress, Records};
use beckon_relay::store::{self, FORMAT, Store};
use beckon_sys::wall_clock;
use beckon_tests::{Cli, Relay, Sandbox, repository, run};

use super::registry::{agent_channels, enrol, stock_channels};
use super::time;

fn median_time(cli: &Cli<'_>, words: &str) -> Duration {
    let mut times = [(); 3].map(|()| time(|| drop(cli.run(words).ok())));
    times.sort_unstable();
    times[1]
}

pub fn fleet(size: usize) {
    for (kind, channels) in [("stock", stock_channels(size)), ("agent", agent_channels(size))] {
        let sandbox = Sandbox::default();
        let relay = Relay::start(&sandbox, &[]);
        let cli = Cli::init(&sandbox, &relay);
        let key = enrol(&cli, kind, &channels);
        let [send, status, list] = ["send collect-now --all --ttl 1h", "status", "display list"]
            .map(|words| median_time(&cli, words));
        println!(
            "{size} {kind} displays: send --all {send:.2?}, status {status:.2?}, display list {list:.2?}"
        );
        let latest = relay.api("sends")["items"][0]["id"].as_str().unwrap().to_owned();
        let pages = [
            "overview",
            "displays",
            "displays?search=-77",
            "sends",
            &format!("sends/{latest}"),
            "messages?state=failed",
        ];
        println!(
            "  admin API: {}",
            pages.map(|path| format!("{path} {:.1?}", time(|| drop(relay.api(path))))).join(", ")
        );
        if kind == "stock" && size <= 10_000 {
            let outside = repository().join("tests/outside");
            sandbox
                .write("key.pem", format!("-----BEGIN PUBLIC KEY-----\n{key}\n-----END PUBLIC KEY-----\n"));
            let mut php = sandbox.command("php");
            php.env("OPENSSL_CONF", outside.join("legacy.cnf"))
                .arg(outside.join("seal.php"))
                .args([&size.to_string(), "key.pem"]);
            let php = time(|| drop(run(&mut php).ok()));
            println!(
                "  PHP parses and seals as many in {php:.2?}, which is {:.1}× as long",
                php.div_duration_f64(send)
            );
        }
    }
}

/// Writes the records of `rows` messages that went round robin. One in ten thousand expired.
fn write_history(sandbox: &Sandbox, channels: &[Channel], rows: i64) {
    let mut store = Store::new(FORMAT.open(&store::path_in(&sandbox.path("relay"))).unwrap()).unwrap();
    let body = std::sync::Arc::new(Body { key: String::new(), message: String::new() });
    let progress = |state, is_final| Progress { state, is_final, is_withdrawn: false, detail: Detail::None };
    for first in (1..rows).step_by(10_000) {
        let (positions, at) = (first..first + 10_000, wall_clock());
        let message = |position: i64| Accepted {
            position,
            id: MessageId(((position as u128) << 80).to_be_bytes()),
            channel: channels[position as usize % channels.len()].clone(),
            transport: Transport::ZeroMq,
            qos: Qos::HIGHEST,
            send: None,
            label: None,
            harmless: false,
            accepted: at,
            expires: at,
            body: body.clone(),
            progress: progress(State::Sent, false),
        };
        let end = |position| {
            (position, progress(if position == first { State::Expired } else { State::Sent }, true))
        };
        let (accepted, progress) = (positions.clone().map(message).collect(), positions.map(end).collect());
        store.commit(&mut Records { at, accepted, progress, ..Records::default() }, |_| Ok(())).unwrap();
    }
    store.close().unwrap();
}

pub fn history(rows: i64) {
    let (sandbox, channels) = (Sandbox::default(), stock_channels(10_000));
    write_history(&sandbox, &channels, rows);
    let relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    enrol(&cli, "busy", &channels);
    enrol(&cli, "new", &stock_channels(1));
    cli.run("send collect-now --group busy --ttl 1h").ok();
    let bytes = relay.data_dir.join("outbox.db").metadata().unwrap().len();
    println!("{rows} messages in the history, at {} bytes each:", bytes / rows as u64);
    for words in [
        "history",
        "history --display busy-7",
        "history --display new-0",
        "history --state expired",
        "history --state failed",
        "status",
    ] {
        println!("  {words}: {:.2?}", median_time(&cli, words));
    }
}
