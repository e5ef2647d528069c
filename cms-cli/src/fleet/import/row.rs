//! One display as a source describes it, and what that comes to.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use beckon_proto::keys::SealingKey;
use beckon_proto::{Channel, Code, Name};

use super::cms_version::CmsVersion;
use super::group_list;
use super::inventory::{Described, Details, Inventory};
use crate::fleet::displays::{check_key, zone_named};
use crate::registry::DisplaySpec;
use crate::registry::names::normalised;

/// The most that is read of one document, or of one answer from a CMS.
pub const MAX_SOURCE_BYTES: u64 = 256 << 20;
/// What people and spreadsheets write where they have none.
const NO_SERIAL: [&str; 7] = ["-", "?", "n/a", "#n/a", "none", "null", "unknown"];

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
    Serial,
    Zone,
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
            "serial" | "serialnumber" | "serialno" | "sn" => Self::Serial,
            "zone" | "timezone" | "tz" => Self::Zone,
            _ => return None,
        })
    }
}

/// Text only. Nothing is judged before [`SourceRow::describe`], so that a bad row can be reported in its place.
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
            let is_identifying = matches!(field, Field::Name | Field::Channel | Field::Key | Field::Serial);
            if cell.is_empty() {
                *cell = text;
            } else if field == Field::Groups {
                *cell += &format!(";{text}");
            } else if is_identifying && !text.is_empty() && *cell != text {
                flaw = Some("two columns give its name, channel, key or serial number, and they differ");
            }
        }
        Self { place, cells, flaw }
    }

    pub fn get(&self, field: Field) -> &str {
        self.cells.get(&field).map_or("", |text| text.trim())
    }

    /// Nothing, for a display that its CMS has not authorised.
    pub fn describe(
        &self,
        version: Option<CmsVersion>,
        inventory: &Inventory<'_>,
    ) -> Result<Option<Described>> {
        if let Some(flaw) = self.flaw {
            bail!(flaw);
        }
        if !self.is_authorised()? {
            return Ok(None);
        }
        let name = normalised(&self.get(Field::Name).parse()?);
        let serial = self.serial()?;
        let zone = Some(self.get(Field::Zone)).filter(|zone| !zone.is_empty()).map(zone_named).transpose()?;
        let groups = self.groups()?;
        let Some(channel) = self.identifier(Field::Channel, "channel")? else {
            let has_zones_only =
                !self.cells.contains_key(&Field::Channel) && self.cells.contains_key(&Field::Zone);
            ensure!(has_zones_only || self.cells.contains_key(&Field::Serial), "it has no channel");
            return inventory.describe(Details { name, serial, zone, groups }).map(Some);
        };
        let channel = channel.parse()?;
        let public_key = self.public_key(&channel, version)?;
        let serial = serial.map(|serial| serial.to_string());
        Ok(Some(Described::Display(DisplaySpec { name, channel, public_key, groups, zone, serial })))
    }

    fn is_authorised(&self) -> Result<bool> {
        match self.get(Field::Authorised).to_lowercase().trim_end_matches(".0") {
            "" | "1" | "true" | "yes" | "y" | "on" => Ok(true),
            "0" | "false" | "no" | "n" | "off" => Ok(false),
            other => bail!("whether it is authorised is given as {other:?}; expected 1 or 0"),
        }
    }

    fn serial(&self) -> Result<Option<Code>> {
        let Some(text) = self.identifier(Field::Serial, "serial number")? else { return Ok(None) };
        if NO_SERIAL.contains(&text.to_lowercase().as_str()) {
            return Ok(None);
        }
        // A spreadsheet may have taken it for a number.
        let whole = text.strip_suffix(".0").filter(|digits| digits.bytes().all(|byte| byte.is_ascii_digit()));
        Ok(Some(whole.unwrap_or(text).parse()?))
    }

    /// Nothing, if the cell is empty.
    fn identifier(&self, field: Field, what: &str) -> Result<Option<&str>> {
        let text = self.get(field);
        let is_rounded = text.to_uppercase().contains("E+") && text.replace(',', ".").parse::<f64>().is_ok();
        ensure!(!is_rounded, "a spreadsheet has rounded its {what} to {text}; format that column as text");
        Ok(Some(text).filter(|text| !text.is_empty()))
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
