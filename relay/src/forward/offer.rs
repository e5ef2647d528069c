//! What an offer to a peer has in common on either transport.

use std::time::Duration;

use crate::delivery::ForwardResult;

pub const CONNECT_LIMIT: Duration = Duration::from_secs(3);
pub const REPLY_LIMIT: Duration = Duration::from_secs(10);

/// What became of an offer that was not accepted, and the cause.
pub type Failure = (ForwardResult, String);
