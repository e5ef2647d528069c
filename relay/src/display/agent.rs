//! The relay's end of the agent link: the challenge, and what an agent's frames mean afterwards.

use std::time::Duration;

use beckon_proto::api::AgentFacts;
use beckon_proto::health::MAX_FAULT_BYTES;
use beckon_proto::invite::Join;
use beckon_proto::link::{self, Downstream, Nonce, Upstream};
use beckon_proto::returned_file::FilePart;
use beckon_proto::rotation::Rekeyed;
use beckon_proto::standing::AgentReport;
use beckon_proto::text::clip;
use beckon_proto::{Channel, Timestamp};

use crate::delivery::{SessionEvent, SessionId};

const OUT_OF_TURN: &str = "the agent sent a frame out of turn";

/// No frame but the hello is believed until the agent has signed the challenge with its channel's key.
///
/// Send the frame from [`Self::challenge`], and give each of the agent's frames to [`Self::receive`]. After
/// [`Step::Proved`], send [`Self::welcome`].
pub struct AgentLink {
    pub session: SessionId,
    pub channel: Channel,
    /// The challenge, until it has been answered.
    nonce: Option<Nonce>,
}

/// What one of the agent's frames leads to.
pub enum Step {
    Proved(Box<AgentFacts>),
    Join(Box<Join>),
    Rekeyed(Box<Rekeyed>),
    Report(u64, Box<AgentReport>),
    File(Box<FilePart>),
    Event(SessionEvent),
    /// To be sent straight back.
    Answer(Downstream),
}

impl AgentLink {
    pub fn challenge(session: SessionId, channel: Channel, nonce: Nonce) -> (Self, Downstream) {
        let challenge = Downstream::Challenge { versions: vec![link::VERSION], nonce };
        (Self { session, channel, nonce: Some(nonce) }, challenge)
    }

    pub fn welcome(now: Timestamp, heartbeat: Duration) -> Downstream {
        let heartbeat_ms = heartbeat.as_millis().try_into().unwrap_or(u32::MAX);
        Downstream::Welcome { time: now, heartbeat_ms, takes_reports: true, takes_files: true }
    }

    pub fn is_proved(&self) -> bool {
        self.nonce.is_none()
    }

    /// An error is the reason to refuse the agent and end the connection.
    pub fn receive(&mut self, frame: &[u8], now: Timestamp) -> Result<Step, String> {
        let frame = serde_json::from_slice(frame).map_err(|_| "the agent sent a malformed link frame")?;
        match self.nonce {
            Some(nonce) => self.receive_hello(frame, &nonce, now),
            None => self.receive_after_hello(frame, now),
        }
    }

    fn receive_hello(&mut self, frame: Upstream, nonce: &Nonce, now: Timestamp) -> Result<Step, String> {
        let Upstream::Hello(hello) = frame else { return Err(OUT_OF_TURN.into()) };
        hello.check(nonce, &self.channel).map_err(|error| error.to_string())?;
        self.nonce = None;
        Ok(Step::Proved(Box::new(AgentFacts {
            version: hello.agent_version,
            skew_ms: hello.time.ahead_of_ms(now),
            content_version: None,
            cms_key: hello.cms_key,
            fault: None,
            health: None,
            can_withdraw: hello.can_withdraw,
            was_displaced: hello.was_displaced,
        })))
    }

    fn receive_after_hello(&self, frame: Upstream, now: Timestamp) -> Result<Step, String> {
        Ok(match frame {
            Upstream::Hello(_) => return Err(OUT_OF_TURN.into()),
            Upstream::Join(join) => {
                if join.channel() != self.channel || !join.is_genuine() {
                    return Err("the join is not signed by its invite for this agent".into());
                }
                Step::Join(join)
            }
            Upstream::Rekeyed(answer) => {
                if answer.channel() != self.channel || !answer.is_genuine() {
                    return Err("the new key is not signed by this agent".into());
                }
                Step::Rekeyed(answer)
            }
            Upstream::Ping { sent } => Step::Answer(Downstream::Pong { sent, time: now }),
            Upstream::Receipt { seq } => Step::Event(SessionEvent::Acknowledged { count: seq }),
            Upstream::Alive { time, fault, health } => {
                let fault = fault.map(|fault| clip(fault, MAX_FAULT_BYTES));
                let health = health.map(|health| Box::new(health.clipped()));
                Step::Event(SessionEvent::Alive { agent_time: time, fault, health })
            }
            Upstream::File(part) if part.is_well_cut() => Step::File(part),
            Upstream::File(_) => return Err("a part of the agent's file has the wrong size".into()),
            Upstream::Report { number, report } => Step::Report(number, Box::new(report.clipped())),
            Upstream::Content { version } => Step::Event(SessionEvent::Content { version }),
            Upstream::Result { id, outcome } => {
                Step::Event(SessionEvent::Result { id, outcome: Box::new(outcome.clipped()) })
            }
        })
    }
}
