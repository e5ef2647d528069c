//! Collecting content into the library, from a manifest or a store on any web server, or from a Xibo CMS.

mod answer;
mod download;
mod failure;
mod http;
mod library;
mod manifest;
mod names;
mod progress;
mod releases;
mod report;
mod retry;
mod spares;
mod store;
mod update;
mod xibo;

use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use beckon_proto::rotation::Trust;
use beckon_proto::store::HeldReleases;
use url::Url;

pub use manifest::ManifestSource;
pub use report::CollectReport;
pub use store::StoreClient;
pub use xibo::{LinkSettings, XiboCms};

use crate::device::CollectRequest;
use failure::{Transient, given_up};
use library::Library;
use releases::Releases;
use retry::Retry;

pub enum Origin {
    Manifest(ManifestSource),
    Store(Url),
    Xibo(Box<XiboCms>),
}

/// Brings the library up to date with one origin, one collection at a time. It blocks.
///
/// [`Self::collect`] goes on reporting a change until [`Self::note_announced`], so that a crash cannot hide one
/// from the player.
pub struct Collector {
    origin: Origin,
    folder: PathBuf,
    /// Held for the whole of a collection: the time before which the server asked to be left alone.
    not_before: Mutex<Instant>,
}

impl Collector {
    pub fn new(origin: Origin, folder: PathBuf) -> Self {
        Self { origin, folder, not_before: Mutex::new(Instant::now()) }
    }

    /// Finds out whether the folder will do, and which releases it has. It changes no content.
    pub fn look(&self) -> Result<Option<HeldReleases>> {
        let library = Library::open(&self.folder)?;
        let Origin::Store(_) = self.origin else { return Ok(None) };
        Ok(Some(Releases::open(&library, None)?.held()))
    }

    /// Finishes a switch of releases that was cut short. It needs no link.
    pub fn recover(&self) -> Result<()> {
        let library = Library::open(&self.folder)?;
        let mut releases = Releases::open(&library, None)?;
        if matches!(self.origin, Origin::Store(_)) && releases.is_switching() {
            let _claim = library.claim()?;
            releases.mend().context("cannot finish the last switch of releases")?;
        }
        Ok(())
    }

    /// Keeps the release that is on trial, or else goes back to the last good one. Returns what is held then.
    pub fn end_trial(&self, has_passed: bool) -> (Option<HeldReleases>, Result<()>) {
        let end = || {
            let Origin::Store(url) = &self.origin else { return Ok(()) };
            let library = Library::open(&self.folder)?;
            let _claim = library.claim()?;
            let store = StoreClient::new(url)?;
            let mut releases = Releases::open(&library, Some(&store))?;
            if has_passed { releases.accept() } else { releases.undo() }
        };
        let result = end();
        (self.look().ok().flatten(), result)
    }

    /// The report holds what was learned even if the collection failed.
    pub fn collect(&self, request: CollectRequest, time_limit: Duration) -> (CollectReport, Result<()>) {
        let mut report = CollectReport::default();
        let result = self.try_collect(request, time_limit, &mut report);
        (report, result)
    }

    fn try_collect(
        &self,
        mut request: CollectRequest,
        time_limit: Duration,
        report: &mut CollectReport,
    ) -> Result<()> {
        let mut not_before = self.not_before.lock().unwrap_or_else(PoisonError::into_inner);
        let library = Library::open(&self.folder)?;
        let _claim = library.claim()?;
        let retry = Retry { time_limit, was_asked_for: request.was_asked_for, not_before: &mut not_before };
        let result = retry.run(&library, || match &self.origin {
            Origin::Manifest(source) => source.collect(&library, &request),
            Origin::Store(url) => collect_release(url, &library, &request),
            Origin::Xibo(cms) => cms.collect(&library, &mut request, report),
        });
        report.has_changes = library.has_changes()?;
        match &self.origin {
            Origin::Manifest(source) => report.version = source.version_in(&library)?,
            Origin::Store(_) => {
                let mut releases = Releases::open(&library, None)?;
                report.releases = Some(releases.held());
                report.is_on_trial = releases.is_on_trial();
                if report.is_on_trial && report.has_changes && result.is_ok() {
                    report.tries_cut_short = releases.count_try()?;
                }
            }
            Origin::Xibo(_) => {}
        }
        result
    }

    /// Asks the source one question, and changes nothing in the library. A Xibo CMS also gives the link's settings.
    pub fn check(&self, trust: Option<&Trust>) -> Result<()> {
        let checked = match &self.origin {
            Origin::Manifest(source) => source.check(trust),
            Origin::Store(url) => StoreClient::new(url)?.check(),
            Origin::Xibo(cms) => cms.check(&Library::open(&self.folder)?),
        };
        checked.map_err(|error| if error.is::<Transient>() { given_up(&error, "") } else { error })
    }

    pub fn note_announced(&self) -> Result<()> {
        Library::open(&self.folder)?.set_has_changes(false)
    }

    pub fn submit_screenshot(&self, picture: &[u8]) -> Result<()> {
        match &self.origin {
            Origin::Xibo(cms) => cms.submit_screenshot(picture),
            Origin::Manifest(_) | Origin::Store(_) => bail!("only a Xibo CMS takes screenshots"),
        }
    }
}

/// With no assignment, it only mends the release that the library has.
fn collect_release(url: &Url, library: &Library, request: &CollectRequest) -> Result<()> {
    let store = StoreClient::new(url)?;
    let mut releases = Releases::open(library, Some(&store))?;
    match &request.assignment {
        Some(assignment) => releases.switch_to(assignment),
        None => releases.mend(),
    }
}
