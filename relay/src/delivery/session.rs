//! One connection's subscription to one mailbox, and what it has yet to acknowledge.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::Duration;

use beckon_proto::api::{AgentFacts, Presence};
use beckon_proto::{Timestamp, Transport};

use super::mailbox::MailboxId;
use super::{Connected, EndedSession, Position};

/// Its deliveries are numbered from 1, with no gaps. The first `acknowledged` have arrived, and
/// `unacknowledged` holds all the rest.
///
/// Call [`Self::push`] for each delivery, and [`Self::acknowledge`] as they arrive. When the session ends,
/// [`Self::unacknowledged`] gives those that are in doubt.
pub struct Session {
    pub mailbox: MailboxId,
    acknowledged: u64,
    /// In the order written. Some may have become final by other means.
    unacknowledged: VecDeque<Position>,
    pub since: Timestamp,
    pub last_seen: Timestamp,
    transport: Transport,
    pub address: SocketAddr,
    /// Absent for a stock player.
    pub agent: Option<Box<AgentSession>>,
}

pub struct AgentSession {
    pub facts: AgentFacts,
    /// Its key among the core's resend timers, while it has one.
    pub resend_at: Option<Duration>,
    /// Messages from here on were accepted after the session began.
    pub first_position: Position,
}

impl Session {
    pub fn new(mailbox: MailboxId, connected: Connected, first_position: Position, now: Timestamp) -> Self {
        let agent = connected.agent.map(|facts| {
            let facts = AgentFacts { was_displaced: false, ..*facts };
            Box::new(AgentSession { facts, resend_at: None, first_position })
        });
        Self {
            mailbox,
            acknowledged: 0,
            unacknowledged: VecDeque::new(),
            since: connected.since,
            last_seen: now,
            transport: connected.transport,
            address: connected.address,
            agent,
        }
    }

    /// Notes a delivery, and returns its sequence number.
    pub fn push(&mut self, position: Position) -> u64 {
        self.unacknowledged.push_back(position);
        self.acknowledged + self.unacknowledged.len() as u64
    }

    /// Notes that the first `count` deliveries have arrived, and returns those of them that are news.
    pub fn acknowledge(&mut self, count: u64) -> VecDeque<Position> {
        // A display may repeat an old count, or claim more than it was sent.
        let claimed = count.saturating_sub(self.acknowledged);
        let arrived = claimed.min(self.unacknowledged.len() as u64);
        self.acknowledged += arrived;
        // The buffer goes to the caller, which leaves an idle session with none.
        let rest = self.unacknowledged.split_off(arrived as usize);
        std::mem::replace(&mut self.unacknowledged, rest)
    }

    pub fn unacknowledged_count(&self) -> usize {
        self.unacknowledged.len()
    }

    /// Each after its sequence number, oldest first.
    pub fn unacknowledged(&self) -> impl Iterator<Item = (u64, Position)> {
        (self.acknowledged + 1..).zip(self.unacknowledged.iter().copied())
    }

    pub fn agent_facts(&self) -> Option<&AgentFacts> {
        self.agent.as_ref().map(|agent| &agent.facts)
    }

    pub fn ended(&self, reason: String, until: Timestamp) -> EndedSession {
        EndedSession { since: self.since, until, address: self.address, reason }
    }

    pub fn presence(&self) -> Presence {
        Presence {
            name: None,
            release: None,
            online: true,
            since: self.since,
            last_seen: self.last_seen,
            transport: self.transport,
            address: self.address,
            agent: self.agent_facts().cloned(),
            last_end: None,
        }
    }
}
