//! Signing a list of a folder's files, for agents to collect.

use std::fs::Permissions;
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use beckon_proto::Action;
use beckon_proto::manifest::{self, FILE_NAME, File, Manifest, Series};
use beckon_sys::wall_clock;
use rayon::prelude::*;
use serde::Serialize;
use walkdir::DirEntry;

use super::folder::{describe, files_in};
use super::home::Home;
use super::observer::Task;

#[derive(Serialize)]
pub struct Published {
    pub version: u64,
    pub files: usize,
    pub bytes: u64,
}

/// Writes the manifest into the folder. Its version is above that of the one that it replaces.
pub fn publish(home: &Home, folder: &Path) -> Result<Published> {
    let entries = files_in(folder)?;
    let path = folder.join(FILE_NAME);
    let last = last_manifest(&path)?;
    let next_version = last.as_ref().map_or(0, |last| last.version.saturating_add(1));
    let seconds_now = wall_clock().0.unsigned_abs() / 1000;
    let version = next_version.max(seconds_now);
    let series = series_in(home, folder, last.and_then(|last| last.series))?;

    let manifest = Manifest { version, series: Some(series), files: describe_all(home, folder, &entries)? };
    write(folder, &manifest.sign(&home.cms.key), version)
        .with_context(|| format!("cannot write {}", path.display()))?;
    let bytes = manifest.files.iter().map(|file| file.size).sum();
    Ok(Published { version, files: manifest.files.len(), bytes })
}

/// The action that succeeds only once a display has what was last published in `folder`.
pub fn collect_action(home: &Home, folder: &Path) -> Result<Action> {
    let path = folder.join(FILE_NAME);
    let json = std::fs::read(&path)
        .with_context(|| format!("cannot read {}; run `beckon publish` first", path.display()))?;
    let manifest =
        Manifest::verify_with(&json, &home.cms.trust()).with_context(|| path.display().to_string())?;
    // Displays would otherwise report success, with content other than what is in the folder.
    ensure!(
        is_as_listed(folder, &manifest)?,
        "{} has changed since it was published; run `beckon publish` again",
        folder.display()
    );
    Ok(Action::CollectNow { content_version: Some(manifest.version), content_series: manifest.series })
}

fn last_manifest(path: &Path) -> Result<Option<Manifest>> {
    let json = match std::fs::read(path) {
        Ok(json) => json,
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        Err(error) => return Err(error.into()),
    };
    let manifest =
        Manifest::unverified(&json).with_context(|| format!("will not replace {}", path.display()))?;
    Ok(Some(manifest))
}

/// Goes on with the `last` series, unless its manifest was copied here from another folder.
fn series_in(home: &Home, folder: &Path, last: Option<Series>) -> Result<Series> {
    let place = folder.canonicalize()?;
    // Half is random, and the other half ties that to the place.
    let series_of = |salt: &[u8]| {
        let tie: [u8; 8] = home.cms.derive_lasting(&[b"series", salt, place.as_os_str().as_encoded_bytes()]);
        Series(std::array::from_fn(|index| if index < 8 { salt[index] } else { tie[index - 8] }))
    };
    if let Some(last) = last
        && series_of(&last.0[..8]) == last
    {
        return Ok(last);
    }
    Ok(series_of(&rand::random::<[u8; 8]>()))
}

fn describe_all(home: &Home, folder: &Path, entries: &[DirEntry]) -> Result<Vec<File>> {
    let progress = home.observer.begin(Task::Hashing, entries.len());
    let describe_one = |entry: &DirEntry| {
        progress.advance(1);
        describe(folder, entry.path()).with_context(|| format!("cannot publish {}", entry.path().display()))
    };
    entries.par_iter().map(describe_one).collect()
}

fn write(folder: &Path, json: &str, version: u64) -> Result<()> {
    let limit = manifest::MAX_BYTES;
    ensure!(json.len() as u64 <= limit, "it would be over the limit of {limit} bytes");
    let mut file = tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(folder)?;
    file.write_all(json.as_bytes())?;
    // Web servers tell one version from the next by its time, to the second.
    file.as_file().set_modified(UNIX_EPOCH + Duration::from_secs(version.min(u32::MAX.into())))?;
    file.as_file().sync_all()?;
    file.persist(folder.join(FILE_NAME))?;
    Ok(())
}

/// Hashes only the files that have been touched since the manifest was written.
fn is_as_listed(folder: &Path, manifest: &Manifest) -> Result<bool> {
    let entries = files_in(folder)?;
    let published = folder.join(FILE_NAME).metadata()?.ctime();
    let mut all_match = entries.len() == manifest.files.len();
    for (entry, listed) in entries.iter().zip(&manifest.files) {
        let found = entry.metadata()?;
        let is_untouched = found.ctime() < published
            && found.len() == listed.size
            && entry.path() == folder.join(listed.name.as_str());
        if !is_untouched && describe(folder, entry.path())? != *listed {
            all_match = false;
        }
    }
    Ok(all_match)
}
