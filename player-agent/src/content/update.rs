//! One change to the library. Everything waits out of the player's sight until all of it has come.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use beckon_proto::manifest::{FileName, Manifest};
use beckon_sys::wall_clock;
use walkdir::WalkDir;

use super::download::{Stream, Wanted, in_parallel};
use super::library::{Library, RESERVE_BYTES, Record, Stamp};
use super::names::NameProbe;
use super::spares::Spares;

struct Staged {
    name: FileName,
    token: String,
    path: PathBuf,
}

/// The index never names a file that is not in place. After [`Self::begin`], `keep`, `put` and `fetch` say what
/// is wanted, and [`Self::publish`] shows it to the player. Dropped sooner, it leaves its downloads for the next.
pub struct Update<'a> {
    library: &'a Library,
    records: HashMap<FileName, Record>,
    wanted: HashSet<FileName>,
    staged: Vec<Staged>,
    /// Files that stay as they are, and whose record is new.
    noted: Vec<FileName>,
    pub spares: Spares,
    executable: Vec<(FileName, bool)>,
}

impl<'a> Update<'a> {
    pub fn begin(library: &'a Library) -> Result<Self> {
        Ok(Self {
            library,
            records: library.files()?,
            wanted: HashSet::new(),
            staged: Vec::new(),
            noted: Vec::new(),
            spares: Spares::default(),
            executable: Vec::new(),
        })
    }

    /// The token of what the library holds under this name, if nothing has touched it since.
    pub fn token_of(&self, name: &FileName) -> Option<&str> {
        let record = self.records.get(name)?;
        (Stamp::of(&self.library.path_of(name)) == Some(record.stamp)).then_some(&record.token)
    }

    /// Keeps whatever the library holds under this name.
    pub fn keep(&mut self, name: &FileName) {
        self.wanted.insert(name.clone());
    }

    pub fn set_executable(&mut self, name: &FileName, is_executable: bool) {
        self.executable.push((name.clone(), is_executable));
    }

    /// Whether publishing it with this `index` would do anything.
    pub fn changes_anything(&self, index: &FileName, content: &[u8]) -> Result<bool> {
        let has_unwanted = self.records.keys().any(|name| !self.wanted.contains(name));
        let has_same_index = self.content_of(index)?.is_some_and(|held| held == content);
        Ok(!self.staged.is_empty() || !self.noted.is_empty() || has_unwanted || !has_same_index)
    }

    pub fn is_wanted(&self, name: &FileName) -> bool {
        self.wanted.contains(name)
    }

    /// What the library will hold under this name, as far as is known yet.
    pub fn content_of(&self, name: &FileName) -> Result<Option<Vec<u8>>> {
        let staged = self.staged.iter().find(|staged| staged.name == *name).map(|staged| staged.path.clone());
        let path = staged.or_else(|| self.token_of(name).map(|_| self.library.path_of(name)));
        Ok(path.map(fs::read).transpose()?)
    }

    /// The names under which the library will have something, new or old.
    pub fn names_to_hold(&self) -> HashSet<FileName> {
        let held = self.records.keys().filter(|name| self.token_of(name).is_some());
        held.chain(self.staged.iter().map(|staged| &staged.name)).cloned().collect()
    }

    /// Takes a small file that is already in memory.
    pub fn put(&mut self, name: &FileName, token: String, bytes: &[u8]) -> Result<()> {
        self.keep(name);
        let held = self.library.path_of(name);
        if !self.records.contains_key(name) && held.symlink_metadata().is_ok() {
            // A library that was filled by hand may have an older manifest.
            let found = fs::read(&held).unwrap_or_default();
            ensure!(found == bytes || Manifest::unverified(&found).is_ok(), in_the_way(name));
        }
        if self.token_of(name).is_some() && fs::read(self.library.path_of(name))? == bytes {
            if let Some(record) = self.records.get_mut(name).filter(|record| record.token != token) {
                record.token = token;
                self.noted.push(name.clone());
            }
            return Ok(());
        }
        let path = self.library.staging_path(name, &token);
        let written =
            File::create(&path).and_then(|mut file| file.write_all(bytes).and_then(|()| file.sync_all()));
        written.with_context(|| format!("cannot write {name}"))?;
        self.staged.push(Staged { name: name.clone(), token, path });
        Ok(())
    }

    /// Stages each of `files` that the library lacks. Call it once, after keeping the index.
    /// A file whose error `is_tolerable` is left as it was, and its error is returned with the others.
    pub fn fetch<'s, T: Sync>(
        &mut self,
        files: &'s [Wanted<T>],
        open: impl Fn(&'s Wanted<T>, u64) -> Result<Stream<'s>> + Sync,
        is_tolerable: fn(&anyhow::Error) -> bool,
    ) -> Result<Vec<anyhow::Error>> {
        let tolerate = |error| if is_tolerable(&error) { Ok(error) } else { Err(error) };
        let mut missing = Vec::new();
        let mut errors = Vec::new();
        for (file, allowed) in self.try_names(files)? {
            match allowed.and_then(|()| self.holds(file)) {
                Ok(true) => {}
                Ok(false) => missing.push((file, self.library.staging_path(&file.name, file.token()))),
                Err(error) => errors.push(tolerate(error)?),
            }
        }
        self.make_room(&missing)?;
        let mut copies = self.local_copies()?;
        // Content that is wanted under several names is fetched once, and then copied.
        let mut tokens = HashSet::new();
        let (firsts, repeats): (Vec<_>, Vec<_>) =
            missing.into_iter().partition(|(file, _)| tokens.insert(file.token()));
        let mut downloads = Vec::new();
        for batch in [firsts, repeats] {
            downloads.extend(in_parallel(&batch, |&(file, ref path)| {
                if let Some(source) = copies.get(file.token()) {
                    copy_if_missing(file, source, path)?;
                }
                let downloaded = file.download(path, |offset| open(file, offset));
                match downloaded.with_context(|| format!("cannot fetch {}", file.name)) {
                    Ok(()) => Ok(Ok(Staged {
                        name: file.name.clone(),
                        token: file.token().into(),
                        path: path.clone(),
                    })),
                    Err(error) => tolerate(error).map(Err),
                }
            })?);
            copies.extend(batch.into_iter().map(|(file, path)| (file.token().into(), path)));
        }
        for download in downloads {
            match download {
                Ok(staged) => self.staged.push(staged),
                Err(error) => errors.push(error),
            }
        }
        Ok(errors)
    }

    /// Where content may be on this disk already, by its token.
    fn local_copies(&self) -> Result<HashMap<String, PathBuf>> {
        let mut copies = HashMap::new();
        let staged: HashSet<_> = self.library.staged()?.into_iter().collect();
        for (path, token) in self.spares.paths(self.library).filter(|(path, _)| staged.contains(path)) {
            copies.insert(token.into(), path);
        }
        for (name, record) in &self.records {
            copies.insert(record.token.clone(), self.library.path_of(name));
        }
        Ok(copies)
    }

    /// Each file once, with whether the file system allows its name. A file that is held under a name that the
    /// file system takes for a wanted one is known by the wanted one from here on.
    fn try_names<'s, T>(&mut self, files: &'s [Wanted<T>]) -> Result<Vec<(&'s Wanted<T>, Result<()>)>> {
        let has_new_names = files.iter().any(|file| !self.records.contains_key(&file.name));
        let mut probe = if has_new_names { NameProbe::begin(&self.library.scratch()?)? } else { None };
        let mut try_name = |name: &FileName| probe.as_mut().map_or(Ok(()), |probe| probe.add(name));
        self.wanted.iter().try_for_each(&mut try_name)?;
        let distinct = files.iter().filter(|file| self.wanted.insert(file.name.clone()));
        let tried = distinct.map(|file| (file, try_name(&file.name))).collect();
        let unwanted = self.records.keys().filter(|name| !self.wanted.contains(name));
        let renamed: Vec<_> =
            unwanted.filter_map(|old| Some((old.clone(), probe.as_ref()?.meaning_of(old)?))).collect();
        let transaction = self.library.records.unchecked_transaction()?;
        for (old, new) in renamed {
            let Some(record) = self.records.remove(&old) else { continue };
            self.library.forget(&old)?;
            self.library.record(&new, &record)?;
            self.records.insert(new, record);
        }
        transaction.commit()?;
        Ok(tried)
    }

    fn holds<T>(&mut self, file: &Wanted<T>) -> Result<bool> {
        Ok(self.token_of(&file.name) == Some(file.token()) || self.adopt(file)?)
    }

    /// Returns whether the right content is there already, as in a library that was filled by hand.
    fn adopt<T>(&mut self, file: &Wanted<T>) -> Result<bool> {
        self.library.check_no_link_leads_to(&file.name)?;
        let path = self.library.path_of(&file.name);
        let known = self.records.get(&file.name);
        let may_be_right = known.is_none_or(|record| record.token == file.token());
        match Stamp::of(&path) {
            Some(stamp) if may_be_right && file.is_at(&path)? => {
                let record = Record {
                    token: file.token().into(),
                    stamp,
                    is_ours: known.is_some_and(|record| record.is_ours),
                    unwanted_since: None,
                };
                self.records.insert(file.name.clone(), record);
                self.noted.push(file.name.clone());
                Ok(true)
            }
            Some(_) if known.is_none() => Err(in_the_way(&file.name)),
            _ => Ok(false),
        }
    }

    /// Drops the downloads that nobody wants any more, and if need be the files that were only being kept in case.
    fn make_room<T>(&mut self, missing: &[(&Wanted<T>, PathBuf)]) -> Result<()> {
        let needed: HashSet<_> = missing
            .iter()
            .map(|(_, path)| path)
            .chain(self.staged.iter().map(|staged| &staged.path))
            .collect();
        let library = self.library;
        let spare: HashSet<_> = self.spares.paths(self.library).map(|(path, _)| path).collect();
        let mut unneeded = library.staged()?;
        unneeded.retain(|path| !needed.contains(path));
        let (kept, dropped): (Vec<_>, Vec<_>) = unneeded.into_iter().partition(|path| spare.contains(path));
        dropped.iter().try_for_each(fs::remove_file)?;
        let mut to_come: u64 = 0;
        for (file, path) in missing {
            let downloaded = path.metadata().map_or(0, |found| found.len());
            to_come = to_come.saturating_add(file.size.saturating_sub(downloaded));
        }
        if library.free_bytes()? < to_come.saturating_add(RESERVE_BYTES) {
            kept.iter().try_for_each(fs::remove_file)?;
        }
        let fits =
            || library.free_bytes().map(|free| to_come == 0 || to_come.saturating_add(RESERVE_BYTES) <= free);
        if !fits()? {
            self.remove_unwanted(|_, record| record.unwanted_since.is_some())?;
        }
        let needs = to_come.saturating_add(RESERVE_BYTES).div_ceil(1_000_000);
        let has = library.free_bytes()? / 1_000_000;
        ensure!(
            fits()?,
            "not enough space: the collection needs {needs} MB, and the library's disk has {has} MB free"
        );
        Ok(())
    }

    fn remove_unwanted(&mut self, is_due: impl Fn(&FileName, &Record) -> bool) -> Result<()> {
        let transaction = self.library.records.unchecked_transaction()?;
        for (name, record) in
            self.records.extract_if(|name, record| !self.wanted.contains(name) && is_due(name, record))
        {
            self.library.remove(&name, &record)?;
        }
        Ok(transaction.commit()?)
    }

    /// Deletes all that the agent put there, beginning with the `index` that names the rest.
    pub fn purge(mut self, index: &FileName) -> Result<()> {
        self.library.set_has_changes(true)?;
        self.remove_unwanted(|name, _| name == index)?;
        File::open(self.library.root())?.sync_all()?;
        self.remove_unwanted(|_, _| true)
    }

    /// Puts the staged files in place, then the `index` that names them, and only then deletes.
    /// A file that is no longer wanted stays for `grace`, unless it is among the `purged`.
    pub fn publish(
        mut self,
        index: &FileName,
        content: &[u8],
        grace: Duration,
        purged: &HashSet<FileName>,
    ) -> Result<()> {
        let files = std::mem::take(&mut self.staged);
        self.put(index, String::new(), content)?;
        let new_index = std::mem::take(&mut self.staged);
        let replaced: HashSet<_> = files.iter().map(|file| &file.name).collect();
        self.spares.set_aside(self.library, |name, token| {
            (replaced.contains(name) || !self.wanted.contains(name)) && self.token_of(name) == Some(token)
        })?;
        self.clear_the_way(&files, index)?;
        self.write_records(files.iter().chain(&new_index), !files.is_empty() || !new_index.is_empty())?;
        self.set_modes(&files);
        self.move_into_place(&files)?;
        self.move_into_place(&new_index)?;
        let lapsed = (wall_clock() - grace).0;
        self.remove_unwanted(|name, record| {
            grace.is_zero()
                || purged.contains(name)
                || record.unwanted_since.is_some_and(|since| since <= lapsed)
        })
    }

    fn set_modes(&self, files: &[Staged]) {
        let staged: HashMap<_, _> = files.iter().map(|file| (&file.name, &file.path)).collect();
        for (name, is_executable) in &self.executable {
            let path = staged.get(name).map_or_else(|| self.library.path_of(name), |&path| path.clone());
            // FAT has no modes, and refuses.
            drop(set_mode(&path, *is_executable));
        }
    }

    /// Where a file has become a folder or a folder a file, the old must go first, and the old index before that.
    fn clear_the_way(&mut self, files: &[Staged], index: &FileName) -> Result<()> {
        let names: HashSet<_> = files.iter().map(|file| file.name.as_str()).collect();
        let folders: HashSet<_> = files.iter().flat_map(|file| file.name.folders()).collect();
        let obstructs = |name: &FileName| {
            folders.contains(name.as_str()) || name.folders().any(|folder| names.contains(folder))
        };
        for name in names.iter().chain(&folders) {
            self.check_is_removable(name, folders.contains(name))?;
        }
        if self.records.keys().any(obstructs) {
            if let Some(record) = self.records.remove(index) {
                self.library.remove(index, &record)?;
            }
            File::open(self.library.root())?.sync_all()?;
            self.remove_unwanted(|name, _| obstructs(name))?;
        }
        Ok(())
    }

    /// Whatever is at `name` and is of the wrong kind must be all ours, or nothing may be deleted to make way.
    fn check_is_removable(&self, name: &str, is_to_be_folder: bool) -> Result<()> {
        let path = self.library.root().join(name);
        if !path.symlink_metadata().is_ok_and(|found| found.is_dir() != is_to_be_folder) {
            return Ok(());
        }
        for entry in WalkDir::new(&path).follow_root_links(false) {
            let entry = entry?;
            let inner = entry.path().strip_prefix(self.library.root())?.to_string_lossy();
            let is_ours = |name: FileName| self.token_of(&name).is_some() && self.records[&name].is_ours;
            ensure!(entry.file_type().is_dir() || inner.parse().is_ok_and(is_ours), in_the_way(&inner));
        }
        Ok(())
    }

    /// Before the moves, so that a power cut leaves no file of ours unrecorded. A move keeps a file's stamp.
    fn write_records<'s>(
        &mut self,
        staged: impl Iterator<Item = &'s Staged>,
        has_changes: bool,
    ) -> Result<()> {
        for Staged { name, token, path } in staged {
            let stamp = Stamp::of(path).context("a download has vanished")?;
            self.records.insert(
                name.clone(),
                Record { token: token.clone(), stamp, is_ours: true, unwanted_since: None },
            );
            self.noted.push(name.clone());
        }
        for (name, record) in &mut self.records {
            if self.wanted.contains(name) == record.unwanted_since.is_some() {
                record.unwanted_since = (!self.wanted.contains(name)).then(|| wall_clock().0);
                self.noted.push(name.clone());
            }
        }
        let transaction = self.library.records.unchecked_transaction()?;
        for name in &self.noted {
            if let Some(record) = self.records.get(name) {
                self.library.record(name, record)?;
            }
        }
        if has_changes {
            self.library.set_has_changes(true)?;
        }
        Ok(transaction.commit()?)
    }

    fn move_into_place(&self, staged: &[Staged]) -> Result<()> {
        let root = self.library.root();
        let mut folders = BTreeSet::new();
        for Staged { name, path, .. } in staged {
            folders.extend(name.folders().chain([""]));
            let failure = || format!("cannot put {name} in place");
            if let Some(folder) = name.folders().last() {
                fs::create_dir_all(root.join(folder)).with_context(failure)?;
            }
            fs::rename(path, self.library.path_of(name)).with_context(failure)?;
        }
        for folder in folders {
            File::open(root.join(folder))?.sync_all()?;
        }
        Ok(())
    }
}

fn copy_if_missing<T>(file: &Wanted<T>, source: &Path, path: &Path) -> Result<()> {
    let is_complete = path.metadata().is_ok_and(|found| found.len() == file.size);
    if !is_complete && file.is_at(source)? {
        fs::copy(source, path)?;
    }
    Ok(())
}

/// Whoever may read an executable file may run it.
fn set_mode(path: &Path, is_executable: bool) -> std::io::Result<()> {
    let mode = path.metadata()?.permissions().mode();
    let wanted = if is_executable { mode | (mode & 0o444) >> 2 } else { mode & !0o111 };
    if wanted == mode { Ok(()) } else { fs::set_permissions(path, Permissions::from_mode(wanted)) }
}

fn in_the_way(name: &impl std::fmt::Display) -> anyhow::Error {
    anyhow::anyhow!("{name} is in the library, and the agent did not put it there; move it away")
}
