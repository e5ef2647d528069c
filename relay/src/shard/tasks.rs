//! What a CMS or an operator asks of a shard.

use beckon_proto::api::{FleetRequest, InviteTerms, JoinCursor, Refusal, Reply, Tag};
use beckon_proto::invite::Join;
use beckon_proto::link::Downstream;
use beckon_proto::{Channel, Envelope, MessageId, Name, Now};
use foldhash::HashSet;
use rand::RngExt;
use rusqlite::Result;
use serde::{Deserialize, Serialize};

use super::{ConnectionCommand, Shard, lock, survive};
use crate::delivery::{Arrival, Event, IdStatus, Submission, Ticket};
use crate::inquiry::{Finding, Overview, Question};
use crate::store::Reader;

#[derive(Clone, Serialize, Deserialize)]
pub enum Task {
    Submit {
        envelopes: Vec<Envelope>,
        whole: bool,
    },
    Cancel(Vec<MessageId>),
    Status(Vec<MessageId>),
    Presence(Vec<Channel>),
    Stats,
    Pace,
    AddKey(String),
    AddInvite(InviteTerms),
    Joins(Vec<JoinCursor>),
    /// In a cluster, where an agent's connection is with another shard than the invites.
    Join(Box<Join>),
    Fleet(FleetRequest),
    /// Accepted if a message could be stored now.
    Probe,
    Ask(Question),
}

#[derive(Serialize, Deserialize)]
pub enum Response {
    Reply(Reply),
    Finding(Box<Finding>),
    Joined { answer: Box<Downstream>, name: Option<(Tag, Name)> },
}

impl From<Refusal> for Response {
    fn from(refusal: Refusal) -> Self {
        Self::Reply(Reply::Refused(refusal))
    }
}

impl Response {
    pub fn into_reply(self) -> Reply {
        match self {
            Self::Reply(reply) => reply,
            _ => Reply::Refused(misunderstood()),
        }
    }

    pub fn into_finding(self) -> Result<Finding, Refusal> {
        match self {
            Self::Finding(finding) => Ok(*finding),
            Self::Reply(Reply::Refused(refusal)) => Err(refusal),
            _ => Err(misunderstood()),
        }
    }
}

pub fn misunderstood() -> Refusal {
    Refusal::unavailable("a shard answered another question")
}

/// The part of an answer that reads the records. It runs on a connection of its own, and so delays no delivery.
pub type Lookup = Box<dyn FnOnce(Reader<'_>) -> Result<Response> + Send>;

fn finding(find: impl FnOnce(Reader<'_>) -> Result<Finding> + Send + 'static) -> Lookup {
    Box::new(|reader| find(reader).map(|found| Response::Finding(Box::new(found))))
}

impl Shard {
    pub fn start_task(&mut self, ticket: Ticket, task: Task, now: Now) -> Result<()> {
        let accepted =
            |stored: Result<(), Refusal>| Some(stored.map_or_else(Reply::Refused, |()| Reply::ACCEPTED));
        let reply = match task {
            Task::Submit { envelopes, whole } => self.submit(ticket, envelopes, whole, now).map(|()| None),
            Task::Cancel(ids) => {
                self.core.handle(Event::Cancelled { ticket, ids }, now);
                Ok(None)
            }
            Task::Presence(channels) => {
                let known = channels.iter().map(|channel| self.core.presence(channel)).collect();
                self.store()
                    .reader()
                    .presence(&channels, known)
                    .map(|displays| Some(Reply::Presence { displays }))
            }
            Task::Status(ids) => self.look_up(
                ticket,
                Box::new(move |reader| {
                    Ok(Response::Reply(Reply::Messages { messages: reader.status(&ids)? }))
                }),
            ),
            Task::Joins(cursors) => self.look_up(
                ticket,
                Box::new(move |reader| reader.joins(&cursors, now.wall).map(Response::Reply)),
            ),
            Task::Join(join) => {
                let (answer, channel) = (Box::new(self.answer_join(&join, now)?), join.channel());
                self.look_up(
                    ticket,
                    Box::new(move |reader| Ok(Response::Joined { answer, name: reader.label_of(&channel)? })),
                )
            }
            Task::Ask(question) => {
                let lookup = self.inquire(question, now);
                self.look_up(ticket, lookup)
            }
            Task::Probe if self.core.is_stalled() => {
                let cause = self.failure.as_deref().unwrap_or_default();
                Ok(accepted(Err(Refusal::unavailable(format_args!(
                    "the relay cannot write its outbox: {cause}"
                )))))
            }
            Task::Probe => self.store().probe().map(Ok).map(accepted),
            Task::Fleet(request) => self.serve_fleet(&request, now).map(Some),
            Task::Stats => Ok(Some(Reply::Stats(self.core.take_stats()))),
            Task::Pace => Ok(Some(Reply::Pace(self.core.pace()))),
            Task::AddKey(key) => self.store().add_key(&key, now.wall).map(accepted),
            Task::AddInvite(terms) => self.store().add_invite(terms, now.wall).map(accepted),
        };
        reply.transpose().map_or(Ok(()), |reply| self.answer(ticket, reply))
    }

    fn answer(&mut self, ticket: Ticket, reply: Result<Reply>) -> Result<()> {
        let reply = survive(reply)?.unwrap_or_else(|cause| {
            Reply::Refused(Refusal::unavailable(format_args!("the relay cannot use its outbox: {cause}")))
        });
        self.outputs.answers.push((ticket, reply));
        Ok(())
    }

    fn submit(&mut self, ticket: Ticket, envelopes: Vec<Envelope>, whole: bool, now: Now) -> Result<()> {
        // With no ids to look up, there is no need to wait for a commit that is under way.
        let has_ids = envelopes.iter().any(|envelope| envelope.id.is_some());
        let id_statuses = match has_ids {
            true => self.store().id_statuses(&envelopes, self.retention.ids)?,
            false => vec![IdStatus::New; envelopes.len()],
        };
        let mut rng = rand::rng();
        let arrival = |(mut envelope, id_status): (Envelope, _)| {
            envelope.send.get_or_insert_with(|| self.bursts.join(&envelope.label, envelope.qos, now.uptime));
            Arrival { envelope, salt: rng.random(), id_status }
        };
        let arrivals = envelopes.into_iter().zip(id_statuses).map(arrival).collect();
        self.core.handle(Event::Submitted(Submission { ticket, arrivals, whole }), now);
        Ok(())
    }

    /// Agents that are connected hear of a change of key at once.
    fn serve_fleet(&mut self, request: &FleetRequest, now: Now) -> Result<Reply> {
        self.store().set_uptime(now.uptime);
        let reply = self.store().serve_fleet(request, now.wall)?;
        let ordered: HashSet<_> = match request {
            FleetRequest::Rekey { orders } => orders.iter().map(|order| &order.channel).collect(),
            FleetRequest::Succeed { .. } => HashSet::default(),
            _ => return Ok(reply),
        };
        for (session, channel, cms_key) in
            self.core.agents().filter(|agent| ordered.is_empty() || ordered.contains(agent.1))
        {
            let notices = lock(&self.store).notices(channel, cms_key)?;
            self.outputs.orders.extend(
                notices.into_iter().map(|notice| (session, ConnectionCommand::Tell(Box::new(notice)))),
            );
        }
        Ok(reply)
    }

    fn look_up(&mut self, ticket: Ticket, lookup: Lookup) -> Result<Option<Reply>> {
        self.outputs.lookups.push((ticket, lookup));
        Ok(None)
    }

    /// Takes what only the core knows, and leaves the rest to a lookup.
    fn inquire(&mut self, question: Question, now: Now) -> Lookup {
        match question {
            Question::Overview => {
                let channels: Vec<_> = self.core.channels_online().cloned().collect();
                let (outbox, periods) = (self.core.backlog(now), lock(&self.activity).periods());
                finding(move |reader| {
                    let (online, offline) = reader.count_displays(&channels)?;
                    Ok(Finding::Overview(Overview { now: now.wall, online, offline, outbox, periods }))
                })
            }
            Question::Displays(search) => {
                let online: Vec<_> =
                    self.core.displays_online().map(|(channel, seen)| (channel.clone(), seen)).collect();
                finding(move |reader| reader.displays(&search, &online).map(Finding::Displays))
            }
            Question::Timeline(channel) => {
                let known = self.core.connection_of(&channel);
                finding(|reader| reader.timeline(channel, known).map(Finding::Timeline))
            }
            Question::Messages(search) => {
                finding(move |reader| reader.messages(&search).map(Finding::Messages))
            }
            Question::Sends { before, limit } => {
                finding(move |reader| reader.sends(before, limit).map(Finding::Sends))
            }
            Question::SendsById { ids, links } => {
                finding(move |reader| reader.sends_by_id(&ids, links).map(Finding::Sends))
            }
            Question::Events { after, limit } => {
                let mut feed = lock(&self.activity).feed(after.as_deref(), limit);
                finding(|reader| {
                    for event in &mut feed.events {
                        let name = event.channel.as_ref().map(|channel| reader.name_of(channel.as_str()));
                        event.name = name.transpose()?.flatten().map(Into::into);
                    }
                    Ok(Finding::Events(feed))
                })
            }
            Question::Announce(sends) => {
                lock(&self.activity).announce(sends, now.wall);
                finding(|_| Ok(Finding::Announced))
            }
            Question::Burst(label, qos) => {
                let send = self.bursts.join(&label, qos, now.uptime);
                finding(move |_| Ok(Finding::Burst(send)))
            }
        }
    }
}
