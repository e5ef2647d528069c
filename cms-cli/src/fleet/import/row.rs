//! One display as a source describes it, and what that comes to.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use beckon_proto::keys::SealingKey;
use beckon_proto::{Channel, Name};

use super::cms_version::CmsVersion;
use super::group_list;
use crate::fleet::displays::check_key;
use crate::registry::DisplaySpec;
use crate::registry::names::normalised;

/// The most that is read of one document, or of one answer from a CMS.
pub const MAX_SOURCE_BYTES: u64 = 256 << 20;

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

/// Text only. Nothing is judged before [`SourceRow::spec`], so that a bad row can be reported in its place.
pub struct SourceRow {
    /// Where in the source it is.
    pub place: String,
    cells: HashMap<Field, String>,
    flaw: Option<&'static str>,
}

impl SourceRow {
    /// Several cells may be `given` for one field.
    pub fn new(place: String, given: Vec<(Field, String)>, mut flaw: Option<&'static str>) -> Self {
        let mut cells = HashMap::<_, String>::new();
        for (field, text) in given {
            let cell = cells.entry(field).or_default();
            let is_identifying = matches!(field, Field::Name | Field::Channel | Field::Key);
            if cell.is_empty() {
                *cell = text;
            } else if field == Field::Groups {
                *cell += &format!(";{text}");
            } else if is_identifying && !text.is_empty() && *cell != text {
                flaw = Some("two columns give its name, channel or key, and they differ");
            }
        }
        Self { place, cells, flaw }
    }

    pub fn get(&self, field: Field) -> &str {
        self.cells.get(&field).map_or("", |text| text.trim())
    }

    /// Nothing, for a display that its CMS has not authorised.
    pub fn spec(&self, version: Option<CmsVersion>) -> Result<Option<DisplaySpec>> {
        if let Some(flaw) = self.flaw {
            bail!(flaw);
        }
        if !self.is_authorised()? {
            return Ok(None);
        }
        let name = normalised(&self.get(Field::Name).parse()?);
        let channel = self.channel()?;
        let public_key = self.public_key(&channel, version)?;
        Ok(Some(DisplaySpec { name, channel, public_key, groups: self.groups()? }))
    }

    fn is_authorised(&self) -> Result<bool> {
        match self.get(Field::Authorised).to_lowercase().trim_end_matches(".0") {
            "" | "1" | "true" | "yes" | "y" | "on" => Ok(true),
            "0" | "false" | "no" | "n" | "off" => Ok(false),
            other => bail!("whether it is authorised is given as {other:?}; expected 1 or 0"),
        }
    }

    fn channel(&self) -> Result<Channel> {
        let text = self.get(Field::Channel);
        ensure!(!text.is_empty(), "it has no channel");
        let is_rounded = text.to_uppercase().contains("E+") && text.replace(',', ".").parse::<f64>().is_ok();
        ensure!(!is_rounded, "a spreadsheet has rounded its channel to {text}; format that column as text");
        Ok(text.parse()?)
    }

    /// Empty if the display needs none, or is an agent whose key the fleet may have.
    fn public_key(&self, channel: &Channel, version: Option<CmsVersion>) -> Result<Vec<u8>> {
        if !channel.is_agent() && self.is_websocket(version)? {
            return Ok(Vec::new());
        }
        let text = self.get(Field::Key);
        if text.is_empty() {
            ensure!(
                channel.is_agent(),
                "it has no public key; if it listens on a WebSocket, give its kind as websocket"
            );
            return Ok(Vec::new());
        }
        let key = SealingKey::parse(text)?;
        check_key(channel, Some(&key))?;
        Ok(key.to_der())
    }

    fn is_websocket(&self, version: Option<CmsVersion>) -> Result<bool> {
        match self.get(Field::Kind).to_lowercase().as_str() {
            "xibo-websocket" | "websocket" | "ws" => return Ok(true),
            "xibo" | "zeromq" | "zmq" => return Ok(false),
            "" => {}
            other => bail!("its kind is {other:?}, and for this channel can be only xibo or websocket"),
        }
        let client_type = self.get(Field::ClientType);
        // A spreadsheet may have written it as 408.0.
        let code = self.get(Field::ClientCode).parse::<f64>().unwrap_or(0.0) as u32;
        if !CmsVersion::any_uses_websocket(client_type, code) {
            return Ok(false);
        }
        let version = version.context("its transport depends on the CMS's version; give --cms-version")?;
        Ok(version.uses_websocket(client_type, code))
    }

    /// Nothing, if the source has no such column. A tag becomes the group `tag:NAME`, or `tag:NAME=VALUE`.
    fn groups(&self) -> Result<Option<Vec<Name>>> {
        if !self.cells.contains_key(&Field::Groups) && !self.cells.contains_key(&Field::Tags) {
            return Ok(None);
        }
        let mut names = group_list::split(self.get(Field::Groups));
        for tag in self.get(Field::Tags).split(',').map(str::trim).filter(|tag| !tag.is_empty()) {
            names.push(format!("tag:{}", tag.trim_end_matches('|').replacen('|', "=", 1)));
        }
        let groups = names.iter().map(|name| name.parse().context("a group")).collect::<Result<_>>()?;
        Ok(Some(groups))
    }
}
