//! Copying a store while it is in use, and putting a copy back.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rusqlite::Connection;
use rusqlite::backup::{Backup, StepResult};

use crate::files::{draft_beside, publish};
use crate::store::{Format, is_damage};
use crate::{files, wall_clock};

impl Format {
    /// Copies the store at `path` as of one moment, and lets `amend` change the copy before it appears.
    pub fn back_up(
        &self,
        path: &Path,
        backup: &Path,
        amend: impl FnOnce(&mut Connection) -> Result<()>,
    ) -> Result<()> {
        ensure!(path.exists(), "there is nothing to back up at {}", path.display());
        let draft = draft_beside(backup)?;
        let folder = |file: &Path| file.parent().and_then(|folder| folder.canonicalize().ok());
        ensure!(folder(draft.path()) != folder(path), "a backup belongs outside the folder that it is of");
        copy_out(&self.open_reader(path)?, draft.path()).map_err(|error| self.explain(error, path))?;
        self.amend(draft.path(), amend).map_err(|error| self.explain(error, path))?;
        publish(draft, backup)
    }

    /// Makes the store at `path` a copy of `backup`, as changed by `amend`. Returns where what it replaced is kept.
    pub fn restore(
        &self,
        mut backup: File,
        path: &Path,
        amend: impl FnOnce(&mut Connection) -> Result<()>,
    ) -> Result<Option<PathBuf>> {
        files::make_private_folder(path.parent().unwrap_or(path))?;
        let mut draft = draft_beside(path)?;
        let size = std::io::copy(&mut backup, &mut draft).context("cannot copy the backup")?;
        ensure!(size > 0, "the backup is empty");
        self.amend(draft.path(), amend)
            .with_context(|| format!("that is no usable backup of {}", self.name))?;

        let replaced = path.exists().then(|| self.set_aside(path)).transpose()?;
        // Through SQLite, so that a process that has the store open sees one whole state or the other.
        let source = Connection::open(draft.path())?;
        let mut store = self.open(path)?;
        ensure!(Backup::new(&source, &mut store)?.step(-1)? == StepResult::Done, "{} is busy", self.name);
        Ok(replaced)
    }

    fn amend(&self, copy: &Path, amend: impl FnOnce(&mut Connection) -> Result<()>) -> Result<()> {
        let mut connection = Connection::open(copy)?;
        self.prepare(&mut connection, true)?;
        amend(&mut connection)?;
        Ok(connection.execute_batch("PRAGMA journal_mode = DELETE")?)
    }

    fn set_aside(&self, path: &Path) -> Result<PathBuf> {
        let aside = path.with_extension(format!("replaced-{}.db", wall_clock().0));
        let draft = draft_beside(path)?;
        match Connection::open(path).map_err(Into::into).and_then(|store| copy_out(&store, draft.path())) {
            Err(error) if error.downcast_ref().is_some_and(is_damage) => files::move_store(path, &aside)?,
            copied => copied.and_then(|()| publish(draft, &aside))?,
        }
        Ok(aside)
    }
}

fn copy_out(store: &Connection, to: &Path) -> Result<()> {
    store.busy_timeout(Duration::from_secs(60))?;
    store.execute("VACUUM INTO ?", [to.to_str().context("the path is not UTF-8")?])?;
    Ok(())
}
