//! This relay's displays, as their shards see them.
//!
//! A connection outlives its shard's owner. Each time that it is attached to an owner it gets a new session
//! there, so that orders from an earlier one find nobody, and the session's numbers are shifted to follow on.

use std::collections::BTreeMap;

use beckon_proto::link::Downstream;
use beckon_proto::{MessageId, Outcome};
use foldhash::HashMap;

use super::post::{Packet, Post};
use super::{Layout, RelayId, ShardId};
use crate::delivery::{Connected, SessionEvent, SessionId, WINDOW};
use crate::display::ConnectionEvent;
use crate::shard::ConnectionCommand;

/// A relay, and the epoch of its claim.
pub type Tenure = (RelayId, u64);

struct Link {
    /// With the session that the connection knows.
    connected: Connected,
    /// Until the shard has accepted it.
    key: Option<String>,
    shard: ShardId,
    /// The session that the shard knows.
    remote: Option<SessionId>,
    /// The deliveries passed on in all, and before this attachment.
    forwarded: u64,
    earlier: u64,
    /// How many of them the display has confirmed.
    acknowledged: u64,
    /// Those that no shard has stored yet. The agent would repeat them, but only at a heartbeat.
    results: Vec<(MessageId, Box<Outcome>)>,
}

pub struct Edge {
    layout: Layout,
    links: HashMap<SessionId, Link>,
    by_remote: HashMap<SessionId, SessionId>,
    attached: BTreeMap<ShardId, Tenure>,
    reports: BTreeMap<ShardId, Vec<ConnectionEvent>>,
    closings: Vec<(SessionId, ConnectionCommand)>,
}

impl Edge {
    pub fn new(layout: Layout) -> Self {
        let (links, by_remote, attached, reports, closings) = Default::default();
        Self { layout, links, by_remote, attached, reports, closings }
    }

    pub fn connect(&mut self, connected: Connected, key: Option<String>) {
        let (session, shard) = (connected.session, self.layout.shard_of(connected.channel.as_str()));
        let link = Link {
            connected,
            key,
            shard,
            remote: None,
            forwarded: 0,
            earlier: 0,
            acknowledged: 0,
            results: Vec::new(),
        };
        self.links.insert(session, link);
        if self.attached.contains_key(&shard) {
            self.introduce(session);
        }
    }

    fn introduce(&mut self, session: SessionId) {
        let Some(link) = self.links.get_mut(&session) else { return };
        // An agent takes deliveries only in order, and no new owner can fill a gap in the numbers.
        if link.connected.agent.is_some() && link.acknowledged < link.forwarded {
            return self
                .closings
                .push((session, ConnectionCommand::Close("its shard moved during a delivery".into())));
        }
        let remote = SessionId(rand::random());
        (link.remote, link.earlier) = (Some(remote), link.forwarded);
        self.by_remote.insert(remote, session);
        let connected = Connected { session: remote, ..link.connected.clone() };
        link.connected.is_resumed = true;
        let reports = self.reports.entry(link.shard).or_default();
        reports.push(ConnectionEvent::Connect { connected, key: link.key.clone() });
        reports.extend(
            link.results
                .iter()
                .cloned()
                .map(|(id, outcome)| ConnectionEvent::Session(remote, SessionEvent::Result { id, outcome })),
        );
    }

    pub fn hear(&mut self, session: SessionId, mut heard: SessionEvent) {
        let Some(link) = self.links.get_mut(&session) else { return };
        match &mut heard {
            SessionEvent::Acknowledged { count } => {
                link.acknowledged = *count;
                *count = count.saturating_sub(link.earlier);
            }
            SessionEvent::Disconnected { written, .. } => *written = written.saturating_sub(link.earlier),
            SessionEvent::Content { version } => {
                link.connected.agent.iter_mut().for_each(|agent| agent.content_version = Some(*version))
            }
            SessionEvent::Result { id, outcome } if link.results.len() < WINDOW as usize => {
                link.results.retain(|(other, _)| other != id);
                link.results.push((*id, outcome.clone()));
            }
            SessionEvent::Result { .. } | SessionEvent::Alive { .. } => {}
        }
        let (shard, remote) = (link.shard, link.remote);
        if let SessionEvent::Disconnected { .. } = heard {
            self.links.remove(&session);
            remote.and_then(|remote| self.by_remote.remove(&remote));
        }
        if let Some(remote) = remote {
            self.tell_shard(shard, ConnectionEvent::Session(remote, heard));
        }
    }

    /// The connections that must start afresh.
    pub fn take_closings(&mut self) -> Vec<(SessionId, ConnectionCommand)> {
        std::mem::take(&mut self.closings)
    }

    pub fn tell_shard(&mut self, shard: ShardId, report: ConnectionEvent) {
        self.reports.entry(shard).or_default().push(report);
    }

    /// A shard's order, in the connection's terms.
    pub fn translate(
        &mut self,
        remote: SessionId,
        mut order: ConnectionCommand,
    ) -> Option<(SessionId, ConnectionCommand)> {
        let session = *self.by_remote.get(&remote)?;
        let link = self.links.get_mut(&session)?;
        match &mut order {
            ConnectionCommand::Deliver { seq, .. } => {
                *seq += link.earlier;
                link.forwarded = link.forwarded.max(*seq);
            }
            ConnectionCommand::Admitted => link.key = None,
            ConnectionCommand::Tell(frame) => {
                if let Downstream::Stored { id } = **frame {
                    link.results.retain(|(other, _)| *other != id);
                    link.results.shrink_to_fit();
                }
            }
            ConnectionCommand::Close(_) => {}
        }
        Some((session, order))
    }

    /// Has the shard's displays served under this tenure, or under none.
    pub fn attach(&mut self, shard: ShardId, tenure: Option<Tenure>, post: &mut Post) {
        if self.attached.get(&shard).copied() == tenure {
            return;
        }
        self.detach(|attached, _| attached == shard, post);
        if let Some(tenure) = tenure {
            self.attached.insert(shard, tenure);
            let sessions: Vec<_> = self
                .links
                .iter()
                .filter(|(_, link)| link.shard == shard)
                .map(|(&session, _)| session)
                .collect();
            sessions.into_iter().for_each(|session| self.introduce(session));
        }
    }

    /// Ends the attachments that `is_meant` picks, and tells their owners how far each display got.
    pub fn detach(&mut self, is_meant: impl Fn(ShardId, RelayId) -> bool, post: &mut Post) {
        self.flush(post);
        for (shard, (owner, _)) in
            self.attached.extract_if(.., |&shard, &mut (owner, _)| is_meant(shard, owner))
        {
            let end = |link: &mut Link| {
                let remote = link.remote.take()?;
                self.by_remote.remove(&remote);
                let (written, reason) =
                    (link.forwarded - link.earlier, "its relay lost touch with the others".into());
                Some(ConnectionEvent::Session(remote, SessionEvent::Disconnected { written, reason }))
            };
            let reports =
                self.links.values_mut().filter(|link| link.shard == shard).filter_map(end).collect();
            post.send(owner, Packet::Reports(shard, reports));
        }
    }

    pub fn flush(&mut self, post: &mut Post) {
        for (shard, reports) in std::mem::take(&mut self.reports) {
            if let Some(&(owner, _)) = self.attached.get(&shard) {
                post.send(owner, Packet::Reports(shard, reports));
            }
        }
    }
}
