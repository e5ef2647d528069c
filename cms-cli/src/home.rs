//! What every command works with: the registry, the CMS's key, and the way to the relay.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use beckon_proto::SendId;
use beckon_sys::address::{Addresses, without_secrets};
use beckon_sys::files;

use crate::arguments::Global;
use crate::client::{Endpoint, RelayClient};
use crate::registry::{Cms, Registry};

pub struct Home {
    pub registry: Registry,
    pub cms: Cms,
    pub relay: RelayClient,
    pub json: bool,
    /// Set once the relay has failed this command, so that it is not waited for again over housekeeping.
    pub is_cut_off: bool,
    /// Set once this command has looked for its mark on the relay.
    pub has_checked_watermark: bool,
    folder: PathBuf,
}

impl Home {
    pub fn open(global: &Global) -> Result<Self> {
        let no_fleet = || format!("{} holds no fleet; run `beckon init` first", global.home.display());
        let registry = Registry::open_existing(&global.home)?.with_context(no_fleet)?;
        let cms = registry.cms()?.with_context(no_fleet)?;
        let mut relay = global.relay_of(&cms)?;
        relay.prefer(&registry.working_relay()?);
        Ok(Self {
            registry,
            cms,
            relay,
            json: global.json,
            is_cut_off: false,
            has_checked_watermark: false,
            folder: global.home.clone(),
        })
    }

    /// Waits until no other process is working on the spool. The lock lasts as long as the file.
    pub fn lock_spool(&self) -> Result<File> {
        self.lock("spool")
    }

    /// The same for one send, and taken after the spool's. Sends share a few files, so that none is left behind.
    pub fn lock_send(&self, send: SendId) -> Result<File> {
        self.lock(&format!("send-{:x}", send.0[7] % 16))
    }

    pub fn lock(&self, name: &str) -> Result<File> {
        let file = files::open_private(&self.folder.join("locks").join(name))?;
        file.lock().with_context(|| format!("cannot take the lock {name}"))?;
        Ok(file)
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

impl Global {
    /// Parsed here, since a usage error would print the URL with its token.
    pub fn relay_urls(&self) -> Result<Option<Addresses>> {
        self.relay.as_deref().map(Addresses::of_cms_ports).transpose().context("--relay")
    }

    pub fn relay_of(&self, cms: &Cms) -> Result<RelayClient> {
        let (urls, given_token) = (self.relay_urls()?.unwrap_or_else(|| cms.relays.clone()), self.token()?);
        Ok(RelayClient::new(urls.iter().map(|url| {
            // The stored token is for the stored relays, and is shown to no other.
            let token =
                given_token.clone().or_else(|| cms.token.clone().filter(|_| cms.relays.contains(url)));
            Endpoint::new(url.clone(), token, self.deadline)
        })))
    }

    pub fn token(&self) -> Result<Option<String>> {
        read_token(self.token_file.as_deref(), "BECKON_TOKEN")
    }
}

/// From the file or else from the variable, so that it is never on a command line.
pub fn read_token(file: Option<&Path>, variable: &str) -> Result<Option<String>> {
    let token = file.map(files::read_text).transpose()?;
    Ok(token.or_else(|| std::env::var(variable).ok()).map(|token| token.trim().to_owned()))
}
