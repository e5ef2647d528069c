//! Owner-only files and folders, locks, and the files that users write.

use std::ffi::OsStr;
use std::fs::{DirBuilder, File, OpenOptions, TryLockError};
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::de::DeserializeOwned;
use sha2::digest::{Digest, Output};
use tempfile::NamedTempFile;

/// A child that a killed program was just starting holds its lock for a moment.
const CLAIM_PATIENCE: Duration = Duration::from_secs(2);
/// The most bytes in a configuration or key file.
const MAX_TEXT_BYTES: u64 = 1024 * 1024;

/// Where `program` keeps its data unless told otherwise.
pub fn default_folder(program: &str) -> PathBuf {
    dirs::data_local_dir().unwrap_or_else(|| "/var/lib".into()).join(program)
}

pub fn make_private_folder(folder: &Path) -> Result<()> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(folder)
        .with_context(|| format!("cannot make the folder {}", folder.display()))
}

/// An owner-only file that vanishes unless it is published.
pub fn draft_beside(path: &Path) -> Result<NamedTempFile> {
    let path = std::path::absolute(path)?;
    let folder = path.parent().unwrap_or(&path);
    NamedTempFile::new_in(folder).with_context(|| format!("cannot write in {}", folder.display()))
}

/// Gives a draft its name, durably.
pub fn publish(draft: NamedTempFile, path: &Path) -> Result<()> {
    let folder = File::open(draft.path().parent().unwrap_or(path))?;
    draft.as_file().sync_all()?;
    draft
        .persist(path)
        .map_err(|failure| failure.error)
        .with_context(|| format!("cannot write {}", path.display()))?;
    Ok(folder.sync_all()?)
}

/// Renames a SQLite file together with its log.
pub fn move_store(from: &Path, to: &Path) -> Result<()> {
    for suffix in ["-wal", "-shm", ""] {
        let [from, to] =
            [from, to].map(|path| PathBuf::from([path.as_os_str(), OsStr::new(suffix)].join(OsStr::new(""))));
        if from.exists() {
            std::fs::rename(&from, to).with_context(|| format!("cannot move {}", from.display()))?;
        }
    }
    Ok(File::open(to.parent().unwrap_or(to))?.sync_all()?)
}

/// Opens `path`. If it or its folder is missing, makes it, for the owner alone.
pub fn open_private(path: &Path) -> Result<File> {
    make_private_folder(path.parent().unwrap_or(path))?;
    OpenOptions::new()
        .create(true)
        .append(true)
        .mode(0o600)
        .open(path)
        .with_context(|| format!("cannot open {}", path.display()))
}

/// Keeps a second `program` out of `folder` for as long as the returned file is open.
pub fn claim_folder(folder: &Path, program: &str) -> Result<File> {
    let file = open_private(&folder.join("lock"))?;
    let give_up_at = Instant::now() + CLAIM_PATIENCE;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::WouldBlock) if Instant::now() < give_up_at => {
                std::thread::sleep(CLAIM_PATIENCE / 100)
            }
            Err(TryLockError::WouldBlock) => {
                bail!("another {program} is using {}; stop it, or choose another folder", folder.display())
            }
            Err(TryLockError::Error(error)) => {
                return Err(error).with_context(|| format!("cannot lock {}", folder.display()));
            }
        }
    }
}

/// Reads a small text file, without its byte-order mark.
pub fn read_text(path: &Path) -> Result<String> {
    let read = || decode(File::open(path)?, MAX_TEXT_BYTES);
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// Reads UTF-8, or UTF-16 that has a byte-order mark.
pub fn decode(source: impl Read, limit: u64) -> Result<String> {
    let mut bytes = Vec::new();
    source.take(limit + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= limit, "it is over the limit of {} MiB", limit >> 20);
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!is_malformed, "it is neither UTF-8 nor UTF-16 with a byte-order mark; save it as UTF-8");
    Ok(text.into_owned())
}

/// Parses the `text` of the TOML file at `path`. An error names the line, and never quotes it.
pub fn parse_toml<T: DeserializeOwned>(text: &str, path: &Path) -> Result<T> {
    toml::from_str(text).map_err(|error| {
        let line = 1 + text
            .bytes()
            .take(error.span().map_or(0, |span| span.start))
            .filter(|&byte| byte == b'\n')
            .count();
        anyhow!("{} (read as TOML), line {line}: {}", path.display(), error.message())
    })
}

/// A file's size and hash.
pub fn hash<D: Digest>(path: &Path) -> std::io::Result<(u64, Output<D>)> {
    let mut reader = BufReader::with_capacity(64 * 1024, File::open(path)?);
    let mut hasher = D::new();
    let mut size = 0;
    while let chunk @ [_, ..] = reader.fill_buf()? {
        hasher.update(chunk);
        let length = chunk.len();
        reader.consume(length);
        size += length as u64;
    }
    Ok((size, hasher.finalize()))
}

/// A path from a file has had no shell to expand its `~`.
pub fn expand_home(path: &Path) -> PathBuf {
    path.strip_prefix("~")
        .ok()
        .zip(dirs::home_dir())
        .map_or_else(|| path.to_owned(), |(rest, home)| home.join(rest))
}

/// Whether a program holds the claim on `folder`. Looking takes no lock, which could turn away one that is starting.
pub fn is_claimed(folder: &Path) -> Result<bool> {
    let Ok(lock) = folder.join("lock").metadata() else { return Ok(false) };
    let inode = format!(":{} ", lock.ino());
    Ok(std::fs::read_to_string("/proc/locks")?
        .lines()
        .any(|line| line.contains("FLOCK") && line.contains(&inode)))
}
