//! The outbox's file, and how values are packed into its columns.

use std::path::{Path, PathBuf};

use beckon_sys::store::Format;
use rusqlite::{Error, Result, ffi};
use serde::{Deserialize, Serialize};

pub const FORMAT: Format = Format {
    name: "the relay's outbox",
    application_id: 0x4243_4b52,
    migrations: &[include_str!("v1.sql"), include_str!("v2.sql")],
    // Beyond this the check would delay a restart, and damage is found where it is read.
    checked_bytes: 64 << 20,
};

pub fn path_in(data_dir: &Path) -> PathBuf {
    data_dir.join("outbox.db")
}

/// Writes postcard, in which the order of a type's fields and variants is the format.
pub fn pack(value: &impl Serialize, capacity: usize) -> Vec<u8> {
    pack_after(Vec::with_capacity(capacity), value)
}

pub fn pack_after(bytes: Vec<u8>, value: &impl Serialize) -> Vec<u8> {
    postcard::to_extend(value, bytes).expect("writing to memory cannot fail")
}

pub fn unpack<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T> {
    postcard::from_bytes(bytes).map_err(damage)
}

/// The error that SQLite itself gives for a damaged file.
pub fn damage(cause: impl std::fmt::Display) -> Error {
    let message = format!("a record is unreadable: {cause}");
    Error::SqliteFailure(ffi::Error::new(ffi::SQLITE_CORRUPT), Some(message))
}
