//! A running `beckon-relay`.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};

use crate::{NatsServer, Process, Program, Sandbox, Sender, until};

const PORTS: [&str; 5] = ["cms_zmq", "cms_http", "display_zmq", "display_ws", "admin"];
/// The default number, and the control shard.
const SHARDS: u64 = 17;

pub struct Relay {
    pub process: Process,
    pub data_dir: PathBuf,
    pub command: Command,
    addresses: HashMap<String, SocketAddr>,
    /// The rest of its cluster, where a test is run again on one.
    peers: Option<Box<(Self, NatsServer)>>,
}

impl Relay {
    /// With `BECKON_TEST_CLUSTER` set, it is one of two relays on a NATS server.
    pub fn start(sandbox: &Sandbox, flags: &[&str]) -> Self {
        if std::env::var_os("BECKON_TEST_CLUSTER").is_none() {
            return Self::alone(sandbox, flags);
        }
        let server = NatsServer::alone(sandbox, "");
        let [mut relay, peer] =
            ["relay", "fellow"].map(|name| Self::join(sandbox, name, &server.url(), flags));
        wait_until_settled(&[&relay, &peer]);
        relay.peers = Some(Box::new((peer, server)));
        relay
    }

    /// For a test of what only a lone relay has: one outbox file, one log, or batches that are stored whole.
    pub fn alone(sandbox: &Sandbox, flags: &[&str]) -> Self {
        Self::join(sandbox, "relay", "off", flags)
    }

    /// Returns once it listens, which is before it has any shard.
    pub fn join(sandbox: &Sandbox, name: &str, cluster: &str, flags: &[&str]) -> Self {
        let mut command = sandbox.program(Program::Relay);
        command.args(flags).env("BECKON_CLUSTER", cluster);
        Self::launch(sandbox, name, command)
    }

    /// Runs `command`, which ends in the relay, on free ports and with its data in the folder `name`.
    pub fn launch(sandbox: &Sandbox, name: &str, mut command: Command) -> Self {
        let data_dir = sandbox.path(name);
        command.env("BECKON_DATA_DIR", &data_dir).env("BECKON_LOG_FORMAT", "json");
        command.envs(PORTS.map(|port| (variable(port), format!("{}:0", sandbox.ip))));
        let process = Process::start(&mut command);
        process.wait_for(r#""ready""#);
        let address = |line: String| {
            let line: Value = serde_json::from_str(&line).unwrap();
            (line["port"].as_str().unwrap().to_owned(), line["address"].as_str().unwrap().parse().unwrap())
        };
        let addresses: HashMap<_, SocketAddr> =
            process.lines_with(r#""listening""#).into_iter().map(address).collect();
        command.envs(addresses.iter().map(|(port, address)| (variable(port), address.to_string())));
        Self { process, data_dir, command, addresses, peers: None }
    }

    /// Starts it again on the same ports, once it has ended.
    pub fn revive(&mut self) {
        self.process = Process::start(&mut self.command);
        self.process.wait_for(r#""ready""#);
        if let Some((peer, _)) = self.peers.as_deref() {
            wait_until_settled(&[self, peer]);
        }
    }

    pub fn crash_and_revive(&mut self) {
        self.process.kill();
        self.revive();
    }

    /// `port` is the name of its setting.
    pub fn address(&self, port: &str) -> SocketAddr {
        self.addresses[port]
    }

    pub fn url(&self, port: &str) -> String {
        let scheme = match port {
            "cms_zmq" | "display_zmq" => "tcp",
            "display_ws" => "ws",
            _ => "http",
        };
        format!("{scheme}://{}", self.address(port))
    }

    pub fn sender(&self) -> Sender {
        Sender::connect(&self.url("cms_zmq"))
    }

    /// Posts JSON to the HTTP port, and returns the status and the body.
    pub fn post(&self, body: &Value) -> (u16, String) {
        self.post_with(&[("content-type", "application/json")], body.to_string())
    }

    pub fn post_with(&self, headers: &[(&str, &str)], body: String) -> (u16, String) {
        let request = crate::sender::http_client().post(self.url("cms_http")).body(body);
        let response = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let response = response.send().unwrap();
        (response.status().as_u16(), response.text().unwrap())
    }

    pub fn admin_token(&self) -> String {
        std::fs::read_to_string(self.data_dir.join("admin-token")).unwrap().trim().into()
    }

    /// Asks the admin port with no token, and returns the status and the body.
    pub fn get(&self, path: &str) -> (u16, String) {
        self.get_with(path, "")
    }

    pub fn get_with(&self, path: &str, token: &str) -> (u16, String) {
        let request = crate::sender::http_client().get(format!("{}{path}", self.url("admin")));
        let response = if token.is_empty() { request } else { request.bearer_auth(token) }.send().unwrap();
        (response.status().as_u16(), response.text().unwrap())
    }

    /// What the admin API has at `path`, below `/api/v1/`.
    #[track_caller]
    pub fn api(&self, path: &str) -> Value {
        let (status, body) = self.get_with(&format!("/api/v1/{path}"), &self.admin_token());
        assert_eq!(status, 200, "{body}");
        serde_json::from_str(&body).unwrap()
    }

    /// Nothing, if the relay cannot answer at present.
    pub fn try_api(&self, path: &str) -> Option<Value> {
        let (status, body) = self.get_with(&format!("/api/v1/{path}"), &self.admin_token());
        (status != 503).then(|| serde_json::from_str(&body).unwrap())
    }

    pub fn metric(&self, name: &str) -> f64 {
        self.get("/metrics").1.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok()).unwrap()
    }

    /// Every item of a list in the admin API, by following its pages. `path` ends in a query.
    pub fn api_list(&self, path: &str) -> Value {
        let (mut items, mut page) = (Vec::new(), self.api(path));
        loop {
            items.append(page["items"].as_array_mut().unwrap());
            let Some(next) = page["next"].as_str() else { return items.into() };
            page = self.api(&format!("{path}&after={next}"));
        }
    }

    /// Announces a key for WebSocket players, as a Xibo CMS does.
    pub fn announce_key(&self, key: &str) {
        assert_eq!(self.post(&json!({"type": "keys", "id": "the-cms-secret", "key": key})).0, 201);
    }

    pub fn presence(&self, channel: &str) -> Value {
        self.sender().ask(&json!({"type": "presence", "channels": [channel]}))["displays"][0].take()
    }

    #[track_caller]
    pub fn wait_until_online(&self, channels: &[impl AsRef<str>]) {
        let channels: Vec<_> = channels.iter().map(AsRef::as_ref).collect();
        let (sender, request) = (self.sender(), json!({"type": "presence", "channels": channels}));
        until("the displays are online", || {
            let reply = sender.ask(&request);
            reply["displays"]
                .as_array()
                .unwrap()
                .iter()
                .all(|display| display["online"] == true)
                .then_some(())
        });
    }

    #[track_caller]
    pub fn wait_until_offline(&self, channel: &str) -> Value {
        until("the display is offline", || {
            Some(self.presence(channel)).filter(|seen| seen["online"] == false)
        })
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

fn variable(setting: &str) -> String {
    format!("BECKON_{}", setting.to_uppercase())
}
