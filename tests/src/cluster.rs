//! Three relays on three NATS servers.

use crate::{NatsServer, Relay, Sandbox, wait_until_settled};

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
