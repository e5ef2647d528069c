//! Puts an agent's parts together from its configuration and its state.

use std::path::Path;

use anyhow::{Context, Result, bail};
use beckon_link::Transport;
use beckon_link::error::ErrorKind;
use tokio::sync::mpsc::UnboundedSender;

use crate::config::{Config, Source};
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

pub struct Setup<'a> {
    pub state_dir: &'a Path,
    pub config_file: Option<&'a Path>,
    pub config: Config,
    pub hardware: Hardware,
}

impl<'a> Setup<'a> {
    pub fn new(state_dir: &'a Path, config_file: Option<&'a Path>) -> Result<Self> {
        let config = config_file.map(Config::load).transpose()?.unwrap_or_default();
        Ok(Self { state_dir, config_file, hardware: Hardware::read(config.serial_file.as_deref())?, config })
    }

    /// The same, with the configuration as it is now.
    pub fn read_again(&self) -> Result<Self> {
        Self::new(self.state_dir, self.config_file)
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
            Some(Source::Xibo(xibo)) => {
                let name = self.hardware.name_from(&xibo.name)?;
                let identity = store.xibo_identity()?;
                let cms = XiboCms::new(xibo, name, self.config.relay(), &identity, link_settings)?;
                Origin::Xibo(Box::new(cms))
            }
        };
        let library = self.config.library().unwrap_or_else(|| self.state_dir.join("library"));
        Collector::new(origin, library).map(Some)
    }
}
