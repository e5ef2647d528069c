//! Real NATS servers.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::Value;

use crate::sandbox::loopback_address;
use crate::sender::http_client;
use crate::{Process, Sandbox, repository, until};

const PASSWORD: &str = "p@ss/word";
/// As in the configuration that Beckon ships.
const MONITOR_PORT: u16 = 8222;
/// Three new servers that have not found each other after this long never will.
const FORMING: Duration = Duration::from_secs(15);

/// Each has a loopback address of its own, and so can use the usual ports.
pub struct NatsServer {
    pub process: Process,
    pub address: SocketAddr,
    /// JetStream's folder.
    pub store: PathBuf,
    pub command: Command,
}

/// The NATS 2.10 that `.ci/nats` unpacks, unless `BECKON_TEST_NATS` names another.
fn program() -> PathBuf {
    let unpacked = || repository().join("target/tools/nats/usr/sbin/nats-server");
    std::env::var_os("BECKON_TEST_NATS").map_or_else(unpacked, PathBuf::from)
}

impl NatsServer {
    /// A server that syncs, and is in no cluster. `config` is added to its own.
    pub fn alone(sandbox: &Sandbox, config: &str) -> Self {
        Self::with_jetstream(sandbox, "sync_interval: always", config)
    }

    /// A server in no cluster, with these `jetstream` settings. Its store is the sandbox's folder `nats`.
    pub fn with_jetstream(sandbox: &Sandbox, jetstream: &str, config: &str) -> Self {
        Self::of_program(sandbox, program(), jetstream, config)
    }

    pub fn of_program(sandbox: &Sandbox, program: PathBuf, jetstream: &str, config: &str) -> Self {
        let (address, store) = (SocketAddr::from((loopback_address(), 4222)), sandbox.path("nats"));
        let config = format!(
            "listen: '{address}'\nhttp_port: {MONITOR_PORT}\njetstream {{\nstore_dir: {store:?}\n{jetstream}\n}}\n{config}"
        );
        let mut command = sandbox.command(program);
        command.arg("-c").arg(sandbox.write("nats.conf", config));
        Self::start(command, address, store)
    }

    /// Three servers with the configuration that Beckon ships.
    pub fn three(sandbox: &Sandbox) -> [Self; 3] {
        let mut servers = Self::start_three(sandbox);
        let mut started = Instant::now();
        until("JetStream has three servers", || {
            if servers.iter().any(Self::leads_two_others) {
                return Some(());
            }
            // About one first start in forty leaves a server out for good.
            if started.elapsed() > FORMING {
                servers.iter_mut().for_each(Self::wipe);
                servers.iter_mut().for_each(Self::revive);
                started = Instant::now();
            }
            None
        });
        servers
    }

    fn leads_two_others(&self) -> bool {
        self.report()["meta_cluster"]["replicas"].as_array().is_some_and(|others| others.len() == 2)
    }

    fn wipe(&mut self) {
        self.process.kill();
        std::fs::remove_dir_all(&self.store).unwrap();
    }

    fn start_three(sandbox: &Sandbox) -> [Self; 3] {
        let hosts = [(); 3].map(|()| loopback_address());
        let routes = format!("{:?}", hosts.map(|host| format!("nats://{host}:6222")));
        [0, 1, 2].map(|index| {
            let (mut command, name) = (sandbox.command(program()), format!("nats-{index}"));
            let address = SocketAddr::from((hosts[index], 4222));
            let values = [
                ("NATS_NAME", name.clone()),
                ("NATS_CLIENTS", address.to_string()),
                ("NATS_PEERS", format!("{}:6222", hosts[index])),
                ("NATS_STORE", name.clone()),
                ("NATS_PASSWORD", PASSWORD.into()),
            ];
            command
                .envs(values.map(|(name, value)| (name, format!("{value:?}"))))
                .env("NATS_ROUTES", &routes);
            command.arg("-c").arg(repository().join("packaging/nats-server.conf"));
            Self::start(command, address, sandbox.path(&name))
        })
    }

    fn start(mut command: Command, address: SocketAddr, store: PathBuf) -> Self {
        let process = Process::start(&mut command);
        process.wait_for("Server is ready");
        Self { process, address, store, command }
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

    /// JetStream as this server sees it, or null.
    fn report(&self) -> Value {
        let text = http_client()
            .get(format!("http://{}:{MONITOR_PORT}/jsz?streams=true", self.address.ip()))
            .send()
            .and_then(|reply| reply.text());
        serde_json::from_str(&text.unwrap_or_default()).unwrap_or_default()
    }

    /// Beckon's stream as this server sees it, or null.
    pub fn stream(&self) -> Value {
        let mut report = self.report();
        report.pointer_mut("/account_details/0/stream_detail/0").map(Value::take).unwrap_or_default()
    }

    /// The size of the stream's logs and snapshots: all but the reserve, which changes with the load.
    pub fn bytes_in_use(&self) -> Option<u64> {
        let info =
            self.request("$JS.API.STREAM.INFO.BECKON", "", r#"{"subjects_filter":"beckon.reserve.*"}"#);
        let pieces: u64 = info["state"]["subjects"].as_object()?.values().filter_map(Value::as_u64).sum();
        let piece =
            self.request("$JS.API.STREAM.MSG.GET.BECKON", "", r#"{"last_by_subj":"beckon.reserve.filler"}"#);
        let piece_bytes = piece["message"]["data"].as_str()?.len() as u64 / 4 * 3;
        info["state"]["bytes"].as_u64()?.checked_sub(pieces * piece_bytes)
    }

    /// Makes one request of a server that needs no password. `header` is a whole line, or nothing.
    pub fn request(&self, subject: &str, header: &str, payload: &str) -> Value {
        let mut stream = TcpStream::connect(self.address).unwrap();
        let headers = format!("NATS/1.0\r\n{header}\r\n");
        let sizes = format!("{} {}", headers.len(), headers.len() + payload.len());
        write!(stream, "CONNECT {{\"headers\":true}}\r\nSUB reply 1\r\n").unwrap();
        write!(stream, "HPUB {subject} reply {sizes}\r\n{headers}{payload}\r\n").unwrap();
        let mut lines = BufReader::new(stream).lines().map(Result::unwrap);
        serde_json::from_str(&lines.find(|line| line.starts_with('{')).unwrap()).unwrap()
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
