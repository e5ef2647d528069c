//! The URLs by which one program finds another.

use anyhow::{Result, anyhow, ensure};
use url::Url;

/// Reads the URL of a relay's CMS port.
pub fn cms_url(text: &str) -> Result<Url> {
    parse(text, &["tcp", "http", "https"], "tcp://HOST:50001 or http(s)://HOST:8081")
}

/// Reads the URL of a relay's display port.
pub fn display_url(text: &str) -> Result<Url> {
    parse(text, &["tcp", "ws", "wss"], "tcp://HOST:9505 or ws(s)://HOST:8080")
}

fn parse(text: &str, schemes: &[&str], example: &str) -> Result<Url> {
    let url = Url::parse(text.trim())
        .ok()
        .filter(|url| schemes.contains(&url.scheme()) && url.port_or_known_default().is_some())
        .ok_or_else(|| anyhow!("expected {example}"))?;
    let wildcard = matches!(url.host_str(), None | Some("*" | "0.0.0.0" | "[::]"));
    ensure!(!wildcard, "expected the name or address by which the relay is reached, not a wildcard");
    Ok(url)
}

/// `HOST:PORT`, as sockets take it.
pub fn host_and_port(url: &Url) -> String {
    format!("{}:{}", url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or_default())
}

/// The URL with any credentials taken out, for messages and logs.
pub fn without_secrets(url: &Url) -> String {
    format!("{}://{}{}", url.scheme(), host_and_port(url), url.path().trim_end_matches('/'))
}
