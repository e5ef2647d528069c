//! Putting a release into the library, on trial until the player has taken it, and going back to the last good one.

use std::collections::HashSet;
use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use beckon_proto::Name;
use beckon_proto::manifest::{FILE_NAME, FileName, Manifest, Sha256};
use beckon_proto::store::{HeldReleases, Release};
use beckon_sys::files;
use serde::{Deserialize, Serialize};

use super::download::{Stream, Wanted};
use super::library::Library;
use super::store::StoreClient;
use super::update::Update;
use crate::device::Assignment;

const NOTE: &str = "releases";
const REPLACED: &str = "another assignment has replaced it";

/// A release, or with no name, what the library had from `collect.manifest`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Content {
    name: Option<Name>,
    hash: Sha256,
}

/// It is stored as JSON, so the names are fixed.
#[derive(Default, Serialize, Deserialize)]
struct History {
    /// Being downloaded.
    coming: Option<Content>,
    /// In the library, and not yet taken by the player. With none, the library has `good`.
    trial: Option<Content>,
    /// How often the agent has begun to tell the player of it.
    tries: u32,
    good: Option<Content>,
    previous: Option<Content>,
    /// Set while files are being moved. Until it is cleared, the library may have parts of two releases.
    is_switching: bool,
}

impl History {
    fn current(&self) -> Option<&Content> {
        self.trial.as_ref().or(self.good.as_ref())
    }

    fn all(&self) -> impl Iterator<Item = &Content> {
        [&self.coming, &self.trial, &self.good, &self.previous].into_iter().flatten()
    }
}

/// A library's releases. [`Self::switch_to`] puts one on trial, and then [`Self::accept`] or [`Self::undo`] ends
/// that. A switch begins only once all of its files are on the disk, so [`Self::mend`] can finish it with no link.
pub struct Releases<'a> {
    library: &'a Library,
    /// Absent where nothing may be fetched.
    store: Option<&'a StoreClient>,
    history: History,
}

impl<'a> Releases<'a> {
    pub fn open(library: &'a Library, store: Option<&'a StoreClient>) -> Result<Self> {
        Ok(Self { library, store, history: library.note(NOTE)?.unwrap_or_default() })
    }

    fn save(&self) -> Result<()> {
        self.library.set_note(NOTE, &self.history)
    }

    pub fn is_on_trial(&self) -> bool {
        self.history.trial.is_some()
    }

    /// Call it before the player is told of the release on trial. Returns how often that was begun before.
    pub fn count_try(&mut self) -> Result<u32> {
        self.history.tries += 1;
        self.save()?;
        Ok(self.history.tries - 1)
    }

    pub fn is_switching(&self) -> bool {
        self.history.is_switching
    }

    pub fn held(&self) -> HeldReleases {
        let History { good, previous, .. } = &self.history;
        let current = self.history.current().filter(|_| !self.is_switching());
        let previous = if self.is_on_trial() { good } else { previous };
        HeldReleases {
            current: current.and_then(|content| content.name.clone()),
            previous: previous.as_ref().and_then(|content| content.name.clone()),
        }
    }

    pub fn switch_to(&mut self, assignment: &Assignment) -> Result<()> {
        let Release { name, hash } = assignment.release.clone();
        let content = Content { name: Some(name), hash };
        self.note_other_content()?;
        if self.history.current() == Some(&content) {
            self.history.coming = None;
            return self.mend();
        }
        self.history.coming = Some(content.clone());
        self.save()?;
        let (update, index) = self.stage(&content, &|| assignment.is_replaced())?;
        ensure!(!assignment.is_replaced(), REPLACED);
        self.history.coming = None;
        self.history.tries = 0;
        self.history.trial = Some(content).filter(|content| self.history.good.as_ref() != Some(content));
        let published = self.publish(update, &index);
        if published.is_err() {
            // The first error says more, and the next collection tries this again.
            drop(self.undo());
        }
        published
    }

    /// Makes the library hold the current release, whole.
    pub fn mend(&mut self) -> Result<()> {
        self.note_other_content()?;
        match self.history.current().cloned() {
            Some(content) => {
                let (update, index) = self.stage(&content, &|| false)?;
                if update.changes_anything(&index_name(), &index)? || self.is_switching() {
                    self.publish(update, &index)?;
                }
            }
            None if self.is_switching() => Update::begin(self.library)?.purge(&index_name())?,
            None => {}
        }
        self.history.is_switching = false;
        self.save()?;
        self.forget_manifests()
    }

    pub fn accept(&mut self) -> Result<()> {
        if let Some(trial) = self.history.trial.take() {
            self.history.previous = self.history.good.replace(trial);
            self.save()?;
        }
        // It deletes what was kept of the release before the previous one.
        self.mend()
    }

    pub fn undo(&mut self) -> Result<()> {
        self.history.trial = None;
        self.history.is_switching = true;
        self.save()?;
        self.mend()
    }

    /// What `collect.manifest` has put in the library is the thing to go back to.
    fn note_other_content(&mut self) -> Result<()> {
        let Ok(json) = fs::read(self.library.path_of(&index_name())) else { return Ok(()) };
        let Ok(manifest) = Manifest::unverified(&json) else { return Ok(()) };
        if manifest.version == Manifest::RELEASE_VERSION || self.is_switching() {
            return Ok(());
        }
        let hash = manifest.content_hash();
        if self.history.current().is_none_or(|current| current.hash != hash) {
            self.keep_manifest(hash, &json)?;
            self.history = History { good: Some(Content { name: None, hash }), ..History::default() };
            self.save()?;
        }
        Ok(())
    }

    /// Gets whatever the library lacks of `content`, out of the player's sight. Also returns its manifest.
    fn stage(
        &self,
        content: &Content,
        is_replaced: &(dyn Fn() -> bool + Sync),
    ) -> Result<(Update<'a>, Vec<u8>)> {
        let store = self.store;
        let store = || store.ok_or_else(|| anyhow!("a file of it is missing"));
        if self.kept_manifest(content.hash).is_none() {
            self.keep_manifest(content.hash, &store()?.manifest(content.hash)?)?;
        }
        let (json, manifest) = self.kept_manifest(content.hash).context("its manifest has vanished")?;

        let mut update = Update::begin(self.library)?;
        for other in self.history.all().filter(|other| other.hash != content.hash) {
            let Some((_, other)) = self.kept_manifest(other.hash) else { continue };
            for file in other.files {
                update.spares.add(file.name, file.sha256.to_string());
            }
        }
        for file in &manifest.files {
            update.set_executable(&file.name, file.executable);
        }
        let files: Vec<_> = manifest.files.into_iter().map(Wanted::from).collect();
        let open = |file, offset| {
            ensure!(!is_replaced(), REPLACED);
            let Stream { start, mut next_piece } = store()?.open(file, offset)?;
            let next_piece = move || {
                ensure!(!is_replaced(), REPLACED);
                next_piece()
            };
            Ok(Stream { start, next_piece: Box::new(next_piece) })
        };
        update.keep(&index_name());
        update.fetch(&files, open, |_| false)?;
        Ok((update, json))
    }

    fn publish(&mut self, update: Update<'_>, index: &[u8]) -> Result<()> {
        self.history.is_switching = true;
        self.save()?;
        update.publish(&index_name(), index, Duration::ZERO, &HashSet::new())?;
        self.history.is_switching = false;
        self.save()
    }

    fn manifest_path(&self, hash: Sha256) -> PathBuf {
        self.library.manifests().join(hash.to_string())
    }

    fn kept_manifest(&self, hash: Sha256) -> Option<(Vec<u8>, Manifest)> {
        let json = fs::read(self.manifest_path(hash)).ok()?;
        let manifest = Manifest::with_hash(&json, hash)?;
        Some((json, manifest))
    }

    fn keep_manifest(&self, hash: Sha256, json: &[u8]) -> Result<()> {
        let path = self.manifest_path(hash);
        let mut draft = files::draft_beside(&path)?;
        draft.write_all(json)?;
        files::publish(draft, &path)
    }

    fn forget_manifests(&self) -> Result<()> {
        let needed: Vec<_> = self.history.all().map(|content| self.manifest_path(content.hash)).collect();
        for entry in self.library.manifests().read_dir()? {
            let path = entry?.path();
            if !needed.contains(&path) {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }
}

fn index_name() -> FileName {
    FILE_NAME.parse().expect("it is a plain name")
}
