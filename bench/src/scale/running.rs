//! A relay or an agent that is running.

use std::time::{Duration, Instant};

use beckon_proto::api::Request;
use beckon_tests::{Agent, Cli, Process, Relay, Sandbox};

use super::core::envelope;
use super::time;
use crate::connections::HANDSHAKES_AT_ONCE;
use crate::load::Fleet;
use crate::servers::{Server, ServerKind, random_channel};

fn megabytes(process: &Process, figure: &str) -> f64 {
    process.status_figure(figure) as f64 / 1024.0
}

/// Ten messages wait for each display.
pub fn restart(queued: usize) {
    let sandbox = Sandbox::default();
    let mut relay = Relay::start(&sandbox, &[]);
    let messages: Vec<_> = (0..queued / 10).map(|_| envelope(random_channel().parse().unwrap())).collect();
    let sender = relay.sender();
    for batch in (0..10).flat_map(|_| messages.chunks(1000)) {
        assert_eq!(sender.exchange(Request::Multi { messages: batch.to_vec() }.encode(None)), "1");
    }
    relay.process.kill();
    let restart = time(|| {
        relay.revive();
        assert!(relay.sender().exchange("stats").contains(&format!(r#""currentQueueSize":{queued}"#)));
    });
    println!(
        "restart with {queued} queued: serving in {restart:.2?}, with {:.0} MB",
        megabytes(&relay.process, "VmRSS")
    );
}

pub fn reconnect(agents: usize) {
    let sandbox = Sandbox::default();
    let server = Server::start(ServerKind::BeckonAgents, &sandbox);
    println!("{agents} agents connect at once: {:.2?}", Fleet::connect(&server, agents, agents).1);
}

pub fn slow_disk() {
    let sandbox = Sandbox::default();
    let mut command = sandbox.command("strace");
    command
        .args("-D -f --seccomp-bpf -o /dev/null -e trace=fsync -e inject=fsync:delay_exit=5000".split(' '));
    command.arg(beckon_tests::Program::Relay.path());
    let server = Server::of_relay(ServerKind::BeckonZeromq, Relay::launch(&sandbox, "relay", command));
    let (mut fleet, _) = Fleet::connect(&server, 1000, HANDSHAKES_AT_ONCE);
    let [single, batched, many] = [(1, 1, 500), (1, 500, 100_000), (64, 1, 10_000)]
        .map(|(senders, batch, total)| fleet.throughput(senders, batch, total));
    println!(
        "5 ms fsync, messages/s: one sender {single:.0}, in batches of 500 {batched:.0}, 64 senders {many:.0}"
    );
}

/// Summed over its threads.
fn wake_ups(process: &Process) -> u64 {
    let count = |thread: std::io::Result<std::fs::DirEntry>| {
        let schedule = std::fs::read_to_string(thread.unwrap().path().join("schedstat")).unwrap();
        schedule.split_whitespace().nth(2).unwrap().parse::<u64>().unwrap()
    };
    std::fs::read_dir(format!("/proc/{}/task", process.id())).unwrap().map(count).sum()
}

pub fn idle_agent() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let running = ["display_zmq", "display_ws"].map(|port| {
        let process =
            Agent::join(&cli, port, &format!("relay = '{}'{}", relay.url(port), Agent::RECORDER)).start();
        cli.outcome("command note", port);
        process
    });
    // Long enough for the thread that looked up the relay's address to retire.
    std::thread::sleep(Duration::from_secs(15));
    let before = running.each_ref().map(wake_ups);
    std::thread::sleep(Duration::from_secs(60));
    for ((transport, process), before) in ["ZeroMQ", "WebSocket"].iter().zip(&running).zip(before) {
        let ([resident, private], wake_ups) =
            (["VmRSS", "RssAnon"].map(|figure| megabytes(process, figure)), wake_ups(process) - before);
        println!(
            "idle agent on {transport}: {resident:.1} MB resident, {private:.1} MB of it private; {wake_ups} wake-ups in two heartbeats"
        );
    }
}

/// Each second, 500 displays that were never seen before connect, get ten messages each, and leave.
pub fn churn(length: Duration) {
    let sandbox = Sandbox::default();
    let server = Server::start(ServerKind::BeckonZeromq, &sandbox);
    let started = Instant::now();
    for second in 1..=length.as_secs() {
        Fleet::connect(&server, 500, HANDSHAKES_AT_ONCE).0.throughput(4, 500, 5000);
        std::thread::sleep(Duration::from_secs(second).saturating_sub(started.elapsed()));
        if second % (length.as_secs() / 10).max(1) == 0 {
            println!("churn, after {second} s: {:.1} MB", megabytes(&server.processes[0], "VmRSS"));
        }
    }
}

pub fn together() {
    let spreads: Vec<_> =
        beckon_tests::act_together(20, 9).iter().map(|late| late[late.len() - 1] - late[0]).collect();
    let worst = spreads.iter().copied().fold(0.0, f64::max);
    println!(
        "20 agents, clocks a minute apart, first to last: median {:.1} ms, worst {worst:.1} ms",
        crate::compare::median(spreads)
    );
}
