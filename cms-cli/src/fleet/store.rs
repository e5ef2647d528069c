//! The store's folder on this machine. A file gets its name there only once it is whole and on the disk.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use beckon_proto::manifest::{self, Manifest, Sha256};
use beckon_proto::store::{self, MANIFESTS};
use beckon_sys::files;
use tempfile::NamedTempFile;

use super::home::Home;

const DRAFT_PREFIX: &str = ".draft";

/// Only one is open on a folder at a time, so a prune cannot take what an add is counting on.
pub struct Store {
    pub folder: PathBuf,
    lock: File,
}

impl Store {
    /// With no `folder`, it is the one that this home last used.
    pub fn open(home: &Home, folder: Option<&Path>) -> Result<Self> {
        let folder = match folder {
            Some(folder) => {
                fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
                folder.to_owned()
            }
            None => home.registry.store_folder()?.context("give the store's folder, as --store DIR")?,
        };
        let unusable = || format!("cannot use the store {}; see --store", folder.display());
        let folder = folder.canonicalize().with_context(unusable)?;
        let lock = File::open(&folder)?;
        lock.lock().context("cannot lock the store")?;
        for entry in folder.read_dir()? {
            let entry = entry?;
            // A command that was killed has left it.
            if entry.file_name().as_encoded_bytes().starts_with(DRAFT_PREFIX.as_bytes()) {
                fs::remove_file(entry.path())?;
            }
        }
        Ok(Self { folder, lock })
    }

    pub fn has(&self, path: &str, size: u64) -> bool {
        self.folder.join(path).metadata().is_ok_and(|found| found.len() == size)
    }

    /// A web server must be able to read it.
    fn draft(&self) -> Result<NamedTempFile> {
        let mut builder = tempfile::Builder::new();
        let draft =
            builder.prefix(DRAFT_PREFIX).permissions(Permissions::from_mode(0o666)).tempfile_in(&self.folder);
        draft.with_context(|| format!("cannot write in {}", self.folder.display()))
    }

    fn keep(&self, draft: NamedTempFile, path: &str) -> Result<()> {
        let path = self.folder.join(path);
        draft.as_file().sync_all()?;
        fs::create_dir_all(path.parent().unwrap_or(&path))?;
        draft.persist(path)?;
        Ok(())
    }

    pub fn write(&self, path: &str, bytes: &[u8]) -> Result<()> {
        let mut draft = self.draft()?;
        draft.write_all(bytes)?;
        self.keep(draft, path)?;
        self.sync()
    }

    /// Call [`Self::sync`] after the last.
    pub fn copy_in(&self, source: &Path, file: &manifest::File) -> Result<()> {
        let mut draft = self.draft()?;
        io::copy(&mut File::open(source)?, draft.as_file_mut())?;
        let (_, hash) = files::hash::<sha2::Sha256>(draft.path())?;
        ensure!(Sha256(hash.into()) == file.sha256, "it changed while it was being added");
        self.keep(draft, &store::file_path(file.sha256))
    }

    /// Makes the names of its files durable, in whatever folders they are.
    pub fn sync(&self) -> Result<()> {
        Ok(rustix::fs::syncfs(&self.lock)?)
    }

    /// Each that the store has, whether or not this home knows its release.
    pub fn manifests(&self) -> Result<Vec<PathBuf>> {
        let folder = self.folder.join(MANIFESTS);
        if !folder.exists() {
            return Ok(Vec::new());
        }
        let mut paths = folder.read_dir()?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
        paths.retain(|path| path.extension().is_some_and(|extension| extension == "json"));
        Ok(paths)
    }

    pub fn has_manifest(&self, hash: Sha256) -> bool {
        let json = fs::read(self.folder.join(store::manifest_path(hash))).unwrap_or_default();
        Manifest::with_hash(&json, hash).is_some()
    }
}
