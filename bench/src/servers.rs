//! The servers under test, and the clients that speak to each.

use std::net::{SocketAddr, TcpStream};

use beckon_proto::keys::SigningKey;
use beckon_tests::{Cluster, Process, Relay, Sandbox, until};
use clap::ValueEnum;

use crate::clients::agent::Agent;
use crate::clients::mqtt::Mqtt;
use crate::clients::nats::{Nats, Role};
use crate::clients::{Client, Publisher, web, zmtp};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum ServerKind {
    /// ZeroMQ on both sides
    BeckonZeromq,
    /// HTTP senders and WebSocket displays
    BeckonWeb,
    /// Agents' links, with receipts and results
    BeckonAgents,
    /// Three relays on three NATS servers: ZeroMQ senders on one relay, and displays on another
    BeckonCluster,
    Nats,
    Jetstream,
    Mosquitto,
    Libzmq,
}

impl ServerKind {
    pub fn is_ours(self) -> bool {
        matches!(self, Self::BeckonZeromq | Self::BeckonWeb | Self::BeckonAgents | Self::BeckonCluster)
    }

    pub fn name(self) -> String {
        self.to_possible_value().unwrap().get_name().into()
    }

    /// A display with a random channel.
    pub fn display(self) -> (String, Box<dyn Client>) {
        let client: Box<dyn Client> = match self {
            Self::BeckonZeromq | Self::BeckonCluster | Self::Libzmq => Box::new(zmtp::Subscriber::default()),
            Self::BeckonWeb => Box::new(web::Player::default()),
            Self::Nats | Self::Jetstream => Box::new(Nats::new(Role::Display)),
            Self::Mosquitto => Box::new(Mqtt { is_display: true }),
            Self::BeckonAgents => {
                let agent = Agent::new(SigningKey::generate(&mut rand::rng()));
                return (agent.channel(), Box::new(agent));
            }
        };
        (random_channel(), client)
    }

    pub fn sender(self) -> Box<dyn Publisher> {
        match self {
            Self::BeckonZeromq | Self::BeckonAgents | Self::BeckonCluster | Self::Libzmq => {
                Box::new(zmtp::Requester::new(false))
            }
            Self::BeckonWeb => Box::new(web::Poster::new(true)),
            Self::Nats => Box::new(Nats::new(Role::Sender)),
            Self::Jetstream => Box::new(Nats::new(Role::StreamSender)),
            Self::Mosquitto => Box::new(Mqtt { is_display: false }),
        }
    }
}

pub fn random_channel() -> String {
    format!("{:032x}", rand::random::<u128>())
}

pub struct Server {
    pub kind: ServerKind,
    /// One, but for a cluster, which has its relays and then its NATS servers.
    pub processes: Vec<Process>,
    pub for_senders: SocketAddr,
    pub for_displays: SocketAddr,
}

impl Server {
    /// With its default settings, but for what the load needs in order to run at all.
    pub fn start(kind: ServerKind, sandbox: &Sandbox) -> Self {
        if kind == ServerKind::BeckonCluster {
            return Self::of_cluster(kind, Cluster::start(sandbox, &[]));
        }
        if kind.is_ours() {
            return Self::of_relay(kind, Relay::start(sandbox, &[]));
        }
        let for_senders = sandbox.free_address();
        let (ip, port, mut for_displays) =
            (sandbox.ip.to_string(), for_senders.port().to_string(), for_senders);
        let process = match kind {
            ServerKind::Mosquitto => {
                let config = format!(
                    "listener {port} {ip}\nallow_anonymous true\nset_tcp_nodelay true\nlog_type error\n"
                );
                Process::start(
                    sandbox
                        .command("/usr/sbin/mosquitto")
                        .arg("-c")
                        .arg(sandbox.write("mosquitto.conf", config)),
                )
            }
            ServerKind::Libzmq => {
                for_displays = until("another port is free", || {
                    Some(sandbox.free_address()).filter(|&other| other != for_senders)
                });
                let addresses = [for_senders, for_displays].map(|address| address.to_string());
                Process::start(
                    sandbox.command(std::env::current_exe().unwrap()).arg("libzmq-relay").args(addresses),
                )
            }
            _ => {
                let jetstream = if kind == ServerKind::Jetstream { &["-js", "-sd", "."][..] } else { &[] };
                Process::start(
                    sandbox.command("/usr/sbin/nats-server").args(["-a", &ip, "-p", &port]).args(jetstream),
                )
            }
        };
        until("the server listens", || TcpStream::connect(for_displays).ok());
        Self { kind, processes: vec![process], for_senders, for_displays }
    }

    pub fn of_relay(kind: ServerKind, relay: Relay) -> Self {
        relay.announce_key(web::CMS_KEY);
        let ports = if kind == ServerKind::BeckonWeb {
            ["cms_http", "display_ws"]
        } else {
            ["cms_zmq", "display_zmq"]
        };
        let [for_senders, for_displays] = ports.map(|port| relay.address(port));
        Self { kind, processes: vec![relay.process], for_senders, for_displays }
    }

    pub fn of_cluster(kind: ServerKind, Cluster { relays, servers }: Cluster) -> Self {
        let (for_senders, for_displays) = (relays[0].address("cms_zmq"), relays[1].address("display_zmq"));
        let processes =
            relays.map(|relay| relay.process).into_iter().chain(servers.map(|server| server.process));
        Self { kind, processes: processes.collect(), for_senders, for_displays }
    }
}
