//! `publish`.

use std::fs::Permissions;
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use beckon_proto::manifest::{self, FILE_NAME, File, Manifest, Series};
use beckon_proto::rotation::Trust;
use beckon_sys::{files, wall_clock};
use rayon::prelude::*;
use serde_json::json;
use sha2::Sha256;
use walkdir::{DirEntry, WalkDir};

use crate::home::Home;
use crate::print::{self, count};

pub fn run(home: &Home, folder: &Path) -> Result<()> {
    ensure!(folder.is_dir(), "{} is not a folder", folder.display());
    let path = folder.join(FILE_NAME);
    let last = match std::fs::read(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        read => Some(
            Manifest::unverified(&read?).with_context(|| format!("will not replace {}", path.display()))?,
        ),
    };
    let entries = files_in(folder)?;
    let progress = print::progress("Hashing", entries.len())?;
    let described = entries.par_iter().map(|entry| {
        progress.inc(1);
        describe(folder, entry.path()).with_context(|| format!("cannot publish {}", entry.path().display()))
    });
    let next = last.as_ref().map_or(0, |last| last.version.saturating_add(1));
    let version = next.max(wall_clock().0.unsigned_abs() / 1000);
    let series = series_in(home, folder, last.and_then(|last| last.series))?;
    let manifest = Manifest { version, series: Some(series), files: described.collect::<Result<_>>()? };
    drop(progress);
    write(folder, &manifest.sign(&home.cms.key), version)
        .with_context(|| format!("cannot write {}", path.display()))?;

    let (files, bytes) = (manifest.files.len(), manifest.files.iter().map(|file| file.size).sum::<u64>());
    let sentence =
        format!("Published version {version}: {}, {}.", count(files, "file"), indicatif::DecimalBytes(bytes));
    home.confirm(sentence, &json!({"version": version, "files": files, "bytes": bytes}))
}

/// Goes on with the `last` series, unless its manifest was copied here from another folder.
fn series_in(home: &Home, folder: &Path, last: Option<Series>) -> Result<Series> {
    let place = folder.canonicalize()?;
    // Half is random, and the other half ties that to the place.
    let series_of = |salt: &[u8]| {
        let tie: [u8; 8] = home.cms.lasting(&[b"series", salt, place.as_os_str().as_encoded_bytes()]);
        Series(std::array::from_fn(|index| if index < 8 { salt[index] } else { tie[index - 8] }))
    };
    let continued = last.filter(|last| series_of(&last.0[..8]) == *last);
    Ok(continued.unwrap_or_else(|| series_of(&rand::random::<[u8; 8]>())))
}

fn files_in(folder: &Path) -> Result<Vec<DirEntry>> {
    let is_shown =
        |entry: &DirEntry| entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".");
    let entries =
        WalkDir::new(folder).follow_links(true).sort_by_file_name().into_iter().filter_entry(is_shown);
    let mut entries = entries.collect::<Result<Vec<_>, _>>()?;
    entries.retain(|entry| entry.file_type().is_file() && entry.path() != folder.join(FILE_NAME));
    Ok(entries)
}

fn describe(folder: &Path, path: &Path) -> Result<File> {
    let name = path.strip_prefix(folder)?.to_str().context("its name is not UTF-8")?.parse()?;
    let (size, hash) = files::hash::<Sha256>(path)?;
    Ok(File { name, size, sha256: manifest::Sha256(hash.into()) })
}

fn write(folder: &Path, json: &str, version: u64) -> Result<()> {
    ensure!(
        json.len() as u64 <= manifest::MAX_BYTES,
        "it would be over the limit of {} bytes",
        manifest::MAX_BYTES
    );
    let mut file = tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(folder)?;
    file.write_all(json.as_bytes())?;
    // Web servers tell one version from the next by its time, to the second.
    file.as_file().set_modified(UNIX_EPOCH + Duration::from_secs(version.min(u32::MAX.into())))?;
    file.as_file().sync_all()?;
    file.persist(folder.join(FILE_NAME))?;
    Ok(())
}

pub fn published_manifest(folder: &Path, trust: &Trust) -> Result<Manifest> {
    let path = folder.join(FILE_NAME);
    let json = std::fs::read(&path)
        .with_context(|| format!("cannot read {}; run `beckon publish` first", path.display()))?;
    let manifest = Manifest::verify_with(&json, trust).with_context(|| path.display().to_string())?;
    // Displays would otherwise report success, with content other than what is in the folder.
    let (entries, published) = (files_in(folder)?, path.metadata()?.ctime());
    let is_as_listed = |(entry, listed): (&DirEntry, &File)| {
        let found = entry.metadata()?;
        let is_untouched = found.ctime() < published
            && found.len() == listed.size
            && entry.path() == folder.join(listed.name.as_str());
        anyhow::Ok(is_untouched || describe(folder, entry.path())? == *listed)
    };
    let matches = entries.iter().zip(&manifest.files).map(is_as_listed).collect::<Result<Vec<_>>>()?;
    let is_unchanged = entries.len() == manifest.files.len() && !matches.contains(&false);
    ensure!(
        is_unchanged,
        "{} has changed since it was published; run `beckon publish` again",
        folder.display()
    );
    Ok(manifest)
}
