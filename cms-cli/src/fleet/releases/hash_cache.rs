//! Remembering the hashes of a folder's files, so that adding it again reads only what has changed.

use std::collections::HashMap;
use std::fs::{self, Metadata};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::Result;
use beckon_proto::manifest::Sha256;
use beckon_sys::files;

use crate::fleet::home::Home;

/// A file could change again within one tick of its file system's clock, and keep its times.
const FINE_TICK: Duration = Duration::from_millis(50);
const COARSE_TICK: Duration = Duration::from_secs(2);
const KEPT_FOR: Duration = Duration::from_hours(30 * 24);

/// Nothing can change a file and keep this, since no program can set the time of the last change.
#[derive(Clone, Copy, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct FileStamp {
    device: u64,
    inode: u64,
    size: u64,
    modified: (i64, i64),
    changed: (i64, i64),
}

impl FileStamp {
    pub fn of(found: &Metadata) -> Self {
        Self {
            device: found.dev(),
            inode: found.ino(),
            size: found.len(),
            modified: (found.mtime(), found.mtime_nsec()),
            changed: (found.ctime(), found.ctime_nsec()),
        }
    }

    fn had_settled_by(self, time: SystemTime) -> bool {
        let (seconds, nanoseconds) = self.changed;
        let tick = if self.modified.1 == 0 { COARSE_TICK } else { FINE_TICK };
        let changed = Duration::new(seconds.unsigned_abs(), nanoseconds as u32);
        time.duration_since(UNIX_EPOCH).is_ok_and(|time| changed + tick < time)
    }
}

/// Read it before any file is hashed. It is only a cache, so one that cannot be read counts as empty.
pub struct HashCache {
    path: PathBuf,
    hashes: HashMap<FileStamp, [u8; 32]>,
    read_at: SystemTime,
}

impl HashCache {
    pub fn read(home: &Home, folder: &Path) -> Result<Self> {
        let name = Sha256::of(folder.canonicalize()?.as_os_str().as_encoded_bytes());
        let path = home.config.folder.join("hashes").join(name.to_string());
        let bytes = fs::read(&path).unwrap_or_default();
        let hashes = postcard::from_bytes(&bytes).unwrap_or_default();
        Ok(Self { path, hashes, read_at: SystemTime::now() })
    }

    pub fn hash_of(&self, stamp: FileStamp) -> Option<Sha256> {
        self.hashes.get(&stamp).copied().map(Sha256)
    }

    pub fn replace(self, files: impl Iterator<Item = (FileStamp, Sha256)>) -> Result<()> {
        let settled = files.filter(|(stamp, _)| stamp.had_settled_by(self.read_at));
        let hashes: HashMap<_, _> = settled.map(|(stamp, hash)| (stamp, hash.0)).collect();
        if hashes == self.hashes {
            return Ok(());
        }
        let folder = self.path.parent().unwrap_or(&self.path);
        files::make_private_folder(folder)?;
        for entry in folder.read_dir()?.flatten() {
            let age =
                entry.metadata().and_then(|found| found.modified()).ok().and_then(|at| at.elapsed().ok());
            if age > Some(KEPT_FOR) {
                // Another process may have been quicker.
                drop(fs::remove_file(entry.path()));
            }
        }
        let mut draft = files::draft_beside(&self.path)?;
        draft.write_all(&postcard::to_stdvec(&hashes)?)?;
        files::publish(draft, &self.path)
    }
}
