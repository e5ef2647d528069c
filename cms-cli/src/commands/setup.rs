//! `init`.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use beckon_host::address::{self, without_secrets};
use beckon_host::files;
use serde_json::json;
use url::Url;

use crate::arguments::Global;
use crate::home::Home;
use crate::print;
use crate::registry::{Cms, Registry};

const DEFAULT_RELAY: &str = "tcp://127.0.0.1:50001";

pub fn init(global: &Global, display_url: Option<Url>, secret_file: Option<&Path>) -> Result<()> {
    let (relay, token) = (global.relay_url()?, global.token()?);
    let secret =
        secret_file.map(files::read_text).transpose()?.or_else(|| std::env::var("BECKON_SECRET").ok());
    let given = secret.as_deref().map(Cms::from_secret).transpose()?;
    let mut registry = Registry::open(&global.home)?;
    let existing = registry.cms()?;
    let (is_new, is_given) = (existing.is_none() && given.is_none(), given.is_some());
    if let Some((existing, given)) = existing.as_ref().zip(given.as_ref()) {
        ensure!(
            existing.id_secret == given.id_secret,
            "{} holds another fleet; choose another --home",
            global.home.display()
        );
    }
    let cms = match given.or(existing) {
        Some(old) => Cms {
            token: token.or(old.token.filter(|_| relay.as_ref().is_none_or(|relay| *relay == old.relay))),
            relay: relay.unwrap_or(old.relay),
            display_url: display_url.unwrap_or(old.display_url),
            ..old
        },
        None => {
            let relay = relay.map_or_else(|| address::cms_url(DEFAULT_RELAY), Ok)?;
            let same_host =
                || address::display_url(&format!("tcp://{}:9505", relay.host_str().unwrap_or_default()));
            let display_url = display_url.map_or_else(same_host, Ok)?;
            Cms::generate(relay, token, display_url)
        }
    };
    registry.save_cms(&cms)?;
    if is_given {
        Home::open(global)?.pull().context("this home is set up, but could not read the fleet")?;
    }
    let (home, relay, display_url) =
        (global.home.display(), without_secrets(&cms.relay), without_secrets(&cms.display_url));
    if global.json {
        return print::json(
            &json!({"home": home.to_string(), "new": is_new, "relay": relay, "display_url": display_url}),
        );
    }
    let made = if is_new {
        "Made a new"
    } else if is_given {
        "Set up the secret's"
    } else {
        "Kept the"
    };
    print::line(format_args!(
        "{made} fleet in {home}. Back that folder up: it holds the key that displays trust."
    ))?;
    print::line(format_args!("Sends go to {relay}, and invited displays connect to {display_url}."))
}
