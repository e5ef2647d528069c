//! One display as a source describes it, and what that comes to.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use beckon_proto::keys::SealingKey;
use beckon_proto::seal::SealError;
use beckon_proto::seal::beckon::MIN_KEY_BITS;
use beckon_proto::{Channel, Name};
use serde_json::Value;

use crate::names::normalised;
use crate::registry::DisplaySpec;

const GROUP_SEPARATORS: [char; 4] = [';', ',', '|', '\n'];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Field {
    Name,
    Channel,
    Key,
    Kind,
    Groups,
    Tags,
    ClientType,
    ClientCode,
    Authorised,
}

impl Field {
    /// Ours and Xibo's, whatever the letter case and spacing.
    pub fn named(heading: &str) -> Option<Self> {
        let heading: String =
            heading.to_lowercase().chars().filter(|letter| letter.is_alphanumeric()).collect();
        Some(match heading.as_str() {
            "name" | "display" | "displayname" => Self::Name,
            "channel" | "xmrchannel" => Self::Channel,
            "key" | "publickey" | "pubkey" | "xmrpubkey" | "xmrpublickey" => Self::Key,
            "kind" | "transport" | "xmrtype" => Self::Kind,
            "group" | "groups" | "displaygroups" => Self::Groups,
            "tags" => Self::Tags,
            "clienttype" => Self::ClientType,
            "clientcode" => Self::ClientCode,
            "licensed" | "authorised" | "authorized" => Self::Authorised,
            _ => return None,
        })
    }
}

/// Of a Xibo CMS.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct CmsVersion([u32; 3]);

impl CmsVersion {
    pub fn parse(text: &str) -> Result<Self> {
        let mut numbers = text
            .split(|letter: char| !letter.is_ascii_digit())
            .filter_map(|digits| digits.parse().ok())
            .peekable();
        numbers.peek().with_context(|| format!("{text:?} is not a version such as 4.4.2"))?;
        Ok(Self(std::array::from_fn(|_| numbers.next().unwrap_or(0))))
    }

    /// The CMS goes by the stored type and code alone.
    fn uses_websocket(self, client_type: &str, code: u32) -> bool {
        let since = |version| self >= Self(version);
        match client_type {
            "chromeOS" => since([4, 2, 0]),
            "android" => since([4, 4, 0]) && code >= 408,
            "windows" => since([4, 4, 0]) && code >= if since([4, 4, 1]) { 407 } else { 406 },
            "linux" => since([4, 4, 2]) && code >= 400,
            _ => false,
        }
    }
}

pub struct SourceRow {
    /// Where in the source it is.
    pub place: String,
    cells: HashMap<Field, String>,
    flaw: Option<&'static str>,
}

impl SourceRow {
    pub fn new(
        place: String,
        given: impl Iterator<Item = (Field, String)>,
        mut flaw: Option<&'static str>,
    ) -> Self {
        let mut cells = HashMap::<_, String>::new();
        for (field, text) in given {
            let cell = cells.entry(field).or_default();
            match field {
                _ if cell.is_empty() => *cell = text,
                Field::Groups => *cell += &format!(";{text}"),
                Field::Name | Field::Channel | Field::Key if !text.is_empty() && *cell != text => {
                    flaw = Some("two columns give its name, channel or key, and they differ");
                }
                _ => {}
            }
        }
        Self { place, cells, flaw }
    }

    pub fn from_json(place: String, item: &Value) -> Self {
        let cells = item
            .as_object()
            .into_iter()
            .flatten()
            .filter_map(|(name, value)| Field::named(name).map(|field| (field, cell_of(field, value))));
        Self::new(place, cells, (!item.is_object()).then_some("it is not an object"))
    }

    pub fn get(&self, field: Field) -> &str {
        self.cells.get(&field).map_or("", |text| text.trim())
    }

    /// Nothing, for a display that its CMS has not authorised.
    pub fn entry(&self, version: Option<CmsVersion>) -> Result<Option<DisplaySpec>> {
        if let Some(flaw) = self.flaw {
            bail!(flaw);
        }
        match self.get(Field::Authorised).to_lowercase().trim_end_matches(".0") {
            "" | "1" | "true" | "yes" | "y" | "on" => {}
            "0" | "false" | "no" | "n" | "off" => return Ok(None),
            other => bail!("whether it is authorised is given as {other:?}; expected 1 or 0"),
        }
        let (name, channel) = (normalised(&self.get(Field::Name).parse()?), self.get(Field::Channel));
        ensure!(!channel.is_empty(), "it has no channel");
        let is_rounded =
            channel.to_uppercase().contains("E+") && channel.replace(',', ".").parse::<f64>().is_ok();
        ensure!(
            !is_rounded,
            "a spreadsheet has rounded its channel to {channel}; format that column as text"
        );
        let channel: Channel = channel.parse()?;
        let key = match self.get(Field::Key) {
            _ if !channel.is_agent() && self.is_websocket(version)? => None,
            // The fleet has the key of an agent that has joined.
            "" if channel.is_agent() => None,
            "" => bail!("it has no public key; if it listens on a WebSocket, give its kind as websocket"),
            text => Some(SealingKey::parse(text)?),
        };
        key.iter().try_for_each(|key| check_key(&channel, Some(key)))?;
        Ok(Some(DisplaySpec {
            name,
            channel,
            public_key: key.map(|key| key.to_der()).unwrap_or_default(),
            groups: self.groups()?,
        }))
    }

    fn is_websocket(&self, version: Option<CmsVersion>) -> Result<bool> {
        let (client_type, code) =
            (self.get(Field::ClientType), self.get(Field::ClientCode).parse::<f64>().unwrap_or(0.0) as u32);
        let might = [[4, 4, 0], [4, 4, 2]]
            .into_iter()
            .any(|version| CmsVersion(version).uses_websocket(client_type, code));
        match self.get(Field::Kind).to_lowercase().as_str() {
            "xibo-websocket" | "websocket" | "ws" => Ok(true),
            "xibo" | "zeromq" | "zmq" => Ok(false),
            "" if !might => Ok(false),
            "" => Ok(version
                .context("its transport depends on the CMS's version; give --cms-version")?
                .uses_websocket(client_type, code)),
            other => bail!("its kind is {other:?}, and for this channel can be only xibo or websocket"),
        }
    }

    /// A tag becomes the group `tag:NAME`, or `tag:NAME=VALUE`.
    fn groups(&self) -> Result<Option<Vec<Name>>> {
        let tags = self.get(Field::Tags).split(',').map(str::trim).filter(|tag| !tag.is_empty());
        let tags = tags.map(|tag| format!("tag:{}", tag.trim_end_matches('|').replacen('|', "=", 1)));
        let names = split_groups(self.get(Field::Groups))
            .into_iter()
            .chain(tags)
            .map(|name| name.parse().context("a group"));
        let is_given = self.cells.contains_key(&Field::Groups) || self.cells.contains_key(&Field::Tags);
        is_given.then(|| names.collect()).transpose()
    }
}

pub fn check_key(channel: &Channel, key: Option<&SealingKey>) -> Result<()> {
    if channel.is_agent() {
        let bits = key.context("that is an agent's channel, so it needs a key")?.bits();
        ensure!(bits >= MIN_KEY_BITS, SealError::WeakKey(bits));
    }
    Ok(())
}

pub fn text_of(value: &Value) -> String {
    value.as_str().map_or_else(|| if value.is_null() { String::new() } else { value.to_string() }, Into::into)
}

/// A JSON value as a sheet would hold it. Xibo's groups and tags may be lists of objects.
fn cell_of(field: Field, value: &Value) -> String {
    let items = value.as_array().into_iter().flatten();
    match field {
        Field::Groups if value.is_array() => {
            let shared = items.filter(|group| text_of(&group["isDisplaySpecific"]) != "1");
            join_groups(
                &shared.map(|group| text_of(group.get("displayGroup").unwrap_or(group))).collect::<Vec<_>>(),
            )
        }
        Field::Tags if value.is_array() => items
            .map(|tag| format!("{}|{}", text_of(tag.get("tag").unwrap_or(tag)), text_of(&tag["value"])))
            .collect::<Vec<_>>()
            .join(","),
        _ => text_of(value),
    }
}

pub fn join_groups(groups: &[String]) -> String {
    let quoted = |name: &String| match name.contains(GROUP_SEPARATORS) || name.contains('"') {
        true => format!("\"{}\"", name.replace('"', "\"\"")),
        false => name.clone(),
    };
    groups.iter().map(quoted).collect::<Vec<_>>().join("; ")
}

/// Splits at any of the separators that people use, except inside quotes.
fn split_groups(cell: &str) -> Vec<String> {
    let mut is_quoted = false;
    let parts = cell.split(|letter| {
        is_quoted ^= letter == '"';
        !is_quoted && GROUP_SEPARATORS.contains(&letter)
    });
    let unquoted = |part: &str| {
        part.strip_prefix('"')
            .and_then(|part| part.strip_suffix('"'))
            .map_or(part.into(), |part| part.replace("\"\"", "\""))
    };
    parts.map(str::trim).filter(|part| !part.is_empty()).map(unquoted).collect()
}
