//! `invite`.

use anyhow::{Context, Result, bail, ensure};
use beckon_proto::Name;
use beckon_proto::api::{FleetRequest, InviteTerms};
use beckon_proto::invite::Invite as Token;
use beckon_proto::keys::VerifyingKey;
use beckon_proto::text::show_duration;
use beckon_sys::address::{is_loopback, without_secrets};
use beckon_sys::wall_clock;
use serde_json::json;

use crate::arguments::{Global, InviteArguments, InviteCommand};
use crate::home::Home;
use crate::print::{self, count, local_time, note};
use crate::registry::Invite;

pub fn run(global: &Global, arguments: &InviteArguments) -> Result<()> {
    let home = &mut Home::open(global)?;
    match &arguments.command {
        None => make(home, arguments),
        Some(InviteCommand::List { all }) => home.catch_up().and_then(|()| list(home, *all)),
        Some(InviteCommand::Revoke { id }) => home.pull().and_then(|()| revoke(home, id)),
    }?;
    home.share()
}

fn id_of(key: VerifyingKey) -> String {
    format!("{key:.8}")
}

fn make(
    home: &mut Home,
    InviteArguments { group, uses, expires, display_url, .. }: &InviteArguments,
) -> Result<()> {
    ensure!(expires.as_secs() > 0, "--expires must be one second or more");
    let urls = display_url.as_ref().unwrap_or(&home.cms.display_urls).clone();
    let token = Token::generate(urls.in_full(), home.cms.trust().oldest_honoured(), &mut rand::rng());
    let terms = InviteTerms {
        key: token.verifying_key(),
        fleet: home.cms.fleet(),
        uses: *uses,
        valid_seconds: expires.as_secs().try_into()?,
    };
    home.relay.invite(terms).context("cannot make an invite")?;
    home.registry.add_invite(terms, group)?;
    let id = id_of(terms.key);
    if home.json {
        let expires = (wall_clock() + *expires).to_string();
        return print::json(
            &json!({"id": id, "token": token.to_string(), "uses": uses, "expires": expires, "groups": group}),
        );
    }
    let (displays, time) = (count(*uses as usize, "display"), show_duration(*expires));
    note(format_args!("invite {id} lets {displays} join within {time}, by `beckon-agent join TOKEN`"));
    if let Some(url) = urls.iter().find(|url| is_loopback(url)) {
        note(format_args!(
            "it names {}, which works on this machine only; see --display-url",
            without_secrets(url)
        ));
    }
    print::line(token)
}

fn state_of(invite: &Invite) -> &'static str {
    match invite {
        Invite { is_revoked: true, .. } => "revoked",
        Invite { uses_left: 0, .. } => "used up",
        _ if invite.expires <= wall_clock() => "expired",
        _ => "open",
    }
}

fn list(home: &Home, all: bool) -> Result<()> {
    let mut invites = home.registry.invites()?;
    invites.retain(|invite| all || state_of(invite) == "open");
    if home.json {
        let entry = |invite: &Invite| {
            let Invite { key, uses_left, expires, groups, .. } = invite;
            json!({"id": id_of(*key), "state": state_of(invite), "uses_left": uses_left, "expires": expires.to_string(), "groups": groups})
        };
        return print::json(&invites.iter().map(entry).collect::<Vec<_>>());
    }
    let row = |invite: &Invite| {
        let groups = invite.groups.iter().map(Name::as_str).collect::<Vec<_>>().join(", ");
        [
            id_of(invite.key),
            state_of(invite).into(),
            invite.uses_left.to_string(),
            local_time(invite.expires),
            groups,
        ]
    };
    print::table(["ID", "STATE", "USES LEFT", "EXPIRES", "GROUPS"], invites.iter().map(row))
}

fn revoke(home: &mut Home, typed: &str) -> Result<()> {
    let id = typed
        .parse::<Token>()
        .map_or_else(|_| typed.trim().to_lowercase(), |token| id_of(token.verifying_key()));
    let Some(Invite { key, .. }) =
        home.registry.invites()?.into_iter().find(|invite| id_of(invite.key) == id)
    else {
        bail!("this fleet has no such invite; see `beckon invite list`");
    };
    home.relay.tell(FleetRequest::Revoke { key }).context("cannot revoke the invite")?;
    home.registry.mark_revoked(key)?;
    home.confirm(format_args!("Revoked invite {id}."), &json!({"revoked": id}))
}
