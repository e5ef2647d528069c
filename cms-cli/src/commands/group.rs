//! `group`.

use anyhow::Result;
use serde_json::json;

use super::arguments::GroupCommand;
use super::exit::Exit;
use super::invocation::Invocation;
use super::{display, print};
use crate::fleet::text::count;
use crate::fleet::{self, Home, Selection, groups};

pub fn run(cli: &Invocation, command: GroupCommand) -> Result<Exit> {
    fleet::change(&mut cli.open_home()?, |home| match command {
        GroupCommand::List => list(cli, home),
        GroupCommand::Show { group } => {
            display::list(cli, home, &Selection::Named { displays: Vec::new(), groups: vec![group] })
        }
        GroupCommand::Add { group, displays } => {
            groups::add(home, &group, &displays)?;
            let sentence = format!("Put {} into {group}.", count(displays.len(), "display"));
            cli.confirm(sentence, &json!({"name": group, "added": displays.len()}))
        }
        GroupCommand::Remove { group, displays } => {
            let removed = groups::remove(home, &group, &displays)?;
            let sentence = format!("Took {} out of {group}.", count(removed, "display"));
            cli.confirm(sentence, &json!({"name": group, "removed": removed}))
        }
    })?;
    Ok(Exit::AllWell)
}

fn list(cli: &Invocation, home: &Home) -> Result<()> {
    let groups = groups::list(home)?;
    if cli.json {
        return print::json(&json!(groups));
    }
    let rows = groups.into_iter().map(|group| [group.name, group.displays.to_string()]);
    print::table(["GROUP", "DISPLAYS"], rows)
}
