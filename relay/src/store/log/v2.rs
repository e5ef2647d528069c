//! Format 2 of the log: the byte 2, and then a packed [`LogEntry`].
//!
//! It holds what was decided, and not what was asked, so replaying it decides nothing. The order of every
//! field and variant here is part of the format. Times are milliseconds since 1970.

use std::net::SocketAddr;
use std::sync::Arc;

use beckon_proto::{Body, Channel, MessageId, Outcome, SendId, Timestamp, Verdict};
use rusqlite::Result;
use serde::{Deserialize, Serialize};

use crate::delivery::{
    Accepted, Detail, EndedSession, LateResult, Position, PresenceUpdate, Progress, Records,
};
use crate::store::control::ControlChange;
use crate::store::format::{damage, pack_after, unpack};
use crate::store::rows::{PresenceRecord, StateCode, TransportCode};

pub const VERSION: u8 = 2;

#[derive(Serialize, Deserialize)]
struct LogEntry<'a> {
    at: i64,
    control: Vec<ControlChange>,
    #[serde(borrow)]
    accepted: Vec<LoggedMessage<'a>>,
    progress: Vec<(Position, LoggedProgress<'a>)>,
    late_results: Vec<LoggedLateResult<'a>>,
    presence: Vec<LoggedPresence<'a>>,
    missed: Vec<&'a str>,
}

#[derive(Serialize, Deserialize)]
struct LoggedMessage<'a> {
    position: Position,
    id: [u8; 16],
    channel: &'a str,
    transport: TransportCode,
    qos: u8,
    harmless: bool,
    accepted: i64,
    expires_after_ms: i64,
    key: &'a str,
    message: &'a str,
    send: Option<[u8; 8]>,
    label: Option<&'a str>,
    progress: LoggedProgress<'a>,
}

#[derive(Serialize, Deserialize)]
struct LoggedProgress<'a> {
    state: StateCode,
    is_final: bool,
    is_withdrawn: bool,
    reason: Option<&'a str>,
    exit_status: Option<i32>,
    output: Option<&'a str>,
    content_version: Option<u64>,
}

#[derive(Serialize, Deserialize)]
struct LoggedLateResult<'a> {
    id: [u8; 16],
    channel: &'a str,
    progress: LoggedProgress<'a>,
}

#[derive(Serialize, Deserialize)]
struct LoggedPresence<'a> {
    channel: &'a str,
    presence: PresenceRecord,
    vouched_for: bool,
    has_arrived: bool,
    ended_sessions: Vec<LoggedSession<'a>>,
}

#[derive(Serialize, Deserialize)]
struct LoggedSession<'a> {
    since: i64,
    until: i64,
    address: SocketAddr,
    reason: &'a str,
}

pub fn encode(records: &Records, control: Vec<ControlChange>) -> Vec<u8> {
    let entry = LogEntry {
        at: records.at.0,
        control,
        accepted: records.accepted.iter().map(LoggedMessage::new).collect(),
        progress: records
            .progress
            .iter()
            .map(|(position, new)| (*position, LoggedProgress::new(new)))
            .collect(),
        late_results: records.late_results.iter().map(LoggedLateResult::new).collect(),
        presence: records.presence_updates.iter().map(LoggedPresence::new).collect(),
        missed: records.missed.iter().map(Channel::as_str).collect(),
    };
    pack_after(vec![VERSION], &entry)
}

/// `packed` is what follows the version.
pub fn decode(packed: &[u8]) -> Result<(Records, Vec<ControlChange>)> {
    let entry: LogEntry<'_> = unpack(packed)?;
    let records = Records {
        at: Timestamp(entry.at),
        accepted: entry.accepted.into_iter().map(LoggedMessage::read).collect::<Result<_>>()?,
        progress: entry.progress.into_iter().map(|(position, new)| (position, new.read())).collect(),
        late_results: entry.late_results.into_iter().map(LoggedLateResult::read).collect::<Result<_>>()?,
        presence_updates: entry.presence.into_iter().map(LoggedPresence::read).collect::<Result<_>>()?,
        missed: entry.missed.into_iter().map(read_channel).collect::<Result<_>>()?,
    };
    Ok((records, entry.control))
}

fn read_channel(text: &str) -> Result<Channel> {
    text.parse().map_err(damage)
}

impl<'a> LoggedMessage<'a> {
    fn new(message: &'a Accepted) -> Self {
        Self {
            position: message.position,
            id: message.id.0,
            channel: message.channel.as_str(),
            transport: message.transport.into(),
            qos: message.qos.level(),
            harmless: message.harmless,
            accepted: message.accepted.0,
            expires_after_ms: message.expires.ahead_of_ms(message.accepted),
            key: &message.body.key,
            message: &message.body.message,
            send: message.send.map(|send| send.0),
            label: message.label.as_ref().map(|label| label.as_str()),
            progress: LoggedProgress::new(&message.progress),
        }
    }

    fn read(self) -> Result<Accepted> {
        Ok(Accepted {
            position: self.position,
            id: MessageId(self.id),
            channel: read_channel(self.channel)?,
            transport: self.transport.into(),
            qos: i64::from(self.qos).try_into().map_err(damage)?,
            harmless: self.harmless,
            accepted: Timestamp(self.accepted),
            expires: Timestamp(self.accepted.saturating_add(self.expires_after_ms)),
            body: Arc::new(Body { key: self.key.into(), message: self.message.into() }),
            send: self.send.map(SendId),
            label: self.label.map(str::parse).transpose().map_err(damage)?,
            progress: self.progress.read(),
        })
    }
}

impl<'a> LoggedProgress<'a> {
    fn new(progress: &'a Progress) -> Self {
        let outcome = progress.detail.outcome();
        Self {
            state: progress.state.into(),
            is_final: progress.is_final,
            is_withdrawn: progress.is_withdrawn,
            reason: progress.detail.reason_text(),
            exit_status: outcome.and_then(|outcome| outcome.exit_status),
            output: outcome.and_then(|outcome| outcome.output.as_deref()),
            content_version: outcome.and_then(|outcome| outcome.content_version),
        }
    }

    fn read(self) -> Progress {
        let outcome = Outcome {
            // The store takes the state from the progress, and only the other fields from here.
            state: Verdict::Done,
            reason: self.reason.map(Into::into),
            exit_status: self.exit_status,
            output: self.output.map(Into::into),
            content_version: self.content_version,
        };
        let detail = Detail::Reported(Box::new(outcome));
        Progress {
            state: self.state.into(),
            is_final: self.is_final,
            is_withdrawn: self.is_withdrawn,
            detail,
        }
    }
}

impl<'a> LoggedLateResult<'a> {
    fn new(result: &'a LateResult) -> Self {
        Self {
            id: result.id.0,
            channel: result.channel.as_str(),
            progress: LoggedProgress::new(&result.progress),
        }
    }

    fn read(self) -> Result<LateResult> {
        let channel = read_channel(self.channel)?;
        Ok(LateResult { id: MessageId(self.id), channel, progress: self.progress.read() })
    }
}

impl<'a> LoggedPresence<'a> {
    fn new(update: &'a PresenceUpdate) -> Self {
        let session = |ended: &'a EndedSession| LoggedSession {
            since: ended.since.0,
            until: ended.until.0,
            address: ended.address,
            reason: &ended.reason,
        };
        Self {
            channel: update.channel.as_str(),
            presence: (&update.presence).into(),
            vouched_for: update.vouched_for,
            has_arrived: update.has_arrived,
            ended_sessions: update.ended_sessions.iter().map(session).collect(),
        }
    }

    fn read(self) -> Result<PresenceUpdate> {
        let session = |logged: LoggedSession<'_>| EndedSession {
            since: Timestamp(logged.since),
            until: Timestamp(logged.until),
            address: logged.address,
            reason: logged.reason.into(),
        };
        Ok(PresenceUpdate {
            channel: read_channel(self.channel)?,
            presence: self.presence.into(),
            vouched_for: self.vouched_for,
            has_arrived: self.has_arrived,
            ended_sessions: self.ended_sessions.into_iter().map(session).collect(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_packed_form_is_fixed() {
        let packed = [
            // The time, and a revoked invite.
            &b"\x02\x0a\x01\x03"[..],
            &[9; 32],
            // One accepted message.
            b"\x01\x0e",
            &[7; 16],
            b"\x01c\x01\x08\x00\x08\x04\x01k\x01m\x00\x01\x01l\x01\x00\x00\x00\x00\x00\x00",
            // One failure, and no late result.
            b"\x01\x0c\x04\x01\x00\x01\x01r\x01\x06\x01\x01o\x00\x00",
            // A display that has gone, with its connection.
            b"\x01\x01c\x00\x04\x04\x00\x00\x7f\x00\x00\x01\x50\x00\x00\x01\x00",
            b"\x01\x02\x04\x00\x7f\x00\x00\x01\x50\x01e",
            // An agent that missed a message.
            b"\x01\x01d",
        ]
        .concat();
        let (records, control) = decode(&packed[1..]).unwrap();
        let message = &records.accepted[0];
        assert_eq!((message.position, message.expires, &*message.body.message), (7, Timestamp(6), "m"));
        let (position, failure) = &records.progress[0];
        assert_eq!((*position, failure.state), (6, beckon_proto::State::Failed));
        assert_eq!(failure.detail.outcome().unwrap().exit_status, Some(3));
        assert_eq!(records.presence_updates[0].ended_sessions[0].address.to_string(), "127.0.0.1:80");
        assert!(matches!(control[..], [ControlChange::RevokeInvite { key: [9, ..] }]));
        assert_eq!(encode(&records, control), packed);
    }
}
