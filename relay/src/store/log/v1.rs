//! Format 1 of the log, which is only read: lines of JSON. It holds control requests as they were asked, so
//! they are decided again.

use std::net::SocketAddr;
use std::sync::Arc;

use beckon_proto::api::{FleetRequest, InviteTerms};
use beckon_proto::invite::Join;
use beckon_proto::rotation::Rekeyed;
use beckon_proto::{Body, Channel, Code, MessageId, Outcome, Qos, SendId, Timestamp};
use rusqlite::Result;
use serde::Deserialize;

use crate::delivery::{
    Accepted, Detail, EndedSession, LateResult, Position, PresenceUpdate, Progress, Records,
};
use crate::store::control::Control;
use crate::store::format::damage;
use crate::store::rows::{PresenceRecord, StateCode, TransportCode};

#[derive(Deserialize)]
pub enum Line {
    Commit(CommitLine),
    Key(#[serde(with = "hex")] [u8; 32], Timestamp),
    Invite(InviteTerms, Timestamp),
    Join(Box<Join>, Timestamp),
    Fleet(FleetRequest, Timestamp),
    Rekeyed(Box<Rekeyed>),
    Probe,
}

pub fn decode(entry: &[u8]) -> Result<Vec<Line>> {
    serde_json::Deserializer::from_slice(entry).into_iter().map(|line| line.map_err(damage)).collect()
}

impl Line {
    /// Takes out the line's part in the outbox and the history. Its time is in the records.
    pub fn take_records(&mut self) -> Records {
        match self {
            Self::Commit(commit) => std::mem::take(commit).into(),
            Self::Key(_, at) | Self::Invite(_, at) | Self::Join(_, at) | Self::Fleet(_, at) => {
                Records { at: *at, ..Records::default() }
            }
            Self::Rekeyed(_) | Self::Probe => Records::default(),
        }
    }

    /// Only requests that had been accepted were logged, so a refusal is not expected, and changes nothing.
    pub fn write_control(&self, control: &mut Control<'_>) -> Result<()> {
        match self {
            Self::Key(hash, _) => control.add_key_hash(*hash).map(drop),
            Self::Invite(terms, _) => control.add_invite(*terms).map(drop),
            Self::Join(join, _) => control.add_join(join).map(drop),
            Self::Rekeyed(answer) => control.answer_rekey(answer).map(drop),
            Self::Fleet(FleetRequest::Share { fleet, book, records, labels }, _) => {
                control.share(*fleet, *book, records, labels).map(drop)
            }
            Self::Fleet(FleetRequest::Revoke { key }, _) => control.revoke_invite(*key).map(drop),
            Self::Fleet(FleetRequest::Succeed { chain }, _) => control.add_successions(chain).map(drop),
            Self::Fleet(FleetRequest::Rekey { orders }, _) => control.order_rekeys(orders).map(drop),
            Self::Fleet(..) => Err(damage("the log holds a request that format 1 never logged")),
            Self::Commit(_) | Self::Probe => Ok(()),
        }
    }
}

#[derive(Default, Deserialize)]
pub struct CommitLine {
    at: Timestamp,
    accepted: Vec<MessageJson>,
    progress: Vec<(Position, ProgressJson)>,
    late_results: Vec<LateResultJson>,
    sightings: Vec<PresenceJson>,
    missed: Vec<Channel>,
}

#[derive(Deserialize)]
struct MessageJson {
    position: Position,
    id: MessageId,
    channel: Channel,
    transport: TransportCode,
    qos: Qos,
    harmless: bool,
    accepted: Timestamp,
    expires: Timestamp,
    body: Arc<Body>,
    send: Option<SendId>,
    label: Option<Code>,
    progress: ProgressJson,
}

#[derive(Deserialize)]
struct ProgressJson {
    state: StateCode,
    is_final: bool,
    detail: DetailJson,
}

#[derive(Deserialize)]
enum DetailJson {
    None,
    Reason(String),
    Reported(Box<Outcome>),
}

#[derive(Deserialize)]
struct LateResultJson {
    id: MessageId,
    channel: Channel,
    progress: ProgressJson,
}

#[derive(Deserialize)]
struct PresenceJson {
    channel: Channel,
    presence: PresenceRecord,
    vouched_for: bool,
    has_arrived: bool,
    departures: Vec<SessionJson>,
}

#[derive(Deserialize)]
struct SessionJson {
    since: Timestamp,
    until: Timestamp,
    address: SocketAddr,
    reason: String,
}

impl From<CommitLine> for Records {
    fn from(line: CommitLine) -> Self {
        let late_result =
            |LateResultJson { id, channel, progress }| LateResult { id, channel, progress: progress.into() };
        Self {
            at: line.at,
            accepted: line.accepted.into_iter().map(Into::into).collect(),
            progress: line.progress.into_iter().map(|(position, new)| (position, new.into())).collect(),
            late_results: line.late_results.into_iter().map(late_result).collect(),
            presence_updates: line.sightings.into_iter().map(Into::into).collect(),
            missed: line.missed,
        }
    }
}

impl From<MessageJson> for Accepted {
    fn from(json: MessageJson) -> Self {
        Self {
            position: json.position,
            id: json.id,
            channel: json.channel,
            transport: json.transport.into(),
            qos: json.qos,
            harmless: json.harmless,
            accepted: json.accepted,
            expires: json.expires,
            body: json.body,
            send: json.send,
            label: json.label,
            progress: json.progress.into(),
        }
    }
}

impl From<ProgressJson> for Progress {
    fn from(json: ProgressJson) -> Self {
        let detail = match json.detail {
            DetailJson::None => Detail::None,
            DetailJson::Reason(reason) => Detail::Reason(reason.into()),
            DetailJson::Reported(outcome) => Detail::Reported(outcome),
        };
        Self { state: json.state.into(), is_final: json.is_final, detail, is_withdrawn: false }
    }
}

impl From<PresenceJson> for PresenceUpdate {
    fn from(json: PresenceJson) -> Self {
        let session =
            |SessionJson { since, until, address, reason }| EndedSession { since, until, address, reason };
        Self {
            channel: json.channel,
            presence: json.presence.into(),
            vouched_for: json.vouched_for,
            has_arrived: json.has_arrived,
            ended_sessions: json.departures.into_iter().map(session).collect(),
        }
    }
}
