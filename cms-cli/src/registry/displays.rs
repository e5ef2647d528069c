//! The displays of the fleet.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use beckon_proto::keys::SealingKey;
use beckon_proto::rotation::Rekeyed;
use beckon_proto::{Channel, Name, Timestamp};
use beckon_sys::store::Parsed;
use beckon_sys::wall_clock;
use rusqlite::{Connection, OptionalExtension, Params, Row, params};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{Registry, groups, unknown};
use crate::names::normalised;

const SELECT: &str = "SELECT display, name, channel, public_key, added, is_rekeying FROM displays";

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
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DisplayKind {
    Agent,
    XiboZeroMq,
    XiboWebSocket,
}

impl DisplayKind {
    fn of(channel: &Channel, public_key: &[u8]) -> Self {
        match public_key {
            _ if channel.is_agent() => Self::Agent,
            [] => Self::XiboWebSocket,
            _ => Self::XiboZeroMq,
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
        let (row, Parsed(name), Parsed(channel), public_key, added, is_rekeying) = row.try_into()?;
        Ok(Self { row, name, channel, public_key, added: Timestamp(added), is_rekeying })
    }
}

fn select(connection: &Connection, filter: &str, values: impl Params) -> Result<Vec<Display>> {
    let mut statement = connection.prepare_cached(&format!("{SELECT} {filter}"))?;
    Ok(statement.query_map(values, Display::read)?.collect::<Result<_, _>>()?)
}

/// A name is normalised as it is stored, but one from format version 1 may not have been.
pub(super) fn find(connection: &Connection, name: &Name) -> Result<Option<Display>> {
    let filter = "WHERE name IN (?1, ?2) ORDER BY name = ?1";
    Ok(select(connection, filter, [name.as_str(), normalised(name).as_str()])?.pop())
}

pub(super) fn named(connection: &Connection, name: &Name) -> Result<Display> {
    find(connection, name)?.ok_or_else(|| unknown(connection, "display", name, "SELECT name FROM displays"))
}

/// Two displays with one subject would both act on a message for either.
pub(super) fn subject(channel: &Channel, public_key: &[u8]) -> [u8; 16] {
    let key = if channel.is_agent() { &[] } else { public_key };
    let hash = Sha256::new_with_prefix(Sha256::digest(channel.as_str())).chain_update(key).finalize();
    std::array::from_fn(|index| hash[index])
}

pub(super) fn with_subject(connection: &Connection, subject: &[u8]) -> Result<Option<Display>> {
    Ok(select(connection, "WHERE subject = ?", [subject])?.pop())
}

pub(super) fn twin(connection: &Connection, channel: &Channel, public_key: &[u8]) -> Result<Option<Display>> {
    with_subject(connection, &subject(channel, public_key))
}

pub(super) fn insert(
    connection: &Connection,
    name: &Name,
    channel: &Channel,
    public_key: &[u8],
) -> Result<i64> {
    Ok(connection
        .prepare_cached(
            "INSERT INTO displays (name, channel, public_key, added, subject) VALUES (?, ?, ?, ?, ?)",
        )?
        .insert(params![
            name.as_str(),
            channel.as_str(),
            public_key,
            wall_clock().0,
            subject(channel, public_key)
        ])?)
}

/// Gives the display in `row`, or else a new one, all that `entry` says. Returns its row.
pub(super) fn put(connection: &Connection, row: Option<i64>, entry: &DisplaySpec) -> Result<i64> {
    let DisplaySpec { name, channel, public_key, groups } = entry;
    let row = match row {
        None => insert(connection, name, channel, public_key)?,
        Some(row) => {
            let update =
                "UPDATE displays SET name = ?, channel = ?, public_key = ?, subject = ? WHERE display = ?";
            let values =
                params![name.as_str(), channel.as_str(), public_key, subject(channel, public_key), row];
            connection.prepare_cached(update)?.execute(values).map(|_| row)?
        }
    };
    if let Some(groups) = groups {
        connection.prepare_cached("DELETE FROM members WHERE display = ?")?.execute([row])?;
        groups.iter().try_for_each(|group| groups::add_member(connection, group, row))?;
    }
    Ok(row)
}

/// Frees a display's name for the moment, so that two can swap.
pub(super) fn set_name_aside(connection: &Connection, row: i64) -> Result<()> {
    connection.prepare_cached("UPDATE displays SET name = hex(subject) WHERE display = ?")?.execute([row])?;
    Ok(())
}

/// A display as an import or another home describes it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DisplaySpec {
    pub name: Name,
    pub channel: Channel,
    #[serde(with = "hex")]
    pub public_key: Vec<u8>,
    /// Absent, the display keeps those that it has.
    pub groups: Option<Vec<Name>>,
}

impl DisplaySpec {
    pub fn subject(&self) -> [u8; 16] {
        subject(&self.channel, &self.public_key)
    }

    pub fn kind(&self) -> DisplayKind {
        DisplayKind::of(&self.channel, &self.public_key)
    }
}

/// An entry, and the row of the display that it replaces.
pub type DisplayChange = (Option<i64>, DisplaySpec);

impl Registry {
    pub fn display(&self, name: &Name) -> Result<Display> {
        named(&self.0, name)
    }

    pub fn name_on(&self, channel: &Channel) -> Result<Option<Name>> {
        Ok(select(&self.0, "WHERE channel = ? LIMIT 1", [channel.as_str()])?
            .pop()
            .map(|display| display.name))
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
            let group = groups::existing(&self.0, group)?;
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
        let row = insert(&transaction, &normalised(name), channel, public_key)?;
        groups.iter().try_for_each(|group| groups::add_member(&transaction, group, row))?;
        Ok(transaction.commit()?)
    }

    /// All or none.
    pub fn apply(&mut self, changes: &[DisplayChange]) -> Result<()> {
        let transaction = self.0.transaction()?;
        changes.iter().filter_map(|(row, _)| *row).try_for_each(|row| set_name_aside(&transaction, row))?;
        changes.iter().try_for_each(|(row, entry)| put(&transaction, *row, entry).map(drop))?;
        Ok(transaction.commit()?)
    }

    pub fn rekeying(&self) -> Result<Vec<Display>> {
        select(&self.0, "WHERE is_rekeying", [])
    }

    pub fn mark_rekeying(&mut self, displays: &[Display]) -> Result<()> {
        let transaction = self.0.transaction()?;
        for display in displays {
            transaction
                .prepare_cached("UPDATE displays SET is_rekeying = 1 WHERE display = ?")?
                .execute([display.row])?;
        }
        Ok(transaction.commit()?)
    }

    /// Takes each new key that its display has signed in place of the one that is on record.
    pub fn take_new_keys(&mut self, answers: &[Rekeyed]) -> Result<()> {
        let transaction = self.0.transaction()?;
        for answer in answers.iter().filter(|answer| answer.is_genuine()) {
            let is_retired = |display: &Display| {
                SealingKey::from_der(&display.public_key).is_ok_and(|key| key.fingerprint() == answer.retired)
            };
            if let Some(display) = twin(&transaction, &answer.channel(), &[])?.filter(is_retired) {
                let update = "UPDATE displays SET public_key = ?, is_rekeying = 0 WHERE display = ?";
                transaction.execute(update, params![answer.sealing_key.to_der(), display.row])?;
            }
        }
        Ok(transaction.commit()?)
    }

    pub fn rename_display(&mut self, name: &Name, new_name: &Name) -> Result<()> {
        let transaction = self.0.transaction()?;
        let row = named(&transaction, name)?.row;
        if let Some(holder) = find(&transaction, new_name)?.filter(|holder| holder.row != row) {
            bail!("there is already a display named {}", holder.name);
        }
        transaction.execute(
            "UPDATE displays SET name = ? WHERE display = ?",
            params![normalised(new_name).as_str(), row],
        )?;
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
