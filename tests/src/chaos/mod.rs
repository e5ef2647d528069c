//! A cluster under steady load, put through one fault after another. It panics if a promise is broken.

mod load;

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::json;

use crate::{Agent, Cli, Cluster, NatsServer, Relay, Rota, Sandbox, until, wait_until_settled};
use load::Load;

const AGENTS: usize = 6;
const PORTS: [&str; 3] = ["display_zmq", "display_ws", "cms_http"];

/// What one fault cost.
pub struct Toll {
    pub fault: &'static str,
    pub messages: usize,
    pub unconfirmed: usize,
    /// Those of the unconfirmed that did not arrive.
    pub missing: usize,
    /// For a display that had to move, counted from its reconnection.
    pub longest_wait: Duration,
}

struct Chaos<'a> {
    cluster: Cluster,
    /// One for each of [`PORTS`].
    rotas: &'a [Rota; 3],
    load: &'a Load,
    cli: Cli<'a>,
    /// How many commands the agents have been sent.
    commands: usize,
    began: Vec<(&'static str, Instant)>,
}

/// Lets the load's threads end, even if a check has failed.
impl Drop for Chaos<'_> {
    fn drop(&mut self) {
        self.load.is_sending.store(false, Relaxed);
        self.load.is_listening.store(false, Relaxed);
    }
}

pub fn chaos(displays: usize, pause: Duration) -> Vec<Toll> {
    let (sandbox, load) = (&Sandbox::default(), &Load::new(displays));
    let cluster = Cluster::start(sandbox, &["--drain-time", "2s"]);
    let rotas = &PORTS.map(|port| Rota::of(cluster.relays.iter().map(|relay| relay.address(port))));
    let [_, display_door, cms_door] = rotas.each_ref().map(|rota| rota.listen(sandbox));
    let cli = Cli::init_at(sandbox, &format!("http://{cms_door}"), &format!("ws://{display_door}"));
    let agents: Vec<_> =
        (0..AGENTS).map(|index| Agent::join(&cli, &format!("agent-{index}"), Agent::RECORDER)).collect();
    let _running: Vec<_> = agents.iter().map(Agent::start).collect();
    std::thread::scope(|scope| {
        let mut chaos = Chaos { cluster, rotas, load, cli, commands: 0, began: Vec::new() };
        for display in 0..displays {
            let thread = std::thread::Builder::new().stack_size(128 << 10);
            thread.spawn_scoped(scope, move || load.listen(display, &rotas[0])).unwrap();
        }
        chaos.wait_until_all_are_online();
        let sending = scope.spawn(|| load.send(&rotas[2]));
        chaos.suffer("no fault", |_| {});
        chaos.suffer("kill -9 of a relay", Chaos::kill_a_relay);
        chaos.suffer("kill -9 of the stream's leader", Chaos::kill_the_leader);
        chaos.suffer("a relay paused and resumed", |chaos| chaos.pause_a_relay(pause));
        chaos.suffer("a rolling restart", Chaos::restart_everything);
        load.is_sending.store(false, Relaxed);
        sending.join().unwrap();

        let relay = &chaos.cluster.relays[0];
        until("the outbox is empty", || {
            (relay.try_api("overview")?["outbox"]["messages"] == 0).then_some(())
        });
        for agent in &agents {
            let ran: Vec<_> = agent
                .ran()
                .iter()
                .map(|ran| ran["triggerCode"].as_str().unwrap().parse::<usize>().unwrap())
                .collect();
            assert_eq!(ran, Vec::from_iter(0..chaos.commands), "{} ran the wrong commands", agent.name);
        }
        chaos.audit()
    })
}

impl Chaos<'_> {
    fn suffer(&mut self, fault: &'static str, strike: impl FnOnce(&mut Self)) {
        self.began.push((fault, Instant::now()));
        self.keep_going();
        strike(self);
        wait_until_settled(&self.cluster.relays.each_ref());
        self.wait_until_all_are_online();
        self.keep_going();
    }

    /// Sends the agents a command, and waits until the load has got through for a while.
    fn keep_going(&mut self) {
        let sent = self.cli.run(&format!("send trigger-webhook {} --all --ttl 15m", self.commands));
        if sent.status != Some(0) {
            sent.exits(4);
            until("the spool is flushed", || (self.cli.run("flush").status == Some(0)).then_some(()));
        }
        self.commands += 1;
        let goal = self.load.accepted.load(Relaxed) + 400;
        until("messages are accepted", || (self.load.accepted.load(Relaxed) >= goal).then_some(()));
    }

    fn wait_until_all_are_online(&self) {
        let (relay, all) = (&self.cluster.relays[2], self.load.records.len() + AGENTS);
        until("all are online", || (relay.try_api("overview")?["online"] == all).then_some(()));
    }

    fn each_port(&self, relay: &Relay, change: fn(&Rota, SocketAddr)) {
        self.rotas.iter().zip(PORTS).for_each(|(rota, port)| change(rota, relay.address(port)));
    }

    fn kill_a_relay(&mut self) {
        self.cluster.relays[0].process.kill();
        self.keep_going();
        wait_until_settled(&self.cluster.relays.each_ref()[1..]);
        self.cluster.relays[0].revive();
    }

    fn kill_the_leader(&mut self) {
        let leader = NatsServer::leader(&self.cluster.servers);
        self.cluster.servers[leader].process.kill();
        self.keep_going();
        self.cluster.servers[leader].revive();
        NatsServer::leader(&self.cluster.servers);
    }

    fn pause_a_relay(&mut self, pause: Duration) {
        self.cluster.relays[1].process.signal(Signal::STOP);
        let paused = Instant::now();
        self.each_port(&self.cluster.relays[1], Rota::remove);
        wait_until_settled(&[&self.cluster.relays[0], &self.cluster.relays[2]]);
        self.wait_until_all_are_online();
        while paused.elapsed() < pause {
            self.keep_going();
        }
        self.cluster.relays[1].process.signal(Signal::CONT);
        self.each_port(&self.cluster.relays[1], Rota::add);
        self.keep_going();
    }

    fn restart_everything(&mut self) {
        for index in 0..3 {
            self.cluster.servers[index].stop();
            self.cluster.servers[index].revive();
            NatsServer::leader(&self.cluster.servers);
            self.keep_going();
        }
        for index in 0..3 {
            let relay = &mut self.cluster.relays[index];
            relay.process.signal(Signal::USR1);
            assert_eq!(relay.process.exit_status(), Some(0));
            relay.revive();
            wait_until_settled(&self.cluster.relays.each_ref());
            self.keep_going();
        }
    }

    /// Holds what each display got against what the cluster says.
    fn audit(&self) -> Vec<Toll> {
        let toll = |&(fault, _): &(_, _)| Toll {
            fault,
            messages: 0,
            unconfirmed: 0,
            missing: 0,
            longest_wait: Duration::ZERO,
        };
        let mut tolls: Vec<_> = self.began.iter().map(toll).collect();
        let ids: Vec<_> = self
            .load
            .records
            .iter()
            .flat_map(|record| record.lock().unwrap().sent.clone())
            .map(|sent| sent.0)
            .collect();
        let reply = self.cluster.relays[1].sender().ask(&json!({"type": "status", "ids": ids}));
        assert_eq!(
            reply["messages"].as_array().map(Vec::len),
            Some(ids.len()),
            "accepted messages are missing"
        );
        let mut statuses = reply["messages"].as_array().unwrap().iter();

        for (display, record) in self.load.records.iter().enumerate() {
            let (record, mut seen) = (record.lock().unwrap(), BTreeSet::new());
            let firsts: Vec<_> = record.arrived.iter().filter(|(index, _)| seen.insert(*index)).collect();
            assert!(firsts.is_sorted(), "display {display} got {:?}", record.arrived);
            let may_repeat = Load::is_harmless(display);
            assert!(
                may_repeat || firsts.len() == record.arrived.len(),
                "display {display} got {:?}",
                record.arrived
            );
            for (index, ((_, offered), status)) in record.sent.iter().zip(&mut statuses).enumerate() {
                let toll =
                    &mut tolls[self.began.iter().rposition(|(_, began)| began <= offered).unwrap_or(0)];
                let waited = firsts.iter().find(|first| first.0 == index).map(|first| first.1);
                let is_unconfirmed = status["state"] == "unconfirmed" && !may_repeat;
                assert!(
                    is_unconfirmed || (status["state"] == "sent" && waited.is_some()),
                    "display {display}: {status}"
                );
                toll.messages += 1;
                toll.unconfirmed += usize::from(is_unconfirmed);
                toll.missing += usize::from(waited.is_none());
                toll.longest_wait = toll.longest_wait.max(waited.unwrap_or_default());
            }
        }
        assert_eq!(tolls[0].unconfirmed, 0, "{}", tolls[0]);
        tolls.iter().for_each(|toll| assert!(toll.unconfirmed < toll.messages / 10, "{toll}"));
        tolls
    }
}

impl std::fmt::Display for Toll {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { fault, messages, unconfirmed, missing, longest_wait } = self;
        write!(
            f,
            "{fault}: {messages} messages, {unconfirmed} unconfirmed of which {missing} did not arrive, longest wait {longest_wait:.2?}"
        )
    }
}
