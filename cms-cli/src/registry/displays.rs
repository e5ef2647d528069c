//! The displays of the fleet.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use beckon_host::store::Parsed;
use beckon_host::wall_clock;
use beckon_proto::{Channel, Name, Timestamp};
use rusqlite::{Connection, OptionalExtension, Params, Row, params};

use super::{Registry, groups, unknown};

const SELECT: &str = "SELECT display, name, channel, public_key, added FROM displays";

#[derive(Clone)]
pub struct Display {
    /// Never used again, even after the display is removed.
    pub row: i64,
    pub name: Name,
    pub channel: Channel,
    /// Parsed only when it is used, so that one bad key stops no other display.
    pub public_key: Vec<u8>,
    pub added: Timestamp,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Agent,
    XiboZeroMq,
    XiboWebSocket,
}

impl Kind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Agent => "agent",
            Self::XiboZeroMq => "xibo",
            Self::XiboWebSocket => "xibo-websocket",
        }
    }
}

impl Display {
    pub fn kind(&self) -> Kind {
        match self.public_key.as_slice() {
            _ if self.channel.is_agent() => Kind::Agent,
            [] => Kind::XiboWebSocket,
            _ => Kind::XiboZeroMq,
        }
    }

    fn read(row: &Row<'_>) -> rusqlite::Result<Self> {
        let (row, Parsed(name), Parsed(channel), public_key, added) = row.try_into()?;
        Ok(Self { row, name, channel, public_key, added: Timestamp(added) })
    }
}

fn select(connection: &Connection, filter: &str, values: impl Params) -> Result<Vec<Display>> {
    let mut statement = connection.prepare_cached(&format!("{SELECT} {filter}"))?;
    Ok(statement.query_map(values, Display::read)?.collect::<Result<_, _>>()?)
}

pub(super) fn find(connection: &Connection, name: &Name) -> Result<Option<Display>> {
    Ok(select(connection, "WHERE name = ?", [name.as_str()])?.pop())
}

pub(super) fn named(connection: &Connection, name: &Name) -> Result<Display> {
    find(connection, name)?.ok_or_else(|| unknown(connection, "display", name, "SELECT name FROM displays"))
}

/// The display that would act on a message sealed for this channel and key.
pub(super) fn twin(connection: &Connection, channel: &Channel, public_key: &[u8]) -> Result<Option<Display>> {
    let filter = "WHERE channel = ? AND (? OR public_key = ?) LIMIT 1";
    Ok(select(connection, filter, params![channel.as_str(), channel.is_agent(), public_key])?.pop())
}

pub(super) fn insert(
    connection: &Connection,
    name: &Name,
    channel: &Channel,
    public_key: &[u8],
) -> Result<i64> {
    Ok(connection
        .prepare_cached("INSERT INTO displays (name, channel, public_key, added) VALUES (?, ?, ?, ?)")?
        .insert(params![name.as_str(), channel.as_str(), public_key, wall_clock().0])?)
}

impl Registry {
    pub fn display(&self, name: &Name) -> Result<Display> {
        named(&self.0, name)
    }

    pub fn display_at(&self, row: i64) -> Result<Option<Display>> {
        let mut statement = self.0.prepare_cached(&format!("{SELECT} WHERE display = ?"))?;
        Ok(statement.query_row([row], Display::read).optional()?)
    }

    /// The displays that are named or in a named group, each once, or with neither, all. In order of name.
    pub fn select(&self, names: &[Name], groups: &[Name]) -> Result<Vec<Display>> {
        if names.is_empty() && groups.is_empty() {
            return select(&self.0, "ORDER BY name", []);
        }
        let mut displays = names.iter().map(|name| self.display(name)).collect::<Result<Vec<_>>>()?;
        for group in groups {
            groups::check_exists(&self.0, group)?;
            let filter = "WHERE display IN (SELECT display FROM members WHERE group_name = ?)";
            displays.extend(select(&self.0, filter, [group.as_str()])?);
        }
        let by_name =
            displays.into_iter().map(|display| (display.name.as_str().to_ascii_lowercase(), display));
        Ok(by_name.collect::<BTreeMap<_, _>>().into_values().collect())
    }

    pub fn add_display(
        &mut self,
        name: &Name,
        channel: &Channel,
        public_key: &[u8],
        groups: &[Name],
    ) -> Result<()> {
        let transaction = self.0.transaction()?;
        if let Some(holder) = find(&transaction, name)? {
            bail!("there is already a display named {}; remove or rename it first", holder.name);
        }
        // Under two names, one display would get each send twice.
        if let Some(twin) = twin(&transaction, channel, public_key)? {
            bail!("that display is already in the fleet, as {}", twin.name);
        }
        let row = insert(&transaction, name, channel, public_key)?;
        groups.iter().try_for_each(|group| groups::add_member(&transaction, group, row))?;
        Ok(transaction.commit()?)
    }

    pub fn rename_display(&mut self, name: &Name, new_name: &Name) -> Result<()> {
        let transaction = self.0.transaction()?;
        let row = named(&transaction, name)?.row;
        if let Some(holder) = find(&transaction, new_name)?.filter(|holder| holder.row != row) {
            bail!("there is already a display named {}", holder.name);
        }
        transaction
            .execute("UPDATE displays SET name = ? WHERE display = ?", params![new_name.as_str(), row])?;
        Ok(transaction.commit()?)
    }

    pub fn remove_displays(&mut self, displays: &[Display]) -> Result<()> {
        let transaction = self.0.transaction()?;
        for display in displays {
            transaction.execute("DELETE FROM displays WHERE display = ?", [display.row])?;
        }
        Ok(transaction.commit()?)
    }
}
