//! `group`.

use anyhow::Result;
use serde_json::json;

use super::display;
use crate::arguments::GroupCommand;
use crate::home::Home;
use crate::print::{self, count};

pub fn run(home: &mut Home, command: &GroupCommand) -> Result<()> {
    match command {
        GroupCommand::List => {
            let groups = home.registry.group_sizes()?.into_iter();
            if home.json {
                print::json(
                    &groups.map(|(name, size)| json!({"name": name, "displays": size})).collect::<Vec<_>>(),
                )
            } else {
                print::table(["GROUP", "DISPLAYS"], groups.map(|(name, size)| [name, size.to_string()]))
            }
        }
        GroupCommand::Show { group } => display::list(home, std::slice::from_ref(group)),
        GroupCommand::Add { group, displays } => {
            home.registry.add_to_group(group, displays)?;
            let added = count(displays.len(), "display");
            home.confirm(
                format_args!("Put {added} into {group}."),
                &json!({"name": group, "added": displays.len()}),
            )
        }
        GroupCommand::Remove { group, displays } => {
            let removed = home.registry.remove_from_group(group, displays)?;
            let sentence = format!("Took {} out of {group}.", count(removed, "display"));
            home.confirm(sentence, &json!({"name": group, "removed": removed}))
        }
    }
}
