//! What a device is given, and what it asks for.

use beckon_link::{TransportCommand, TransportEvent};
use beckon_proto::store::HeldReleases;
use beckon_proto::{Code, Timestamp};
use jiff::tz::TimeZone;
use rand::rngs::StdRng;

use super::event::AgentEvent;
use super::job::{Job, JobResult, Worker};

/// What differs from one start to the next.
pub struct Boot {
    /// Changes when the device restarts, and not when only the agent does.
    pub id: String,
    pub rng: StdRng,
    pub ledger_is_durable: bool,
    pub serial: Option<Code>,
    /// The device's own.
    pub zone: TimeZone,
    /// The last good one, which is empty if there is none.
    pub pushed_config: String,
}

pub enum Input {
    Transport(TransportEvent),
    Ended(Worker, JobResult),
    Registered(Registered),
    /// The releases that the library has, at a start and after a change of configuration.
    Library(Option<HeldReleases>),
    /// Why the configuration of a trial could not be used.
    ConfigUnusable(String),
}

/// What registering with a Xibo CMS means for the link.
pub struct Registered {
    pub cms_time: Option<Timestamp>,
    /// Whether the link should start again, at another address or with another key.
    pub has_moved: bool,
    pub takes_unsealed: bool,
}

#[derive(Debug)]
pub enum Output {
    Transport(TransportCommand),
    /// Run this, then report [`Input::Ended`].
    Start(Box<Job>),
    Event(AgentEvent),
    /// Lay this over the device's own configuration, in place of any other.
    Configure {
        text: String,
        is_trial: bool,
    },
    /// Another device has this display's keys. This one must stop using them.
    DuplicateIdentity,
}
