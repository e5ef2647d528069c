//! The relay's side of displays' connections, and the way to its shards, whether it is alone or in a cluster.

use std::time::Duration;

use beckon_proto::api::{AgentFacts, MessageStatus, RefusedItem};
use beckon_proto::link::{Downstream, Nonce};
use beckon_proto::{Timestamp, to_json};
use beckon_relay::delivery::{Connected, SessionEvent, SessionId};
use beckon_relay::shard::{ConnectionCommand, ConnectionEvent, Request};
use beckon_relay::{AgentLink, Step};
use rand::RngExt;

use super::cluster::SimulatedCluster;
use super::network::{Down, Up};
use super::standalone::SimulatedStandalone;
use super::world::World;

const HEARTBEAT: Duration = Duration::from_secs(30);

pub enum Relays {
    Standalone(Box<SimulatedStandalone>),
    Cluster(Box<SimulatedCluster>),
}

impl Relays {
    /// What is durable of the message with this index.
    pub fn status(&self, index: usize) -> Option<MessageStatus> {
        match self {
            Self::Standalone(relay) => relay.status(index),
            Self::Cluster(cluster) => cluster.status(index),
        }
    }

    /// Whether it serves requests in the order in which they are made.
    pub fn keeps_order(&self) -> bool {
        matches!(self, Self::Standalone(relay) if relay.is_up())
    }

    pub fn is_forgetful(&self) -> bool {
        matches!(self, Self::Standalone(relay) if relay.is_forgetful)
    }

    /// How long a delivery that was claimed before a cancellation may take to reach its connection.
    fn time_in_transit(&self) -> Duration {
        match self {
            Self::Standalone(_) => Duration::ZERO,
            Self::Cluster(_) => Duration::from_mins(1),
        }
    }

    fn is_running(&self, node: usize) -> bool {
        match self {
            Self::Standalone(relay) => relay.is_running(),
            Self::Cluster(cluster) => cluster.is_running(node),
        }
    }
}

impl World {
    pub fn relay_time(&self) -> Timestamp {
        Timestamp(self.true_time().0 + self.relay_clock_error_ms)
    }

    /// Calls `on_success` if the reply comes, and names no refused item.
    pub fn ask_relay(
        &mut self,
        request: impl Request<Reply = Vec<RefusedItem>>,
        on_success: impl FnOnce(&mut Self) + Send + 'static,
    ) {
        let reply = match self.relays {
            Relays::Standalone(_) => self.ask_standalone(request),
            Relays::Cluster(_) => self.ask_cluster(request),
        };
        let steps = self.steps.clone();
        tokio::spawn(async move {
            if reply.await.is_some_and(|refused| refused.is_empty()) {
                steps.send(on_success);
            }
        });
    }

    fn tell_relay(&mut self, connection: usize, event: ConnectionEvent) {
        match &self.relays {
            Relays::Standalone(_) => self.with_shard(|shard, now| shard.handle(event, now).unwrap()),
            Relays::Cluster(cluster) => cluster.tell(self.connections[connection].node, event),
        }
    }

    fn report(&mut self, connection: usize, event: SessionEvent) {
        self.tell_relay(connection, ConnectionEvent::Session(SessionId(connection as u64), event));
    }

    /// The relay has set about writing this.
    pub fn note_command(&mut self, command: &ConnectionCommand) {
        if let ConnectionCommand::Deliver { id, .. } = command
            && let Some(index) = self.index_of(*id)
        {
            let allowed = self.relays.time_in_transit();
            let message = &mut self.messages[index];
            message.was_written = true;
            message.was_written_after_cancel |=
                message.cancel_confirmed_at.is_some_and(|at| at + allowed <= self.now);
        }
    }

    pub fn write(&mut self, session: SessionId, command: ConnectionCommand) {
        let connection = session.0 as usize;
        let time = self.relay_time();
        let state = &mut self.connections[connection];
        let packet = match command {
            _ if !state.is_open_at_relay => return,
            ConnectionCommand::Admitted => return,
            ConnectionCommand::Close(_) => return self.close_at_relay(connection),
            ConnectionCommand::Tell(frame) => Down::Frame(*frame),
            ConnectionCommand::Deliver { seq, id, body, .. } => {
                state.written = state.written.max(seq);
                match state.link {
                    Some(_) => Down::Frame(Downstream::Deliver { seq, id, time, body }),
                    None => Down::Message { seq, index: body.message.parse().unwrap() },
                }
            }
        };
        self.send_down(connection, packet);
    }

    pub fn close_at_relay(&mut self, connection: usize) {
        if std::mem::take(&mut self.connections[connection].is_open_at_relay) {
            let written = self.connections[connection].written;
            self.expose(self.connections[connection].display);
            self.report(connection, SessionEvent::Disconnected { written, reason: String::new() });
            self.send_down(connection, Down::Closed);
        }
    }

    pub fn close_all_at(&mut self, node: usize) {
        for connection in 0..self.connections.len() {
            if self.connections[connection].node == node {
                self.close_at_relay(connection);
            }
        }
    }

    pub fn arrive_up(&mut self, connection: usize, packet: Up) {
        let now = self.relay_time();
        let state = &mut self.connections[connection];
        state.last_heard = self.now;
        match packet {
            Up::Opened if !self.relays.is_running(state.node) => self.send_down(connection, Down::Closed),
            Up::Opened => self.open_at_relay(connection),
            _ if !state.is_open_at_relay => {}
            Up::Closed => self.close_at_relay(connection),
            Up::Acknowledged(count) => self.report(connection, SessionEvent::Acknowledged { count }),
            Up::Frame(frame) => match state.link.as_mut().unwrap().receive(to_json(&frame).as_bytes(), now) {
                Ok(Step::Proved(facts)) => {
                    self.send_down(connection, Down::Frame(AgentLink::welcome(now, HEARTBEAT)));
                    self.admit(connection, Some(facts));
                }
                Ok(Step::Event(event)) => self.report(connection, event),
                _ => self.close_at_relay(connection),
            },
        }
    }

    fn open_at_relay(&mut self, connection: usize) {
        self.connections[connection].is_open_at_relay = true;
        let display = &self.displays[self.connections[connection].display];
        if display.agent.is_none() {
            return self.admit(connection, None);
        }
        let session = SessionId(connection as u64);
        let (link, challenge) =
            AgentLink::challenge(session, display.channel.clone(), Nonce(self.rng.random()));
        self.connections[connection].link = Some(link);
        self.send_down(connection, Down::Frame(challenge));
        self.at(self.now + HEARTBEAT, move |world| world.send_heartbeat(connection));
    }

    fn admit(&mut self, connection: usize, agent: Option<Box<AgentFacts>>) {
        let display = &self.displays[self.connections[connection].display];
        let connected = Connected {
            session: SessionId(connection as u64),
            channel: display.channel.clone(),
            transport: display.transport,
            address: ([192, 0, 2, 1], 1).into(),
            agent,
            since: self.relay_time(),
            is_resumed: false,
        };
        self.tell_relay(connection, ConnectionEvent::Connect { connected, key: None });
    }

    fn send_heartbeat(&mut self, connection: usize) {
        let state = &self.connections[connection];
        let is_alive = state.link.as_ref().is_some_and(AgentLink::is_proved)
            && self.now < state.last_heard + 5 * HEARTBEAT / 2;
        if !state.is_open_at_relay || !is_alive {
            return self.close_at_relay(connection);
        }
        self.send_down(connection, Down::Frame(Downstream::Heartbeat { time: self.relay_time() }));
        self.at(self.now + HEARTBEAT, move |world| world.send_heartbeat(connection));
    }
}
