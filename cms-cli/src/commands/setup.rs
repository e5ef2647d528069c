//! `init`.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use beckon_sys::address::Addresses;
use beckon_sys::files;
use serde_json::json;

use crate::arguments::Global;
use crate::home::Home;
use crate::print;
use crate::registry::{Cms, Registry};

const DEFAULT_RELAY: &str = "tcp://127.0.0.1:50001";

pub fn init(global: &Global, display_urls: Option<Addresses>, secret_file: Option<&Path>) -> Result<()> {
    let (relays, token) = (global.relay_urls()?, global.token()?);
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
        Some(old) => {
            let relays = relays.unwrap_or_else(|| old.relays.clone());
            let is_same_cluster = relays.iter().any(|relay| old.relays.contains(relay));
            Cms {
                token: token.or(old.token.filter(|_| is_same_cluster)),
                relays,
                display_urls: display_urls.unwrap_or(old.display_urls),
                ..old
            }
        }
        None => {
            let relays = relays.map_or_else(|| Addresses::of_cms_ports(DEFAULT_RELAY), Ok)?;
            let same_hosts =
                relays.iter().map(|relay| format!("tcp://{}:9505,", relay.host_str().unwrap_or_default()));
            let same_hosts: String = same_hosts.collect();
            let display_urls = display_urls.map_or_else(|| Addresses::of_display_ports(&same_hosts), Ok)?;
            Cms::generate(relays, token, display_urls)
        }
    };
    registry.save_cms(&cms)?;
    if is_given {
        Home::open(global)?.pull().context("this home is set up, but could not read the fleet")?;
    }
    let (home, relay, display_url) =
        (global.home.display(), cms.relays.to_string(), cms.display_urls.to_string());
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
        "{made} fleet in {home}. Keep a copy from `beckon backup FILE`: it holds the key that displays trust."
    ))?;
    print::line(format_args!("Sends go to {relay}, and invited displays connect to {display_url}."))
}
