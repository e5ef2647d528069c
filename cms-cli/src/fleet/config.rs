//! Where a home is, and what overrides the way to the relay that it has stored.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use beckon_sys::address::Addresses;
use beckon_sys::files;

use crate::client::{Endpoint, RelayClient};
use crate::registry::{Cms, Registry};

/// Each setting is read when it is needed, so that a bad one stops only the operations that use it.
#[derive(Clone)]
pub struct HomeConfig {
    pub folder: PathBuf,
    /// In place of the stored addresses. It is text, since a usage error would print a URL with its token.
    pub relay_urls: Option<String>,
    /// In place of the stored token.
    pub token: SecretSource,
    /// How long the relay has to answer each request.
    pub deadline: Duration,
}

impl HomeConfig {
    /// Names the home's registry in an error that came from it.
    pub fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        Registry::explain(error, &self.folder)
    }

    pub(super) fn given_relays(&self) -> Result<Option<Addresses>> {
        let Some(urls) = &self.relay_urls else { return Ok(None) };
        Ok(Some(Addresses::of_cms_ports(urls).context("--relay")?))
    }

    pub(super) fn relay_client(&self, cms: &Cms) -> Result<RelayClient> {
        let urls = self.given_relays()?.unwrap_or_else(|| cms.relays.clone());
        let given_token = self.token.read()?;
        let mut endpoints = Vec::new();
        for url in urls.iter() {
            // The stored token is for the stored relays, and is shown to no other.
            let stored_token = if cms.relays.contains(url) { cms.token.clone() } else { None };
            let token = given_token.clone().or(stored_token);
            endpoints.push(Endpoint::new(url.clone(), token, self.deadline));
        }
        Ok(RelayClient::new(endpoints))
    }
}

/// A secret is in a file or else in an environment variable, so that it is never on a command line.
#[derive(Clone)]
pub struct SecretSource {
    pub file: Option<PathBuf>,
    pub variable: &'static str,
}

impl SecretSource {
    pub(super) fn read(&self) -> Result<Option<String>> {
        let secret = match &self.file {
            Some(file) => Some(files::read_text(file)?),
            None => std::env::var(self.variable).ok(),
        };
        Ok(secret.map(|secret| secret.trim().to_owned()))
    }
}
