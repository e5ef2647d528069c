//! Deleting from the store the releases that no display needs.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use beckon_proto::Name;
use beckon_proto::manifest::{Manifest, Sha256};
use beckon_proto::standing::Slot;
use beckon_proto::store::{self, HeldReleases};
use serde::Serialize;

use super::usage;
use crate::fleet::home::Home;
use crate::fleet::standing::Rulebook;
use crate::fleet::store::Store;
use crate::fleet::{locks, sync};
use crate::registry::names::folded;

#[derive(Serialize)]
pub struct Pruned {
    pub releases: Vec<Name>,
    pub files: usize,
    pub bytes: u64,
}

/// It needs the relay, and catches up by itself. One that was cut short is finished by the next.
pub fn prune(home: &mut Home, folder: Option<&Path>, is_dry_run: bool, force: bool) -> Result<Pruned> {
    let store = Store::open(home, folder)?;
    let _lock = locks::rules(home)?;
    sync::pull(home).context("another home may have assigned any release")?;
    sync::catch_up(home)?;
    let needed = needed_names(home, force)?;
    let records = home.registry.releases()?;
    let last_assigned = records.iter().filter_map(|record| Some(record.last_assignment.as_ref()?.made)).max();
    // One that came after the last assignment is waiting for its own.
    let (kept, unneeded): (Vec<_>, Vec<_>) = records
        .into_iter()
        .partition(|record| needed.contains(&folded(&record.release.name)) || record.stored > last_assigned);
    let stored = unneeded.iter().filter(|record| record.stored.is_some());
    let releases: Vec<_> = stored.map(|record| record.release.name.clone()).collect();

    // Two names may be for the same files.
    let mut hashes: HashSet<_> = unneeded.iter().map(|record| record.release.hash).collect();
    for record in kept {
        hashes.remove(&record.release.hash);
    }
    let Garbage { manifests, files } = find_garbage(&store, &hashes)?;
    if !is_dry_run {
        // First, so that nobody assigns a release that has lost some of its files.
        home.registry.mark_pruned(&releases)?;
        sync::push(home)?;
        for path in files.keys().chain(&manifests) {
            fs::remove_file(path).with_context(|| format!("cannot delete {}", path.display()))?;
        }
    }
    Ok(Pruned { releases, files: files.len(), bytes: files.values().sum() })
}

/// Of the releases that a display has or had last, and of those that a rule could give one.
fn needed_names(home: &mut Home, force: bool) -> Result<HashSet<String>> {
    let displays = usage::agents(home)?;
    let rulebook = Rulebook::read(home)?;
    let lost_at = home.registry.relay_lost_at()?;
    let mut names = HashSet::new();
    for (display, held) in displays.iter().zip(usage::held_by(home, &displays)?) {
        let may_be_forgotten = held == HeldReleases::default()
            && lost_at > Some(display.added)
            && rulebook.winner(&Slot::content(), display).is_some();
        ensure!(
            force || !may_be_forgotten,
            "the relay has lost its records, and {} has not said since which releases it has; wait for it, or give --force",
            display.name
        );
        names.extend([held.current, held.previous].iter().flatten().map(folded));
    }
    let releases = rulebook.rules_of(&Slot::content()).iter().filter_map(|rule| rule.value.release());
    names.extend(releases.map(|release| folded(&release.name)));
    Ok(names)
}

struct Garbage {
    manifests: Vec<PathBuf>,
    /// Each with its size.
    files: HashMap<PathBuf, u64>,
}

/// The files of these releases that no other manifest in the store names.
fn find_garbage(store: &Store, hashes: &HashSet<Sha256>) -> Result<Garbage> {
    let unneeded: HashSet<_> =
        hashes.iter().map(|&hash| store.folder.join(store::manifest_path(hash))).collect();
    let (manifests, others): (Vec<_>, Vec<_>) =
        store.manifests()?.into_iter().partition(|path| unneeded.contains(path));
    let read = |path: &PathBuf| {
        let manifest = Manifest::unverified(&fs::read(path)?);
        manifest.with_context(|| format!("cannot tell which files {} needs", path.display()))
    };
    let mut sizes = HashMap::new();
    for path in &manifests {
        sizes.extend(read(path)?.files.into_iter().map(|file| (file.sha256, file.size)));
    }
    for path in &others {
        for file in read(path)?.files {
            sizes.remove(&file.sha256);
        }
    }
    let files = sizes.into_iter().map(|(hash, size)| (store.folder.join(store::file_path(hash)), size));
    Ok(Garbage { manifests, files: files.filter(|(path, _)| path.exists()).collect() })
}
