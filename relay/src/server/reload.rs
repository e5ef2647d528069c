//! SIGHUP: reading the settings again.

use anyhow::{Result, ensure};
use beckon_sys::logging::Logging;
use clap::ArgMatches;
use tokio::sync::watch;

use crate::config::{RawConfig, Settings, Webhook, name_of};
use crate::net::tls::Tls;
use crate::shard::{Inbox, Input, ShardConfig};

const RELOADED: [&str; 5] =
    [name_of!(tls_cert), name_of!(tls_key), name_of!(pace), name_of!(pace_ceiling), name_of!(log_level)];

pub struct Reloader {
    pub arguments: ArgMatches,
    /// As they were at the start.
    pub raw: RawConfig,
    pub logging: Logging,
}

impl Reloader {
    pub(crate) async fn reload(
        &self,
        certificates: &[Tls],
        webhooks: &watch::Sender<Vec<Webhook>>,
        inbox: &Inbox,
    ) {
        // Everything is read before anything changes.
        let (settings, left) = match self.read(certificates) {
            Ok(read) => read,
            Err(error) => {
                return tracing::error!(cause = format!("{error:#}"), "cannot reload; nothing has changed");
            }
        };
        for tls in certificates {
            tls.renew(&settings);
        }
        inbox.send(Input::Pace(ShardConfig::new(&settings).limits.pace)).await;
        webhooks.send_if_modified(|configured| {
            let had_any = !std::mem::replace(configured, settings.webhooks.clone()).is_empty();
            had_any || !configured.is_empty()
        });
        self.logging.set_level(settings.log_level);
        if !left.is_empty() {
            tracing::warn!(settings = left.join(", "), "these take effect only at a restart");
        }
        tracing::info!(pace = settings.pace, log_level = %settings.log_level, "reloaded");
    }

    /// Also returns the changed settings that a reload cannot apply.
    fn read(&self, certificates: &[Tls]) -> Result<(Settings, Vec<&str>)> {
        let raw = RawConfig::gather(&self.arguments)?;
        let settings = Settings::read(&raw)?;
        let is_switched = certificates.iter().any(|tls| tls.is_switched_by(&settings));
        ensure!(!is_switched, "switching TLS on or off for a port takes a restart");
        Ok((settings, raw.changed_from(&self.raw).filter(|name| !RELOADED.contains(name)).collect()))
    }
}
