//! Getting one file onto the disk, whole and verified, from whatever is already there.

use std::fs::{self, FileTimes, OpenOptions};
use std::io::Write;
use std::path::Path;
use std::sync::Mutex;
use std::time::SystemTime;

use anyhow::Result;
use beckon_proto::manifest::{File, FileName, Sha256};
use beckon_sys::files;

use super::failure::{retry_after, transient};
use super::progress::Progress;

const DOWNLOADS_AT_ONCE: usize = 4;

/// In hex.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Digest {
    Sha256(String),
    Md5(String),
}

pub struct Wanted<T> {
    pub name: FileName,
    pub size: u64,
    pub digest: Digest,
    /// Whatever the source needs in order to find it.
    pub address: T,
}

impl From<File> for Wanted<Sha256> {
    fn from(File { name, size, sha256, .. }: File) -> Self {
        Self { name, size, digest: Digest::Sha256(sha256.to_string()), address: sha256 }
    }
}

pub struct Stream<'a> {
    /// The offset in the file at which it begins.
    pub start: u64,
    /// An empty piece is the end.
    pub next_piece: Box<dyn FnMut() -> Result<Vec<u8>> + 'a>,
}

impl<T> Wanted<T> {
    /// Stands for its content.
    pub fn token(&self) -> &str {
        let (Digest::Sha256(hash) | Digest::Md5(hash)) = &self.digest;
        hash
    }

    pub fn is_at(&self, path: &Path) -> Result<bool> {
        if !path.metadata().is_ok_and(|found| found.is_file() && found.len() == self.size) {
            return Ok(false);
        }
        let found = match self.digest {
            Digest::Sha256(_) => hex::encode(files::hash::<sha2::Sha256>(path)?.1),
            Digest::Md5(_) => hex::encode(files::hash::<md5::Md5>(path)?.1),
        };
        Ok(found == self.token())
    }

    /// Completes the file at `path`, syncs it and checks it. `open` is given the offset to go on from.
    pub fn download<'a>(&self, path: &Path, open: impl FnOnce(u64) -> Result<Stream<'a>>) -> Result<()> {
        let mut file = OpenOptions::new().create(true).append(true).open(path)?;
        let mut length = file.metadata()?.len();
        if length < self.size {
            let Stream { start, mut next_piece } = open(length)?;
            file.set_len(start)?;
            length = start;
            let mut progress = Progress::start();
            while length < self.size {
                let piece = next_piece()?;
                if piece.is_empty() {
                    break;
                }
                file.write_all(&piece)?;
                length += piece.len() as u64;
                progress.note(piece.len())?;
            }
        } else {
            // It may be from an earlier release, and a player's cache would pass over a file that got older.
            let now = SystemTime::now();
            file.set_times(FileTimes::new().set_accessed(now).set_modified(now))?;
        }
        file.sync_all()?;
        if length < self.size {
            Err(transient(format_args!("it ended after {length} of its {} bytes", self.size)))
        } else if self.is_at(path)? {
            Ok(())
        } else {
            fs::remove_file(path)?;
            Err(transient("it does not match its checksum"))
        }
    }
}

/// Does a few at a time, and starts no more after a failure.
pub fn in_parallel<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> Result<R> + Sync) -> Result<Vec<R>> {
    let waiting = Mutex::new(items);
    let next = || waiting.lock().ok()?.split_off_first();
    let worker = || {
        let mut done = Vec::new();
        while let Some(item) = next() {
            match work(item) {
                Ok(result) => done.push(result),
                Err(error) => {
                    // Leaves nothing for the other workers to start.
                    while next().is_some() {}
                    return Err(error);
                }
            }
        }
        Ok(done)
    };
    let mut results = Vec::new();
    let mut errors = Vec::new();
    std::thread::scope(|scope| {
        let workers: Vec<_> = (0..DOWNLOADS_AT_ONCE.min(items.len())).map(|_| scope.spawn(worker)).collect();
        for worker in workers {
            match worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)) {
                Ok(done) => results.extend(done),
                Err(error) => errors.push(error),
            }
        }
    });
    // The longest wait that the server asked for is the one to obey.
    match errors.into_iter().max_by_key(retry_after) {
        Some(error) => Err(error),
        None => Ok(results),
    }
}
