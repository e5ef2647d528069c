//! Displays that are listening: their presence, and what each has yet to acknowledge.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::Duration;

use beckon_proto::api::{AgentFacts, Presence};
use beckon_proto::keys::VerifyingKey;
use beckon_proto::{Channel, MessageId, Now, Outcome, State, Timestamp, Transport};
use smallvec::SmallVec;

use super::mailbox::{MailboxId, Reader};
use super::outbox::Stage;
use super::presence::PresenceChange;
use super::timeouts::RESULT_GRACE;
use super::{
    Action, Connected, Core, Delivery, Detail, EndedSession, LateResult, Notice, Position, Progress,
    SessionId,
};

const FIRST_RESEND: Duration = Duration::from_secs(4);
const LONGEST_RESEND: Duration = Duration::from_secs(64);
/// How far one listener of a shared channel may fall behind the fastest.
const MAX_UNACKNOWLEDGED: usize = 8192;
/// Of the results that wait for one commit. An agent repeats, at its next heartbeat, any that is left out.
const MAX_RESULT_BYTES: usize = 8 << 20;
const DISPLACED: &str = "a newer connection took its place";

pub(super) struct Session {
    mailbox: MailboxId,
    acknowledged: u64,
    /// In the order written. Some may have become final by other means.
    unacknowledged: VecDeque<Position>,
    pub since: Timestamp,
    last_seen: Timestamp,
    transport: Transport,
    address: SocketAddr,
    agent: Option<Box<Agent>>,
}

struct Agent {
    facts: AgentFacts,
    resend_at: Option<Duration>,
    resend_after: Duration,
}

impl Session {
    pub fn agent_facts(&self) -> Option<&AgentFacts> {
        self.agent.as_ref().map(|agent| &agent.facts)
    }

    pub fn presence(&self) -> Presence {
        Presence {
            name: None,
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

impl Core {
    /// The connected agents, each with its channel and the CMS key that it believed when it connected.
    pub fn agents(&self) -> impl Iterator<Item = (SessionId, &Channel, Option<VerifyingKey>)> {
        self.sessions.iter().filter_map(|(&id, session)| {
            Some((id, &self.outbox.mailboxes[session.mailbox].channel, session.agent.as_ref()?.facts.cms_key))
        })
    }

    pub(super) fn open_session(&mut self, connected: Connected, now: Now) {
        let Connected { session: id, channel, transport, address, agent, since, is_resumed } = connected;
        // Only stock ZeroMQ players share channels. Any other old connection is a dead one.
        let reader = Reader::of(&channel, transport);
        let mailboxes = &self.outbox.mailboxes;
        let old = mailboxes
            .find(&channel, reader)
            .and_then(|mailbox| mailboxes[mailbox].listeners.first().copied());
        if let Some(old) = old.filter(|_| reader != Reader::Stock(Transport::ZeroMq)) {
            // A relay that was away may not know yet that its display has moved on.
            if is_resumed && self.sessions.get(&old).is_some_and(|old| old.since > since) {
                return self.actions.push_back(Action::Close { session: id, reason: DISPLACED });
            }
            if let Some(agent) = agent.as_ref().filter(|_| !is_resumed) {
                let notice = Notice::Displaced { by_incumbent: agent.was_displaced };
                self.actions.push_back(Action::Notify { session: old, notice });
            }
            self.close(old, DISPLACED, now);
        }

        let mailbox = self.outbox.mailboxes.open(&channel, transport);
        self.outbox.mailboxes[mailbox].listeners.push(id);
        let session = Session {
            mailbox,
            acknowledged: 0,
            unacknowledged: VecDeque::new(),
            since,
            last_seen: now.wall,
            transport,
            address,
            agent: agent
                .map(|facts| AgentFacts { was_displaced: false, ..*facts })
                .map(|facts| Box::new(Agent { facts, resend_at: None, resend_after: FIRST_RESEND })),
        };
        self.record_presence(
            mailbox,
            session.presence(),
            if is_resumed { PresenceChange::None } else { PresenceChange::Arrived },
        );
        if self.outbox.mailboxes[mailbox].listeners.len() == 1 {
            for affected in self.outbox.mailboxes.sibling(mailbox).into_iter().chain([mailbox]) {
                if affected == mailbox || !self.outbox.mailboxes[affected].is_heard() {
                    self.line_up_mailbox(affected, now);
                }
            }
        } else {
            self.doubt_written(mailbox, now);
        }
        self.sessions.insert(id, session);
        self.tell_withdrawals(mailbox);
    }

    /// A second listener may be the first one back on a new link, so what is unacknowledged may be lost.
    fn doubt_written(&mut self, mailbox: MailboxId, now: Now) {
        // Messages that wait behind a full window must not overtake those that go again.
        let in_flight = self.outbox.mailboxes[mailbox].window.messages as usize;
        let is_backed_up = in_flight > 0 && self.outbox.mailboxes[mailbox].ready.len() > 0;
        let most = if is_backed_up { usize::MAX } else { in_flight };
        let doubted: Vec<_> = (self.outbox.of_mailbox(mailbox))
            .filter(|(_, message)| match message.stage {
                Stage::Ready => is_backed_up,
                stage => matches!(stage, Stage::Written | Stage::Claimed),
            })
            .take(most)
            .map(|(position, message)| (position, message.stage == Stage::Written, message.repeatable))
            .collect();
        for (position, written, repeatable) in doubted {
            self.outbox.update(position, |message| message.maybe_delivered |= written);
            if repeatable || !written {
                self.line_up(position, now);
            }
        }
    }

    fn close(&mut self, session: SessionId, reason: &'static str, now: Now) {
        self.end_session(session, u64::MAX, reason.into(), now);
        self.actions.push_back(Action::Close { session, reason });
    }

    pub(super) fn end_session(&mut self, id: SessionId, written: u64, reason: String, now: Now) {
        self.schedule_resend(id, None);
        let Some(session) = self.sessions.remove(&id) else { return };
        let mailbox = session.mailbox;
        self.outbox.mailboxes[mailbox].listeners.retain(|listener| *listener != id);
        let remaining =
            self.outbox.mailboxes[mailbox].listeners.last().and_then(|other| self.sessions.get(other));
        let presence = remaining.map_or_else(
            || Presence {
                online: false,
                since: now.wall,
                last_end: Some(reason.clone()),
                ..session.presence()
            },
            Session::presence,
        );
        let departure =
            EndedSession { since: session.since, until: now.wall, address: session.address, reason };
        self.record_presence(mailbox, presence, PresenceChange::Departed(departure));
        if !self.outbox.mailboxes[mailbox].is_heard() {
            self.line_up_mailbox(mailbox, now);
        }
        for (seq, position) in (session.acknowledged + 1..).zip(session.unacknowledged) {
            let Some(message) = self.outbox.get_mut(position) else { continue };
            message.carriers -= 1;
            let stranded = message.carriers == 0 && message.stage == Stage::Written;
            self.outbox.update(position, |message| message.maybe_delivered |= seq <= written);
            if stranded {
                self.recover(position, "the link broke while the message was on its way", now);
            }
        }
        self.outbox.mailboxes.close_if_unused(mailbox);
    }

    pub(super) fn write_to_listeners(&mut self, mailbox: MailboxId, delivery: Delivery, now: Now) {
        let mut to = SmallVec::new();
        let mut lagging = Vec::new();
        let mut needs_timer = None;
        for &id in &self.outbox.mailboxes[mailbox].listeners {
            let Some(session) = self.sessions.get_mut(&id) else { continue };
            session.unacknowledged.push_back(delivery.position);
            to.push((id, session.acknowledged + session.unacknowledged.len() as u64));
            if session.unacknowledged.len() > MAX_UNACKNOWLEDGED {
                lagging.push(id);
            }
            if session.agent.as_ref().is_some_and(|agent| agent.resend_at.is_none()) {
                needs_timer = Some(id);
            }
        }
        self.outbox.update(delivery.position, |message| {
            message.stage = Stage::Written;
            message.carriers += to.len() as u32;
        });
        tracing::debug!(id = %delivery.id.short(), connections = to.len(), "written");
        self.actions.push_back(Action::Deliver { delivery, to });
        if let Some(id) = needs_timer {
            self.schedule_resend(id, Some((now.uptime, FIRST_RESEND)));
        }
        for id in lagging {
            self.close(id, "it fell too far behind", now);
        }
    }

    pub(super) fn acknowledge(&mut self, id: SessionId, count: u64, now: Now) {
        let Some(session) = self.sessions.get_mut(&id) else { return };
        session.last_seen = now.wall;
        let newly = count.saturating_sub(session.acknowledged).min(session.unacknowledged.len() as u64);
        session.acknowledged += newly;
        // Taking the buffer along leaves an idle session with none.
        let still_unacknowledged = session.unacknowledged.split_off(newly as usize);
        let arrived = std::mem::replace(&mut session.unacknowledged, still_unacknowledged);
        let (is_agent, more_to_come) = (session.agent.is_some(), !session.unacknowledged.is_empty());
        if is_agent && newly > 0 {
            self.schedule_resend(id, more_to_come.then_some((now.uptime, FIRST_RESEND)));
        }
        for position in arrived {
            if !is_agent {
                self.settle(position, State::Sent, Detail::None);
                continue;
            }
            self.outbox.update(position, |message| {
                tracing::debug!(id = %message.id.short(), "received");
                message.stage = Stage::Received { reviews: 0 };
                message.deadline = message.deadline.max(now.uptime) + RESULT_GRACE;
            });
        }
    }

    pub(super) fn note_alive(
        &mut self,
        id: SessionId,
        agent_time: Timestamp,
        fault: Option<String>,
        now: Now,
    ) {
        let Some(Session { mailbox, last_seen, agent: Some(agent), .. }) = self.sessions.get_mut(&id) else {
            return;
        };
        *last_seen = now.wall;
        agent.facts.skew_ms = agent_time.ahead_of_ms(now.wall);
        let mailbox = *mailbox;
        if let (None, Some(fault)) = (&agent.facts.fault, &fault) {
            let channel = self.outbox.mailboxes[mailbox].channel.short();
            tracing::warn!(%channel, fault, "an agent cannot take messages");
        }
        agent.facts.fault = fault;
        // Its disk may have failed it the last time.
        if self.outbox.withdrawn(mailbox).next().is_some() {
            self.tell_withdrawals(mailbox);
        }
    }

    pub(super) fn note_content(&mut self, id: SessionId, version: u64) {
        let Some(session) = self.sessions.get_mut(&id) else { return };
        session.agent.iter_mut().for_each(|agent| agent.facts.content_version = Some(version));
        let (mailbox, presence) = (session.mailbox, session.presence());
        self.record_presence(mailbox, presence, PresenceChange::None);
    }

    pub(super) fn take_result(&mut self, session: SessionId, id: MessageId, outcome: Box<Outcome>) {
        let Some(&Session { mailbox, .. }) = self.sessions.get(&session) else { return };
        if self.gathering.result_bytes >= MAX_RESULT_BYTES {
            return;
        }
        self.gathering.result_bytes += outcome.size();
        match self.outbox.find_stored(id) {
            Some((position, message)) if message.mailbox == mailbox => {
                self.settle(position, outcome.state.into(), Detail::Reported(outcome));
            }
            _ => {
                let channel = self.outbox.mailboxes[mailbox].channel.clone();
                let progress = Progress::ended(outcome.state.into(), Detail::Reported(outcome));
                self.gathering.records.late_results.push(LateResult { id, channel, progress });
            }
        }
        self.gathering.results.push((session, id));
    }

    /// Sets an agent's resend timer to a start and a wait, or stops it.
    fn schedule_resend(&mut self, id: SessionId, timer: Option<(Duration, Duration)>) {
        let Some(agent) = self.sessions.get_mut(&id).and_then(|session| session.agent.as_mut()) else {
            return;
        };
        if let Some(at) = agent.resend_at.take() {
            self.resends.remove(&(at, id));
        }
        if let Some((start, wait)) = timer {
            (agent.resend_at, agent.resend_after) = (Some(start + wait), wait);
            self.resends.insert((start + wait, id));
        }
    }

    pub(super) fn resend_due(&mut self, now: Now) {
        while let Some(&(_, id)) = self.resends.first().filter(|&&(at, _)| at <= now.uptime) {
            let session = &self.sessions[&id];
            let repeat = |(seq, &position): (u64, &Position)| {
                let message = self.outbox.get(position).filter(|message| !message.is_withdrawn)?;
                let time_left = message.deadline.checked_sub(now.uptime)?;
                let delivery = Delivery { position, id: message.id, body: None, time_left };
                Some(Action::Deliver { delivery, to: [(id, seq)].into() })
            };
            let repeats: Option<Vec<_>> =
                (session.acknowledged + 1..).zip(&session.unacknowledged).map(repeat).collect();
            let waited = session.agent.as_ref().map_or(FIRST_RESEND, |agent| agent.resend_after);
            match repeats {
                Some(repeats) => {
                    tracing::debug!(session = id.0, messages = repeats.len(), "no receipt; writing again");
                    self.actions.extend(repeats);
                    self.schedule_resend(id, Some((now.uptime, (2 * waited).min(LONGEST_RESEND))));
                }
                // One of them must not go again, and only a new connection can skip a number.
                None => {
                    self.explain_timeouts(id, now);
                    self.close(id, "it sent no receipt in time", now);
                }
            }
        }
    }

    /// If an agent has said why it takes nothing, that is the reason for the messages that have timed out.
    fn explain_timeouts(&mut self, id: SessionId, now: Now) {
        let session = &self.sessions[&id];
        let Some(fault) = session.agent_facts().and_then(|facts| facts.fault.as_ref()) else { return };
        let reason = format!("it timed out with no receipt, and the agent says: {fault}");
        let is_overdue = |position: &&Position| {
            self.outbox.get(**position).is_some_and(|message| message.deadline < now.uptime)
        };
        for position in session.unacknowledged.iter().filter(is_overdue).copied().collect::<Vec<_>>() {
            self.settle(position, State::Unconfirmed, Detail::Reason(reason.clone().into()));
        }
    }
}
