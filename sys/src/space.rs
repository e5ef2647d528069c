//! Free disk, and giving a store's free pages back to it. Left alone, a SQLite file never shrinks.

use std::io;
use std::path::Path;

use rusqlite::{Connection, Result};
use rustix::fs::statvfs;

/// Free pages up to this many bytes, or an eighth of those in use, are kept for the next writes.
const SLACK_BYTES: u64 = 8 << 20;
/// One step takes some milliseconds.
const STEP_PAGES: u32 = 1024;
/// Copying this much delays a start by a fraction of a second.
const QUICK_COPY_BYTES: u64 = 64 << 20;

/// What a user other than root may still write on the file system that holds `path`.
pub fn free_bytes(path: &Path) -> io::Result<u64> {
    let disk = statvfs(path)?;
    Ok(disk.f_bavail.saturating_mul(disk.f_frsize))
}

pub struct Space {
    pub used: u64,
    pub free: u64,
    /// Whether the file has the map of its pages that shrinking in steps needs.
    can_shrink: bool,
}

impl Space {
    pub fn of(connection: &Connection) -> Result<Self> {
        let figure = |pragma| connection.pragma_query_value(None, pragma, |row| row.get::<_, u32>(0));
        let page_bytes = u64::from(figure("page_size")?);
        let free = u64::from(figure("freelist_count")?) * page_bytes;
        let all = u64::from(figure("page_count")?) * page_bytes;
        Ok(Self { used: all.saturating_sub(free), free, can_shrink: figure("auto_vacuum")? != 0 })
    }

    fn is_wasteful(&self) -> bool {
        self.can_shrink && self.free > SLACK_BYTES.max(self.used / 8)
    }
}

/// Does one step, and returns whether there is more to do.
pub fn give_back(connection: &Connection) -> Result<bool> {
    if !Space::of(connection)?.is_wasteful() {
        return Ok(false);
    }
    connection.pragma(None, "incremental_vacuum", STEP_PAGES, |_| Ok(()))?;
    if Space::of(connection)?.is_wasteful() {
        return Ok(true);
    }
    // The file is cut when the log is folded into it.
    connection.pragma(None, "wal_checkpoint", "PASSIVE", |_| Ok(()))?;
    Ok(false)
}

/// For a file that has no tables yet, or for the next copy of one that has.
pub(crate) fn allow_shrinking(connection: &Connection) -> Result<()> {
    connection.execute_batch("PRAGMA auto_vacuum = INCREMENTAL")
}

/// Rewrites a file from format version 1 so that it can shrink, once that is quick or frees a quarter of it.
pub(crate) fn convert(connection: &Connection, path: &Path) -> Result<()> {
    let space = Space::of(connection)?;
    // The copy is made once in a temporary file, and once in the log.
    let fits = || free_bytes(path).is_ok_and(|free| free > 3 * space.used);
    if space.can_shrink || space.used > QUICK_COPY_BYTES + 3 * space.free || !fits() {
        return Ok(());
    }
    allow_shrinking(connection)?;
    connection.execute_batch("PRAGMA temp_store = FILE")?;
    let copied = connection.execute_batch("VACUUM; PRAGMA wal_checkpoint(PASSIVE)");
    connection.execute_batch("PRAGMA temp_store = MEMORY")?;
    copied
}
