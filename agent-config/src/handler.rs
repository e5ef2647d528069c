//! A program to run or a URL to post to, and how each is written in the configuration.

use std::fmt;
use std::time::Duration;

use beckon_proto::text::{parse_duration, parse_with_unit};
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::{Deserialize, Deserializer, de};
use url::Url;

const REBOOT_TIMEOUT: Duration = Duration::from_mins(5);

#[derive(Clone, Debug)]
pub struct Handler {
    pub target: Target,
    /// For each attempt.
    pub timeout: Duration,
    /// Further attempts after a program's non-zero exit status.
    pub retries: u8,
    pub output: OutputPolicy,
    pub reboots: bool,
}

/// What the sender gets of a program's output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OutputPolicy {
    Nothing,
    ErrorsIfItFails,
    Everything,
    /// Its standard output as a file, and its errors if it fails.
    File,
}

#[derive(Clone, Debug)]
pub enum Target {
    Run(CommandLine),
    Post(Url),
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Vec<String>")]
pub struct CommandLine {
    pub path: String,
    pub arguments: Vec<String>,
}

impl TryFrom<Vec<String>> for CommandLine {
    type Error = &'static str;

    fn try_from(words: Vec<String>) -> Result<Self, Self::Error> {
        let (path, arguments) = words.split_first().ok_or("the list must begin with a program")?;
        Ok(Self { path: path.clone(), arguments: arguments.to_vec() })
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct HandlerTable {
    run: Option<CommandLine>,
    post: Option<WebUrl>,
    timeout: Option<Time>,
    retries: u8,
    output: Option<bool>,
    file: bool,
    reboots: bool,
    idempotent: bool,
}

/// A [`HandlerTable`], or just its `run`.
#[derive(Clone, Debug)]
pub(crate) struct HandlerConfig {
    target: Target,
    table: HandlerTable,
}

impl HandlerConfig {
    pub fn post(url: WebUrl) -> Self {
        Self { target: Target::Post(url.0), table: HandlerTable::default() }
    }

    pub fn returning_file(line: CommandLine) -> Self {
        Self { target: Target::Run(line), table: HandlerTable { file: true, ..HandlerTable::default() } }
    }

    pub fn program(&self) -> Option<&CommandLine> {
        if let Target::Run(line) = &self.target { Some(line) } else { None }
    }

    /// Whether running it twice comes to the same as running it once.
    pub fn is_idempotent(&self) -> bool {
        self.table.idempotent
    }

    pub fn handler(&self, default_timeout: Duration, may_reboot: bool) -> Handler {
        let reboots = self.table.reboots && may_reboot;
        let timeout = match self.table.timeout {
            Some(time) => time.0,
            None if reboots => REBOOT_TIMEOUT,
            None => default_timeout,
        };
        let output = match self.table.output {
            _ if self.table.file => OutputPolicy::File,
            None => OutputPolicy::ErrorsIfItFails,
            Some(false) => OutputPolicy::Nothing,
            Some(true) => OutputPolicy::Everything,
        };
        Handler { target: self.target.clone(), timeout, retries: self.table.retries, output, reboots }
    }
}

impl<'de> Deserialize<'de> for HandlerConfig {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either;

        impl<'de> de::Visitor<'de> for Either {
            type Value = HandlerConfig;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(r#"a list of arguments such as ["systemctl", "reboot"], since no shell is used"#)
            }

            fn visit_seq<A: de::SeqAccess<'de>>(self, list: A) -> Result<HandlerConfig, A::Error> {
                let line = CommandLine::deserialize(SeqAccessDeserializer::new(list))?;
                Ok(HandlerConfig { target: Target::Run(line), table: HandlerTable::default() })
            }

            fn visit_map<A: de::MapAccess<'de>>(self, table: A) -> Result<HandlerConfig, A::Error> {
                let mut table = HandlerTable::deserialize(MapAccessDeserializer::new(table))?;
                if table.idempotent && table.reboots {
                    return Err(de::Error::custom(
                        "a command that reboots cannot be idempotent: it would run at each start",
                    ));
                }
                if table.file && (table.output.is_some() || table.reboots || table.post.is_some()) {
                    return Err(de::Error::custom("`file` goes with neither `output`, `reboots` nor `post`"));
                }
                match (table.run.take(), table.post.take()) {
                    (Some(line), None) => Ok(HandlerConfig { target: Target::Run(line), table }),
                    (None, Some(url)) => Ok(HandlerConfig { target: Target::Post(url.0), table }),
                    _ => Err(de::Error::custom("the table needs either `run` or `post`")),
                }
            }
        }

        deserializer.deserialize_any(Either)
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct WebUrl(pub Url);

impl TryFrom<String> for WebUrl {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let url = Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        url.map(Self).ok_or("expected an address that begins with http:// or https://")
    }
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "toml::Value")]
pub(crate) struct Time<const MAY_BE_BARE: bool = true>(pub Duration);

/// A bare number is seconds, where it is allowed.
impl<const MAY_BE_BARE: bool> TryFrom<toml::Value> for Time<MAY_BE_BARE> {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        let parse = if MAY_BE_BARE { parse_duration } else { parse_with_unit };
        match parse(&value.as_str().map_or_else(|| value.to_string(), str::to_owned)) {
            Ok(Duration::ZERO) => Err("the time must be more than zero".into()),
            parsed => parsed.map(Self).map_err(|error| error.to_string()),
        }
    }
}
