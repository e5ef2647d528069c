//! This relay's displays, as their shards see them.

use std::collections::BTreeMap;

use beckon_proto::link::Downstream;
use beckon_proto::{MessageId, Outcome};
use foldhash::HashMap;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::bus::Bus;
use super::context::RelayId;
use super::packet::Packet;
use crate::delivery::{Connected, SessionEvent, SessionId, WINDOW, relay_faults};
use crate::shard::{Commands, ConnectionCommand, ConnectionEvent, Layout, ShardId};

/// One relay's time as a shard's owner.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct OwnerEpoch {
    pub relay: RelayId,
    pub epoch: u64,
}

struct ProxiedSession {
    /// With the session that the connection knows.
    connected: Connected,
    /// Until the shard has accepted it.
    key: Option<String>,
    shard: ShardId,
    /// The session that the shard knows.
    remote: Option<SessionId>,
    /// The deliveries passed on in all.
    forwarded: u64,
    /// How many of them came before this attachment.
    earlier: u64,
    /// How many of them the display has confirmed.
    acknowledged: u64,
    /// Those that no shard has stored yet. The agent would repeat them, but only at a heartbeat.
    results: Vec<(MessageId, Box<Outcome>)>,
}

/// A connection outlives its shard's owner. Each time that it is attached to an owner it gets a new session
/// there, so that commands from an earlier one find nobody, and the session's numbers are shifted to follow on.
pub struct SessionProxy {
    layout: Layout,
    sessions: HashMap<SessionId, ProxiedSession>,
    by_remote: HashMap<SessionId, SessionId>,
    attached: BTreeMap<ShardId, OwnerEpoch>,
    events: BTreeMap<ShardId, Vec<ConnectionEvent>>,
    closings: Commands,
    /// For remote sessions' ids, which must differ from every other relay's.
    rng: StdRng,
}

impl SessionProxy {
    pub fn new(layout: Layout, own: RelayId) -> Self {
        Self {
            layout,
            sessions: HashMap::default(),
            by_remote: HashMap::default(),
            attached: BTreeMap::new(),
            events: BTreeMap::new(),
            closings: Vec::new(),
            rng: StdRng::seed_from_u64(own.0),
        }
    }

    /// The event goes to its shard at the next [`Self::flush`].
    pub fn handle(&mut self, mut event: ConnectionEvent) {
        match event {
            ConnectionEvent::Connect { connected, key } => self.connect(connected, key),
            ConnectionEvent::Session(session, event) => self.handle_session_event(session, event),
            ConnectionEvent::Report { ref mut session, .. }
            | ConnectionEvent::File { ref mut session, .. } => {
                // With no owner to hear it, the agent says it again at its next heartbeat.
                if let Some(&ProxiedSession { shard, remote: Some(remote), .. }) = self.sessions.get(session)
                {
                    *session = remote;
                    self.events.entry(shard).or_default().push(event);
                }
            }
            ConnectionEvent::Rekeyed(ref answer) => {
                let shard = self.layout.shard_of(answer.channel().as_str());
                self.events.entry(shard).or_default().push(event);
            }
        }
    }

    fn connect(&mut self, connected: Connected, key: Option<String>) {
        let session = connected.session;
        let shard = self.layout.shard_of(connected.channel.as_str());
        let proxied = ProxiedSession {
            connected,
            key,
            shard,
            remote: None,
            forwarded: 0,
            earlier: 0,
            acknowledged: 0,
            results: Vec::new(),
        };
        self.sessions.insert(session, proxied);
        if self.attached.contains_key(&shard) {
            self.introduce(session);
        }
    }

    fn introduce(&mut self, session: SessionId) {
        let Some(proxied) = self.sessions.get_mut(&session) else { return };
        // An agent takes deliveries only in order, and no new owner can fill a gap in the numbers.
        if proxied.connected.agent.is_some() && proxied.acknowledged < proxied.forwarded {
            self.closings.push((session, ConnectionCommand::Close(relay_faults::SHARD_MOVED.into())));
            return;
        }
        let remote = SessionId(self.rng.random());
        proxied.remote = Some(remote);
        proxied.earlier = proxied.forwarded;
        self.by_remote.insert(remote, session);

        let events = self.events.entry(proxied.shard).or_default();
        let connected = Connected { session: remote, ..proxied.connected.clone() };
        events.push(ConnectionEvent::Connect { connected, key: proxied.key.clone() });
        proxied.connected.is_resumed = true;
        for (id, outcome) in proxied.results.iter().cloned() {
            events.push(ConnectionEvent::Session(remote, SessionEvent::Result { id, outcome }));
        }
    }

    fn handle_session_event(&mut self, session: SessionId, mut event: SessionEvent) {
        let Some(proxied) = self.sessions.get_mut(&session) else { return };
        match &mut event {
            SessionEvent::Acknowledged { count } => {
                proxied.acknowledged = *count;
                *count = count.saturating_sub(proxied.earlier);
            }
            SessionEvent::Disconnected { written, .. } => *written = written.saturating_sub(proxied.earlier),
            SessionEvent::Content { version } => {
                if let Some(agent) = &mut proxied.connected.agent {
                    agent.content_version = Some(*version);
                }
            }
            SessionEvent::Result { id, outcome } if proxied.results.len() < WINDOW as usize => {
                proxied.results.retain(|(other, _)| other != id);
                proxied.results.push((*id, outcome.clone()));
            }
            SessionEvent::Alive { fault, health, .. } => {
                if let Some(facts) = &mut proxied.connected.agent {
                    facts.fault.clone_from(fault);
                    facts.health.clone_from(health);
                }
            }
            SessionEvent::Result { .. } => {}
        }
        let has_ended = matches!(event, SessionEvent::Disconnected { .. });
        if let Some(remote) = proxied.remote {
            self.events.entry(proxied.shard).or_default().push(ConnectionEvent::Session(remote, event));
            if has_ended {
                self.by_remote.remove(&remote);
            }
        }
        if has_ended {
            self.sessions.remove(&session);
        }
    }

    /// The connections that must start afresh.
    pub fn take_closings(&mut self) -> Commands {
        std::mem::take(&mut self.closings)
    }

    /// A shard's command, in the connection's terms. Nothing, if it is for an attachment that has ended.
    pub fn translate(
        &mut self,
        remote: SessionId,
        mut command: ConnectionCommand,
    ) -> Option<(SessionId, ConnectionCommand)> {
        let session = *self.by_remote.get(&remote)?;
        let proxied = self.sessions.get_mut(&session)?;
        match &mut command {
            ConnectionCommand::Deliver { seq, .. } => {
                *seq += proxied.earlier;
                proxied.forwarded = proxied.forwarded.max(*seq);
            }
            ConnectionCommand::Admitted => proxied.key = None,
            ConnectionCommand::Tell(frame) => {
                if let Downstream::Stored { id } = **frame {
                    proxied.results.retain(|(other, _)| *other != id);
                    proxied.results.shrink_to_fit();
                }
            }
            ConnectionCommand::Close(_) => {}
        }
        Some((session, command))
    }

    /// Has the shard's displays served by this owner, or by none.
    pub fn attach(&mut self, shard: ShardId, owner: Option<OwnerEpoch>, bus: &mut Bus) {
        if self.attached.get(&shard).copied() == owner {
            return;
        }
        self.detach(|attached, _| attached == shard, bus);
        if let Some(owner) = owner {
            self.attached.insert(shard, owner);
            for session in self.sessions_of(shard) {
                self.introduce(session);
            }
        }
    }

    /// Ends the attachments that `is_meant` picks, and tells their owners how far each display got.
    pub fn detach(&mut self, is_meant: impl Fn(ShardId, RelayId) -> bool, bus: &mut Bus) {
        self.flush(bus);
        let ended: Vec<_> =
            self.attached.extract_if(.., |&shard, owner| is_meant(shard, owner.relay)).collect();
        for (shard, owner) in ended {
            let sessions = self.sessions_of(shard);
            let events = sessions.into_iter().filter_map(|session| self.end_remote(session)).collect();
            bus.send(owner.relay, Packet::Events(shard, events));
        }
    }

    fn end_remote(&mut self, session: SessionId) -> Option<ConnectionEvent> {
        let proxied = self.sessions.get_mut(&session)?;
        let remote = proxied.remote.take()?;
        self.by_remote.remove(&remote);
        let written = proxied.forwarded - proxied.earlier;
        let reason = relay_faults::LOST_TOUCH.into();
        Some(ConnectionEvent::Session(remote, SessionEvent::Disconnected { written, reason }))
    }

    /// Oldest first.
    fn sessions_of(&self, shard: ShardId) -> Vec<SessionId> {
        let of_shard = self.sessions.iter().filter(|(_, proxied)| proxied.shard == shard);
        let mut sessions: Vec<_> = of_shard.map(|(&session, _)| session).collect();
        sessions.sort_unstable();
        sessions
    }

    pub fn flush(&mut self, bus: &mut Bus) {
        for (shard, events) in std::mem::take(&mut self.events) {
            if let Some(owner) = self.attached.get(&shard) {
                bus.send(owner.relay, Packet::Events(shard, events));
            }
        }
    }
}
