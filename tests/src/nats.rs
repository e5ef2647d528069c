//! Real NATS servers.

use std::net::SocketAddr;
use std::process::Command;

use rustix::process::Signal;
use serde_json::Value;

use crate::sender::http_client;
use crate::{Process, Site, repository, run, until};

const PASSWORD: &str = "p@ss/word";

pub struct NatsServer {
    pub process: Process,
    pub address: SocketAddr,
    monitor: SocketAddr,
    command: Command,
}

impl NatsServer {
    /// A server in no cluster. `config` is added to its own.
    pub fn alone(site: &Site, config: &str) -> Self {
        let address = site.free_address();
        let config =
            format!("listen: '{address}'\njetstream {{ store_dir: 'nats-{}' }}\n{config}", address.port());
        let mut command = site.command("/usr/sbin/nats-server");
        command.arg("-c").arg(site.write(&format!("nats-{}.conf", address.port()), config));
        Self::start(site, command, address)
    }

    /// Three servers with the configuration that Beckon ships. `BECKON_TEST_NATS` names another program than Debian's.
    pub fn three(site: &Site) -> [Self; 3] {
        let program = std::env::var("BECKON_TEST_NATS").unwrap_or_else(|_| "/usr/sbin/nats-server".into());
        let mut config = std::fs::read_to_string(repository().join("packaging/nats-server.conf")).unwrap();
        if run(site.command(&program).arg("--version")).ok().contains("v2.9.") {
            config = config.replace("sync_interval: always", "");
        }
        let (config, peers) = (site.write("nats.conf", config), [(); 3].map(|()| site.free_address()));
        let routes = format!("{:?}", peers.map(|peer| format!("nats://{peer}")));
        [0, 1, 2].map(|index| {
            let (mut command, address) = (site.command(&program), site.free_address());
            let values = [
                ("NATS_NAME", format!("nats-{index}")),
                ("NATS_CLIENTS", address.to_string()),
                ("NATS_PEERS", peers[index].to_string()),
                ("NATS_STORE", format!("nats-{index}")),
                ("NATS_PASSWORD", PASSWORD.into()),
            ];
            command
                .envs(values.map(|(name, value)| (name, format!("{value:?}"))))
                .env("NATS_ROUTES", &routes);
            command.arg("-c").arg(&config);
            Self::start(site, command, address)
        })
    }

    fn start(site: &Site, mut command: Command, address: SocketAddr) -> Self {
        let monitor = site.free_address();
        let process = Process::start(command.args(["--http_port", &monitor.port().to_string()]));
        process.wait_for("Server is ready");
        Self { process, address, monitor, command }
    }

    pub fn url(&self) -> String {
        format!("nats://{}", self.address)
    }

    /// For the relays' `cluster` setting, where the servers came from [`Self::three`].
    pub fn urls(servers: &[Self]) -> String {
        let password = percent_encoding::utf8_percent_encode(PASSWORD, percent_encoding::NON_ALPHANUMERIC);
        servers
            .iter()
            .map(|server| format!("nats://beckon:{password}@{}", server.address))
            .collect::<Vec<_>>()
            .join(",")
    }

    pub fn stop(&mut self) {
        self.process.signal(Signal::INT);
        self.process.exit_status();
    }

    pub fn revive(&mut self) {
        self.process = Process::start(&mut self.command);
        self.process.wait_for("Server is ready");
    }

    /// Beckon's stream as this server sees it, or null.
    pub fn stream(&self) -> Value {
        let text = http_client()
            .get(format!("http://{}/jsz?streams=true", self.monitor))
            .send()
            .and_then(|reply| reply.text());
        let mut report: Value = serde_json::from_str(&text.unwrap_or_default()).unwrap_or_default();
        report.pointer_mut("/account_details/0/stream_detail/0").map(Value::take).unwrap_or_default()
    }

    /// Waits until the stream has a leader whose replicas are all up to date, and returns its index.
    pub fn leader(servers: &[Self]) -> usize {
        let leads = |(index, server): (usize, &Self)| {
            let cluster = &server.stream()["cluster"];
            let current =
                cluster["replicas"].as_array()?.iter().filter(|replica| replica["current"] == true).count();
            (cluster["leader"] == format!("nats-{index}") && current == 2).then_some(index)
        };
        until("the stream has a leader and two replicas", || servers.iter().enumerate().find_map(leads))
    }
}
