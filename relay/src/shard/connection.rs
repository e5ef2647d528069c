//! What a display's connection and its shard say to each other.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use beckon_proto::link::Downstream;
use beckon_proto::returned_file::FilePart;
use beckon_proto::rotation::Rekeyed;
use beckon_proto::standing::AgentReport;
use beckon_proto::{Body, MessageId};

use crate::delivery::{Connected, SessionEvent, SessionId};

const REPORT_ITEM_BYTES: usize = 256;

pub enum ConnectionEvent {
    /// `key` is what a stock WebSocket player presented.
    Connect {
        connected: Connected,
        key: Option<String>,
    },
    /// Its signature has been checked.
    Rekeyed(Box<Rekeyed>),
    /// What an agent says of itself.
    Report {
        session: SessionId,
        number: u64,
        report: Box<AgentReport>,
    },
    File {
        session: SessionId,
        part: Box<FilePart>,
    },
    Session(SessionId, SessionEvent),
}

impl ConnectionEvent {
    /// About the size of an agent's result, report or part of a file, each of which it repeats if need be. No other event has much.
    pub fn result_bytes(&self) -> usize {
        match self {
            Self::Session(_, SessionEvent::Result { outcome, .. }) => outcome.size(),
            Self::Report { report, .. } => {
                REPORT_ITEM_BYTES * (1 + report.slots.len() + report.commands.len())
            }
            Self::File { part, .. } => part.data.len(),
            _ => 0,
        }
    }
}

#[derive(Debug)]
pub enum ConnectionCommand {
    /// A WebSocket player's key was good.
    Admitted,
    Deliver {
        seq: u64,
        id: MessageId,
        body: Arc<Body>,
        time_left: Duration,
    },
    Tell(Box<Downstream>),
    Close(Cow<'static, str>),
}

pub type Commands = Vec<(SessionId, ConnectionCommand)>;

/// Takes commands to this relay's connections, and never waits.
pub type CommandSink = Box<dyn Fn(Commands) + Send + Sync>;
