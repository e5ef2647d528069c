//! `display`.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use beckon_proto::health::Capacity;
use beckon_proto::keys::SealingKey;
use beckon_proto::text::show_duration;
use beckon_proto::{Code, Name};
use beckon_sys::files;
use indicatif::DecimalBytes;
use serde_json::json;

use super::arguments::{AddArguments, DisplayCommand, EditArguments};
use super::exit::Exit;
use super::import;
use super::invocation::Invocation;
use super::print::{self, local_time, or_dash};
use crate::fleet::presence::{self, DisplayDetails, DisplayStatus};
use crate::fleet::text::count;
use crate::fleet::{self, Home, Selection, displays};

pub fn run(cli: &Invocation, command: DisplayCommand) -> Result<Exit> {
    fleet::change(&mut cli.open_home()?, |home| {
        match command {
            DisplayCommand::List { expected: true, .. } => list_expected(cli, home)?,
            DisplayCommand::List { targets, .. } => list(cli, home, &targets.into())?,
            DisplayCommand::Edit(arguments) => edit(cli, home, arguments)?,
            DisplayCommand::Replace { old, new } => {
                let name = displays::replace(home, &old, &new)?;
                cli.confirm(
                    format_args!("{new} is now {name}, and the old {name} is removed."),
                    &json!({"name": name}),
                )?;
            }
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

fn edit(cli: &Invocation, home: &mut Home, arguments: EditArguments) -> Result<()> {
    let EditArguments { names, mut targets, zone, .. } = arguments;
    targets.targets.display.extend(names);
    let edited = displays::set_zone(home, &targets.into(), zone.as_deref().unwrap_or_default())?;
    let sentence = format!(
        "Set the zone of {} to {}.",
        count(edited.len(), "display"),
        zone.as_deref().unwrap_or("the device's own")
    );
    cli.confirm(sentence, &json!({"edited": edited, "zone": zone}))
}

fn list_expected(cli: &Invocation, home: &Home) -> Result<()> {
    let devices = displays::expected(home)?;
    if cli.json {
        return print::json(&devices);
    }
    let rows = devices.into_iter().map(|device| {
        let groups: Vec<_> = device.groups.iter().map(Name::as_str).collect();
        [device.name.to_string(), device.serial.to_string(), device.zone, groups.join(", ")]
    });
    print::table(["NAME", "SERIAL", "ZONE", "GROUPS"], rows)
}

pub fn list(cli: &Invocation, home: &mut Home, selection: &Selection) -> Result<()> {
    let statuses = presence::list(home, selection)?;
    if cli.json {
        return print::json(&statuses);
    }
    if let (Selection::All, expected @ 1..) = (selection, displays::expected(home)?.len()) {
        print::note(format_args!(
            "{} yet to join; see `beckon display list --expected`",
            count(expected, "device")
        ));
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
        content_of(status),
        status.groups.join(", "),
        why_offline.unwrap_or_default(),
    ]
}

fn show(cli: &Invocation, home: &mut Home, name: &Name) -> Result<()> {
    let details = presence::show(home, name)?;
    if cli.json {
        return print::json(&details);
    }
    let DisplayDetails { status, channel, public_key, added, commands, slots } = details;
    let commands = commands.map(|codes| codes.iter().map(Code::as_str).collect::<Vec<_>>().join(", "));
    let key_remark = if status.rotating_key { "; to be replaced" } else { "" };
    let key = public_key.map(|key| format!("RSA, {} bits{key_remark}", key.bits()));
    let skew = status.clock_skew_ms.map(|ms| format!("{:+.1}s", ms as f64 / 1000.0));
    let health = status.health.clone().unwrap_or_default();
    let free =
        |of: Capacity| format!("{} free of {}", DecimalBytes(of.free_bytes), DecimalBytes(of.total_bytes));
    let facts = [
        ("name", status.name.to_string()),
        ("kind", status.kind.into()),
        ("groups", status.groups.join(", ")),
        ("zone", or_dash(status.zone.as_ref())),
        ("serial number", or_dash(status.serial.as_ref())),
        ("channel", channel.as_str().into()),
        ("key", or_dash(key)),
        ("added", local_time(added)),
        ("state", state_of(&status).into()),
        ("since", or_dash(status.since.map(local_time))),
        ("last seen", or_dash(status.last_seen.map(local_time))),
        ("transport", or_dash(status.transport)),
        ("address", or_dash(status.address)),
        ("agent version", or_dash(status.agent_version)),
        ("commands", or_dash(commands)),
        ("content version", or_dash(status.content_version)),
        ("release", or_dash(status.release)),
        ("clock skew", or_dash(skew)),
        ("uptime", or_dash(health.uptime_seconds.map(Duration::from_secs).map(show_duration))),
        ("disk", or_dash(health.disk.map(free))),
        ("memory", or_dash(health.memory.map(free))),
        ("temperature", or_dash(health.temperature_celsius.map(|degrees| format!("{degrees} °C")))),
        ("fault", or_dash((!status.problems.is_empty()).then(|| status.problems.join("; ")))),
        ("last connection ended", or_dash(status.last_end)),
    ];
    print::columns(facts.map(|(label, value)| [label.into(), value]))?;
    if slots.is_empty() {
        return Ok(());
    }
    print::line("")?;
    let rows = slots.into_iter().map(|slot| {
        let state = slot.state.as_str().into();
        [
            slot.slot.to_string(),
            slot.should_hold,
            state,
            or_dash(slot.has_applied),
            slot.reason.unwrap_or_default(),
        ]
    });
    print::table(["SLOT", "SHOULD HOLD", "STATE", "HAS APPLIED", "REASON"], rows)
}

/// What it has, and what it should have if that is something else.
fn content_of(status: &DisplayStatus) -> String {
    let has = or_dash(status.release.clone().or(status.content_version.map(|version| version.to_string())));
    match &status.assigned_release {
        Some(assigned) if assigned.as_str() != has => format!("{has} (assigned {assigned})"),
        _ => has,
    }
}

fn state_of(status: &DisplayStatus) -> &'static str {
    match status.online {
        Some(true) => "online",
        Some(false) if status.since.is_some() => "offline",
        Some(false) => "never seen",
        None => "unknown",
    }
}
