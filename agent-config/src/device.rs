//! The device's own configuration. Unless it sets `remote_config`, nothing else says what may run.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use beckon_link::error::{ErrorKind, LinkError};
use beckon_proto::text::printable;
use beckon_proto::{Action, Code};
use beckon_sys::address::Addresses;
use beckon_sys::files;
use serde::Deserialize;
use url::Url;

use crate::handler::{CommandLine, Handler, HandlerConfig, Time, WebUrl};

const TRIAL_TIME: Duration = Duration::from_mins(5);
const COMMAND_TIMEOUT: Duration = Duration::from_secs(60);
const COLLECTION_TIMEOUT: Duration = Duration::from_hours(1);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// Takes the place of the address from the invite, or from a Xibo CMS. A bad one must not stop the agent.
    pub(crate) relay: Option<Relays>,
    pub boot_id_file: Option<PathBuf>,
    pub serial_file: Option<PathBuf>,
    /// Overrules the finding that the state folder is in memory.
    pub state_is_durable: bool,
    pub join: Option<Join>,
    /// Whether the CMS may push a configuration, and so name programs.
    pub remote_config: bool,
    remote_config_trial: Option<Time<false>>,
    pub(crate) commands: BTreeMap<Code, HandlerConfig>,
    /// By Xibo's name for the action.
    pub(crate) actions: BTreeMap<String, HandlerConfig>,
    pub(crate) collect: Collect,
    pub(crate) hook: Hook,
    screenshot: Screenshot,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(untagged, expecting = "expected an address, or a list of addresses")]
pub(crate) enum Relays {
    Text(String),
    List(Vec<String>),
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Collect {
    command: Option<HandlerConfig>,
    manifest: Option<WebUrl>,
    pub(crate) store: Option<WebUrl>,
    xibo: Option<Xibo>,
    pub(crate) library: Option<PathBuf>,
    pub(crate) after: Option<HandlerConfig>,
    pub(crate) interval: Option<Time<false>>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Xibo {
    pub url: WebUrl,
    pub key: String,
    #[serde(default = "host_name")]
    pub name: String,
    /// Take unsealed messages over plain `ws` too.
    #[serde(default)]
    pub allow_unsealed: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Hook {
    command: Option<HandlerConfig>,
    url: Option<WebUrl>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Screenshot {
    command: Option<CommandLine>,
}

/// How to join with nobody there.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Join {
    pub invite_file: PathBuf,
    #[serde(default = "host_name")]
    pub name: String,
}

pub fn host_name() -> String {
    "{hostname}".into()
}

/// Where the agent itself collects from.
pub enum Source<'a> {
    Manifest(&'a Url),
    Store(&'a Url),
    Xibo(&'a Xibo),
}

impl Config {
    pub fn load(path: &Path) -> Result<Self> {
        let config: Self = files::parse_toml(&files::read_text(path)?, path)?;
        config.check().with_context(|| path.display().to_string())?;
        Ok(config)
    }

    fn check(&self) -> Result<()> {
        let Collect { command, manifest, store, xibo, library, after, .. } = &self.collect;
        let sources = [command.is_some(), manifest.is_some(), store.is_some(), xibo.is_some()];
        ensure!(
            sources.into_iter().filter(|&is_set| is_set).count() <= 1,
            "set only one of collect.command, collect.manifest, collect.store and collect.xibo"
        );
        let has_library = library.is_some() || after.is_some();
        ensure!(
            !has_library || self.source().is_some(),
            "collect.library and collect.after need collect.manifest, collect.store or collect.xibo"
        );
        ensure!(
            !self.remote_config || store.is_some(),
            "remote_config needs collect.store, which is where a pushed configuration comes from"
        );
        self.check_hooks()
    }

    pub(crate) fn check_hooks(&self) -> Result<()> {
        ensure!(
            self.hook.command.is_none() || self.hook.url.is_none(),
            "set hook.command or hook.url, not both"
        );
        let routable = Action::NAMES
            .into_iter()
            .filter(|name| !["collectNow", "commandAction"].contains(name))
            .collect::<Vec<_>>();
        match self.actions.keys().find(|name| !routable.contains(&name.as_str())) {
            Some(name) => bail!("actions.{} is none of {}", printable(name), routable.join(", ")),
            None => Ok(()),
        }
    }

    /// Nothing, if the owner has left it to the invite or the CMS.
    pub fn relay(&self) -> Option<Result<Addresses, LinkError>> {
        let text = match self.relay.as_ref()? {
            Relays::Text(text) => text.clone(),
            Relays::List(list) => list.join(","),
        };
        (!text.trim().is_empty()).then(|| relay_addresses(&text))
    }

    pub fn source(&self) -> Option<Source<'_>> {
        let manifest = self.collect.manifest.as_ref().map(|url| Source::Manifest(&url.0));
        manifest.or(self.store().map(Source::Store)).or(self.xibo().map(Source::Xibo))
    }

    pub fn store(&self) -> Option<&Url> {
        self.collect.store.as_ref().map(|url| &url.0)
    }

    /// How long a pushed configuration has to reach the relay.
    pub fn trial_time(&self) -> Duration {
        self.remote_config_trial.map_or(TRIAL_TIME, |time| time.0)
    }

    pub fn xibo(&self) -> Option<&Xibo> {
        self.collect.xibo.as_ref()
    }

    pub fn library(&self) -> Option<PathBuf> {
        self.collect.library.as_deref().map(files::expand_home)
    }

    pub fn can_collect(&self) -> bool {
        self.collect.command.is_some() || self.source().is_some()
    }

    /// The time between collections that nobody asked for, if the owner has set one.
    pub fn collection_interval(&self) -> Option<Duration> {
        self.collect.interval.map(|time| time.0)
    }

    pub fn after_collecting(&self) -> Option<Handler> {
        self.collect.after.as_ref().map(|entry| entry.handler(COMMAND_TIMEOUT, false))
    }

    /// Whether the agent's own collection is what carries out this action.
    pub fn collects_for(&self, action: &Action) -> bool {
        match action {
            Action::CollectNow { .. } => true,
            Action::DataUpdate { .. } | Action::PurgeAll | Action::RekeyAction => {
                self.xibo().is_some() && !self.actions.contains_key(action.name())
            }
            _ => false,
        }
    }

    pub fn screenshot_handler(&self) -> Option<Handler> {
        let entry = HandlerConfig::returning_file(self.screenshot.command.clone()?);
        Some(entry.handler(COMMAND_TIMEOUT, false))
    }

    /// Every program that it names.
    pub fn programs(&self) -> impl Iterator<Item = &CommandLine> {
        let single = [&self.collect.command, &self.collect.after, &self.hook.command].into_iter().flatten();
        let entries = self.commands.values().chain(self.actions.values()).chain(single);
        entries.filter_map(HandlerConfig::program).chain(&self.screenshot.command)
    }

    pub fn command_codes(&self) -> impl Iterator<Item = &Code> {
        self.commands.keys()
    }

    /// A standing instruction is applied again at each start, so it must be safe to repeat.
    pub fn why_it_cannot_stand(&self, action: &Action) -> Option<String> {
        if action.deletes() {
            return Some(format!("unsafe: {action} deletes, so it cannot stand"));
        }
        let Action::CommandAction { command_code } = action else { return None };
        match self.commands.get(command_code) {
            Some(command) if command.is_idempotent() => None,
            Some(_) => Some(format!(
                "unsafe: the display's configuration does not mark commands.{command_code} as idempotent = true"
            )),
            None => self.handler_for(action).err(),
        }
    }

    /// Who carries out `action`, or which setting is missing.
    pub fn handler_for(&self, action: &Action) -> Result<Handler, String> {
        let missing = |setting: &str| format!("the display's configuration does not set {setting}");
        match action {
            Action::CollectNow { .. } => match &self.collect.command {
                Some(command) => Ok(command.handler(COLLECTION_TIMEOUT, false)),
                None => Err(missing("collect.command, collect.manifest, collect.store or collect.xibo")),
            },
            Action::CommandAction { command_code } => match self.commands.get(command_code) {
                // Only a command is sure not to be run again after a reboot.
                Some(command) => Ok(command.handler(COMMAND_TIMEOUT, true)),
                None => Err(missing(&format!("commands.{}", printable(command_code.as_str())))),
            },
            Action::ScreenShot if self.hook_for(action).is_none() => {
                Err(missing("screenshot.command, hook.command, hook.url or actions.screenShot"))
            }
            _ => match self.hook_for(action) {
                Some(hook) => Ok(hook.handler(COMMAND_TIMEOUT, false)),
                None => Err(missing(&format!("hook.command, hook.url or actions.{}", action.name()))),
            },
        }
    }

    /// An action's own handler comes before the general hook.
    fn hook_for(&self, action: &Action) -> Option<HandlerConfig> {
        if let Some(hook) = self.actions.get(action.name()).or(self.hook.command.as_ref()) {
            return Some(hook.clone());
        }
        self.hook.url.clone().map(HandlerConfig::post)
    }
}

/// Reads a relay's addresses from the owner or from a Xibo CMS.
pub fn relay_addresses(text: &str) -> Result<Addresses, LinkError> {
    match text.trim() {
        "" => Err(ErrorKind::Address.because("there is no relay address")),
        word if word.eq_ignore_ascii_case("disabled") => {
            Err(ErrorKind::Address.because("the relay address is DISABLED"))
        }
        text => Addresses::of_display_ports(text).map_err(|error| {
            ErrorKind::Address.because(format_args!("the relay address is malformed: {error:#}"))
        }),
    }
}
