//! `invite`.

use anyhow::Result;
use beckon_proto::Name;
use beckon_proto::text::show_duration;
use beckon_sys::address::{is_loopback, without_secrets};
use serde_json::json;

use super::arguments::{InviteArguments, InviteCommand};
use super::exit::Exit;
use super::invocation::Invocation;
use super::print::{self, local_time};
use crate::fleet::invites::{self, InviteRequest, InviteStatus};
use crate::fleet::text::count;
use crate::fleet::{self, Home, sync};

pub fn run(cli: &Invocation, arguments: InviteArguments) -> Result<Exit> {
    let InviteArguments { command, group, uses, expires, display_url } = arguments;
    let home = &mut cli.open_home()?;
    match command {
        None => {
            let request =
                InviteRequest { groups: group, uses, valid_for: expires, display_urls: display_url };
            make(cli, home, request)?;
        }
        Some(InviteCommand::List { all }) => {
            fleet::catch_up(home)?;
            list(cli, home, all)?;
        }
        Some(InviteCommand::Revoke { id }) => {
            let id = invites::revoke(home, &id)?;
            cli.confirm(format_args!("Revoked invite {id}."), &json!({"revoked": id}))?;
        }
    }
    sync::share(home)?;
    fleet::keep_rules(home)?;
    Ok(Exit::AllWell)
}

fn make(cli: &Invocation, home: &mut Home, request: InviteRequest) -> Result<()> {
    let time = show_duration(request.valid_for);
    let invite = invites::make(home, request)?;
    if cli.json {
        return print::json(&json!(invite));
    }
    let id = &invite.id;
    let displays = count(invite.uses as usize, "display");
    print::note(format_args!("invite {id} lets {displays} join within {time}, by `beckon-agent join TOKEN`"));
    if let Some(url) = invite.display_urls.iter().find(|url| is_loopback(url)) {
        let url = without_secrets(url);
        print::note(format_args!("it names {url}, which works on this machine only; see --display-url"));
    }
    print::line(invite.token)
}

fn list(cli: &Invocation, home: &Home, all: bool) -> Result<()> {
    let invites = invites::list(home, all)?;
    if cli.json {
        return print::json(&json!(invites));
    }
    print::table(["ID", "STATE", "USES LEFT", "EXPIRES", "GROUPS"], invites.into_iter().map(row))
}

fn row(invite: InviteStatus) -> [String; 5] {
    let groups: Vec<_> = invite.groups.iter().map(Name::as_str).collect();
    [
        invite.id,
        invite.state.into(),
        invite.uses_left.to_string(),
        local_time(invite.expires),
        groups.join(", "),
    ]
}
