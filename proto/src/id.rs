//! Identifiers, and the macro for every fixed run of bytes that travels as hex.

use std::fmt;
use std::time::Duration;

macro_rules! hex_bytes {
    ($(#[$attribute:meta])* $name:ident, $length:literal, $what:literal) => {
        $(#[$attribute])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
        #[cfg_attr(feature = "schema", derive(utoipa::ToSchema), schema(value_type = String))]
pub struct $name(#[serde(with = "hex")] pub [u8; $length]);

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(&hex::encode(self.0))
            }
        }

        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                std::fmt::Display::fmt(self, f)
            }
        }

        impl std::str::FromStr for $name {
            type Err = $crate::Invalid;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                hex::FromHex::from_hex(text)
                    .map(Self)
                    .map_err(|_| $crate::Invalid::new(format!("{} is {} hex digits", $what, 2 * $length)))
            }
        }
    };
}
pub(crate) use hex_bytes;

hex_bytes!(
    /// Names one envelope, across connections, restarts and restored backups.
    MessageId, 16, "a message id"
);

hex_bytes!(
    /// Names one instruction to many displays. Its messages' ids begin with it.
    SendId, 8, "a send id"
);

impl SendId {
    /// How long after its timeout a send is remembered. After that, its `--id KEY` makes a new send.
    pub const REMEMBERED: Duration = Duration::from_hours(7 * 24);
}

impl MessageId {
    /// The form for logs: enough to follow a message, too little to ask the relay about it.
    pub fn short(self) -> impl fmt::Display {
        fmt::from_fn(move |f| f.write_str(&hex::encode(&self.0[..11])))
    }
}
