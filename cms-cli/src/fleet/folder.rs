//! Listing and hashing a folder of content.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use beckon_proto::manifest::{self, FILE_NAME, File, FileName};
use beckon_sys::files;
use sha2::Sha256;
use walkdir::{DirEntry, WalkDir};

/// In order of name, without hidden files and without the folder's manifest.
pub fn files_in(folder: &Path) -> Result<Vec<DirEntry>> {
    ensure!(folder.is_dir(), "{} is not a folder", folder.display());
    let is_shown =
        |entry: &DirEntry| entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".");
    let walk = WalkDir::new(folder)
        .follow_links(true)
        .sort_by(|one, other| one.path().as_os_str().cmp(other.path().as_os_str()));
    let mut files = Vec::new();
    for entry in walk.into_iter().filter_entry(is_shown) {
        let entry = entry?;
        let is_manifest = entry.depth() == 1 && entry.file_name() == FILE_NAME;
        if entry.file_type().is_file() && !is_manifest {
            files.push(entry);
        }
    }
    Ok(files)
}

pub fn name_in(folder: &Path, path: &Path) -> Result<FileName> {
    Ok(path.strip_prefix(folder)?.to_str().context("its name is not UTF-8")?.parse()?)
}

pub fn describe(folder: &Path, path: &Path) -> Result<File> {
    let name = name_in(folder, path)?;
    let (size, hash) = files::hash::<Sha256>(path)?;
    Ok(File { name, size, sha256: manifest::Sha256(hash.into()), executable: false })
}
