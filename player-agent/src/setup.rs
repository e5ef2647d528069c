//! Puts an agent's parts together from its configuration and its state.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use beckon_agent_config::{Config, Overlay, Source};
use beckon_link::Transport;
use beckon_link::error::ErrorKind;
use tokio::sync::mpsc::UnboundedSender;

use crate::content::{Collector, LinkSettings, ManifestSource, Origin, XiboCms};
use crate::device::Authority;
use crate::hardware::{self, Hardware};
use crate::state::{self, Store};

pub const NOT_JOINED: &str = "this display has not joined; run `beckon-agent join TOKEN` first, or set join.invite_file or collect.xibo";
pub const OTHER_HARDWARE: &str = "the agent's state was made on other hardware";

/// Starting the agent again would not help.
#[derive(Debug, thiserror::Error)]
pub enum NeedsJoin {
    #[error("{NOT_JOINED}")]
    NoFleet,
    #[error("{0}; give this one its own with `beckon-agent join --new-keys TOKEN`, or set join.invite_file")]
    Copied(&'static str),
}

pub fn parse_overlay(text: &str) -> Result<Overlay> {
    Overlay::parse(text, Path::new("the pushed configuration"))
}

#[derive(Clone)]
pub struct Setup<'a> {
    pub state_dir: &'a Path,
    pub config_file: Option<&'a Path>,
    /// `own_config`, with `pushed_config` over it if it allows that.
    pub config: Config,
    pub own_config: Config,
    pub pushed_config: String,
    pub hardware: Hardware,
}

impl<'a> Setup<'a> {
    pub fn new(state_dir: &'a Path, config_file: Option<&'a Path>) -> Result<Self> {
        let config = config_file.map(Config::load).transpose()?.unwrap_or_default();
        let hardware = Hardware::read(config.serial_file.as_deref())?;
        Ok(Self {
            state_dir,
            config_file,
            own_config: config.clone(),
            config,
            pushed_config: String::new(),
            hardware,
        })
    }

    /// The same, with this pushed configuration in place of any other.
    pub fn with_overlay(&self, text: String) -> Result<Self> {
        let own = &self.own_config;
        let config = if own.remote_config { parse_overlay(&text)?.over(own) } else { own.clone() };
        Ok(Self { config, pushed_config: text, ..self.clone() })
    }

    /// The same, with the last good pushed configuration. Asking makes no keys.
    pub fn with_stored_overlay(&self) -> Result<Self> {
        if !state::path_in(self.state_dir).exists() {
            return Ok(self.clone());
        }
        self.with_overlay(Store::open(self.state_dir)?.pushed_config()?)
    }

    /// The same, with the configuration as it is now.
    pub fn read_again(&self) -> Result<Self> {
        Self::new(self.state_dir, self.config_file)?.with_overlay(self.pushed_config.clone())
    }

    /// Whether it has a CMS to listen to, or a way to get one. Asking makes no keys.
    pub fn has_fleet(&self) -> Result<bool> {
        Ok(self.config.join.is_some()
            || self.config.xibo().is_some()
            || (state::path_in(self.state_dir).exists() && self.open_store()?.membership()?.is_some()))
    }

    /// Keys belong to the device on which they were made.
    pub fn open_store(&self) -> Result<Store> {
        state::keep_room(self.state_dir);
        let store = Store::open(self.state_dir)?;
        store.note_first_hardware(&self.hardware)?;
        Ok(store)
    }

    pub fn ledger_is_durable(&self) -> Result<bool> {
        Ok(self.config.state_is_durable || !hardware::is_in_memory(self.state_dir)?)
    }

    /// An agent that has joined a Beckon CMS takes instructions from no other, wherever it collects.
    pub fn authority(&self, store: &Store) -> Result<(Authority, Transport)> {
        if let Some(membership) = store.membership()? {
            let identity = store.identity()?;
            let channel = identity.channel();
            let urls = self.config.relay().unwrap_or(Ok(membership.display_urls));
            let transport = Transport::new(urls, channel.clone());
            let mut keys = vec![identity.opening];
            keys.extend(store.previous_opening_key()?);
            Ok((Authority::Beckon { trust: membership.trust, channel, keys }, transport))
        } else if self.config.xibo().is_some() {
            let identity = store.xibo_identity()?;
            let no_address = ErrorKind::Address.because("the CMS has not given a relay address");
            let transport = Transport::new(Err(no_address), identity.channel);
            Ok((Authority::Xibo { key: identity.opening, takes_unsealed: false }, transport))
        } else {
            bail!(NeedsJoin::NoFleet)
        }
    }

    pub fn collector(
        &self,
        store: &Store,
        link_settings: UnboundedSender<LinkSettings>,
    ) -> Result<Option<Collector>> {
        let origin = match self.config.source() {
            None => return Ok(None),
            Some(Source::Manifest(url)) => {
                let trust = store.trust()?.context(NeedsJoin::NoFleet)?;
                Origin::Manifest(ManifestSource::new(url, trust.first)?)
            }
            Some(Source::Store(url)) => Origin::Store(url.clone()),
            Some(Source::Xibo(xibo)) => {
                let name = self.hardware.name_from(&xibo.name)?;
                let identity = store.xibo_identity()?;
                let cms = XiboCms::new(xibo, name, self.config.relay(), &identity, link_settings)?;
                Origin::Xibo(Box::new(cms))
            }
        };
        Ok(Some(Collector::new(origin, self.library())))
    }

    pub fn library(&self) -> PathBuf {
        self.config.library().unwrap_or_else(|| self.state_dir.join("library"))
    }

    /// Leaves one whole release in the library, however the agent last ended.
    pub fn recover_library(&self) -> Result<()> {
        let Some(url) = self.config.store() else { return Ok(()) };
        Collector::new(Origin::Store(url.clone()), self.library()).recover()
    }
}
