//! `init` and `invite`.

use anyhow::{Context, Result, ensure};
use beckon_host::address::{self, without_secrets};
use beckon_host::wall_clock;
use beckon_proto::api::InviteTerms;
use beckon_proto::invite::Invite;
use beckon_proto::keys::SigningKey;
use beckon_proto::text::show_duration;
use serde_json::json;
use url::Url;

use crate::arguments::{Global, InviteArguments};
use crate::home::Home;
use crate::print::{self, count, note};
use crate::registry::{Cms, Registry};

const DEFAULT_RELAY: &str = "tcp://127.0.0.1:50001";

pub fn init(global: &Global, display_url: Option<Url>) -> Result<()> {
    let (relay, token) = (global.relay_url()?, global.token()?);
    let registry = Registry::open(&global.home)?;
    let existing = registry.cms()?;
    let is_new = existing.is_none();
    let cms = match existing {
        Some(old) => Cms {
            token: token.or(old.token.filter(|_| relay.as_ref().is_none_or(|relay| *relay == old.relay))),
            relay: relay.unwrap_or(old.relay),
            display_url: display_url.unwrap_or(old.display_url),
            key: old.key,
        },
        None => {
            let relay = relay.map_or_else(|| address::cms_url(DEFAULT_RELAY), Ok)?;
            let same_host =
                || address::display_url(&format!("tcp://{}:9505", relay.host_str().unwrap_or_default()));
            let display_url = display_url.map_or_else(same_host, Ok)?;
            Cms { key: SigningKey::generate(&mut rand::rng()), relay, token, display_url }
        }
    };
    registry.save_cms(&cms)?;
    let (relay, display_url) = (without_secrets(&cms.relay), without_secrets(&cms.display_url));
    if global.json {
        return print::json(
            &json!({"home": global.home.display().to_string(), "new": is_new, "relay": relay, "display_url": display_url}),
        );
    }
    let (home, made) = (global.home.display(), if is_new { "Made a new" } else { "Kept the" });
    print::line(format_args!(
        "{made} fleet in {home}. Back that folder up: it holds the key that displays trust."
    ))?;
    print::line(format_args!("Sends go to {relay}, and invited displays connect to {display_url}."))
}

pub fn invite(home: &mut Home, arguments: InviteArguments) -> Result<()> {
    let InviteArguments { group, uses, expires, display_url } = arguments;
    ensure!(expires.as_secs() > 0, "--expires must be one second or more");
    let url = display_url.unwrap_or_else(|| home.cms.display_url.clone());
    let invite = Invite::generate(url.to_string(), home.cms.key.verifying_key(), &mut rand::rng());
    let terms =
        InviteTerms { key: invite.verifying_key(), uses, valid_seconds: expires.as_secs().try_into()? };
    home.relay.invite(terms).context("cannot make an invite")?;
    home.registry.add_invite(terms, &group)?;
    if home.json {
        let expires = (wall_clock() + expires).to_string();
        return print::json(
            &json!({"token": invite.to_string(), "uses": uses, "expires": expires, "groups": group}),
        );
    }
    let (displays, time) = (count(uses as usize, "display"), show_duration(expires));
    note(format_args!("this lets {displays} join within {time}, by `beckon-agent join TOKEN`"));
    if url.host_str().is_some_and(|host| host == "localhost" || host == "[::1]" || host.starts_with("127.")) {
        note(format_args!(
            "it names {}, so it works on this machine only; see --display-url",
            without_secrets(&url)
        ));
    }
    print::line(invite)
}
