//! The URLs by which one program finds another.

use std::fmt;
use std::net::IpAddr;
use std::ops::Deref;
use std::str::FromStr;

use anyhow::{Context, Result, anyhow, ensure};
use url::Url;

/// Each may be waited for in turn, and all of them go into an invite.
const MAX_ADDRESSES: usize = 16;

/// One or more addresses that lead to the same relay or cluster. `Display` leaves out their credentials.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Addresses(Vec<Url>);

impl Addresses {
    pub fn of_cms_ports(text: &str) -> Result<Self> {
        Self::read(text, cms_url)
    }

    pub fn of_display_ports(text: &str) -> Result<Self> {
        Self::read(text, display_url)
    }

    fn read(text: &str, read_one: fn(&str) -> Result<Url>) -> Result<Self> {
        // Left in, a semicolon or a line break would make the next address part of this one's path.
        let is_separator = |letter: char| letter == ',' || letter == ';' || letter.is_whitespace();
        let items: Vec<_> = text.split(is_separator).filter(|item| !item.is_empty()).collect();
        if items.len() <= 1 {
            return read_one(items.first().unwrap_or(&"")).map(Self::from);
        }
        ensure!(items.len() <= MAX_ADDRESSES, "expected at most {MAX_ADDRESSES} addresses");
        let mut urls = Vec::new();
        for (number, item) in (1..).zip(&items) {
            let url = read_one(item).with_context(|| format!("address {number} of {}", items.len()))?;
            if !urls.contains(&url) {
                urls.push(url);
            }
        }
        Ok(Self(urls))
    }

    /// With their credentials, as `FromStr` reads them back.
    pub fn in_full(&self) -> String {
        self.iter().map(Url::as_str).collect::<Vec<_>>().join(",")
    }
}

impl From<Url> for Addresses {
    fn from(url: Url) -> Self {
        Self(vec![url])
    }
}

impl Deref for Addresses {
    type Target = [Url];

    fn deref(&self) -> &[Url] {
        &self.0
    }
}

impl FromStr for Addresses {
    type Err = url::ParseError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.split(',').map(Url::parse).collect::<Result<_, _>>().map(Self)
    }
}

impl fmt::Display for Addresses {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.iter().map(without_secrets).collect::<Vec<_>>().join(","))
    }
}

/// Reads the URL of a relay's CMS port.
pub fn cms_url(text: &str) -> Result<Url> {
    parse(text, &["tcp", "http", "https"], "tcp://HOST:50001 or http(s)://HOST:8081")
}

/// Reads the URL of a relay's display port.
pub fn display_url(text: &str) -> Result<Url> {
    parse(text, &["tcp", "ws", "wss"], "tcp://HOST:9505 or ws(s)://HOST:8080")
}

/// Reads the URL of a relay's admin port.
pub fn admin_url(text: &str) -> Result<Url> {
    parse(text, &["http", "https"], "http(s)://HOST:8082")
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

/// Whether the URL means another machine to whoever else is given it.
pub fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

/// `HOST:PORT`, as sockets take it.
pub fn host_and_port(url: &Url) -> String {
    format!("{}:{}", url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or_default())
}

/// The URL with any credentials taken out, for messages and logs.
pub fn without_secrets(url: &Url) -> String {
    format!("{}://{}{}", url.scheme(), host_and_port(url), url.path().trim_end_matches('/'))
}
