//! What a collection has to say besides its result.

use std::time::Duration;

/// What a collection learned, whether or not it succeeded.
#[derive(Default)]
pub struct CollectReport {
    pub version: Option<u64>,
    /// Whether the content has changed since the player was last told.
    pub has_changes: bool,
    pub wants_screenshot: bool,
    pub again_in: Option<Duration>,
    pub remark: Option<String>,
}
