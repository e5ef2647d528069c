//! The text chosen for each setting, and where it came from.

use std::error::Error;
use std::io::Write;
use std::path::Path;

use anyhow::{Chain, Context, Result, anyhow, bail};
use beckon_proto::text::printable;
use beckon_sys::{files, installed};
use clap::error::ContextKind;
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, FromArgMatches};
use serde_json::{Map, Value, json};

use super::arguments::Arguments;
use super::parse::{is_off, text_of};
use super::settings::{Settings, name_of};
use super::webhook::Webhook;
use super::xmr::XmrConfig;

struct RawSetting {
    declaration: Arg,
    text: String,
    source: String,
}

impl RawSetting {
    fn at_default(declaration: &Arg) -> Self {
        let text = declaration.get_default_values()[0].to_string_lossy().into_owned();
        Self { declaration: declaration.clone(), text, source: "default".into() }
    }

    fn name(&self) -> &str {
        self.declaration.get_id().as_str()
    }

    fn flag(&self) -> String {
        format!("--{}", self.name().replace('_', "-"))
    }

    fn variable(&self) -> String {
        format!("BECKON_{}", self.name().to_uppercase())
    }

    fn set(&mut self, text: String, source: String) {
        self.text = text;
        self.source = source;
    }

    /// The text, less any secret. A URL may hold a password.
    fn shown(&self) -> String {
        if self.declaration.is_hide_set() && !is_off(&self.text) {
            return "(hidden)".into();
        }
        let is_url = matches!(self.declaration.get_value_names(), Some([name]) if name.starts_with("URL"));
        match self.text.rsplit_once('@') {
            Some((_, host)) if is_url => format!("(hidden)@{host}"),
            _ => self.text.clone(),
        }
    }
}

/// Every declared setting exactly once, with the text from the source that won. Nothing is parsed yet.
pub struct RawConfig {
    /// In the order of their declarations.
    settings: Vec<RawSetting>,
    /// Things that were read and have no effect, each with the reason.
    notes: Vec<String>,
    webhooks: Vec<Value>,
}

impl RawConfig {
    /// Later sources win: defaults, XMR's file, XMR's variables, our file, our variables, flags.
    pub fn gather(matches: &ArgMatches) -> Result<Self> {
        let settings = Settings::declarations().get_arguments().map(RawSetting::at_default).collect();
        let mut raw = Self { settings, notes: Vec::new(), webhooks: Vec::new() };
        let mut paths = Arguments::from_arg_matches(matches)?.config;
        if paths.is_empty() {
            // The package's file is read, unless a flag or a variable gives this relay a folder of its own.
            raw.read_variables_and_flags(matches);
            paths.extend(installed::RELAY.config_for(raw.setting(name_of!(data_dir)).text.as_ref()));
        }
        let is_json = |path: &Path| path.extension().is_some_and(|end| end.eq_ignore_ascii_case("json"));
        let xmr = XmrConfig::read(paths.iter().filter(|path| is_json(path)))?;
        for (name, text, source) in xmr.settings {
            raw.setting(name).set(text, source);
        }
        raw.notes = xmr.notes;
        for path in paths.iter().filter(|path| !is_json(path)) {
            raw.read_toml(path)?;
        }
        raw.read_variables_and_flags(matches);
        raw.refuse_mistyped_variables()?;
        Ok(raw)
    }

    fn setting(&mut self, name: &str) -> &mut RawSetting {
        self.settings.iter_mut().find(|setting| setting.name() == name).expect("`name_of!` checked the name")
    }

    fn read_toml(&mut self, path: &Path) -> Result<()> {
        for (key, value) in files::parse_toml::<Map<String, Value>>(&files::read_text(path)?, path)? {
            let typed = key.to_lowercase().replace('-', "_");
            if key == "webhook" {
                self.webhooks.extend(value.as_array().cloned().unwrap_or_else(|| vec![value]));
                continue;
            }
            if typed.starts_with("webhook") {
                bail!(
                    "{}: there is no setting {key:?}; each webhook is a table under [[webhook]]",
                    path.display()
                );
            }
            let distance = |setting: &&mut RawSetting| strsim::damerau_levenshtein(setting.name(), &typed);
            let nearest = self.settings.iter_mut().min_by_key(distance).expect("there are settings");
            if nearest.name() != key {
                bail!("{}: there is no setting {key:?}; the nearest is {}", path.display(), nearest.name());
            }
            let source = format!("{key} in {}", path.display());
            nearest.set(text_of(&value).with_context(|| source.clone())?, source);
        }
        Ok(())
    }

    fn read_variables_and_flags(&mut self, matches: &ArgMatches) {
        for setting in &mut self.settings {
            if let Ok(text) = std::env::var(setting.variable()) {
                setting.set(text, setting.variable());
            }
            if let Ok(Some(text)) = matches.try_get_one::<String>(setting.name())
                && matches.value_source(setting.name()) == Some(ValueSource::CommandLine)
            {
                setting.set(text.clone(), setting.flag());
            }
        }
    }

    /// Only near misses, since Beckon's other programs have variables too.
    fn refuse_mistyped_variables(&self) -> Result<()> {
        let known: Vec<_> = self.settings.iter().map(RawSetting::variable).collect();
        let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
        for name in names.filter(|name| !known.contains(name)) {
            if let Some(meant) = known.iter().find(|known| strsim::damerau_levenshtein(known, &name) == 1) {
                bail!("there is no variable {name}; did you mean {meant}?");
            }
        }
        Ok(())
    }

    /// Under sudo, becomes the packaged service's user. Call it before [`Settings::read`], which opens files.
    pub fn become_service_user(&self) -> Result<()> {
        let data_dir = self.settings.iter().find(|setting| setting.name() == name_of!(data_dir));
        let text = data_dir.expect("`name_of!` checked the name").text.trim();
        installed::RELAY.become_owner_of(&files::expand_home(text.as_ref()))
    }

    /// The names of the settings whose text differs.
    pub(crate) fn changed_from<'a>(&self, earlier: &'a Self) -> impl Iterator<Item = &'a str> {
        let pairs = self.settings.iter().zip(&earlier.settings);
        pairs.filter(|(now, then)| now.text != then.text).map(|(_, then)| then.name())
    }

    /// Clap's own message would name a flag, whatever the source was, and would quote a secret.
    fn explain(&self, error: &clap::Error) -> anyhow::Error {
        let usage = error.get(ContextKind::InvalidArg).map(ToString::to_string).unwrap_or_default();
        let culprit = self.settings.iter().find(|setting| usage.split(' ').next() == Some(&setting.flag()));
        let (Some(setting), Some(cause)) = (culprit, error.source()) else {
            return anyhow!("{usage}: {}", error.kind());
        };
        let causes: Vec<_> = Chain::new(cause).map(ToString::to_string).collect();
        anyhow!("{} = {:?} (from {}): {}", setting.name(), setting.shown(), setting.source, causes.join(": "))
    }

    pub fn print(&self, as_json: bool) -> Result<()> {
        let mut out = std::io::stdout().lock();
        let webhooks: Vec<_> = Webhook::read_all(&self.webhooks)?.iter().map(Webhook::shown).collect();
        if as_json {
            let mut settings = Map::new();
            for setting in &self.settings {
                settings
                    .insert(setting.name().into(), json!({"value": setting.shown(), "from": setting.source}));
            }
            return Ok(writeln!(
                out,
                "{}",
                json!({"settings": settings, "webhooks": webhooks, "notes": self.notes})
            )?);
        }
        let values: Vec<_> = self.settings.iter().map(|each| printable(&each.shown()).to_string()).collect();
        let width = values.iter().map(String::len).max().unwrap_or(0);
        for (setting, value) in self.settings.iter().zip(values) {
            writeln!(out, "{:22} {value:width$}  {}", setting.name(), printable(&setting.source))?;
        }
        for (number, webhook) in (1..).zip(webhooks) {
            writeln!(out, "webhook {number}: {}", printable(&webhook.to_string()))?;
        }
        for note in &self.notes {
            writeln!(out, "note: {}", printable(note))?;
        }
        Ok(())
    }
}

impl Settings {
    /// Parses and checks the settings, and reads the tokens and the certificate that they name.
    pub fn read(raw: &RawConfig) -> Result<Self> {
        let words = raw.settings.iter().map(|setting| format!("{}={}", setting.flag(), setting.text.trim()));
        let matches =
            Self::declarations().try_get_matches_from(words).map_err(|error| raw.explain(&error))?;
        let mut settings = Self::from_arg_matches(&matches)?;
        settings.webhooks = Webhook::read_all(&raw.webhooks)?;
        settings.combine()
    }
}
