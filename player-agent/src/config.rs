//! The device's own configuration: the only place that says what may run.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use beckon_host::{address, files};
use beckon_proto::text::{parse_duration, printable};
use beckon_proto::{Action, Code};
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::{Deserialize, Deserializer, de};
use url::Url;

const COMMAND_TIMEOUT: Duration = Duration::from_secs(60);
const REBOOT_TIMEOUT: Duration = Duration::from_mins(5);
const COLLECTION_TIMEOUT: Duration = Duration::from_hours(1);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// Takes the place of the address in the invite.
    #[serde(deserialize_with = "display_url")]
    pub relay: Option<Url>,
    pub boot_id_file: Option<PathBuf>,
    commands: BTreeMap<Code, Entry>,
    collect: Collect,
    hook: Hook,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Collect {
    command: Option<Entry>,
    interval: Time,
}

impl Default for Collect {
    fn default() -> Self {
        Self { command: None, interval: Time(Duration::from_mins(30)) }
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Hook {
    command: Option<Entry>,
}

/// A program, and how to run it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Program {
    pub path: String,
    pub arguments: Vec<String>,
    pub timeout: Duration,
    /// Further attempts after a non-zero exit status.
    pub retries: u8,
    pub returns_output: bool,
    pub reboots: bool,
}

impl Config {
    pub fn load(path: &Path) -> anyhow::Result<Self> {
        files::parse_toml(&files::read_text(path)?, path)
    }

    /// The time between collections that nobody asked for, if there is a way to collect.
    pub fn collection_interval(&self) -> Option<Duration> {
        self.collect.command.as_ref().map(|_| self.collect.interval.0)
    }

    /// What to run for `action`, or which setting is missing.
    pub fn program_for(&self, action: &Action) -> Result<Program, String> {
        let (entry, setting, timeout) = match action {
            Action::CollectNow => {
                (self.collect.command.as_ref(), "collect.command".into(), COLLECTION_TIMEOUT)
            }
            Action::CommandAction { command_code: code } => {
                (self.commands.get(code), format!("commands.{}", printable(code.as_str())), COMMAND_TIMEOUT)
            }
            _ => (self.hook.command.as_ref(), "hook.command".into(), COMMAND_TIMEOUT),
        };
        let Entry(table) =
            entry.ok_or_else(|| format!("the display's configuration does not set {setting}"))?;
        // Only a command is sure not to be run again after the reboot.
        let reboots = table.reboots && matches!(action, Action::CommandAction { .. });
        let default_timeout = if reboots { REBOOT_TIMEOUT } else { timeout };
        Ok(Program {
            path: table.run.path.clone(),
            arguments: table.run.arguments.clone(),
            timeout: table.timeout.map_or(default_timeout, |time| time.0),
            retries: table.retries,
            returns_output: table.output,
            reboots,
        })
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Table {
    run: CommandLine,
    timeout: Option<Time>,
    #[serde(default)]
    retries: u8,
    #[serde(default)]
    output: bool,
    #[serde(default)]
    reboots: bool,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Vec<String>")]
struct CommandLine {
    path: String,
    arguments: Vec<String>,
}

impl TryFrom<Vec<String>> for CommandLine {
    type Error = &'static str;

    fn try_from(words: Vec<String>) -> Result<Self, Self::Error> {
        let (path, arguments) = words.split_first().ok_or("the list must begin with a program")?;
        Ok(Self { path: path.clone(), arguments: arguments.to_vec() })
    }
}

/// A [`Table`], or just its `run`.
#[derive(Clone, Debug)]
struct Entry(Table);

impl<'de> Deserialize<'de> for Entry {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either;

        impl<'de> de::Visitor<'de> for Either {
            type Value = Table;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(r#"a list of arguments such as ["systemctl", "reboot"], since no shell is used"#)
            }

            fn visit_seq<A: de::SeqAccess<'de>>(self, list: A) -> Result<Table, A::Error> {
                let run = CommandLine::deserialize(SeqAccessDeserializer::new(list))?;
                Ok(Table { run, timeout: None, retries: 0, output: false, reboots: false })
            }

            fn visit_map<A: de::MapAccess<'de>>(self, table: A) -> Result<Table, A::Error> {
                Table::deserialize(MapAccessDeserializer::new(table))
            }
        }

        deserializer.deserialize_any(Either).map(Self)
    }
}

/// `"10m"`, or a number of seconds.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "toml::Value")]
struct Time(Duration);

impl TryFrom<toml::Value> for Time {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        match parse_duration(&value.as_str().map_or_else(|| value.to_string(), str::to_owned)) {
            Ok(Duration::ZERO) => Err("the time must be more than zero".into()),
            parsed => parsed.map(Self).map_err(|error| error.to_string()),
        }
    }
}

fn display_url<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Url>, D::Error> {
    address::display_url(&String::deserialize(deserializer)?).map(Some).map_err(de::Error::custom)
}
