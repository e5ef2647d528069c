//! Groups of displays. A group exists for as long as it has a member.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use beckon_proto::Name;
use beckon_sys::store::Parsed;
use rusqlite::{Connection, OptionalExtension, params};

use super::{Registry, displays, unknown};
use crate::names::normalised;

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

pub(super) fn existing(connection: &Connection, group: &Name) -> Result<Name> {
    let unknown = || unknown(connection, "group", group, "SELECT DISTINCT group_name FROM members");
    stored_spelling(connection, group)?.ok_or_else(unknown)
}

pub(super) fn add_member(connection: &Connection, group: &Name, display: i64) -> Result<()> {
    let group = stored_spelling(connection, group)?.unwrap_or_else(|| normalised(group));
    let mut insert = connection.prepare_cached("INSERT OR IGNORE INTO members VALUES (?, ?)")?;
    insert.execute(params![group.as_str(), display])?;
    Ok(())
}

impl Registry {
    pub fn group_sizes(&self) -> Result<Vec<(String, u32)>> {
        let mut select = self.0.prepare("SELECT group_name, count(*) FROM members GROUP BY 1 ORDER BY 1")?;
        Ok(select.query_map([], |row| row.try_into())?.collect::<Result<_, _>>()?)
    }

    /// Each display's groups, by its row.
    pub fn memberships(&self) -> Result<HashMap<i64, Vec<String>>> {
        let mut groups: HashMap<_, Vec<_>> = HashMap::new();
        let mut select = self.0.prepare("SELECT display, group_name FROM members ORDER BY group_name")?;
        for member in select.query_map([], |row| row.try_into())? {
            let (display, group) = member?;
            groups.entry(display).or_default().push(group);
        }
        Ok(groups)
    }

    pub fn add_to_group(&mut self, group: &Name, names: &[Name]) -> Result<()> {
        let transaction = self.0.transaction()?;
        for name in names {
            add_member(&transaction, group, displays::named(&transaction, name)?.row)?;
        }
        Ok(transaction.commit()?)
    }

    /// With no `names`, empties the group. Returns how many left it.
    pub fn remove_from_group(&mut self, group: &Name, names: &[Name]) -> Result<usize> {
        let transaction = self.0.transaction()?;
        let group = existing(&transaction, group)?;
        let mut removed = names.len();
        if names.is_empty() {
            removed = transaction.execute("DELETE FROM members WHERE group_name = ?", [group.as_str()])?;
        }
        for name in names {
            let member = params![group.as_str(), displays::named(&transaction, name)?.row];
            let was_member =
                transaction.execute("DELETE FROM members WHERE group_name = ? AND display = ?", member)? > 0;
            ensure!(was_member, "{name} is not in {group}");
        }
        transaction.commit()?;
        Ok(removed)
    }
}
