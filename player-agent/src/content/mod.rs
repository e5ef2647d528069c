//! Collecting content into the library, from a manifest on any web server or from a Xibo CMS.

mod answer;
mod download;
mod failure;
mod http;
mod library;
mod manifest;
mod names;
mod progress;
mod report;
mod retry;
mod update;
mod xibo;

use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use beckon_proto::rotation::Trust;

pub use manifest::ManifestSource;
pub use xibo::{LinkSettings, XiboCms};

use crate::device::CollectRequest;
use failure::{Transient, given_up};
use library::Library;
use report::CollectReport;
use retry::Retry;

pub enum Origin {
    Manifest(ManifestSource),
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
    /// Opens the library once, so that a folder that will not do is found at the start.
    pub fn new(origin: Origin, folder: PathBuf) -> Result<Self> {
        Library::open(&folder)?;
        Ok(Self { origin, folder, not_before: Mutex::new(Instant::now()) })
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
            Origin::Xibo(cms) => cms.collect(&library, &mut request, report),
        });
        report.has_changes = library.has_changes()?;
        if let Origin::Manifest(source) = &self.origin {
            report.version = source.version_in(&library)?;
        }
        result
    }

    /// Asks the source one question, and changes nothing in the library. A Xibo CMS also gives the link's settings.
    pub fn check(&self, trust: Option<&Trust>) -> Result<()> {
        let checked = match &self.origin {
            Origin::Manifest(source) => source.check(trust),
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
            Origin::Manifest(_) => bail!("only a Xibo CMS takes screenshots"),
        }
    }
}
