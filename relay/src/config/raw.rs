//! The text chosen for each setting, and where it came from.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use beckon_proto::text::printable;
use beckon_sys::{files, installed};
use clap::ArgMatches;
use serde_json::{Map, Value, json};

use super::table::{Setting, settings};
use super::{is_off, xmr};

struct Choice {
    setting: Setting,
    text: String,
    source: String,
}

pub struct RawConfig {
    all: Vec<Choice>,
    /// Things that were read and have no effect, each with the reason.
    notes: Vec<String>,
}

impl RawConfig {
    /// Later sources win: defaults, XMR's file, XMR's variables, our file, our variables, flags.
    pub fn gather(arguments: &ArgMatches) -> Result<Self> {
        let default =
            |setting: Setting| Choice { text: setting.default.clone(), source: "default".into(), setting };
        let mut raw = Self { all: settings().into_iter().map(default).collect(), notes: Vec::new() };

        let (mut our_files, mut queue) = (Vec::new(), xmr::Queue::default());
        let paths = config_files(arguments);
        for path in &paths {
            let text = files::read_text(path)?;
            if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json")) {
                xmr::read_file(&mut raw, &mut queue, &text, path)?;
            } else {
                our_files.push((path, text));
            }
        }
        xmr::read_variables(&mut raw, &mut queue)?;
        queue.set_pace(&mut raw);
        for (path, text) in our_files {
            raw.read_toml(&text, path)?;
        }
        for choice in &mut raw.all {
            if let Ok(text) = std::env::var(choice.setting.variable()) {
                (choice.text, choice.source) = (text, choice.setting.variable());
            }
            if let Ok(Some(text)) = arguments.try_get_one::<String>(choice.setting.name) {
                (choice.text, choice.source) = (text.clone(), format!("--{}", choice.setting.flag()));
            }
        }
        raw.refuse_mistyped_variables()?;
        Ok(raw)
    }

    /// Under sudo, becomes the packaged service's user, so call it before any file is read or made for a setting.
    pub fn become_service_user(&self) -> Result<()> {
        installed::RELAY
            .become_owner_of(&self.read("data_dir", |text| Ok(files::expand_home(text.as_ref())))?)
    }

    /// Only near misses, since Beckon's other programs have variables too.
    fn refuse_mistyped_variables(&self) -> Result<()> {
        let known: Vec<_> = self.all.iter().map(|choice| choice.setting.variable()).collect();
        for name in std::env::vars_os()
            .filter_map(|(name, _)| name.into_string().ok())
            .filter(|name| !known.contains(name))
        {
            if let Some(meant) = known.iter().find(|known| strsim::damerau_levenshtein(known, &name) == 1) {
                bail!("there is no variable {name}; did you mean {meant}?");
            }
        }
        Ok(())
    }

    fn read_toml(&mut self, text: &str, path: &Path) -> Result<()> {
        for (key, value) in files::parse_toml::<Map<String, Value>>(text, path)? {
            let names = self.all.iter().map(|choice| choice.setting.name);
            let typed = key.to_lowercase().replace('-', "_");
            let nearest =
                names.min_by_key(|name| strsim::damerau_levenshtein(name, &typed)).unwrap_or_default();
            if nearest != key {
                bail!("{}: there is no setting {key:?}; the nearest is {nearest}", path.display());
            }
            let source = format!("{key} in {}", path.display());
            self.set(nearest, text_of(&value).with_context(|| source.clone())?, source);
        }
        Ok(())
    }

    pub(super) fn set(&mut self, name: &str, text: String, source: String) {
        let index = self.index_of(name);
        (self.all[index].text, self.all[index].source) = (text, source);
    }

    pub(super) fn note(&mut self, note: String) {
        self.notes.push(note);
    }

    fn index_of(&self, name: &str) -> usize {
        self.all
            .iter()
            .position(|choice| choice.setting.name == name)
            .expect("the name is in the table of settings")
    }

    pub(super) fn read<T>(&self, name: &str, parse: impl FnOnce(&str) -> Result<T>) -> Result<T> {
        let choice = &self.all[self.index_of(name)];
        parse(choice.text.trim())
            .with_context(|| format!("{name} = {:?} (from {})", choice.shown(), choice.source))
    }

    /// The settings whose text differs.
    pub(crate) fn changed_from(&self, earlier: &Self) -> impl Iterator<Item = &'static str> {
        self.all
            .iter()
            .zip(&earlier.all)
            .filter(|(now, then)| now.text != then.text)
            .map(|(now, _)| now.setting.name)
    }

    pub fn print(&self, as_json: bool) -> Result<()> {
        let mut out = std::io::stdout().lock();
        if as_json {
            let entry = |choice: &Choice| {
                (choice.setting.name.into(), json!({"value": choice.shown(), "from": choice.source}))
            };
            let settings: Map<_, _> = self.all.iter().map(entry).collect();
            return Ok(writeln!(out, "{}", json!({"settings": settings, "notes": self.notes}))?);
        }
        let values: Vec<_> = self.all.iter().map(|choice| printable(&choice.shown()).to_string()).collect();
        let width = values.iter().map(String::len).max().unwrap_or(0);
        for (choice, value) in self.all.iter().zip(values) {
            writeln!(out, "{:22} {value:width$}  {}", choice.setting.name, printable(&choice.source))?;
        }
        self.notes.iter().try_for_each(|note| Ok(writeln!(out, "note: {}", printable(note))?))
    }
}

impl Choice {
    /// The text, less any secret.
    fn shown(&self) -> String {
        match self.text.rsplit_once('@') {
            _ if self.setting.is_secret() && !is_off(&self.text) => "(hidden)".into(),
            Some((_, host)) if matches!(self.setting.name, "forward_zmq" | "forward_http" | "cluster") => {
                format!("(hidden)@{host}")
            }
            _ => self.text.clone(),
        }
    }
}

/// Those that were named, or else the package's, unless this relay has a folder of its own.
fn config_files(arguments: &ArgMatches) -> Vec<PathBuf> {
    if let Some(named) = arguments.get_many::<PathBuf>("config") {
        return named.cloned().collect();
    }
    let chosen = arguments.get_one::<String>("data_dir").cloned().or(std::env::var("BECKON_DATA_DIR").ok());
    let folder = chosen.map_or_else(|| installed::RELAY.default_folder(), PathBuf::from);
    installed::RELAY.config_for(&folder).into_iter().collect()
}

/// A value from a file, as it would be typed after a flag.
pub(super) fn text_of(value: &Value) -> Result<String> {
    Ok(match value {
        Value::String(text) => text.clone(),
        Value::Null => String::new(),
        Value::Array(items) => items.iter().map(text_of).collect::<Result<Vec<_>>>()?.join(","),
        Value::Object(_) => bail!("expected a value or a list, not a table"),
        plain => plain.to_string(),
    })
}
