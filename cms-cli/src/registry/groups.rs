//! Groups of displays. A group exists for as long as it has a member.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use beckon_proto::Name;
use rusqlite::params;

use super::{Registry, displays, members};

impl Registry {
    pub fn group_sizes(&self) -> Result<Vec<(String, u32)>> {
        let mut select =
            self.connection.prepare("SELECT group_name, count(*) FROM members GROUP BY 1 ORDER BY 1")?;
        Ok(select.query_map([], |row| row.try_into())?.collect::<Result<_, _>>()?)
    }

    /// Each display's groups, by its row.
    pub fn memberships(&self) -> Result<HashMap<i64, Vec<String>>> {
        let mut groups: HashMap<_, Vec<_>> = HashMap::new();
        let mut select =
            self.connection.prepare("SELECT display, group_name FROM members ORDER BY group_name")?;
        for member in select.query_map([], |row| row.try_into())? {
            let (display, group) = member?;
            groups.entry(display).or_default().push(group);
        }
        Ok(groups)
    }

    pub fn add_to_group(&mut self, group: &Name, names: &[Name]) -> Result<()> {
        let transaction = self.connection.transaction()?;
        for name in names {
            let display = displays::named(&transaction, name)?;
            members::add(&transaction, group, display.row)?;
        }
        Ok(transaction.commit()?)
    }

    /// With no `names`, empties the group. Returns how many left it.
    pub fn remove_from_group(&mut self, group: &Name, names: &[Name]) -> Result<usize> {
        let transaction = self.connection.transaction()?;
        let group = members::existing_group(&transaction, group)?;
        let mut removed = names.len();
        if names.is_empty() {
            removed = transaction.execute("DELETE FROM members WHERE group_name = ?", [group.as_str()])?;
        }
        for name in names {
            let display = displays::named(&transaction, name)?;
            let member = params![group.as_str(), display.row];
            let was_member =
                transaction.execute("DELETE FROM members WHERE group_name = ? AND display = ?", member)? > 0;
            ensure!(was_member, "{name} is not in {group}");
        }
        transaction.commit()?;
        Ok(removed)
    }
}
