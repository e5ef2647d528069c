//! The folder that the player reads, and the agent's records of what it put there.

use std::collections::HashMap;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use beckon_proto::manifest::FileName;
use beckon_sys::store::{Format, Json, Parsed};
use beckon_sys::{files, space};
use rusqlite::{Connection, OptionalExtension, params};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};

const FORMAT: Format = Format {
    name: "the library's records",
    application_id: 0x4243_4b4c,
    migrations: &[include_str!("v1.sql")],
    checked_bytes: 0,
};
/// Left free for the agent's own state, and for logs.
pub const RESERVE_BYTES: u64 = 16 << 20;
/// No name from a source can begin with a dot.
const OWN_FOLDER: &str = ".beckon";
/// The name of a note on disk.
const HAS_CHANGES: &str = "has news";

#[derive(Clone)]
pub struct Record {
    pub token: String,
    pub stamp: Stamp,
    pub is_ours: bool,
    pub unwanted_since: Option<i64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Stamp {
    size: i64,
    modified_ns: i64,
}

impl Stamp {
    /// Nothing, unless it is a plain file.
    pub fn of(path: &Path) -> Option<Self> {
        let found = path.symlink_metadata().ok().filter(Metadata::is_file)?;
        let modified_ns = found.mtime().wrapping_mul(1_000_000_000).wrapping_add(found.mtime_nsec());
        Some(Self { size: found.len().cast_signed(), modified_ns })
    }
}

/// The agent deletes only a file that it put here, and that nothing has touched since.
/// Hold [`Self::claim`] while changing files.
pub struct Library {
    root: PathBuf,
    pub(super) records: Connection,
}

impl Library {
    pub fn open(root: &Path) -> Result<Self> {
        let own = root.join(OWN_FOLDER);
        // With the usual permissions: the player may be another user.
        for folder in ["staging", "manifests"] {
            fs::create_dir_all(own.join(folder))
                .with_context(|| format!("cannot make the library {}", root.display()))?;
        }
        Ok(Self { root: root.into(), records: FORMAT.open(&own.join("library.db"))? })
    }

    /// Keeps any other agent from collecting into it, for as long as the file is open.
    pub fn claim(&self) -> Result<File> {
        files::claim_folder(&self.root.join(OWN_FOLDER), "beckon-agent")
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn path_of(&self, name: &FileName) -> PathBuf {
        self.root.join(name.as_str())
    }

    fn staging(&self) -> PathBuf {
        self.root.join(OWN_FOLDER).join("staging")
    }

    /// Where the manifests of its releases are kept.
    pub fn manifests(&self) -> PathBuf {
        self.root.join(OWN_FOLDER).join("manifests")
    }

    /// An empty folder on the library's own file system.
    pub fn scratch(&self) -> io::Result<PathBuf> {
        let folder = self.root.join(OWN_FOLDER).join("scratch");
        // A power cut may have left something there.
        drop(fs::remove_dir_all(&folder));
        fs::create_dir(&folder).map(|()| folder)
    }

    /// Where this content for this name waits, on the library's own file system.
    pub fn staging_path(&self, name: &FileName, token: &str) -> PathBuf {
        self.staging().join(hex::encode(Sha256::digest(format!("{token}/{name}"))))
    }

    pub fn staged(&self) -> io::Result<Vec<PathBuf>> {
        self.staging().read_dir()?.map(|entry| Ok(entry?.path())).collect()
    }

    pub fn staged_bytes(&self) -> io::Result<u64> {
        self.staged()?.iter().map(|path| Ok(path.metadata()?.len())).sum()
    }

    pub fn free_bytes(&self) -> io::Result<u64> {
        space::free_bytes(&self.root)
    }

    /// A link could lead out of the library.
    pub fn check_no_link_leads_to(&self, name: &FileName) -> Result<()> {
        for folder in name.folders() {
            ensure!(!self.root.join(folder).is_symlink(), "{folder} in the library is a symbolic link");
        }
        Ok(())
    }

    pub fn files(&self) -> Result<HashMap<FileName, Record>> {
        let mut select = self.records.prepare("SELECT * FROM files")?;
        let records = select.query_map([], |row| {
            let (Parsed(name), token, size, modified_ns, is_ours, unwanted_since) = row.try_into()?;
            Ok((name, Record { token, stamp: Stamp { size, modified_ns }, is_ours, unwanted_since }))
        })?;
        Ok(records.collect::<Result<_, _>>()?)
    }

    pub fn record(
        &self,
        name: &FileName,
        Record { token, stamp, is_ours, unwanted_since }: &Record,
    ) -> Result<()> {
        let values = params![name.as_str(), token, stamp.size, stamp.modified_ns, is_ours, unwanted_since];
        self.records
            .prepare_cached("INSERT OR REPLACE INTO files VALUES (?, ?, ?, ?, ?, ?)")?
            .execute(values)?;
        Ok(())
    }

    /// Deletes a file if it is as the agent put it there, with any folders that this empties, and forgets it.
    pub fn remove(&self, name: &FileName, record: &Record) -> Result<()> {
        let path = self.path_of(name);
        if record.is_ours
            && Stamp::of(&path) == Some(record.stamp)
            && self.check_no_link_leads_to(name).is_ok()
        {
            fs::remove_file(&path).with_context(|| format!("cannot delete {name}"))?;
            let folders: Vec<_> = name.folders().collect();
            for folder in folders.into_iter().rev() {
                // The first that still holds something ends it.
                if fs::remove_dir(self.root.join(folder)).is_err() {
                    break;
                }
            }
        }
        self.forget(name)
    }

    pub fn forget(&self, name: &FileName) -> Result<()> {
        self.records.prepare_cached("DELETE FROM files WHERE name = ?")?.execute([name.as_str()])?;
        Ok(())
    }

    pub fn note<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let select = "SELECT value FROM notes WHERE name = ?";
        Ok(self
            .records
            .query_row(select, [name], |row| row.get::<_, Json<T>>(0))
            .optional()?
            .map(|json| json.0))
    }

    /// Writes nothing if it is unchanged, which spares a memory card.
    pub fn set_note(&self, name: &str, value: &impl Serialize) -> Result<()> {
        let upsert =
            "INSERT INTO notes VALUES (?1, ?2) ON CONFLICT DO UPDATE SET value = ?2 WHERE value != ?2";
        self.records.execute(upsert, params![name, Json(value)])?;
        Ok(())
    }

    pub fn has_changes(&self) -> Result<bool> {
        Ok(self.note(HAS_CHANGES)?.unwrap_or(false))
    }

    pub fn set_has_changes(&self, has_changes: bool) -> Result<()> {
        self.set_note(HAS_CHANGES, &has_changes)
    }
}
