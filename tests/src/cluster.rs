//! Three relays on three NATS servers.

use crate::{NatsServer, Relay, Sandbox, until};

/// The default number, and the home shard.
const SHARDS: u64 = 17;

pub struct Cluster {
    pub relays: [Relay; 3],
    pub servers: [NatsServer; 3],
}

impl Cluster {
    pub fn start(sandbox: &Sandbox, flags: &[&str]) -> Self {
        let servers = NatsServer::three(sandbox);
        let relays = [0, 1, 2]
            .map(|index| Relay::join(sandbox, &format!("relay-{index}"), &NatsServer::urls(&servers), flags));
        wait_until_settled(&relays.each_ref());
        Self { relays, servers }
    }
}

/// Waits until these relays run every shard between them, and each can reach them all.
pub fn wait_until_settled(relays: &[&Relay]) {
    let shares = || relays.iter().map(|relay| relay.metric("beckon_shards") as u64).collect::<Vec<_>>();
    let is_whole = |relay: &&Relay| relay.get("/healthz").0 == 200 && relay.try_api("overview").is_some();
    until("the cluster has settled", || {
        let before = shares();
        (before.iter().sum::<u64>() == SHARDS && relays.iter().all(is_whole) && shares() == before)
            .then_some(())
    });
}
