//! Getting one file onto the disk, whole and verified, from whatever is already there.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::path::Path;

use anyhow::Result;
use beckon_host::files;
use beckon_proto::manifest::FileName;

use super::passing;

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
            while length < self.size {
                let piece = next_piece()?;
                if piece.is_empty() {
                    break;
                }
                file.write_all(&piece)?;
                length += piece.len() as u64;
            }
        }
        file.sync_all()?;
        if length < self.size {
            Err(passing(format_args!("it ended after {length} of its {} bytes", self.size)))
        } else if self.is_at(path)? {
            Ok(())
        } else {
            fs::remove_file(path)?;
            Err(passing("it does not match its checksum"))
        }
    }
}
