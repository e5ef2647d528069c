//! What a collection has to say besides its result.

use std::time::Duration;

use beckon_proto::store::HeldReleases;

/// What a collection learned, whether or not it succeeded.
#[derive(Default)]
pub struct CollectReport {
    pub version: Option<u64>,
    /// Absent unless it was from a store.
    pub releases: Option<HeldReleases>,
    /// Whether the library has a release that the player has yet to take.
    pub is_on_trial: bool,
    /// How often the agent has stopped while it told the player of that release.
    pub tries_cut_short: u32,
    /// Whether the content has changed since the player was last told.
    pub has_changes: bool,
    pub wants_screenshot: bool,
    pub again_in: Option<Duration>,
    pub remark: Option<String>,
}
