//! What every operation works with: the registry, the CMS's key, and the way to the relay.

use std::fmt::Display;
use std::sync::Arc;

use anyhow::{Context, Result};
use beckon_sys::address::without_secrets;

use super::config::HomeConfig;
use super::observer::Observer;
use crate::client::RelayClient;
use crate::registry::{Cms, Registry};

/// An open home. Open one for each command or request, and do not keep it: `cms` and the two flags are never
/// read afresh, and a restore waits until it is dropped. Any number may be open on one folder at once.
pub struct Home {
    pub(super) config: HomeConfig,
    pub(super) registry: Registry,
    pub(super) cms: Cms,
    pub(super) relay: RelayClient,
    pub(super) observer: Arc<dyn Observer>,
    /// Set once the relay has failed, so that it is not waited for again over housekeeping.
    pub(super) is_cut_off: bool,
    pub(super) has_checked_watermark: bool,
}

impl Home {
    /// Does not contact the relay.
    pub fn open(config: &HomeConfig, observer: Arc<dyn Observer>) -> Result<Self> {
        let no_fleet = || format!("{} holds no fleet; run `beckon init` first", config.folder.display());
        let registry = Registry::open_existing(&config.folder)?.with_context(no_fleet)?;
        let cms = registry.cms()?.with_context(no_fleet)?;
        let mut relay = config.relay_client(&cms)?;
        relay.prefer(&registry.working_relay()?);
        Ok(Self {
            config: config.clone(),
            registry,
            cms,
            relay,
            observer,
            is_cut_off: false,
            has_checked_watermark: false,
        })
    }

    /// For an operation that goes on for long: forgets what was found out about the key and the relay.
    pub(super) fn reopen(&mut self) -> Result<()> {
        self.cms = self.registry.cms()?.context("the fleet has gone")?;
        self.is_cut_off = false;
        self.has_checked_watermark = false;
        Ok(())
    }

    pub(super) fn notice(&self, text: impl Display) {
        self.observer.notice(&text.to_string());
    }
}

impl Drop for Home {
    fn drop(&mut self) {
        if self.relay.has_several_addresses() {
            // Without it, the next command only waits for a dead address once more.
            drop(self.registry.set_working_relay(&without_secrets(self.relay.url())));
        }
    }
}
