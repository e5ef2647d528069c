//! The displays of the fleet, and finding them.

use std::collections::BTreeMap;

use anyhow::Result;
use beckon_proto::{Channel, Name, Timestamp};
use beckon_sys::store::{Json, Parsed};
use rusqlite::{Connection, Params, Row};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::names::normalised;
use super::suggestions::unknown_name;
use super::{Registry, members};

const SELECT: &str =
    "SELECT display, name, channel, public_key, added, is_rekeying, zone, serial FROM displays";

/// No two displays have the same name, nor the same [`subject`].
#[derive(Clone)]
pub struct Display {
    /// Never used again, even after the display is removed.
    pub row: i64,
    pub name: Name,
    pub channel: Channel,
    /// Parsed only when it is used, so that one bad key stops no other display.
    pub public_key: Vec<u8>,
    pub added: Timestamp,
    /// Whether it has yet to answer an order to replace its key.
    pub is_rekeying: bool,
    /// An IANA name. Empty, it is the device's own.
    pub zone: String,
    /// Empty if it is not known.
    pub serial: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DisplayKind {
    Agent,
    XiboZeroMq,
    XiboWebSocket,
}

impl DisplayKind {
    fn of(channel: &Channel, public_key: &[u8]) -> Self {
        if channel.is_agent() {
            Self::Agent
        } else if public_key.is_empty() {
            Self::XiboWebSocket
        } else {
            Self::XiboZeroMq
        }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Agent => "agent",
            Self::XiboZeroMq => "xibo",
            Self::XiboWebSocket => "xibo-websocket",
        }
    }
}

impl Display {
    pub fn subject(&self) -> [u8; 16] {
        subject(&self.channel, &self.public_key)
    }

    pub fn kind(&self) -> DisplayKind {
        DisplayKind::of(&self.channel, &self.public_key)
    }

    fn read(row: &Row<'_>) -> rusqlite::Result<Self> {
        let (row, Parsed(name), Parsed(channel), public_key, added, is_rekeying, zone, serial) =
            row.try_into()?;
        Ok(Self { row, name, channel, public_key, added: Timestamp(added), is_rekeying, zone, serial })
    }
}

/// A display as an import or another home describes it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DisplaySpec {
    pub name: Name,
    pub channel: Channel,
    #[serde(with = "hex")]
    pub public_key: Vec<u8>,
    /// For each of these that is absent, the display keeps what it has.
    pub groups: Option<Vec<Name>>,
    pub zone: Option<String>,
    pub serial: Option<String>,
}

impl DisplaySpec {
    pub fn subject(&self) -> [u8; 16] {
        subject(&self.channel, &self.public_key)
    }

    pub fn kind(&self) -> DisplayKind {
        DisplayKind::of(&self.channel, &self.public_key)
    }
}

pub(super) fn select(connection: &Connection, filter: &str, values: impl Params) -> Result<Vec<Display>> {
    let mut statement = connection.prepare_cached(&format!("{SELECT} {filter}"))?;
    Ok(statement.query_map(values, Display::read)?.collect::<Result<_, _>>()?)
}

/// A name is normalised as it is stored, but one from format version 1 may not have been.
pub(super) fn find(connection: &Connection, name: &Name) -> Result<Option<Display>> {
    let filter = "WHERE name IN (?1, ?2) ORDER BY name = ?1";
    Ok(select(connection, filter, [name.as_str(), normalised(name).as_str()])?.pop())
}

pub(super) fn named(connection: &Connection, name: &Name) -> Result<Display> {
    find(connection, name)?
        .ok_or_else(|| unknown_name(connection, "display", name, "SELECT name FROM displays"))
}

/// A display's identity, the same in every home. Two displays with one subject would both act on a message for either.
pub(super) fn subject(channel: &Channel, public_key: &[u8]) -> [u8; 16] {
    let key = if channel.is_agent() { &[] } else { public_key };
    let hash = Sha256::new_with_prefix(Sha256::digest(channel.as_str())).chain_update(key).finalize();
    std::array::from_fn(|index| hash[index])
}

pub(super) fn with_subject(connection: &Connection, subject: &[u8]) -> Result<Option<Display>> {
    Ok(select(connection, "WHERE subject = ?", [subject])?.pop())
}

impl Registry {
    pub fn display(&self, name: &Name) -> Result<Display> {
        named(&self.connection, name)
    }

    pub fn name_on(&self, channel: &Channel) -> Result<Option<Name>> {
        let display = select(&self.connection, "WHERE channel = ? LIMIT 1", [channel.as_str()])?.pop();
        Ok(display.map(|display| display.name))
    }

    pub fn display_at(&self, row: i64) -> Result<Option<Display>> {
        Ok(select(&self.connection, "WHERE display = ?", [row])?.pop())
    }

    /// In the same order, without those that have been removed.
    pub fn displays_at(&self, rows: impl IntoIterator<Item = i64>) -> Result<Vec<Display>> {
        let rows = Json(rows.into_iter().collect::<Vec<_>>());
        select(&self.connection, "JOIN json_each(?) ON display = value ORDER BY key", [rows])
    }

    /// In order of name.
    pub fn all_displays(&self) -> Result<Vec<Display>> {
        select(&self.connection, "ORDER BY name", [])
    }

    /// The displays that are named or in a named group, each once, in order of name.
    pub fn displays_in(&self, names: &[Name], groups: &[Name]) -> Result<Vec<Display>> {
        let mut displays = Vec::new();
        for name in names {
            displays.push(self.display(name)?);
        }
        for group in groups {
            let group = members::existing_group(&self.connection, group)?;
            let filter = "WHERE display IN (SELECT display FROM members WHERE group_name = ?)";
            displays.extend(select(&self.connection, filter, [group.as_str()])?);
        }
        let mut by_name = BTreeMap::new();
        for display in displays {
            by_name.insert(display.name.as_str().to_ascii_lowercase(), display);
        }
        Ok(by_name.into_values().collect())
    }
}
