//! What only an agent says: that it is alive, which content it has, and its results.

use beckon_proto::api::AgentFacts;
use beckon_proto::health::Health;
use beckon_proto::{Channel, MessageId, Now, Outcome, Timestamp};

use super::Core;
use super::presence::PresenceChange;
use crate::delivery::{Detail, LateResult, Progress, SessionId};

/// Of the results that wait for one commit. An agent repeats, at its next heartbeat, any that is left out.
const MAX_RESULT_BYTES: usize = 8 << 20;

impl Core {
    /// The connected agents, each with its channel.
    pub fn agents(&self) -> impl Iterator<Item = (SessionId, &Channel, &AgentFacts)> {
        self.sessions.iter().filter_map(|(&id, session)| {
            let facts = session.agent_facts()?;
            Some((id, &self.outbox.mailboxes[session.mailbox].channel, facts))
        })
    }

    pub(super) fn note_alive(
        &mut self,
        id: SessionId,
        agent_time: Timestamp,
        fault: Option<String>,
        health: Option<Box<Health>>,
        now: Now,
    ) {
        let Some(session) = self.sessions.get_mut(&id) else { return };
        let Some(agent) = &mut session.agent else { return };
        let mailbox = session.mailbox;
        session.last_seen = now.wall;
        agent.facts.skew_ms = agent_time.ahead_of_ms(now.wall);
        if agent.facts.fault.is_none()
            && let Some(fault) = &fault
        {
            let channel = self.outbox.mailboxes[mailbox].channel.short();
            tracing::warn!(%channel, fault, "an agent cannot take messages");
        }
        agent.facts.fault = fault;
        agent.facts.health = health;
        // Its disk may have failed it the last time.
        if self.outbox.withdrawn(mailbox).next().is_some() {
            self.tell_withdrawals(mailbox);
        }
    }

    pub(super) fn note_content(&mut self, id: SessionId, version: u64) {
        let Some(session) = self.sessions.get_mut(&id) else { return };
        if let Some(agent) = &mut session.agent {
            agent.facts.content_version = Some(version);
        }
        let mailbox = session.mailbox;
        let presence = session.presence();
        self.record_presence(mailbox, presence, PresenceChange::None);
    }

    pub(super) fn take_result(&mut self, session: SessionId, id: MessageId, outcome: Box<Outcome>) {
        let Some(mailbox) = self.sessions.get(&session).map(|session| session.mailbox) else { return };
        if self.gathering.result_bytes >= MAX_RESULT_BYTES {
            return;
        }
        self.gathering.result_bytes += outcome.size();
        let state = outcome.state.into();
        let detail = Detail::Reported(outcome);
        if let Some((position, message)) = self.outbox.find_stored(id)
            && message.mailbox == mailbox
        {
            self.settle(position, state, detail);
        } else {
            let channel = self.outbox.mailboxes[mailbox].channel.clone();
            let progress = Progress::ended(state, detail);
            self.gathering.records.late_results.push(LateResult { id, channel, progress });
        }
        self.gathering.results.push((session, id));
    }
}
