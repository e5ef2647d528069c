//! What the library's file system makes of names. FAT and its kin ignore letter case and forbid some characters,
//! and others have rules of their own. So the file system is asked, by making empty files out of the player's sight.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Result, anyhow};
use beckon_proto::manifest::FileName;
use tempfile::TempDir;

/// With a capital, an accent, a colon and a last dot.
const ODD_NAME: &str = "A\u{e9}:.";
const LOOKALIKES: [&str; 3] = ["a\u{e9}:.", "Ae\u{301}:.", "A\u{e9}:"];

pub struct Trial(TempDir);

impl Trial {
    /// Nothing, if the file system of `folder` takes every name as it is.
    pub fn begin(folder: &Path) -> io::Result<Option<Self>> {
        let trial = Self(TempDir::new_in(folder)?);
        let path = |name| trial.0.path().join(name);
        let is_literal =
            File::create(path(ODD_NAME)).is_ok() && !LOOKALIKES.iter().any(|name| path(name).exists());
        Ok((!is_literal).then_some(trial))
    }

    /// Fails if the name is not allowed, or is one that was added before.
    pub fn add(&self, name: &FileName) -> Result<()> {
        let path = self.0.path().join(name.as_str());
        let made = fs::create_dir_all(path.parent().unwrap_or(&path)).and_then(|()| File::create_new(&path));
        match (made, self.meaning_of(name)) {
            (Ok(mut file), _) => Ok(file.write_all(name.as_str().as_bytes())?),
            (Err(error), _) if error.kind() == io::ErrorKind::StorageFull => Err(error.into()),
            (Err(_), Some(other)) => {
                Err(anyhow!("{name} and {other} are one name on the library's file system"))
            }
            (Err(error), None) => {
                Err(anyhow!("the library's file system does not allow the name {name}: {error}"))
            }
        }
    }

    /// Which of the added names the file system takes this one for.
    pub fn meaning_of(&self, name: &FileName) -> Option<FileName> {
        fs::read_to_string(self.0.path().join(name.as_str())).ok()?.parse().ok()
    }
}
