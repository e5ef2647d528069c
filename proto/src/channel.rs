//! A display's address.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, de};
use sha2::{Digest, Sha256};

use crate::Invalid;
use crate::keys::VerifyingKey;
use crate::text::printable;

/// A display's address. For a stock player it is also the only secret, so it has no `Display`.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema), schema(value_type = String))]
pub struct Channel(Arc<str>);

const AGENT_PREFIX: &str = "beckon-";
const AGENT_HASH_BYTES: usize = 16;

impl Channel {
    pub const MAX_CHARS: usize = 254;
    /// The topic, and on WebSocket the text, of a heartbeat.
    pub const HEARTBEAT: &str = "H";

    /// The channel that only the holder of `identity` can listen on.
    pub fn of_agent(identity: &VerifyingKey) -> Self {
        let hash = Sha256::digest(identity.0);
        Self(format!("{AGENT_PREFIX}{}", hex::encode(&hash[..AGENT_HASH_BYTES])).into())
    }

    pub fn is_agent(&self) -> bool {
        Self::is_of_agent(&self.0)
    }

    pub fn is_of_agent(text: &str) -> bool {
        text.strip_prefix(AGENT_PREFIX).is_some_and(|hash| {
            hash.len() == 2 * AGENT_HASH_BYTES && hash.bytes().all(|digit| digit.is_ascii_hexdigit())
        })
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The form for logs: enough to tell displays apart, too little to listen as one.
    pub fn short(&self) -> impl fmt::Display {
        fmt::from_fn(|f| {
            let shown = if self.is_agent() { AGENT_PREFIX.len() + 8 } else { (self.0.len() / 3).min(8) };
            write!(f, "{}…", printable(&self.0[..self.0.floor_char_boundary(shown)]))
        })
    }
}

impl FromStr for Channel {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if text.is_empty() || text.chars().count() > Self::MAX_CHARS {
            Err(Invalid::new(format!("a channel is 1 to {} characters", Self::MAX_CHARS)))
        } else if text == Self::HEARTBEAT {
            Err(Invalid::new("the channel H is kept for heartbeats"))
        } else {
            Ok(Self(text.into()))
        }
    }
}

impl<'de> Deserialize<'de> for Channel {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

impl fmt::Debug for Channel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.short())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn logs_never_show_more_than_a_third_of_a_stock_channel() {
        let short = |text: &str| text.parse::<Channel>().unwrap().short().to_string();
        assert_eq!(short("0123456789abcdef0123456789abcdef"), "01234567…");
        assert_eq!(short("playerLinux"), "pla…");
        assert_eq!(short("ab"), "…");
    }

    #[test]
    fn only_a_derived_channel_counts_as_an_agents() {
        assert!(Channel::of_agent(&VerifyingKey([7; 32])).is_agent());
        assert!(!"beckon-lobby".parse::<Channel>().unwrap().is_agent());
    }
}
