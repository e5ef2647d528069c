//! What the device asks its shell to do, and what it hears back.

use std::time::Duration;

use beckon_link::error::LinkError;
use beckon_proto::manifest::Series;
use beckon_proto::rotation::Trust;
use beckon_proto::standing::Slot;
use beckon_proto::{Action, Instruction, MessageId, Outcome};

use crate::config::{CommandLine, Config, Handler, Source};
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
    Screenshot(CommandLine),
}

/// What one collection is to do besides the usual.
#[derive(Clone, Debug, Default)]
pub struct CollectRequest {
    pub was_asked_for: bool,
    pub least_version: Option<u64>,
    pub series: Option<Series>,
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
            && let Some(program) = config.screenshot_program()
        {
            return Ok(Self::Screenshot(program.clone()));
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
}

impl From<Outcome> for JobResult {
    fn from(outcome: Outcome) -> Self {
        Self { outcome, was_killed: false, collect_again_in: None, error: None }
    }
}
