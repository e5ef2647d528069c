//! A commit as an entry of a cluster's log, from which another store is brought to the same state.
//!
//! An entry's first byte tells its format. Forgetting the past is not in the log: each copy does its own.

pub mod v1;
pub mod v2;

/// Whether an entry is in an earlier format than the one that is written now.
pub fn is_outdated(entry: &[u8]) -> bool {
    entry.first().is_some_and(|&first| first != v2::VERSION)
}
