//! A shard's store on the relay that runs it. The log is the record, so losing this copy costs nothing.

use std::io;
use std::path::Path;

use anyhow::Result;
use rusqlite::ErrorCode;

use crate::shard::{Layout, ShardId};
use crate::store::{self, FORMAT, Store};

pub fn open(folder: &Path, shard: ShardId) -> Result<Store> {
    let connection = FORMAT.open(&store::path_in(folder))?;
    connection.execute_batch("PRAGMA synchronous = OFF")?;
    let mut store = Store::new(connection)?;
    store.begin_at(Layout::first_position(shard))?;
    // One relay may run all the shards, so each gets a small cache.
    store.reader().0.execute_batch("PRAGMA cache_size = -2000; PRAGMA wal_autocheckpoint = 1000")?;
    Ok(store)
}

/// Marks a fault as this machine's, which another relay would not have.
pub fn local_fault(cause: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("{cause:#}"))
}

/// Whether it failed for this machine's sake, and not for what the log holds.
pub fn is_local_fault(error: &anyhow::Error) -> bool {
    use ErrorCode::{CannotOpen, DiskFull, OutOfMemory, PermissionDenied, ReadOnly, SystemIoFailure};
    let code = error.downcast_ref().and_then(rusqlite::Error::sqlite_error_code);
    let local_codes = [CannotOpen, DiskFull, OutOfMemory, PermissionDenied, ReadOnly, SystemIoFailure];
    error.is::<io::Error>() || code.is_some_and(|code| local_codes.contains(&code))
}
