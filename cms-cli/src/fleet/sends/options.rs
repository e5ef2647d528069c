//! How a send is carried out, as opposed to what it says.

use std::time::Duration;

#[derive(Clone, Copy)]
pub struct SendOptions {
    pub wait: Wait,
    /// Whether to keep the send for later if the relay is down, rather than fail.
    pub may_spool: bool,
}

/// How long to wait for the displays' outcomes. The instruction stays valid either way.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wait {
    No,
    AtMost(Duration),
    UntilFinal,
}

impl Wait {
    pub fn limit(self) -> Option<Duration> {
        match self {
            Self::No => None,
            Self::AtMost(limit) => Some(limit),
            Self::UntilFinal => Some(Duration::MAX),
        }
    }
}
