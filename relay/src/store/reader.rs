//! Reading the records. Each part of the store adds its own queries to [`Reader`].

use rusqlite::{Connection, Result};

/// A method that runs several statements opens a transaction for them, so it sees one state of the store.
#[derive(Clone, Copy)]
pub struct Reader<'a>(pub &'a Connection);

impl Reader<'_> {
    /// For several queries that open no transaction of their own.
    pub fn in_snapshot<T>(self, read: impl FnOnce(Self) -> Result<T>) -> Result<T> {
        let _snapshot = self.0.unchecked_transaction()?;
        read(self)
    }
}
