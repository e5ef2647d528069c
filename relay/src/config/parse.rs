//! From a setting's text to its value. An error says what was expected; the caller names the setting.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use beckon_proto::text::{parse_with_unit, show_duration};
use beckon_sys::logging::Format;
use beckon_sys::{address, files};
use clap::ValueEnum;
use ipnet::IpNet;
use serde_json::Value;
use url::Url;

use super::addresses::{Allowed, Port};

pub const OFF: &str = "off";
const MIN_TOKEN_CHARS: usize = 16;

/// A value from a file, as it would be typed after a flag.
pub fn text_of(value: &Value) -> Result<String> {
    Ok(match value {
        Value::String(text) => text.clone(),
        Value::Null => String::new(),
        Value::Array(items) => items.iter().map(text_of).collect::<Result<Vec<_>>>()?.join(","),
        Value::Object(_) => bail!("expected a value or a list, not a table"),
        plain => plain.to_string(),
    })
}

/// XMR writes "off" as `false` or as nothing.
pub fn is_off(text: &str) -> bool {
    ["", OFF, "false"].iter().any(|word| text.eq_ignore_ascii_case(word))
}

pub fn or_off<T>(parse: fn(&str) -> Result<T>) -> impl Fn(&str) -> Result<Option<T>> + Clone {
    move |text| if is_off(text) { Ok(None) } else { parse(text).map(Some) }
}

pub fn list<T>(parse: fn(&str) -> Result<T>) -> impl Fn(&str) -> Result<Vec<T>> + Clone {
    move |text| text.split([',', ' ']).filter(|item| !is_off(item)).map(parse).collect()
}

pub fn time(allowed: RangeInclusive<Duration>) -> impl Fn(&str) -> Result<Duration> + Clone {
    move |text| {
        let duration = parse_with_unit(text)?;
        ensure!(duration >= *allowed.start(), "the least allowed is {}", show_duration(*allowed.start()));
        ensure!(duration <= *allowed.end(), "the most allowed is {}", show_duration(*allowed.end()));
        Ok(duration)
    }
}

pub fn switch(text: &str) -> Result<bool> {
    let is_on = ["on", "true"].iter().any(|word| text.eq_ignore_ascii_case(word));
    ensure!(is_on || is_off(text), "expected true or false");
    Ok(is_on)
}

pub fn rate(text: &str) -> Result<f64> {
    let rate = text.parse().ok().filter(|rate| (0.001..=1e6).contains(rate));
    rate.context("expected messages a second, from 0.001 to 1000000")
}

pub fn count(text: &str) -> Result<u32> {
    text.parse().ok().filter(|&count| count > 0).context("expected a whole number above 0")
}

pub fn shards(text: &str) -> Result<u8> {
    text.parse().ok().filter(|shards| (1..=128).contains(shards)).context("expected 1 to 128")
}

pub fn port_number(text: &str) -> Result<u16> {
    text.parse().ok().context("expected a port number")
}

pub fn log_format(text: &str) -> Result<Format> {
    Format::from_str(text, true).ok().context("expected text or json")
}

pub fn file(text: &str) -> Result<PathBuf> {
    Ok(files::expand_home(text.as_ref()))
}

pub fn folder(text: &str) -> Result<PathBuf> {
    ensure!(!text.is_empty(), "expected a folder");
    file(text)
}

pub fn token(text: &str) -> Result<String> {
    let is_plain = text.chars().all(|letter| letter.is_ascii_graphic());
    ensure!(
        is_plain && text.len() >= MIN_TOKEN_CHARS,
        "a token is {MIN_TOKEN_CHARS} or more ASCII characters with no spaces; `openssl rand -hex 24` makes one"
    );
    Ok(text.to_owned())
}

pub fn token_file(text: &str) -> Result<String> {
    token(files::read_text(&file(text)?)?.trim())
}

pub fn port_among(name: &str, allowed: &[Port]) -> Result<Port> {
    let names: Vec<_> = allowed.iter().map(|port| port.setting()).collect();
    let port = allowed.iter().find(|port| port.setting().eq_ignore_ascii_case(&name.replace('-', "_")));
    port.copied().with_context(|| format!("expected some of {}", names.join(", ")))
}

pub fn network(text: &str) -> Result<IpNet> {
    match Allowed::parse(text) {
        Ok(Allowed::Network(network)) => Ok(network),
        _ => bail!("{text:?} is not an address, or a network such as 192.0.2.0/24"),
    }
}

pub fn nats_url(text: &str) -> Result<Url> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "nats" | "tls") && url.has_host());
    url.context("expected nats://HOST:PORT or tls://HOST:PORT, with any password percent-encoded")
}

/// `scheme` is "tcp" or "http", which also admits https. The text may leave it out.
pub fn relay_url(text: &str, scheme: &str) -> Result<Url> {
    let whole = if text.contains("://") { text.to_owned() } else { format!("{scheme}://{text}") };
    let url = address::cms_url(&whole)?;
    ensure!((url.scheme() == "tcp") == (scheme == "tcp"), "expected {scheme}://HOST:PORT");
    Ok(url)
}
