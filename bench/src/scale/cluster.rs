//! Three relays on three NATS servers.

use std::time::Duration;

use beckon_tests::{Cluster, Process, Sandbox, chaos, wait_until_settled};

use super::time;
use crate::connections::HANDSHAKES_AT_ONCE;
use crate::load::Fleet;
use crate::servers::{Server, ServerKind};

const MESSAGES_EACH: usize = 10;
/// One heartbeat.
const IDLE: Duration = Duration::from_secs(30);

/// Of the relays, and of the NATS servers.
fn totals(server: &Server, figure: fn(&Process) -> u64) -> [f64; 2] {
    let (relays, nats) = server.processes.split_at(3);
    [relays, nats].map(|processes| processes.iter().map(figure).sum::<u64>() as f64)
}

/// Prints the processor time and memory that `work` adds for each of `count` things.
fn cost<T>(server: &Server, what: &str, count: usize, work: impl FnOnce() -> T) -> T {
    let microseconds = || totals(server, |process| process.cpu_ticks() * 10_000);
    let bytes = || totals(server, |process| process.status_figure("RssAnon") * 1024);
    let (before, result) = ([microseconds(), bytes()], work());
    let after = [microseconds(), bytes()];
    let [time, memory] = [0, 1].map(|at| [0, 1].map(|of| (after[at][of] - before[at][of]) / count as f64));
    println!(
        "  {what}: relays {:.0} µs and {:.0} B, NATS {:.0} µs and {:.0} B",
        time[0], memory[0], time[1], memory[1]
    );
    result
}

pub fn costs(displays: usize) {
    for (kind, name) in [(ServerKind::BeckonZeromq, "stock players"), (ServerKind::BeckonAgents, "agents")] {
        let sandbox = Sandbox::default();
        let server = Server::of_cluster(kind, Cluster::start(&sandbox, &[]));
        let [relays, nats] =
            totals(&server, |process| process.status_figure("RssAnon")).map(|kilobytes| kilobytes / 1024.0);
        println!(
            "a cluster with {displays} {name}; empty, its relays take {relays:.0} MB and NATS {nats:.0} MB"
        );
        let (mut fleet, _) =
            cost(&server, "a connection", displays, || Fleet::connect(&server, displays, HANDSHAKES_AT_ONCE));
        cost(&server, "an idle display in 30 s", displays, || fleet.idle(IDLE));
        let messages = MESSAGES_EACH * displays;
        cost(&server, "a message in a batch", messages, || fleet.throughput(4, 500, messages as u64));
    }
}

/// A shard's history is in its snapshot, which the relay that takes it over must fetch.
pub fn takeover(history: u64) {
    let sandbox = Sandbox::default();
    let Cluster { relays: [one, two, mut three], servers: _servers } = Cluster::start(&sandbox, &[]);
    let (for_senders, for_displays) = (one.address("cms_zmq"), two.address("display_zmq"));
    let server = Server { kind: ServerKind::BeckonCluster, processes: Vec::new(), for_senders, for_displays };
    let (mut fleet, _) = Fleet::connect(&server, 10_000, HANDSHAKES_AT_ONCE);
    fleet.throughput(4, 500, history);
    let shards = three.metric("beckon_shards");
    three.process.kill();
    let taken = time(|| wait_until_settled(&[&one, &two]));
    println!(
        "with {history} messages in the history, a killed relay's {shards} shards serve again in {taken:.1?}"
    );
}

pub fn faults() {
    let tolls = chaos(3000, Duration::from_secs(30));
    tolls.iter().for_each(|toll| println!("{toll}"));
    assert!(
        tolls.iter().all(|toll| toll.longest_wait < Duration::from_secs(10)),
        "delivery took 10 s to go on"
    );
}
