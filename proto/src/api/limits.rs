//! How large a request and its reply may be.

use std::fmt;

use serde::de::{self, SeqAccess};
use serde::{Deserialize, Deserializer};

/// The most bytes in one request.
pub const MAX_REQUEST_BYTES: usize = 16 * 1024 * 1024;
/// The most bytes in one reply.
pub const MAX_REPLY_BYTES: usize = 32 * 1024 * 1024;
/// The most envelopes, ids or channels in one request.
pub const MAX_ITEMS: usize = 100_000;
/// The most rows in one page of history or joins.
pub const MAX_PAGE: u32 = 1000;

/// Reads a list, and stops at the first item past the limit.
pub(super) fn bounded<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Vec<T>, D::Error> {
    struct Items<T>(Vec<T>);

    impl<'de, T: Deserialize<'de>> de::Visitor<'de> for Items<T> {
        type Value = Vec<T>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a list")
        }

        fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<Vec<T>, A::Error> {
            let name_item =
                |index: usize, error: A::Error| de::Error::custom(format_args!("item[{index}]: {error}"));
            while let Some(item) = list.next_element().map_err(|error| name_item(self.0.len(), error))? {
                if self.0.len() == MAX_ITEMS {
                    return Err(de::Error::custom(format_args!("a list has over {MAX_ITEMS} items")));
                }
                self.0.push(item);
            }
            Ok(self.0)
        }
    }

    deserializer.deserialize_seq(Items(Vec::new()))
}
