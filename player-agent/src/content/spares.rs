//! The files of releases other than the one that is wanted. They wait where downloads do, for as long as there is
//! room, so going back to such a release finds its files already downloaded.

use std::collections::HashSet;
use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use beckon_proto::manifest::FileName;

use super::library::{Library, RESERVE_BYTES};

/// Each is a name and a token.
#[derive(Default)]
pub struct Spares(HashSet<(FileName, String)>);

impl Spares {
    pub fn add(&mut self, name: FileName, token: String) {
        self.0.insert((name, token));
    }

    /// Where each would wait, with its token.
    pub fn paths<'a>(&'a self, library: &'a Library) -> impl Iterator<Item = (PathBuf, &'a str)> {
        self.0.iter().map(|(name, token)| (library.staging_path(name, token), token.as_str()))
    }

    /// Keeps each that is in place now and `is_leaving`, which is given its name and its token.
    pub fn set_aside(&self, library: &Library, is_leaving: impl Fn(&FileName, &str) -> bool) -> Result<()> {
        for (name, token) in self.0.iter().filter(|(name, token)| is_leaving(name, token)) {
            let path = library.path_of(name);
            let aside = library.staging_path(name, token);
            // FAT has no links. What cannot be kept is fetched again if it is ever needed.
            let needs_copy = fs::hard_link(&path, &aside).is_err() && !aside.exists();
            if needs_copy && path.metadata()?.len() + RESERVE_BYTES <= library.free_bytes()? {
                drop(fs::copy(&path, &aside));
            }
        }
        Ok(())
    }
}
