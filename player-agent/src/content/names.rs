//! What the library's file system makes of names. FAT and its kin ignore letter case and forbid some characters,
//! and others have rules of their own. So the file system is asked, by making empty files out of the player's sight.

use std::fs::{self, File, FileTimes};
use std::io;
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Result, anyhow, ensure};
use beckon_proto::manifest::FileName;
use tempfile::TempDir;

/// With a capital, an accent, a colon and a last dot.
const ODD_NAME: &str = "A\u{e9}:.";
const LOOKALIKES: [&str; 3] = ["a\u{e9}:.", "Ae\u{301}:.", "A\u{e9}:"];

/// A file's time says which name it was made under, since content would take a whole cluster. FAT counts in twos.
const FIRST_TIME: Duration = Duration::from_secs(1_000_000_000);
const STEP_SECONDS: u64 = 2;

pub struct NameProbe {
    folder: TempDir,
    names: Vec<FileName>,
}

impl NameProbe {
    /// Nothing, if the file system of `parent` takes every name as it is.
    pub fn begin(parent: &Path) -> io::Result<Option<Self>> {
        let folder = TempDir::new_in(parent)?;
        let path = |name| folder.path().join(name);
        let is_literal =
            File::create(path(ODD_NAME)).is_ok() && !LOOKALIKES.iter().any(|name| path(name).exists());
        Ok((!is_literal).then_some(Self { folder, names: Vec::new() }))
    }

    /// Fails if the name is not allowed, or is one that was added before.
    pub fn add(&mut self, name: &FileName) -> Result<()> {
        let path = self.folder.path().join(name.as_str());
        let made = fs::create_dir_all(path.parent().unwrap_or(&path)).and_then(|()| File::create_new(&path));
        let file = made.map_err(|error| match self.meaning_of(name) {
            _ if error.kind() == io::ErrorKind::StorageFull => error.into(),
            Some(other) => anyhow!("{name} and {other} are one name on the library's file system"),
            None => anyhow!("the library's file system does not allow the name {name}: {error}"),
        })?;
        let time = UNIX_EPOCH + FIRST_TIME + Duration::from_secs(STEP_SECONDS * self.names.len() as u64);
        // FUSE ignores a change to only one of the two.
        file.set_times(FileTimes::new().set_accessed(time).set_modified(time))?;
        drop(file);
        self.names.push(name.clone());
        ensure!(
            self.meaning_of(name).as_ref() == Some(name),
            "the library's file system does not keep files' times"
        );
        Ok(())
    }

    /// Which of the added names the file system takes this one for.
    pub fn meaning_of(&self, name: &FileName) -> Option<FileName> {
        let modified = self.folder.path().join(name.as_str()).metadata().ok()?.modified().ok()?;
        let seconds = modified.duration_since(UNIX_EPOCH + FIRST_TIME).ok()?.as_secs();
        self.names.get(usize::try_from(seconds / STEP_SECONDS).ok()?).cloned()
    }
}
