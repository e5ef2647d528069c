//! Fetching each kind of thing that the CMS requires.

use anyhow::{Context, Result};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use beckon_proto::Timestamp;
use beckon_sys::wall_clock;
use reqwest::blocking::Client;
use serde::de::IgnoredAny;

use super::required::{Address, Resource, Widget};
use super::soap::{Value, Xmds, is_not_ready};
use crate::content::download::{Stream, Wanted};
use crate::content::failure::retry_after;
use crate::content::http;
use crate::content::update::Update;

const CHUNK_BYTES: u64 = 512_000;

/// A link expires within minutes, and may be switched off. SOAP always works.
pub fn open<'a>(
    xmds: &'a Xmds<'a>,
    client: &Client,
    file: &'a Wanted<Address>,
    offset: u64,
) -> Result<Stream<'a>> {
    match file.address.link.as_ref().map(|link| http::open(client, link, file, offset)) {
        Some(Ok(stream)) => return Ok(stream),
        Some(Err(error)) if retry_after(&error).is_some() => return Err(error),
        _ => {}
    }
    let Address { kind, id, file_type, .. } = &file.address;
    // A layout comes whole, whatever is asked for.
    let start = if kind == "layout" { 0 } else { offset };
    let mut offset = start;
    let next_piece = move || {
        // Reading past the end is a fault.
        let from = ("chunkOffset", Value::Double(offset));
        let size = Value::Double(CHUNK_BYTES.min(file.size - offset));
        let text = match kind.as_str() {
            "dependency" => xmds.call(
                "GetDependency",
                &[("fileType", Value::Text(file_type)), ("id", Value::Text(id)), from, ("chunkSize", size)],
            ),
            // The CMS spells it so.
            _ => xmds.call(
                "GetFile",
                &[("fileId", Value::Int(id)), ("fileType", Value::Text(kind)), from, ("chuckSize", size)],
            ),
        }?;
        let piece = BASE64_STANDARD.decode(text.split_whitespace().collect::<String>())?;
        offset += piece.len() as u64;
        Ok(piece)
    };
    Ok(Stream { start, next_piece: Box::new(next_piece) })
}

/// Nothing, if the CMS has yet to fetch the data.
fn unless_not_ready(answer: Result<String>) -> Result<Option<String>> {
    match answer {
        Err(error) if is_not_ready(&error) => Ok(None),
        answer => answer.map(Some),
    }
}

/// Returns whether it is up to date. If not, any old copy stays.
pub fn resource(xmds: &Xmds<'_>, update: &mut Update<'_>, resource: &Resource) -> Result<bool> {
    update.keep(&resource.name);
    if update.token_of(&resource.name) == Some(&resource.updated) {
        return Ok(true);
    }
    let arguments = [
        ("layoutId", Value::Int(&resource.layout)),
        ("regionId", Value::Text(&resource.region)),
        ("mediaId", Value::Text(&resource.media)),
    ];
    let Some(html) = unless_not_ready(xmds.call("GetResource", &arguments))? else { return Ok(false) };
    update.put(&resource.name, resource.updated.clone(), html.as_bytes()).map(|()| true)
}

/// Returns whether it is up to date. If not, any old copy stays.
pub fn widget(xmds: &Xmds<'_>, update: &mut Update<'_>, widget: &Widget, is_stale: bool) -> Result<bool> {
    update.keep(&widget.name);
    let fetched = update.token_of(&widget.name).and_then(|token| token.parse().ok()).map(Timestamp);
    // Collections are jittered, and one that comes a little early must not put it off for a whole interval.
    let fresh_for = widget.interval.mul_f64(0.75);
    let now = wall_clock();
    if !is_stale && fetched.is_some_and(|fetched| (fetched..fetched + fresh_for).contains(&now)) {
        return Ok(true);
    }
    let answer = unless_not_ready(xmds.call("GetData", &[("widgetId", Value::Int(&widget.id))]));
    if let Ok(Some(data)) = &answer {
        serde_json::from_str::<IgnoredAny>(data).context("it is not JSON")?;
        return update.put(&widget.name, now.0.to_string(), data.as_bytes()).map(|()| true);
    }
    // The next collection tries again, whatever the interval.
    if let Some(held) = update.content_of(&widget.name)? {
        update.put(&widget.name, "0".into(), &held)?;
    }
    answer.map(|_| false)
}
