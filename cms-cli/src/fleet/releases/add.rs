//! Adding a folder to the store, under a name.

use std::collections::HashSet;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use beckon_proto::Name;
use beckon_proto::manifest::{self, FILE_NAME, File, Manifest, Sha256};
use beckon_proto::store::{self, Release};
use rayon::prelude::*;
use serde::Serialize;
use walkdir::DirEntry;

use super::fat;
use super::hash_cache::{FileStamp, HashCache};
use crate::fleet::folder;
use crate::fleet::home::Home;
use crate::fleet::observer::Task;
use crate::fleet::store::Store;
use crate::registry::names::normalised;

#[derive(Serialize)]
pub struct AddedRelease {
    pub name: Name,
    pub hash: Sha256,
    pub files: usize,
    pub bytes: u64,
    /// Those that the store lacked.
    pub copied_files: usize,
    pub copied_bytes: u64,
}

/// Adding the same again only puts back whatever the store has lost.
pub fn add(home: &mut Home, name: &Name, source: &Path, store: Option<&Path>) -> Result<AddedRelease> {
    let entries = list(source)?;
    let store = Store::open(home, store)?;
    ensure!(
        !store.folder.starts_with(source.canonicalize()?),
        "the store cannot be inside {}",
        source.display()
    );
    let files = describe_all(home, source, &entries)?;
    let manifest = Manifest { version: Manifest::RELEASE_VERSION, series: None, files };
    let release = Release { name: normalised(name), hash: manifest.content_hash() };
    if let Some(known) = home.registry.find_release(name)? {
        known.check_is(&release)?;
    }

    let copied = copy_missing(home, &store, &entries, &manifest.files)?;
    // Last, so that a store that has a manifest has its files.
    if !store.has_manifest(release.hash) {
        let json = manifest.sign(&home.cms.key);
        ensure!(json.len() as u64 <= manifest::MAX_BYTES, "its list of files is over the limit of 64 MiB");
        store.write(&store::manifest_path(release.hash), json.as_bytes())?;
    }
    let added = AddedRelease {
        name: release.name.clone(),
        hash: release.hash,
        files: manifest.files.len(),
        bytes: manifest.files.iter().map(|file| file.size).sum(),
        copied_files: copied.len(),
        copied_bytes: copied.iter().sum(),
    };
    home.registry.add_release(release, added.files, added.bytes)?;
    home.registry.set_store_folder(&store.folder)?;
    Ok(added)
}

fn list(source: &Path) -> Result<Vec<DirEntry>> {
    let entries = folder::files_in(source)?;
    ensure!(!entries.is_empty(), "{} has no files", source.display());
    // One from `beckon publish` is left out, but a site's own must not vanish unnoticed.
    let path = source.join(FILE_NAME);
    ensure!(
        !path.exists() || std::fs::read(&path).is_ok_and(|json| Manifest::unverified(&json).is_ok()),
        "a display keeps its list of files as {FILE_NAME}, so {} needs another name",
        path.display()
    );
    Ok(entries)
}

fn describe_all(home: &Home, source: &Path, entries: &[DirEntry]) -> Result<Vec<File>> {
    let failure = |entry: &DirEntry| format!("cannot add {}", entry.path().display());
    let name_of = |entry: &DirEntry| folder::name_in(source, entry.path()).with_context(|| failure(entry));
    let names: Vec<_> = entries.par_iter().map(name_of).collect::<Result<_>>()?;
    fat::check_names(&names)?;

    let cache = HashCache::read(home, source)?;
    let progress = home.observer.begin(Task::Hashing, entries.len());
    let describe = |entry: &DirEntry, name| -> Result<_> {
        let found = entry.metadata()?;
        let stamp = FileStamp::of(&found);
        let file = match cache.hash_of(stamp) {
            Some(sha256) => File { name, size: found.len(), sha256, executable: false },
            None => folder::describe(source, entry.path())?,
        };
        progress.advance(1);
        Ok((File { executable: found.permissions().mode() & 0o100 != 0, ..file }, stamp))
    };
    let described = entries
        .par_iter()
        .zip(names)
        .map(|(entry, name)| describe(entry, name).with_context(|| failure(entry)));
    let (files, stamps): (Vec<_>, Vec<_>) = described.collect::<Result<_>>()?;
    cache.replace(stamps.into_iter().zip(files.iter().map(|file| file.sha256)))?;
    Ok(files)
}

/// Returns the size of each file that it copied.
fn copy_missing(home: &Home, store: &Store, entries: &[DirEntry], files: &[File]) -> Result<Vec<u64>> {
    let mut hashes = HashSet::new();
    let distinct: Vec<_> = entries.iter().zip(files).filter(|(_, file)| hashes.insert(file.sha256)).collect();
    let missing: Vec<_> = distinct
        .into_par_iter()
        .filter(|(_, file)| !store.has(&store::file_path(file.sha256), file.size))
        .collect();
    if missing.is_empty() {
        return Ok(Vec::new());
    }
    let progress = home.observer.begin(Task::Copying, missing.len());
    missing.par_iter().try_for_each(|(entry, file)| {
        progress.advance(1);
        store.copy_in(entry.path(), file).with_context(|| format!("cannot add {}", entry.path().display()))
    })?;
    store.sync()?;
    Ok(missing.iter().map(|(_, file)| file.size).collect())
}
