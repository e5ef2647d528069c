//! What goes into a link, and what comes out.

use std::sync::Arc;

use beckon_proto::link::{Downstream, Upstream};
use beckon_proto::rotation::{RekeyOrder, Succession};
use beckon_proto::standing::Slot;
use beckon_proto::{Body, MessageId, Timestamp};

use crate::error::LinkError;

/// From the transport.
#[derive(Clone, Debug)]
pub enum TransportEvent {
    Frame(Downstream),
    /// What a stock XMR sends.
    Heartbeat,
    Bare(Body),
    Closed(LinkError),
}

/// For the transport.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TransportCommand {
    Connect,
    Send(Upstream),
    Disconnect,
}

/// For whoever uses the link.
pub enum LinkEvent {
    Online {
        receipts: bool,
    },
    /// Given once for each kind of error, however many attempts fail.
    Offline(LinkError),
    Heartbeat,
    /// Call [`crate::Link::acknowledge`] once it is on disk. `id` is absent behind a stock XMR.
    Delivery {
        id: Option<MessageId>,
        body: Arc<Body>,
    },
    Stored(MessageId),
    Withdraw(Vec<MessageId>),
    /// The relay has stored a report, and has later versions of the `outdated` slots.
    Reported {
        number: u64,
        outdated: Vec<Slot>,
        has_slots: bool,
    },
    FileStored {
        id: MessageId,
        bytes: u32,
    },
    FileRefused {
        id: MessageId,
        reason: String,
    },
    Missed(Timestamp),
    Joined {
        name_is_taken: bool,
    },
    Succession(Succession),
    Rekey(RekeyOrder),
    /// Another device has this identity, and had it first.
    DuplicateIdentity,
    /// The estimate of the relay's clock has changed.
    ClockMeasured,
    Refused {
        reason: String,
    },
}
