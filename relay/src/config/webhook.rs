//! A `[[webhook]]` table of the relay's file.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use beckon_proto::api::Tag;
use beckon_proto::selector::{Selector, Term};
use beckon_proto::text::{printable, show_duration};
use beckon_sys::files;
use serde::de::{DeserializeOwned, IntoDeserializer, value};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use url::Url;

use super::parse::{self, list, text_of};

const KEYS: [&str; 6] = ["url", "secret_file", "events", "offline_after", "where", "format"];
const MAX_WEBHOOKS: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum WebhookEvent {
    Offline,
    Online,
    Problem,
    Outcome,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum WebhookFormat {
    Json,
    Slack,
}

#[derive(Clone)]
pub struct Webhook {
    /// What its records are kept under. It comes from `url` and `where`.
    pub key: Tag,
    pub url: Url,
    pub secret: Option<Vec<u8>>,
    pub events: Vec<WebhookEvent>,
    pub offline_after: Duration,
    pub selector: Option<Selector>,
    pub format: WebhookFormat,
}

impl Webhook {
    pub(super) fn read_all(tables: &[Value]) -> Result<Vec<Self>> {
        ensure!(tables.len() <= MAX_WEBHOOKS, "there may be at most {MAX_WEBHOOKS} webhooks");
        let mut webhooks: Vec<Self> = Vec::new();
        for (number, table) in (1..).zip(tables) {
            let webhook = Self::read(table).with_context(|| format!("webhook {number}"))?;
            let is_repeat = webhooks.iter().any(|earlier| earlier.key == webhook.key);
            ensure!(!is_repeat, "webhook {number} has the same url and where as an earlier one");
            webhooks.push(webhook);
        }
        Ok(webhooks)
    }

    fn read(table: &Value) -> Result<Self> {
        let table = table.as_object().context("expected a table under [[webhook]]")?;
        if let Some(key) = table.keys().find(|key| !KEYS.contains(&key.as_str())) {
            bail!(
                "{} is none of {}; the relay's own settings go above the first [[webhook]]",
                printable(key),
                KEYS.join(", ")
            );
        }
        let text = |key: &'static str| table.get(key).map(text_of).transpose().context(key);
        let url = Url::parse(text("url")?.context("it needs a url")?.trim()).ok();
        let url = url.filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.context("url must begin with http:// or https://")?;
        let selector: Option<Selector> =
            text("where")?.map(|text| text.parse()).transpose().context("where")?;
        let events = list(variant)(text("events")?.as_deref().unwrap_or("offline,online,problem"))
            .context("events")?;
        ensure!(!events.is_empty(), "events is empty");
        let asks_for_presence =
            |term: &&Term| matches!(term, Term::Online | Term::Offline | Term::OfflineFor(_));
        ensure!(
            !selector.as_ref().is_some_and(|selector| selector.terms().iter().any(asks_for_presence)),
            "where cannot ask who is online; use events and offline_after"
        );
        let time = parse::time(Duration::from_secs(1)..=Duration::MAX);
        let identity = Sha256::digest(format!(
            "{url} {}",
            selector.as_ref().map(ToString::to_string).unwrap_or_default()
        ));
        Ok(Self {
            key: Tag(std::array::from_fn(|index| identity[index])),
            secret: text("secret_file")?.as_deref().map(read_secret).transpose().context("secret_file")?,
            offline_after: time(text("offline_after")?.as_deref().unwrap_or("10m"))
                .context("offline_after")?,
            format: variant(text("format")?.as_deref().unwrap_or("json")).context("format")?,
            url,
            events,
            selector,
        })
    }

    /// Its settings, less any secret.
    pub(super) fn shown(&self) -> Value {
        json!({
            "host": self.host(),
            "signed": self.secret.is_some(),
            "events": self.events,
            "offline_after": show_duration(self.offline_after).to_string(),
            "where": self.selector.as_ref().map(ToString::to_string),
            "format": self.format,
        })
    }

    /// All that may be shown of its URL, since a chat service puts the secret in the path.
    pub fn host(&self) -> String {
        beckon_sys::address::host_and_port(&self.url)
    }
}

fn variant<T: DeserializeOwned>(name: &str) -> Result<T> {
    let read: Result<T, value::Error> = T::deserialize(name.trim().to_lowercase().into_deserializer());
    Ok(read?)
}

/// In the form that Standard Webhooks gives a secret.
fn read_secret(path: &str) -> Result<Vec<u8>> {
    ensure!(!path.trim().starts_with("whsec_"), "give the name of a file that holds the secret");
    let text = files::read_text(&parse::file(path)?)?;
    let secret = BASE64_STANDARD.decode(text.trim().trim_start_matches("whsec_")).ok();
    secret.filter(|secret| secret.len() >= 24).context(
        "a secret is whsec_ and then 24 or more bytes in base64; `echo whsec_$(openssl rand -base64 32)` makes one",
    )
}
