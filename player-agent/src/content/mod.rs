//! Collecting content into the library, from a manifest on any web server or from a Xibo CMS.

mod answer;
mod download;
mod failure;
mod http;
mod library;
mod manifest;
mod names;
mod progress;
mod update;
mod xibo;

use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use beckon_proto::rotation::Trust;
use beckon_proto::text::show_duration;

pub use manifest::Publisher;
pub use xibo::{Directions, XiboCms};

use crate::device::Request;
use beckon_link::error::Kind;
use failure::{Passing, given_up, retry_after};
use library::Library;

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// However long its instruction lasts, a collection that gets nowhere ends, so that later triggers get theirs.
const MAX_PATIENCE: Duration = Duration::from_mins(10);
/// A broken download that got further than before earns this much more time.
const PATIENCE_AFTER_PROGRESS: Duration = Duration::from_mins(1);

pub enum Origin {
    Manifest(Publisher),
    Xibo(Box<XiboCms>),
}

/// What a collection learned, whether or not it succeeded.
#[derive(Default)]
pub struct Findings {
    pub version: Option<u64>,
    /// Whether the content has changed since the player was last told.
    pub has_news: bool,
    pub wants_screenshot: bool,
    pub again_in: Option<Duration>,
    pub remark: Option<String>,
}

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

    pub fn collect(&self, request: &Request, patience: Duration) -> (Findings, Result<()>) {
        let mut not_before = self.not_before.lock().unwrap_or_else(PoisonError::into_inner);
        let mut findings = Findings::default();
        let result = Library::open(&self.folder).and_then(|library| {
            let _claim = library.claim()?;
            let result = self.persevere(&library, request, patience, &mut not_before, &mut findings);
            findings.has_news = library.has_news()?;
            if let Origin::Manifest(publisher) = &self.origin {
                findings.version = publisher.version_in(&library)?;
            }
            result
        });
        (findings, result)
    }

    /// Each try takes up the downloads where the last one left them.
    fn persevere(
        &self,
        library: &Library,
        request: &Request,
        patience: Duration,
        not_before: &mut Instant,
        findings: &mut Findings,
    ) -> Result<()> {
        let mut give_up_at = Instant::now() + patience.min(MAX_PATIENCE);
        let (mut pause, mut furthest) = (FIRST_PAUSE, library.staged_bytes()?);
        let (mut wait, mut error) = (Duration::ZERO, anyhow!("an earlier try failed"));
        let mut request = request.clone();
        // An earlier collection's answer does not overrule someone who asks now.
        if request.was_asked_for && *not_before > give_up_at {
            *not_before = Instant::now();
        }
        loop {
            let asked = not_before.saturating_duration_since(Instant::now());
            if !asked.is_zero() && *not_before > give_up_at {
                return Err(given_up(
                    &error,
                    format_args!("; the server asked to be left alone for {}", show_duration(asked)),
                ));
            } else if !wait.is_zero() && Instant::now() + wait > give_up_at {
                return Err(given_up(&error, ""));
            }
            std::thread::sleep(wait.max(asked));
            let tried = match &self.origin {
                Origin::Manifest(publisher) => publisher.collect(library, &request),
                Origin::Xibo(cms) => cms.collect(library, &mut request, findings),
            };
            error = match tried {
                Err(error) if error.is::<Passing>() => error,
                ended => return ended,
            };
            *not_before = Instant::now() + retry_after(&error).unwrap_or_default();
            let staged = library.staged_bytes()?;
            if staged >= furthest + progress::LEAST_BYTES
                && error.downcast_ref::<Passing>().is_some_and(|passing| passing.trouble.kind == Kind::Closed)
            {
                (pause, furthest) = (FIRST_PAUSE, staged);
                give_up_at = give_up_at.max(Instant::now() + PATIENCE_AFTER_PROGRESS);
            }
            wait = pause.mul_f64(rand::random_range(0.5..1.0));
            pause = (2 * pause).min(LONGEST_PAUSE);
        }
    }

    /// Asks the source one question, and changes nothing in the library. A Xibo CMS also gives its directions.
    pub fn check(&self, trust: Option<&Trust>) -> Result<()> {
        let checked = match &self.origin {
            Origin::Manifest(publisher) => publisher.check(trust),
            Origin::Xibo(cms) => cms.check(&Library::open(&self.folder)?),
        };
        checked.map_err(|error| if error.is::<Passing>() { given_up(&error, "") } else { error })
    }

    pub fn note_announced(&self) -> Result<()> {
        Library::open(&self.folder)?.set_has_news(false)
    }

    pub fn submit_screenshot(&self, picture: &[u8]) -> Result<()> {
        match &self.origin {
            Origin::Xibo(cms) => cms.submit_screenshot(picture),
            Origin::Manifest(_) => bail!("only a Xibo CMS takes screenshots"),
        }
    }
}
