//! Adding, changing and removing displays.

use anyhow::{Result, bail};
use beckon_proto::{Channel, Name};
use beckon_sys::wall_clock;
use rusqlite::{Connection, params};

use super::displays::{self, Display, DisplaySpec};
use super::names::{self, normalised};
use super::{Registry, members};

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
    let DisplaySpec { name, channel, public_key, groups } = spec;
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
    if let Some(groups) = groups {
        connection.prepare_cached("DELETE FROM members WHERE display = ?")?.execute([row])?;
        members::add_to_each(connection, groups, row)?;
    }
    Ok(row)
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
    pub fn change_displays(&mut self, changes: &[DisplayChange]) -> Result<()> {
        let transaction = self.connection.transaction()?;
        for row in changes.iter().filter_map(|change| change.row) {
            set_name_aside(&transaction, row)?;
        }
        for change in changes {
            put(&transaction, change.row, &change.spec)?;
        }
        Ok(transaction.commit()?)
    }

    pub fn rename_display(&mut self, name: &Name, new_name: &Name) -> Result<()> {
        let transaction = self.connection.transaction()?;
        let row = displays::named(&transaction, name)?.row;
        if let Some(holder) = displays::find(&transaction, new_name)?
            && holder.row != row
        {
            bail!("there is already a display named {}", holder.name);
        }
        let update = "UPDATE displays SET name = ? WHERE display = ?";
        transaction.execute(update, params![normalised(new_name).as_str(), row])?;
        Ok(transaction.commit()?)
    }

    pub fn remove_displays(&mut self, displays: &[Display]) -> Result<()> {
        let transaction = self.connection.transaction()?;
        for display in displays {
            transaction.execute("DELETE FROM displays WHERE display = ?", [display.row])?;
        }
        Ok(transaction.commit()?)
    }
}
