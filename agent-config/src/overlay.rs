//! A pushed configuration, and how it lies over the device's own.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use beckon_proto::Code;
use beckon_proto::store::MAX_CONFIG_BYTES;
use beckon_sys::files;
use serde::Deserialize;

use crate::device::{Config, Hook, Relays};
use crate::handler::{CommandLine, HandlerConfig, Time, WebUrl};

/// It has no setting that says who the device is, or that would keep a later one from coming.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Overlay {
    relay: Option<Relays>,
    /// Only so that a copy of a device's own file can be pushed.
    remote_config: Option<bool>,
    commands: BTreeMap<Code, HandlerConfig>,
    actions: BTreeMap<String, HandlerConfig>,
    collect: Collect,
    hook: Option<Hook>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Collect {
    store: Option<WebUrl>,
    library: Option<PathBuf>,
    after: Option<HandlerConfig>,
    interval: Option<Time<false>>,
}

impl Overlay {
    /// Checks all that can be checked away from a device. `name` is for errors.
    pub fn parse(text: &str, name: &Path) -> Result<Self> {
        ensure!(
            text.len() <= MAX_CONFIG_BYTES,
            "{} is over the limit of {} KiB",
            name.display(),
            MAX_CONFIG_BYTES / 1024
        );
        let overlay: Self = files::parse_toml(text, name)?;
        overlay.check().with_context(|| name.display().to_string())?;
        Ok(overlay)
    }

    fn check(&self) -> Result<()> {
        ensure!(
            self.remote_config != Some(false),
            "only a device's own file can switch remote_config off; `beckon unset config` takes a pushed file away"
        );
        let alone = self.over(&Config::default());
        alone.relay().transpose()?;
        alone.check_hooks()
    }

    /// A command, an action's handler and the hook are each replaced whole.
    pub fn over(&self, own: &Config) -> Config {
        let Self { relay, commands, actions, collect, hook, .. } = self.clone();
        let mut config = own.clone();
        config.relay = relay.or(config.relay);
        config.commands.extend(commands);
        config.actions.extend(actions);
        config.hook = hook.unwrap_or(config.hook);
        config.collect.store = collect.store.or(config.collect.store);
        config.collect.library = collect.library.or(config.collect.library);
        config.collect.after = collect.after.or(config.collect.after);
        config.collect.interval = collect.interval.or(config.collect.interval);
        config
    }

    /// The text of an overlay that has the relay's address from this `text`, if that has one, and nothing else.
    pub fn only_relay_of(text: &str) -> String {
        let mut table: toml::Table = text.parse().unwrap_or_default();
        table.retain(|key, _| key == "relay");
        table.to_string()
    }

    /// Every program that it names.
    pub fn programs(&self) -> Vec<CommandLine> {
        self.over(&Config::default()).programs().cloned().collect()
    }
}
