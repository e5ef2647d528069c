//! `display`.

use std::path::Path;

use anyhow::{Context, Result};
use beckon_proto::Name;
use beckon_proto::keys::SealingKey;
use beckon_sys::files;
use serde_json::json;

use super::arguments::{AddArguments, DisplayCommand, Targets};
use super::exit::Exit;
use super::import;
use super::invocation::Invocation;
use super::print::{self, local_time, or_dash};
use crate::fleet::presence::{self, DisplayDetails, DisplayStatus};
use crate::fleet::text::count;
use crate::fleet::{Home, displays, sync};

pub fn run(cli: &Invocation, command: DisplayCommand) -> Result<Exit> {
    sync::change(&mut cli.open_home()?, |home| {
        match command {
            DisplayCommand::List { group } => list(cli, home, group)?,
            DisplayCommand::Show { name } => show(cli, home, &name)?,
            DisplayCommand::Add(arguments) => add(cli, home, arguments)?,
            DisplayCommand::Import(arguments) => return import::import(cli, home, arguments),
            DisplayCommand::Export => import::export(cli, home)?,
            DisplayCommand::Rename { name, new_name } => {
                displays::rename(home, &name, &new_name)?;
                cli.confirm(format_args!("{name} is now {new_name}."), &json!({"name": new_name}))?;
            }
            DisplayCommand::Remove { names } => {
                let removed = displays::remove(home, &names)?;
                let sentence = format!("Removed {}.", count(removed.len(), "display"));
                cli.confirm(sentence, &json!({"removed": removed}))?;
            }
        }
        Ok(Exit::AllWell)
    })
}

fn add(cli: &Invocation, home: &mut Home, arguments: AddArguments) -> Result<()> {
    let AddArguments { name, channel, key, group, .. } = arguments;
    let key = key.as_deref().map(read_key).transpose()?;
    displays::add(home, &name, &channel, key.as_ref(), &group)?;
    cli.confirm(format_args!("Added {name}."), &json!({"name": name}))
}

fn read_key(argument: &str) -> Result<SealingKey> {
    /// The base64 of even a 1024-bit key is longer than this.
    const LONGEST_LIKELY_PATH: usize = 180;
    let path = Path::new(argument);
    let looks_like_path = argument.len() < LONGEST_LIKELY_PATH && !argument.contains("-----");
    if path.exists() || looks_like_path {
        SealingKey::parse(&files::read_text(path)?).with_context(|| path.display().to_string())
    } else {
        Ok(SealingKey::parse(argument)?)
    }
}

/// With no `groups`, every display.
pub fn list(cli: &Invocation, home: &mut Home, groups: Vec<Name>) -> Result<()> {
    let targets = Targets { display: Vec::new(), group: groups };
    let statuses = presence::list(home, &targets.into())?;
    if cli.json {
        return print::json(&statuses);
    }
    if statuses.is_empty() {
        return print::line(
            "No displays yet. Invite an agent with `beckon invite`, or see `beckon display add`.",
        );
    }
    let headings = ["NAME", "KIND", "STATE", "SINCE", "ADDRESS", "CONTENT", "GROUPS", "WHY OFFLINE"];
    print::table(headings, statuses.iter().map(list_row))
}

fn list_row(status: &DisplayStatus) -> [String; 8] {
    let why_offline = if status.online == Some(false) { status.last_end.clone() } else { None };
    [
        status.name.to_string(),
        status.kind.into(),
        state_of(status).into(),
        or_dash(status.since.map(local_time)),
        or_dash(status.address.as_ref()),
        or_dash(status.content_version),
        status.groups.join(", "),
        why_offline.unwrap_or_default(),
    ]
}

fn show(cli: &Invocation, home: &mut Home, name: &Name) -> Result<()> {
    let details = presence::show(home, name)?;
    if cli.json {
        return print::json(&details);
    }
    let DisplayDetails { status, channel, public_key, added } = details;
    let key_remark = if status.rotating_key { "; to be replaced" } else { "" };
    let key = public_key.map(|key| format!("RSA, {} bits{key_remark}", key.bits()));
    let skew = status.clock_skew_ms.map(|ms| format!("{:+.1}s", ms as f64 / 1000.0));
    let facts = [
        ("name", status.name.to_string()),
        ("kind", status.kind.into()),
        ("groups", status.groups.join(", ")),
        ("channel", channel.as_str().into()),
        ("key", or_dash(key)),
        ("added", local_time(added)),
        ("state", state_of(&status).into()),
        ("since", or_dash(status.since.map(local_time))),
        ("last seen", or_dash(status.last_seen.map(local_time))),
        ("transport", or_dash(status.transport)),
        ("address", or_dash(status.address)),
        ("agent version", or_dash(status.agent_version)),
        ("content version", or_dash(status.content_version)),
        ("clock skew", or_dash(skew)),
        ("fault", or_dash(status.fault)),
        ("last connection ended", or_dash(status.last_end)),
    ];
    print::columns(facts.map(|(label, value)| [label.into(), value]))
}

fn state_of(status: &DisplayStatus) -> &'static str {
    match status.online {
        Some(true) => "online",
        Some(false) if status.since.is_some() => "offline",
        Some(false) => "never seen",
        None => "unknown",
    }
}
