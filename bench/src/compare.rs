//! The same load against Beckon and its peers, in one run.

use std::io::Write;
use std::time::{Duration, Instant};

use beckon_tests::Sandbox;
use clap::ValueEnum;

use crate::connections::HANDSHAKES_AT_ONCE;
use crate::load::Fleet;
use crate::servers::{Server, ServerKind};

#[derive(clap::Args)]
pub struct Options {
    /// Measure only these
    #[arg(long, value_delimiter = ',')]
    only: Vec<ServerKind>,
    #[arg(long, default_value_t = 10_000)]
    displays: usize,
    /// How many messages to send in batches. A fifth as many go singly
    #[arg(long, default_value_t = 500_000)]
    messages: u64,
    /// How many times to start each server afresh
    #[arg(long, default_value_t = 3)]
    rounds: usize,
}

/// Each one's name, and whether more is better.
const MEASURES: [(&str, bool); 7] = [
    ("messages/s, 4 senders × 500", true),
    ("messages/s, 64 senders × 1", true),
    ("delay, median µs", false),
    ("delay, p99 µs", false),
    ("worst delay as a tenth drop, µs", false),
    ("bytes per idle display", false),
    ("connections/s", true),
];

fn microseconds(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e6
}

fn measure(kind: ServerKind, options: &Options) -> [f64; MEASURES.len()] {
    let sandbox = Sandbox::default();
    let server = Server::start(kind, &sandbox);
    let memory = || {
        server.processes.iter().map(|process| 1024.0 * process.status_figure("RssAnon") as f64).sum::<f64>()
    };
    let (empty, size) = (memory(), options.displays as f64);
    let (mut fleet, connecting) = Fleet::connect(&server, options.displays, HANDSHAKES_AT_ONCE);
    let per_display = (memory() - empty) / size;
    let batched = fleet.throughput(4, 500, options.messages);
    let single = fleet.throughput(64, 1, options.messages / 5);
    let delays = fleet.delays(|count| count < 5000);
    let [median, p99] = [50, 99].map(|percent| microseconds(delays[delays.len() * percent / 100]));
    let worst = microseconds(fleet.worst_delay_as_some_drop());
    [batched, single, median, p99, worst, per_display, size / connecting.as_secs_f64()]
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// What SQLite takes to commit one small row on this disk.
fn durable_commit() -> f64 {
    let sandbox = Sandbox::default();
    let store = beckon_relay::store::FORMAT.open(&sandbox.path("probe.db")).unwrap();
    store.execute("CREATE TABLE timed (row)", []).unwrap();
    let commit = |_| {
        let started = Instant::now();
        store.prepare_cached("INSERT INTO timed VALUES (zeroblob(330))").unwrap().execute([]).unwrap();
        microseconds(started.elapsed())
    };
    median((0..5000).map(commit).collect())
}

pub fn run(options: &Options) {
    let kinds = if options.only.is_empty() { ServerKind::value_variants() } else { &options.only };
    let mut samples = vec![Vec::new(); kinds.len()];
    for round in 1..=options.rounds {
        for (&kind, samples) in kinds.iter().zip(&mut samples) {
            samples.push(measure(kind, options));
            eprintln!("round {round}, {}: {:.0?}", kind.name(), samples[round - 1]);
        }
    }
    let mut table = tabwriter::TabWriter::new(std::io::stdout());
    writeln!(
        table,
        "median of {}\t{}",
        options.rounds,
        kinds.iter().map(|kind| kind.name()).collect::<Vec<_>>().join("\t")
    )
    .unwrap();
    for (index, (name, more_is_better)) in MEASURES.into_iter().enumerate() {
        let medians: Vec<_> =
            samples.iter().map(|rounds| median(rounds.iter().map(|round| round[index]).collect())).collect();
        let peers = kinds.iter().zip(&medians).filter(|(kind, _)| !kind.is_ours()).map(|(_, &value)| value);
        let best_peer = peers.reduce(if more_is_better { f64::max } else { f64::min });
        let cell = |(kind, value): (&ServerKind, &f64)| match best_peer.filter(|_| kind.is_ours()) {
            Some(best) => {
                format!("{value:.0} ({:.2}×)", if more_is_better { value / best } else { best / value })
            }
            None => format!("{value:.0}"),
        };
        writeln!(table, "{name}\t{}", kinds.iter().zip(&medians).map(cell).collect::<Vec<_>>().join("\t"))
            .unwrap();
    }
    table.flush().unwrap();
    println!(
        "Ratios are to the best peer; above 1 is better. One durable commit takes {:.0} µs here.",
        durable_commit()
    );
}
