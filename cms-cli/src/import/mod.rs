//! `display import` and `display export`.

mod plan;
mod row;
mod sheet;
mod xibo;

use std::io::Read;

use anyhow::{Context, Result};
use beckon_proto::keys::SealingKey;
use beckon_sys::files;
use serde_json::{Value, json};

pub use row::check_key;

use crate::Exit;
use crate::arguments::ImportArguments;
use crate::home::Home;
use crate::print::{self, note};
use plan::{Plan, Verb};
use row::{CmsVersion, SourceRow};

const MAX_BYTES: u64 = 256 << 20;

pub fn run(home: &mut Home, arguments: &ImportArguments) -> Result<Exit> {
    let mut version = arguments.cms_version.as_deref().map(CmsVersion::parse).transpose()?;
    let rows = if arguments.source.starts_with("http://") || arguments.source.starts_with("https://") {
        xibo::fetch(arguments, &mut version)?
    } else {
        read_file(&arguments.source).with_context(|| format!("cannot import {}", arguments.source))?
    };
    let plan = Plan::make(&rows, version, home.registry.select(&[], &[])?, home.registry.memberships()?);
    if !arguments.dry_run {
        home.registry.apply(&plan.changes)?;
    }
    let total = |verb| plan.lines.iter().filter(|line| line.verb == verb).count();
    let [added, changed, unchanged, skipped, bad] =
        [Verb::Add, Verb::Change, Verb::Same, Verb::Skip, Verb::Bad].map(total);
    if home.json {
        print::json(&json!({"dry_run": arguments.dry_run, "rows": plan.lines}))?;
    } else {
        let shown = plan.lines.iter().filter(|line| line.verb != Verb::Same);
        print::table(
            [""; 4],
            shown.map(|line| {
                [line.verb.as_str().into(), line.place.clone(), line.name.clone(), line.detail.clone()]
            }),
        )?;
        let lead = if arguments.dry_run { "Nothing was changed. It would be" } else { "Imported" };
        print::line(format_args!(
            "{lead}: {added} added, {changed} changed, {unchanged} unchanged, {skipped} skipped, {bad} bad."
        ))?;
    }
    if rows.is_empty() {
        note("the source lists no displays");
    }
    Ok(if bad > 0 { Exit::NotAllSucceeded } else { Exit::AllWell })
}

fn read_file(path: &str) -> Result<Vec<SourceRow>> {
    let source: Box<dyn Read> =
        if path == "-" { Box::new(std::io::stdin()) } else { Box::new(std::fs::File::open(path)?) };
    let text = files::decode(source, MAX_BYTES)?;
    if !text.trim_start().starts_with(['[', '{']) {
        return sheet::read(&text);
    }
    // A sheet's title may begin with a bracket too.
    rows_of_json(&text).or_else(|error| sheet::read(&text).map_err(|_| error))
}

/// A list of objects, one object with such a list in it, or one object after another.
fn rows_of_json(text: &str) -> Result<Vec<SourceRow>> {
    let mut items = Vec::new();
    for value in serde_json::Deserializer::from_str(text).into_iter() {
        let value: Value = value.context("it is not valid JSON")?;
        let is_list = |(name, inner): &(&String, &Value)| {
            inner.is_array() && ["data", "displays", "rows", "items"].contains(&&*name.to_lowercase())
        };
        let wrapped = value.as_object().and_then(|object| object.iter().find(is_list)).map(|(_, list)| list);
        items.extend(wrapped.unwrap_or(&value).as_array().cloned().unwrap_or_else(|| vec![value.clone()]));
    }
    Ok((1..).zip(&items).map(|(number, item)| SourceRow::from_json(format!("item {number}"), item)).collect())
}

pub fn export(home: &Home) -> Result<()> {
    let mut memberships = home.registry.memberships()?;
    let rows = home.registry.select(&[], &[])?.into_iter().map(|display| {
        let key = SealingKey::from_der(&display.public_key).map(|key| key.to_base64()).unwrap_or_default();
        let groups = row::join_groups(&memberships.remove(&display.row).unwrap_or_default());
        [
            display.name.to_string(),
            display.kind().as_str().into(),
            display.channel.as_str().into(),
            groups,
            key,
        ]
    });
    let headings = ["name", "kind", "channel", "groups", "public_key"];
    if home.json {
        return print::json(&rows.map(|row| headings.into_iter().zip(row).collect()).collect::<Vec<Value>>());
    }
    sheet::write(headings, rows)
}
