//! The rows that put a display into a group.

use anyhow::Result;
use beckon_proto::Name;
use beckon_sys::store::Parsed;
use rusqlite::{Connection, OptionalExtension, params};

use super::names::normalised;
use super::suggestions::unknown_name;

/// A group keeps the spelling in which it was first stored.
fn stored_spelling(connection: &Connection, group: &Name) -> Result<Option<Name>> {
    let mut select =
        connection.prepare_cached("SELECT group_name FROM members WHERE group_name = ? LIMIT 1")?;
    for spelling in [group, &normalised(group)] {
        if let Some(Parsed(stored)) = select.query_row([spelling.as_str()], |row| row.get(0)).optional()? {
            return Ok(Some(stored));
        }
    }
    Ok(None)
}

pub(super) fn existing_group(connection: &Connection, group: &Name) -> Result<Name> {
    let unknown = || unknown_name(connection, "group", group, "SELECT DISTINCT group_name FROM members");
    stored_spelling(connection, group)?.ok_or_else(unknown)
}

pub(super) fn add(connection: &Connection, group: &Name, display: i64) -> Result<()> {
    let group = stored_spelling(connection, group)?.unwrap_or_else(|| normalised(group));
    let mut insert = connection.prepare_cached("INSERT OR IGNORE INTO members VALUES (?, ?)")?;
    insert.execute(params![group.as_str(), display])?;
    Ok(())
}

pub(super) fn add_to_each(connection: &Connection, groups: &[Name], display: i64) -> Result<()> {
    for group in groups {
        add(connection, group, display)?;
    }
    Ok(())
}

pub(super) fn groups_of(connection: &Connection, display: i64) -> Result<Vec<Name>> {
    let mut select = connection.prepare_cached("SELECT group_name FROM members WHERE display = ?")?;
    let groups = select.query_map([display], |row| {
        let Parsed(group) = row.get(0)?;
        Ok(group)
    })?;
    Ok(groups.collect::<Result<_, _>>()?)
}
