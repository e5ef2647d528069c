//! The relay's end of the agent link: the challenge, and what an agent's frames mean afterwards.

use std::time::Duration;

use beckon_proto::api::AgentFacts;
use beckon_proto::invite::Join;
use beckon_proto::link::{self, Downstream, Nonce, Upstream};
use beckon_proto::rotation::Rekeyed;
use beckon_proto::text::clip;
use beckon_proto::{Channel, Timestamp};

use crate::delivery::{SessionEvent, SessionId};

const MAX_FAULT_BYTES: usize = 200;

pub struct AgentLink {
    pub session: SessionId,
    pub channel: Channel,
    /// The challenge, until it has been answered.
    nonce: Option<Nonce>,
}

pub enum Step {
    Proved(Box<AgentFacts>),
    Join(Box<Join>),
    Rekeyed(Box<Rekeyed>),
    Event(SessionEvent),
    Answer(Downstream),
}

impl AgentLink {
    pub fn challenge(session: SessionId, channel: Channel, nonce: Nonce) -> (Self, Downstream) {
        (
            Self { session, channel, nonce: Some(nonce) },
            Downstream::Challenge { versions: vec![link::VERSION], nonce },
        )
    }

    pub fn welcome(now: Timestamp, heartbeat: Duration) -> Downstream {
        Downstream::Welcome { time: now, heartbeat_ms: heartbeat.as_millis().try_into().unwrap_or(u32::MAX) }
    }

    pub fn is_proved(&self) -> bool {
        self.nonce.is_none()
    }

    /// An error is the reason to refuse the agent and end the connection.
    pub fn receive(&mut self, frame: &[u8], now: Timestamp) -> Result<Step, String> {
        let frame = serde_json::from_slice(frame).map_err(|_| "the agent sent a malformed link frame")?;
        Ok(match (frame, self.nonce) {
            (Upstream::Hello(hello), Some(nonce)) => {
                hello.check(&nonce, &self.channel).map_err(|error| error.to_string())?;
                self.nonce = None;
                Step::Proved(Box::new(AgentFacts {
                    version: hello.agent_version,
                    skew_ms: hello.time.ahead_of_ms(now),
                    content_version: None,
                    cms_key: hello.cms_key,
                    fault: None,
                    can_withdraw: hello.can_withdraw,
                    was_displaced: hello.was_displaced,
                }))
            }
            (Upstream::Hello(_), None) | (_, Some(_)) => {
                return Err("the agent sent a frame out of turn".into());
            }
            (Upstream::Join(join), None) if join.channel() == self.channel && join.is_genuine() => {
                Step::Join(join)
            }
            (Upstream::Join(_), None) => {
                return Err("the join is not signed by its invite for this agent".into());
            }
            (Upstream::Rekeyed(answer), None) if answer.channel() == self.channel && answer.is_genuine() => {
                Step::Rekeyed(answer)
            }
            (Upstream::Rekeyed(_), None) => return Err("the new key is not signed by this agent".into()),
            (Upstream::Ping { sent }, None) => Step::Answer(Downstream::Pong { sent, time: now }),
            (Upstream::Receipt { seq }, None) => Step::Event(SessionEvent::Acknowledged { count: seq }),
            (Upstream::Alive { time, fault }, None) => {
                let fault = fault.map(|fault| clip(fault, MAX_FAULT_BYTES));
                Step::Event(SessionEvent::Alive { agent_time: time, fault })
            }
            (Upstream::Content { version }, None) => Step::Event(SessionEvent::Content { version }),
            (Upstream::Result { id, outcome }, None) => {
                Step::Event(SessionEvent::Result { id, outcome: Box::new(outcome.clipped()) })
            }
        })
    }
}
