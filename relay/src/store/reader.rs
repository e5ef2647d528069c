//! Reading the records. Each part of the store adds its own queries to [`Reader`].

use rusqlite::Connection;

/// A method that runs several statements opens a transaction for them, so it sees one state of the store.
#[derive(Clone, Copy)]
pub struct Reader<'a>(pub &'a Connection);
