//! Groups of displays. A group exists for as long as it has a member.

use anyhow::Result;
use beckon_proto::Name;
use serde::Serialize;

use super::home::Home;

#[derive(Serialize)]
pub struct GroupSize {
    pub name: String,
    pub displays: u32,
}

pub fn list(home: &Home) -> Result<Vec<GroupSize>> {
    let sizes = home.registry.group_sizes()?;
    Ok(sizes.into_iter().map(|(name, displays)| GroupSize { name, displays }).collect())
}

pub fn add(home: &mut Home, group: &Name, displays: &[Name]) -> Result<()> {
    home.registry.add_to_group(group, displays)
}

/// With no `displays`, empties the group. Returns how many left it.
pub fn remove(home: &mut Home, group: &Name, displays: &[Name]) -> Result<usize> {
    home.registry.remove_from_group(group, displays)
}
