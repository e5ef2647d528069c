//! Opening and migrating the SQLite files in which the programs keep their data.

use std::path::Path;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rusqlite::config::DbConfig;
use rusqlite::types::{Assign, FromSql, FromSqlError, FromSqlResult, ToSql, ValueRef};
use rusqlite::{Connection, ErrorCode, OpenFlags, TransactionBehavior};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{files, space};

/// The fault is in what a store holds, and so any other machine would find it too.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unreadable(pub String);

/// One kind of store.
pub struct Format {
    /// What users call it, as in "the relay's outbox".
    pub name: &'static str,
    /// Tells the kinds apart.
    pub application_id: i32,
    /// Step `n` takes version `n` to version `n + 1`. A released step never changes.
    pub migrations: &'static [&'static str],
    /// A file up to this size is checked page by page before anything is written to it.
    pub checked_bytes: u64,
}

impl Format {
    /// Opens the store at `path`, making or migrating it as needed. Each commit is synced.
    pub fn open(&self, path: &Path) -> Result<Connection> {
        // SQLite gives its side files the permissions of this one.
        let size = match path.metadata() {
            Ok(existing) => existing.len(),
            Err(_) => files::open_private(path).map(|_| 0)?,
        };
        let prepare = |mut connection: Connection| {
            self.prepare(&mut connection, size <= self.checked_bytes)?;
            // With no room for the copy, the store works as it is, and the next opening tries again.
            drop(space::convert(&connection, path));
            Ok(connection)
        };
        Connection::open(path)
            .map_err(Into::into)
            .and_then(prepare)
            .map_err(|error| self.explain(error, path))
    }

    /// A store that lasts only as long as the connection.
    pub fn open_in_memory(&self) -> Result<Connection> {
        let mut connection = Connection::open_in_memory()?;
        self.prepare(&mut connection, false)?;
        Ok(connection)
    }

    /// A second connection, for reading, to a store that is already open.
    pub fn open_reader(&self, path: &Path) -> Result<Connection> {
        Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX)
            .map_err(|error| self.explain(error.into(), path))
    }

    /// Names the store in an error, and says what to do if it is damaged.
    pub fn explain(&self, error: anyhow::Error, path: &Path) -> anyhow::Error {
        let name = self.name;
        let path = path.display();
        match error.downcast_ref() {
            Some(cause) if is_damage(cause) => Unreadable(format!(
                "{name} at {path} is damaged ({cause}) and was left as it is; restore a backup, or move it away to start afresh"
            ))
            .into(),
            Some(cause) => anyhow::anyhow!("cannot use {name} at {path}: {cause}"),
            None => error.context(format!("cannot use {name} at {path}")),
        }
    }

    pub(crate) fn prepare(&self, connection: &mut Connection, check_pages: bool) -> Result<()> {
        connection.busy_timeout(Duration::from_secs(60))?;
        // Closing would otherwise fold the log into a file that we have found reason not to touch.
        keep_log_on_close(connection, true)?;
        let version = self.version(connection)?;
        if check_pages {
            self::check_pages(connection)?;
        }
        keep_log_on_close(connection, false)?;
        if version == 0 {
            space::allow_shrinking(connection)?;
        }
        connection.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON;
             PRAGMA journal_size_limit = 67108864; PRAGMA temp_store = MEMORY",
        )?;
        if version < self.migrations.len() {
            self.migrate(connection)?;
        }
        Ok(())
    }

    fn version(&self, connection: &Connection) -> Result<usize> {
        let (version, application_id, tables): (u32, i32, u32) = connection.query_row(
            "SELECT user_version, application_id, (SELECT count(*) FROM sqlite_schema)
             FROM pragma_user_version, pragma_application_id",
            [],
            |row| row.try_into(),
        )?;
        let is_ours = tables == 0 || application_id == self.application_id;
        ensure!(is_ours, Unreadable("it is some other program's database".into()));
        let known = self.migrations.len();
        ensure!(
            version as usize <= known,
            Unreadable(format!(
                "it has format version {version}, and this release reads up to {known}; use a newer release"
            ))
        );
        Ok(version as usize)
    }

    fn migrate(&self, connection: &mut Connection) -> Result<()> {
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        // Read again under the lock: another process may have got here first.
        for step in &self.migrations[self.version(&transaction)?..] {
            transaction.execute_batch(step)?;
        }
        transaction.pragma_update(None, "application_id", self.application_id)?;
        transaction.pragma_update(None, "user_version", u32::try_from(self.migrations.len())?)?;
        transaction.commit().context("cannot write its tables")
    }
}

/// Reads the whole store, and fails as SQLite would on damage.
pub fn check_pages(connection: &Connection) -> Result<()> {
    if connection.query_row("PRAGMA quick_check(1)", [], |row| row.get::<_, String>(0))? != "ok" {
        bail!(rusqlite::Error::SqliteFailure(
            rusqlite::ffi::Error::new(rusqlite::ffi::SQLITE_CORRUPT),
            Some("its pages are inconsistent".into())
        ));
    }
    Ok(())
}

/// With `keep`, closing the connection leaves the main file exactly as it is.
pub fn keep_log_on_close(connection: &Connection, keep: bool) -> rusqlite::Result<()> {
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, keep).map(drop)
}

pub fn is_damage(error: &rusqlite::Error) -> bool {
    matches!(error.sqlite_error_code(), Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase))
}

/// A column that holds a value as JSON.
pub struct Json<T>(pub T);

impl<T: Serialize> ToSql for Json<T> {
    fn to_sql(&self, column: Assign<'_>) -> rusqlite::Result<()> {
        column.assign_transient_text(beckon_proto::to_json(&self.0))
    }
}

impl<T: DeserializeOwned> FromSql for Json<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        serde_json::from_str(value.as_str()?).map(Self).map_err(FromSqlError::other)
    }
}

/// A text column, read through its type's `FromStr`.
pub struct Parsed<T>(pub T);

impl<T: FromStr<Err: std::error::Error + Send + Sync + 'static>> FromSql for Parsed<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        value.as_str()?.parse().map(Self).map_err(FromSqlError::other)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STEPS: [&str; 2] = ["CREATE TABLE notes (text)", "ALTER TABLE notes ADD COLUMN mark DEFAULT 7"];

    fn format(version: usize) -> Format {
        Format {
            name: "the notes",
            application_id: 1,
            migrations: &STEPS[..version],
            checked_bytes: u64::MAX,
        }
    }

    #[test]
    fn an_older_store_is_migrated_and_a_newer_one_refused() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("notes.db");
        format(1).open(&path).unwrap().execute("INSERT INTO notes VALUES ('kept')", []).unwrap();

        let row: (String, u32) = format(2)
            .open(&path)
            .unwrap()
            .query_row("SELECT * FROM notes", [], |row| row.try_into())
            .unwrap();
        assert_eq!(row, ("kept".into(), 7));

        let refusal = format!("{:#}", format(1).open(&path).unwrap_err());
        assert!(refusal.contains("format version 2, and this release reads up to 1"), "{refusal}");
    }
}
