//! The conversation between a relay and an agent. Each frame is one JSON object, on either transport.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::health::Health;
use crate::id::hex_bytes;
use crate::invite::Join;
use crate::keys::{Purpose, Signature, SigningKey, VerifyingKey};
use crate::returned_file::FilePart;
use crate::rotation::{RekeyOrder, Rekeyed, Succession};
use crate::standing::{AgentReport, Slot};
use crate::{Body, Channel, Code, MessageId, Outcome, Timestamp};

pub const VERSION: u16 = 1;
/// Over ZeroMQ, the middle frame of a message from the relay that carries a link frame.
pub const ZMTP_MARKER: &str = "beckon-link";
/// The most bytes in one frame from a display. A result at its limits, fully escaped, fits.
pub const MAX_UPSTREAM_BYTES: usize = 32 * 1024;
/// The most bytes in one frame from a relay. A body at its limit, fully escaped, fits.
pub const MAX_DOWNSTREAM_BYTES: usize = 7 * Body::MAX_BYTES;

hex_bytes!(Nonce, 32, "a nonce");

/// From the relay. Each `time` is the relay's clock.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Downstream {
    Challenge {
        versions: Vec<u16>,
        nonce: Nonce,
    },
    Welcome {
        time: Timestamp,
        heartbeat_ms: u32,
        /// Whether the relay knows [`Upstream::Report`]. It hangs up on a frame that it does not know.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        takes_reports: bool,
        /// The same for [`Upstream::File`].
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        takes_files: bool,
    },
    /// The handshake or a join is refused.
    Refused {
        reason: String,
    },
    Joined {
        name_is_taken: bool,
    },
    Succession(Succession),
    Rekey(RekeyOrder),
    /// Another connection has proved the same identity. `by_incumbent` is its hello's `was_displaced`.
    Displaced {
        by_incumbent: bool,
    },
    /// Answers a ping at once.
    Pong {
        sent: u64,
        time: Timestamp,
    },
    /// `seq` counts from 1 on each connection.
    Deliver {
        seq: u64,
        id: MessageId,
        time: Timestamp,
        body: Arc<Body>,
    },
    /// The result for this message is on the relay's disk.
    Stored {
        id: MessageId,
    },
    /// These were cancelled: drop each that has not started, and send a result for every one.
    /// Only for an agent whose hello has `can_withdraw`, which gets one on connecting even if it is empty.
    Withdraw {
        ids: Vec<MessageId>,
    },
    /// When the relay last gave up on a message for this agent.
    Missed {
        at: Timestamp,
    },
    /// The report with this number is on the relay's disk. The relay has later versions of the `outdated` slots.
    Reported {
        number: u64,
        outdated: Vec<Slot>,
        /// Whether it has any slot for this agent, as only a relay of the agent's own fleet does.
        has_slots: bool,
    },
    /// The relay has this many bytes of the message's file on its disk.
    FileStored {
        id: MessageId,
        bytes: u32,
    },
    FileRefused {
        id: MessageId,
        reason: String,
    },
    Heartbeat {
        time: Timestamp,
    },
}

/// From the agent. Each `time` is the agent's clock.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Upstream {
    Hello(Hello),
    Join(Box<Join>),
    Rekeyed(Box<Rekeyed>),
    /// For measuring the relay's clock. `sent` comes back as it is.
    Ping {
        sent: u64,
    },
    /// Every message up to `seq` is on the device's disk.
    Receipt {
        seq: u64,
    },
    Result {
        id: MessageId,
        outcome: Outcome,
    },
    Alive {
        time: Timestamp,
        /// Why it cannot take messages, if it cannot.
        #[serde(skip_serializing_if = "Option::is_none")]
        fault: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        health: Option<Box<Health>>,
    },
    /// The part at offset 0 begins the file afresh. Each other follows the answer to the last.
    File(Box<FilePart>),
    /// The version of the manifest that the display has, on connecting and when it changes.
    Content {
        version: u64,
    },
    /// `number` rises on each connection. An agent repeats its latest until that is [`Downstream::Reported`].
    Report {
        number: u64,
        report: Box<AgentReport>,
    },
}

/// The answer to a challenge.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hello {
    pub version: u16,
    pub identity: VerifyingKey,
    pub signature: Signature,
    pub agent_version: Code,
    pub time: Timestamp,
    /// The CMS key that it believes, so that the relay can offer that key's successors.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cms_key: Option<VerifyingKey>,
    /// Whether its last connection ended because another with the same identity came.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub was_displaced: bool,
    /// Whether it knows [`Downstream::Withdraw`]. An agent hangs up on a frame that it does not know.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub can_withdraw: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum HelloError {
    #[error("the agent speaks link version {0}, and this relay speaks {VERSION}")]
    Version(u16),
    #[error("the agent's key does not belong to its channel")]
    WrongChannel,
    #[error("the signature on the challenge is wrong")]
    BadSignature,
}

impl Hello {
    pub fn answer(nonce: &Nonce, identity: &SigningKey, agent_version: Code, time: Timestamp) -> Self {
        let signature = identity.sign(Purpose::Link, &[&VERSION.to_be_bytes(), &nonce.0]);
        Self {
            version: VERSION,
            identity: identity.verifying_key(),
            signature,
            agent_version,
            time,
            cms_key: None,
            was_displaced: false,
            can_withdraw: false,
        }
    }

    pub fn check(&self, nonce: &Nonce, channel: &Channel) -> Result<(), HelloError> {
        if self.version != VERSION {
            Err(HelloError::Version(self.version))
        } else if Channel::of_agent(&self.identity) != *channel {
            Err(HelloError::WrongChannel)
        } else if self.identity.signed(
            Purpose::Link,
            &[&self.version.to_be_bytes(), &nonce.0],
            &self.signature,
        ) {
            Ok(())
        } else {
            Err(HelloError::BadSignature)
        }
    }
}

/// Xibo's first frame on a WebSocket. An agent sends it too, with no key.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Opening {
    Init { key: String, channel: Channel },
}
