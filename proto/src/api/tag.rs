//! Names that only a fleet's homes can work out.

use crate::id::hex_bytes;

hex_bytes!(
    /// Derived from a secret, so that holding one is the right to use what it names.
    Tag, 16, "a tag"
);
