//! Making a home, or changing the addresses of one that exists.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use beckon_sys::address::Addresses;

use super::config::{HomeConfig, SecretSource};
use super::home::Home;
use super::observer::Observer;
use super::sync;
use crate::registry::{Cms, Registry};

const DEFAULT_RELAY: &str = "tcp://127.0.0.1:50001";
const DISPLAY_PORT: u16 = 9505;

/// Where a home's fleet came from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    New,
    Secret,
    Existing,
}

pub struct SetupReport {
    pub origin: Origin,
    pub relays: Addresses,
    pub display_urls: Addresses,
}

/// What was given in place of the stored or default values.
struct Overrides {
    relays: Option<Addresses>,
    token: Option<String>,
    display_urls: Option<Addresses>,
}

/// With a `secret` from [`keys::export`](super::keys::export), it becomes another home of that fleet.
pub fn init(
    config: &HomeConfig,
    observer: Arc<dyn Observer>,
    display_urls: Option<Addresses>,
    secret: &SecretSource,
) -> Result<SetupReport> {
    let overrides = Overrides { relays: config.given_relays()?, token: config.token.read()?, display_urls };
    let from_secret = secret.read()?.as_deref().map(Cms::from_secret).transpose()?;
    let mut registry = Registry::open(&config.folder)?;
    let existing = registry.cms()?;
    if let Some(existing) = &existing
        && let Some(from_secret) = &from_secret
    {
        ensure!(
            existing.id_secret == from_secret.id_secret,
            "{} holds another fleet; choose another --home",
            config.folder.display()
        );
    }
    let origin = if from_secret.is_some() {
        Origin::Secret
    } else if existing.is_some() {
        Origin::Existing
    } else {
        Origin::New
    };
    let cms = match from_secret.or(existing) {
        Some(cms) => amend(cms, overrides),
        None => generate(overrides)?,
    };
    registry.save_cms(&cms)?;
    if origin == Origin::Secret {
        let mut home = Home::open(config, observer)?;
        sync::pull(&mut home).context("this home is set up, but could not read the fleet")?;
    }
    Ok(SetupReport { origin, relays: cms.relays, display_urls: cms.display_urls })
}

fn amend(old: Cms, overrides: Overrides) -> Cms {
    let relays = overrides.relays.unwrap_or_else(|| old.relays.clone());
    // The old token is for the old relays, and is shown to no other.
    let is_same_cluster = relays.iter().any(|relay| old.relays.contains(relay));
    let old_token = if is_same_cluster { old.token } else { None };
    let token = overrides.token.or(old_token);
    let display_urls = overrides.display_urls.unwrap_or(old.display_urls);
    Cms { relays, token, display_urls, ..old }
}

fn generate(overrides: Overrides) -> Result<Cms> {
    let relays = match overrides.relays {
        Some(relays) => relays,
        None => Addresses::of_cms_ports(DEFAULT_RELAY)?,
    };
    let display_urls = match overrides.display_urls {
        Some(urls) => urls,
        None => display_ports_beside(&relays)?,
    };
    Ok(Cms::generate(relays, overrides.token, display_urls))
}

fn display_ports_beside(relays: &Addresses) -> Result<Addresses> {
    let mut urls = String::new();
    for relay in relays.iter() {
        urls += &format!("tcp://{}:{DISPLAY_PORT},", relay.host_str().unwrap_or_default());
    }
    Addresses::of_display_ports(&urls)
}
