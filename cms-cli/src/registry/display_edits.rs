//! Adding, changing and removing displays.

use std::collections::HashMap;

use anyhow::{Result, bail, ensure};
use beckon_proto::{Channel, Code, Name};
use beckon_sys::wall_clock;
use rusqlite::{Connection, params};

use super::displays::{self, Display, DisplaySpec};
use super::expected::{self, ExpectedDevice};
use super::names::{self, folded, normalised};
use super::{Registry, members, rules};

pub struct DisplayChange {
    /// The display that `spec` replaces. With none, it is a new display.
    pub row: Option<i64>,
    pub spec: DisplaySpec,
}

/// For a display that arrives with nobody at hand to choose another name: by a join, or from another home.
pub(super) fn free_name(connection: &Connection, wanted: &Name, id: &[u8]) -> Result<Name> {
    names::first_free(wanted, id, |name| Ok(displays::find(connection, name)?.is_some()))
}

pub(super) fn insert(
    connection: &Connection,
    name: &Name,
    channel: &Channel,
    public_key: &[u8],
) -> Result<i64> {
    let subject = displays::subject(channel, public_key);
    let mut insert = connection.prepare_cached(
        "INSERT INTO displays (name, channel, public_key, added, subject) VALUES (?, ?, ?, ?, ?)",
    )?;
    Ok(insert.insert(params![name.as_str(), channel.as_str(), public_key, wall_clock().0, subject])?)
}

/// Gives the display in `row`, or else a new one, all that `spec` says. Returns its row.
pub(super) fn put(connection: &Connection, row: Option<i64>, spec: &DisplaySpec) -> Result<i64> {
    let DisplaySpec { name, channel, public_key, groups, zone, serial } = spec;
    let row = match row {
        None => insert(connection, name, channel, public_key)?,
        Some(row) => {
            let update =
                "UPDATE displays SET name = ?, channel = ?, public_key = ?, subject = ? WHERE display = ?";
            let values = params![name.as_str(), channel.as_str(), public_key, spec.subject(), row];
            connection.prepare_cached(update)?.execute(values)?;
            row
        }
    };
    if zone.is_some() || serial.is_some() {
        set_details(connection, row, zone.as_deref(), serial.as_deref())?;
    }
    if let Some(groups) = groups {
        connection.prepare_cached("DELETE FROM members WHERE display = ?")?.execute([row])?;
        members::add_to_each(connection, groups, row)?;
    }
    Ok(row)
}

/// What is absent stays as it is.
pub(super) fn set_details(
    connection: &Connection,
    row: i64,
    zone: Option<&str>,
    serial: Option<&str>,
) -> Result<()> {
    let update = "UPDATE displays SET zone = coalesce(?1, zone), serial = coalesce(?2, serial)
                  WHERE display = ?3 AND (zone != ?1 OR serial != ?2)";
    connection.prepare_cached(update)?.execute(params![zone, serial, row])?;
    Ok(())
}

/// Frees a display's name for the moment, so that two can swap.
pub(super) fn set_name_aside(connection: &Connection, row: i64) -> Result<()> {
    connection.prepare_cached("UPDATE displays SET name = hex(subject) WHERE display = ?")?.execute([row])?;
    Ok(())
}

impl Registry {
    pub fn add_display(
        &mut self,
        name: &Name,
        channel: &Channel,
        public_key: &[u8],
        groups: &[Name],
    ) -> Result<()> {
        let transaction = self.connection.transaction()?;
        if let Some(holder) = displays::find(&transaction, name)? {
            bail!("there is already a display named {}; remove or rename it first", holder.name);
        }
        // Under two names, one display would get each send twice.
        let subject = displays::subject(channel, public_key);
        if let Some(duplicate) = displays::with_subject(&transaction, &subject)? {
            bail!("that display is already in the fleet, as {}", duplicate.name);
        }
        let row = insert(&transaction, &normalised(name), channel, public_key)?;
        members::add_to_each(&transaction, groups, row)?;
        Ok(transaction.commit()?)
    }

    /// All or none.
    pub fn change_displays(&mut self, changes: &[DisplayChange], devices: &[ExpectedDevice]) -> Result<()> {
        let transaction = self.connection.transaction()?;
        let mut new_names = HashMap::new();
        for DisplayChange { row, spec } in changes {
            let Some(row) = *row else { continue };
            for known in displays::select(
                &transaction,
                "WHERE display = ? AND name != ?",
                params![row, spec.name.as_str()],
            )? {
                new_names.insert(folded(&known.name), spec.name.clone());
            }
            set_name_aside(&transaction, row)?;
        }
        for DisplayChange { row, spec } in changes {
            put(&transaction, *row, spec)?;
            if let Some(serial) = spec.serial.as_ref().and_then(|serial| serial.parse().ok()) {
                expected::take(&transaction, &serial)?;
            }
        }
        rules::follow_renames(&transaction, &new_names)?;
        for device in devices {
            expected::expect(&transaction, device)?;
        }
        Ok(transaction.commit()?)
    }

    /// An empty `zone` leaves each to its device's own.
    pub fn set_zone(&mut self, displays: &[Display], zone: &str) -> Result<()> {
        let transaction = self.connection.transaction()?;
        for display in displays {
            set_details(&transaction, display.row, Some(zone), None)?;
        }
        Ok(transaction.commit()?)
    }

    /// By row.
    pub fn set_serials(&mut self, serials: &[(i64, &Code)]) -> Result<()> {
        let transaction = self.connection.transaction()?;
        for (row, serial) in serials {
            set_details(&transaction, *row, None, Some(serial.as_str()))?;
        }
        Ok(transaction.commit()?)
    }

    /// Removes `old`, and gives `new` its name, groups and zone. Returns that name.
    pub fn replace_display(&mut self, old: &Name, new: &Name) -> Result<Name> {
        let transaction = self.connection.transaction()?;
        let (old, new) = (displays::named(&transaction, old)?, displays::named(&transaction, new)?);
        ensure!(old.row != new.row, "a display cannot replace itself");
        let spec = DisplaySpec {
            name: old.name,
            channel: new.channel,
            public_key: new.public_key,
            groups: Some(members::groups_of(&transaction, old.row)?),
            zone: Some(old.zone),
            serial: None,
        };
        transaction.execute("DELETE FROM displays WHERE display = ?", [old.row])?;
        put(&transaction, Some(new.row), &spec)?;
        transaction.commit()?;
        Ok(spec.name)
    }

    pub fn rename_display(&mut self, name: &Name, new_name: &Name) -> Result<()> {
        let transaction = self.connection.transaction()?;
        let Display { row, name, .. } = displays::named(&transaction, name)?;
        if let Some(holder) = displays::find(&transaction, new_name)?
            && holder.row != row
        {
            bail!("there is already a display named {}", holder.name);
        }
        let update = "UPDATE displays SET name = ? WHERE display = ?";
        transaction.execute(update, params![normalised(new_name).as_str(), row])?;
        rules::follow_renames(&transaction, &HashMap::from([(folded(&name), normalised(new_name))]))?;
        Ok(transaction.commit()?)
    }

    pub fn remove_displays(&mut self, displays: &[Display], devices: &[ExpectedDevice]) -> Result<()> {
        let transaction = self.connection.transaction()?;
        for device in devices {
            expected::take(&transaction, &device.serial)?;
        }
        for display in displays {
            transaction.execute("DELETE FROM displays WHERE display = ?", [display.row])?;
        }
        Ok(transaction.commit()?)
    }
}
