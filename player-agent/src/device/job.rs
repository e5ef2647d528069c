//! What the device asks its shell to do, and what it hears back.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use beckon_agent_config::{Config, Handler, Source};
use beckon_link::error::LinkError;
use beckon_proto::manifest::Series;
use beckon_proto::rotation::Trust;
use beckon_proto::standing::Slot;
use beckon_proto::store::{HeldReleases, PushedConfig, Release};
use beckon_proto::{Action, Instruction, MessageId, Outcome, Verdict};

use crate::state::Lane;

const NEEDS_MANIFEST: &str =
    "it names a published version, and the display's configuration does not set collect.manifest";

/// Each runs one job at a time.
#[derive(Clone, Debug)]
pub enum Worker {
    Lane(Lane),
    Slot(Slot),
}

/// Its worker starts nothing else until the device is given its [`JobResult`].
#[derive(Debug)]
pub struct Job {
    pub worker: Worker,
    pub task: Task,
    /// Absent for a slot, and for a collection that nobody asked for.
    pub id: Option<MessageId>,
    pub instruction: Instruction,
    /// Until the instruction times out, which is how long a failure is worth another try.
    pub time_left: Duration,
    /// The uptime at which to begin.
    pub start_at: Duration,
}

#[derive(Debug)]
pub enum Task {
    Handle(Handler),
    Collect(CollectRequest),
    /// For a layout that the display may not have yet.
    CollectThenHandle(CollectRequest, Handler),
    /// Capture the screen, and give the picture to the Xibo CMS.
    Screenshot(Handler),
    /// Fetch and check a configuration, or with none, go back to the device's own.
    Configure {
        pushed: Option<PushedConfig>,
        last_good: String,
    },
}

/// A release to switch to. Its clones share the flag, so a download can stop once nobody wants it.
#[derive(Clone, Debug)]
pub struct Assignment {
    pub release: Release,
    pub(super) is_replaced: Arc<AtomicBool>,
}

impl Assignment {
    pub fn is_replaced(&self) -> bool {
        self.is_replaced.load(Ordering::Relaxed)
    }
}

/// What one collection is to do besides the usual.
#[derive(Clone, Debug, Default)]
pub struct CollectRequest {
    pub was_asked_for: bool,
    pub least_version: Option<u64>,
    pub series: Option<Series>,
    pub assignment: Option<Assignment>,
    /// A Xibo CMS tells a ZeroMQ player of new data only by `collectNow`.
    pub refreshes_widgets: bool,
    pub stale_widgets: Vec<u32>,
    pub purge: bool,
    /// Set once a Xibo CMS has failed to give some item.
    pub is_second_try: bool,
    /// For a Xibo CMS, which must be told again each time.
    pub last_command_succeeded: bool,
    /// Which keys may sign a manifest.
    pub trust: Option<Trust>,
}

impl CollectRequest {
    pub(super) fn add(&mut self, action: &Action) {
        match *action {
            Action::CollectNow { content_version, content_series } => {
                self.least_version = self.least_version.max(content_version);
                self.series = content_series;
                self.refreshes_widgets = true;
            }
            Action::DataUpdate { widget_id } => self.stale_widgets.push(widget_id),
            Action::PurgeAll => self.purge = true,
            _ => {}
        }
    }
}

impl Task {
    /// An error names the setting that is missing.
    pub(super) fn choose(action: &Action, request: CollectRequest, config: &Config) -> Result<Self, String> {
        let source = config.source();
        if request.least_version.is_some() && !matches!(source, Some(Source::Manifest(_))) {
            return Err(NEEDS_MANIFEST.into());
        }
        if source.is_some() && config.collects_for(action) {
            return Ok(Self::Collect(request));
        }
        if let Action::ScreenShot = action
            && let Some(handler) = config.screenshot_handler()
        {
            return Ok(if config.xibo().is_some() {
                Self::Screenshot(handler)
            } else {
                Self::Handle(handler)
            });
        }
        let handler = config.handler_for(action)?;
        let needs_download = matches!(
            action,
            Action::ChangeLayout { download_required: true, .. }
                | Action::OverlayLayout { download_required: true, .. }
        );
        if source.is_some() && needs_download {
            return Ok(Self::CollectThenHandle(request, handler));
        }
        Ok(Self::Handle(handler))
    }
}

#[derive(Clone, Debug)]
pub struct JobResult {
    pub outcome: Outcome,
    /// Whether a signal from elsewhere ended it, as one does when the device shuts down.
    pub was_killed: bool,
    /// When a collection's source would like the next one.
    pub collect_again_in: Option<Duration>,
    /// Why a collection failed.
    pub error: Option<LinkError>,
    /// What the library has after a collection from a store.
    pub releases: Option<HeldReleases>,
    /// The text of a configuration that is ready for its trial.
    pub config: Option<String>,
    /// Whether the device has gone back to what it had. Then another try would only fail in the same way.
    pub is_undone: bool,
    /// What its program gave as a file. By the time that the device has it, it is encrypted.
    pub file: Option<Vec<u8>>,
}

impl JobResult {
    pub fn undone(reason: String) -> Self {
        Self { is_undone: true, ..Outcome::because(Verdict::Failed, reason).into() }
    }

    /// Why it failed, with the last line that its program printed.
    pub fn cause(&self) -> String {
        let reason = self.outcome.reason.clone().unwrap_or_default();
        let output = self.outcome.output.as_deref().unwrap_or_default();
        match output.lines().rfind(|line| !line.trim().is_empty()) {
            Some(line) => format!("{reason}: {}", line.trim()),
            None => reason,
        }
    }
}

impl From<Outcome> for JobResult {
    fn from(outcome: Outcome) -> Self {
        Self {
            outcome,
            was_killed: false,
            collect_again_in: None,
            error: None,
            releases: None,
            config: None,
            is_undone: false,
            file: None,
        }
    }
}
