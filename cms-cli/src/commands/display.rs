//! `display`.

use std::path::Path;

use anyhow::{Context, Result};
use beckon_proto::api::Presence;
use beckon_proto::keys::SealingKey;
use beckon_proto::{Channel, Code, Name, Transport};
use beckon_sys::files;
use serde::Serialize;
use serde_json::json;

use crate::arguments::{AddArguments, DisplayCommand};
use crate::home::Home;
use crate::print::{self, count, local_time, note};
use crate::registry::Display;
use crate::{Exit, import};

pub fn run(home: &mut Home, command: &DisplayCommand) -> Result<Exit> {
    match command {
        DisplayCommand::Import(arguments) => return import::run(home, arguments),
        DisplayCommand::Export => import::export(home),
        DisplayCommand::List { group } => list(home, group),
        DisplayCommand::Show { name } => show(home, name),
        DisplayCommand::Add(arguments) => add(home, arguments),
        DisplayCommand::Rename { name, new_name } => {
            home.registry.rename_display(name, new_name)?;
            home.confirm(format_args!("{name} is now {new_name}."), &json!({"name": new_name}))
        }
        DisplayCommand::Remove { names } => {
            let displays = home.registry.select(names, &[])?;
            home.registry.remove_displays(&displays)?;
            let names: Vec<_> = displays.iter().map(|display| &display.name).collect();
            home.confirm(
                format_args!("Removed {}.", count(names.len(), "display")),
                &json!({"removed": names}),
            )
        }
    }
    .map(|()| Exit::AllWell)
}

fn add(home: &mut Home, AddArguments { name, channel, key, group, .. }: &AddArguments) -> Result<()> {
    let key = key.as_deref().map(read_key).transpose()?;
    import::check_key(channel, key.as_ref())?;
    home.registry.add_display(name, channel, &key.map(|key| key.to_der()).unwrap_or_default(), group)?;
    home.confirm(format_args!("Added {name}."), &json!({"name": name}))
}

fn read_key(argument: &str) -> Result<SealingKey> {
    /// The base64 of even a 1024-bit key is longer than this.
    const LONGEST_LIKELY_PATH: usize = 180;
    let path = Path::new(argument);
    if path.exists() || (argument.len() < LONGEST_LIKELY_PATH && !argument.contains("-----")) {
        SealingKey::parse(&files::read_text(path)?).with_context(|| path.display().to_string())
    } else {
        Ok(SealingKey::parse(argument)?)
    }
}

/// A display as it is reported.
#[derive(Serialize)]
struct View<'a> {
    name: &'a Name,
    kind: &'static str,
    groups: Vec<String>,
    /// Absent if the relay could not be asked.
    online: Option<bool>,
    since: Option<String>,
    last_seen: Option<String>,
    transport: Option<Transport>,
    address: Option<String>,
    agent_version: Option<Code>,
    clock_skew_ms: Option<i64>,
    rotating_key: bool,
    content_version: Option<u64>,
    last_end: Option<String>,
    fault: Option<String>,
}

impl View<'_> {
    fn state(&self) -> String {
        match self.online {
            Some(true) => "online",
            Some(false) if self.since.is_some() => "offline",
            Some(false) => "never seen",
            None => "unknown",
        }
        .into()
    }

    fn skew(&self) -> String {
        text(self.clock_skew_ms.map(|ms| format!("{:+.1}s", ms as f64 / 1000.0)))
    }
}

fn text(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".into(), |value| value.to_string())
}

fn views<'a>(home: &mut Home, displays: &'a [Display]) -> Result<Vec<View<'a>>> {
    let channels: Vec<_> = displays.iter().map(|display| display.channel.clone()).collect();
    let presence = home
        .relay
        .presence(&channels)
        .inspect_err(|error| note(format_args!("presence is unknown: {error}")));
    let was_asked = presence.is_ok();
    let mut presence = presence.unwrap_or_default().into_iter();
    let mut memberships = home.registry.memberships()?;
    let time = |time| if home.json { format!("{time}") } else { local_time(time) };
    let view = |display: &'a Display| {
        let seen: Option<Presence> = presence.next().flatten();
        let (seen, agent) = (seen.as_ref(), seen.as_ref().and_then(|seen| seen.agent.as_ref()));
        View {
            name: &display.name,
            kind: display.kind().as_str(),
            groups: memberships.remove(&display.row).unwrap_or_default(),
            online: was_asked.then(|| seen.is_some_and(|seen| seen.online)),
            since: seen.map(|seen| time(seen.since)),
            last_seen: seen.map(|seen| time(seen.last_seen)),
            transport: seen.map(|seen| seen.transport),
            address: seen.map(|seen| seen.address.ip().to_string()),
            agent_version: agent.map(|agent| agent.version.clone()),
            content_version: agent.and_then(|agent| agent.content_version),
            rotating_key: display.is_rekeying,
            clock_skew_ms: agent.map(|agent| agent.skew_ms),
            fault: agent.and_then(|agent| agent.fault.clone()),
            last_end: seen.and_then(|seen| seen.last_end.clone()),
        }
    };
    Ok(displays.iter().map(view).collect())
}

pub fn list(home: &mut Home, groups: &[Name]) -> Result<()> {
    let displays = home.registry.select(&[], groups)?;
    let views = views(home, &displays)?;
    if home.json {
        return print::json(&views);
    }
    if views.is_empty() {
        return print::line(
            "No displays yet. Invite an agent with `beckon invite`, or see `beckon display add`.",
        );
    }
    let row = |view: &View<'_>| {
        [
            view.name.to_string(),
            view.kind.into(),
            view.state(),
            text(view.since.as_ref()),
            text(view.address.as_ref()),
            text(view.content_version),
            view.groups.join(", "),
            view.last_end.clone().filter(|_| view.online == Some(false)).unwrap_or_default(),
        ]
    };
    print::table(
        ["NAME", "KIND", "STATE", "SINCE", "ADDRESS", "CONTENT", "GROUPS", "WHY OFFLINE"],
        views.iter().map(row),
    )
}

fn show(home: &mut Home, name: &Name) -> Result<()> {
    #[derive(Serialize)]
    struct Full<'a> {
        #[serde(flatten)]
        view: &'a View<'a>,
        channel: &'a Channel,
        public_key: Option<&'a SealingKey>,
        added: String,
    }

    let displays = [home.registry.display(name)?];
    let ([display], views) = (&displays, views(home, &displays)?);
    let (view, key) = (&views[0], SealingKey::from_der(&display.public_key).ok());
    if home.json {
        return print::json(&Full {
            view,
            channel: &display.channel,
            public_key: key.as_ref(),
            added: display.added.to_string(),
        });
    }
    let facts = [
        ("name", view.name.to_string()),
        ("kind", view.kind.into()),
        ("groups", view.groups.join(", ")),
        ("channel", display.channel.as_str().into()),
        (
            "key",
            text(key.map(|key| {
                format!(
                    "RSA, {} bits{}",
                    key.bits(),
                    if display.is_rekeying { "; to be replaced" } else { "" }
                )
            })),
        ),
        ("added", local_time(display.added)),
        ("state", view.state()),
        ("since", text(view.since.as_ref())),
        ("last seen", text(view.last_seen.as_ref())),
        ("transport", text(view.transport)),
        ("address", text(view.address.as_ref())),
        ("agent version", text(view.agent_version.as_ref())),
        ("content version", text(view.content_version)),
        ("clock skew", view.skew()),
        ("fault", text(view.fault.as_ref())),
        ("last connection ended", text(view.last_end.as_ref())),
    ];
    print::table([""; 2], facts.map(|(label, value)| [label.into(), value]))
}
