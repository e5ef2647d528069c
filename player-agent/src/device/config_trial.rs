//! A pushed configuration that is in use, and with which the relay has yet to be reached.

use std::time::Duration;

pub struct ConfigTrial {
    pub text: String,
    /// An uptime.
    pub began: Duration,
    pub limit: Duration,
    pub has_passed: bool,
}

impl ConfigTrial {
    pub fn ends_at(&self) -> Duration {
        self.began + self.limit
    }
}
